//! Every way in which an archive can differ from the format, on the smallest bundle that has all three parts.

use baton_proto::{
    Amount, Blob, Isolation, Nonce, Outcome, Source, Time, Tree, TreeId, Version, WorkOutcome, WorkspaceOutcome,
    log::{Checkpoint, Event, LogSigner, Merkle, Record, Start, Submission},
    run::RunState,
    seal::WorkerSigner,
    to_json,
};
use tar::{EntryType, Header};

use super::*;

const VERSION: u32 = Version::CURRENT as u32;
const PACK: &[u8] = b"the source's pack";

#[derive(Clone)]
struct Entry(String, EntryType, Vec<u8>);

fn file(name: &str, content: impl Into<Vec<u8>>) -> Entry {
    Entry(name.to_owned(), EntryType::Regular, content.into())
}

fn signer() -> LogSigner {
    LogSigner::generate([7; 32]).parse().unwrap()
}

/// The checkpoint, the log and the blob.
fn parts(version: u32) -> [Entry; 3] {
    let options = baton_plan::Options { name: "plan".into(), ..Default::default() };
    let plan = baton_plan::parse(b"nodes: {a: {run: ls}}", &options).unwrap().plan;
    let source = Source { pack: Some(Blob::of(PACK)), tree: TreeId([1; 20]), ..Source::EMPTY };
    let submission = Submission {
        rerun: None,
        run: "r".parse().unwrap(),
        by: "me".into(),
        labels: [].into(),
        source,
        plan,
        parent: None,
        trigger: None,
    };
    let (run, event) = (submission.run.clone(), Event::Submitted(Box::new(submission)));
    let line = to_json(&Record { version: Some(Version::CURRENT), seq: 0, prev: None, at: Time(1), event });
    let line = line.replacen(&VERSION.to_string(), &version.to_string(), 1);
    let mut tree = Merkle::default();
    tree.push(line.as_bytes());
    [
        file("checkpoint", signer().sign(&Checkpoint { run, size: 1, root: tree.root() })),
        file("log.jsonl", line + "\n"),
        file(&format!("blobs/sha256/{}", Digest::of(PACK).hex()), PACK),
    ]
}

fn header(name: &str, kind: EntryType, size: u64) -> Header {
    let mut header = Header::new_ustar();
    header.set_path(name).unwrap();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_cksum();
    header
}

fn archive<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for Entry(name, kind, content) in entries {
        builder.append(&header(name, *kind, content.len() as u64), content.as_slice()).unwrap();
    }
    builder.into_inner().unwrap()
}

fn report(input: impl Read) -> Report {
    verify_bundle(input, signer().key().clone(), None).unwrap()
}

#[track_caller]
fn assert_fault(input: impl Read, check: &str, detail: &str) {
    let report = report(input);
    let (_, finding) = report.checks.named().into_iter().find(|(name, _)| *name == check).unwrap();
    assert!(!report.intact && finding.ok == Some(false) && finding.detail.contains(detail), "{report:?}");
}

#[test]
fn a_download_is_held_to_its_hashes_however_it_is_divided() {
    let fed = |entries: &[Entry], piece: usize, short_by: usize| {
        let bytes = archive(entries);
        let mut digests = BundleDigests::default();
        bytes[..bytes.len() - short_by].chunks(piece).try_for_each(|piece| digests.feed(piece))?;
        Ok(digests.is_complete())
    };
    for piece in [1, 511, 512, 10_000] {
        assert_eq!([0, 1].map(|short_by| fed(&parts(VERSION), piece, short_by)), [Ok(true), Ok(false)]);
        let mismatches = [DigestMismatch::NotABundle, DigestMismatch::Log, DigestMismatch::Blob(Digest::of(PACK))];
        for (part, mismatch) in mismatches.into_iter().enumerate() {
            let mut entries = parts(VERSION);
            entries[part].2[0] ^= 1;
            assert_eq!(fed(&entries, piece, 0), Err(mismatch));
        }
    }
}

/// A run that fills several batches of lines and of seals. A stranger seals the `forged` nodes.
fn long_run(nodes: usize, forged: &[usize]) -> Vec<Entry> {
    let text: String = (0..nodes).map(|number| format!("\n  n{number}: {{run: ls}}")).collect();
    let options = baton_plan::Options { name: "plan".into(), ..Default::default() };
    let plan = baton_plan::parse(format!("nodes:{text}").as_bytes(), &options).unwrap().plan;
    let (run, source) = ("r".parse().unwrap(), Source::EMPTY);
    let submission =
        Submission { rerun: None, run, by: "me".into(), labels: [].into(), source, plan, parent: None, trigger: None };
    let (mut state, first) = RunState::submit(submission, Time(1)).unwrap();
    let (mut log, mut blobs) = (first + "\n", vec![String::new()]);
    let [worker, stranger] = [1, 2].map(|seed| WorkerSigner::from_seed([seed; 32]));
    let (tree, patch) = (Some(Tree { id: TreeId::EMPTY, pack: None }), Some(Blob::of(b"")));
    let outcome = WorkspaceOutcome { sandbox: Some(Isolation::None), exit: Some(0), tree, patch, ..Default::default() };
    let outcome = Outcome::from(WorkOutcome::Run(outcome.into()));
    for (number, index) in state.nodes().enumerate() {
        let (node, manifest) = (state.name(index).clone(), state.manifest(index).unwrap());
        let start = Start {
            node: node.clone(),
            attempt: 1,
            worker: "w".into(),
            key: worker.key(),
            nonce: Nonce([0; 16]),
            deadline: Time(2),
            allowance: Amount::default(),
            manifest: manifest.clone(),
        };
        log += &(state.apply(Event::Started(start.into()), Time(1)).unwrap() + "\n");
        let sealer = if forged.contains(&number) { &stranger } else { &worker };
        let text = sealer.seal(&state.attempt_id(index), &manifest, &outcome);
        let (seal, outcome) = (Blob::of(text.as_bytes()), outcome.clone().into());
        log += &(state.apply(Event::Finished { node, attempt: 1, seal, outcome }, Time(1)).unwrap() + "\n");
        blobs.push(text);
    }
    let blob = |text: String| file(&format!("blobs/sha256/{}", Digest::of(text.as_bytes()).hex()), text);
    let head = [file("checkpoint", signer().sign(&state.checkpoint())), file("log.jsonl", log)];
    head.into_iter().chain(blobs.into_iter().map(blob)).collect()
}

#[test]
fn threads_change_nothing_in_a_report_and_miss_no_seal() {
    let on_any_threads = |bytes: &[u8]| {
        let read = |threads| read_bundle(bytes, Verifier::new(signer().key().clone()), threads).unwrap();
        let [alone, together] = [1, 3].map(|threads| read(threads).finish().unwrap());
        assert_eq!(alone, together);
        together
    };
    let bytes = archive(&long_run(1200, &[]));
    let whole = on_any_threads(&bytes);
    assert_eq!((whole.intact, whole.size, whole.checks.seals.checked), (true, 2401, 1200));
    for cut in [bytes.len() / 4, bytes.len() * 3 / 4] {
        assert!(!on_any_threads(&bytes[..cut]).intact);
    }
    let forged = on_any_threads(&archive(&long_run(1200, &[0, 700, 1199])));
    let named = forged.checks.seals.detail.split("the seal of node ").filter_map(|fault| fault.split_once(','));
    assert_eq!((forged.intact, named.map(|(node, _)| node).collect::<Vec<_>>()), (false, vec!["n0", "n700", "n1199"]));
}

#[test]
fn a_whole_bundle_is_intact_with_or_without_an_archivers_filling() {
    let bytes = archive(&parts(VERSION));
    for filling in [0, 10240] {
        let report = report(bytes.as_slice().chain(io::repeat(0).take(filling)));
        assert!(report.intact && !report.complete && report.checks.artifacts.checked == 1, "{report:?}");
    }
}

#[test]
fn a_duplicate_extra_misplaced_or_irregular_entry_is_a_fault() {
    let [checkpoint, log, blob] = &parts(VERSION);
    let extra = &file("README", "hello");
    let link = &Entry(blob.0.clone(), EntryType::Symlink, Vec::new());
    let rename = &Entry("pax".into(), EntryType::XHeader, b"14 path=other\n".into());
    let unended = &file("log.jsonl", log.2.strip_suffix(b"\n").unwrap());
    for (entries, check, detail) in [
        (vec![checkpoint, checkpoint, log, blob], "log", "twice"),
        (vec![checkpoint, log, blob, log], "log", "twice"),
        (vec![checkpoint, log, blob, blob], "artifacts", "twice"),
        (vec![log, checkpoint, blob], "log", "out of order"),
        (vec![checkpoint, blob, log], "artifacts", "before the log"),
        (vec![extra, checkpoint, log, blob], "log", "README"),
        (vec![checkpoint, log, blob, extra], "artifacts", "README"),
        (vec![checkpoint, log, link], "artifacts", "not a regular file"),
        (vec![rename, checkpoint, log, blob], "log", "not a regular file"),
        (vec![checkpoint, unended, blob], "log", "newline"),
        (vec![checkpoint, log], "artifacts", "missing"),
        (vec![checkpoint], "log", "0 lines"),
        (vec![], "signature", "no checkpoint"),
    ] {
        assert_fault(archive(entries).as_slice(), check, detail);
    }
}

#[test]
fn no_cut_and_no_changed_byte_goes_unnoticed() {
    let bytes = archive(&parts(VERSION));
    for at in (0..bytes.len()).step_by(7).chain((0..bytes.len()).step_by(BLOCK)) {
        assert!(!report(&bytes[..at]).intact, "cut at {at}");
        let mut changed = bytes.clone();
        changed[at] ^= 0x80;
        assert!(!report(changed.as_slice()).intact, "changed at {at}");
    }
}

#[test]
fn nothing_may_follow_the_end() {
    let bytes = archive(&parts(VERSION));
    assert_fault(bytes.as_slice().chain(bytes.as_slice()), "artifacts", "after the archive's end");
    assert_fault(bytes.as_slice().chain(io::repeat(0)), "artifacts", "after the archive's end");
}

#[test]
fn an_endless_entry_is_not_held_in_memory() {
    let endless = |name| io::Cursor::new(*header(name, EntryType::Regular, u64::MAX >> 1).as_bytes());
    assert_fault(endless("checkpoint").chain(io::repeat(b'x')), "log", "the checkpoint has more than");
    assert_fault(endless("log.jsonl").chain(io::repeat(b'x')), "log", "line 1 of the log has more than");
}

#[test]
fn a_compressed_file_is_named_as_such() {
    assert_fault(b"\x1f\x8b\x08".as_slice(), "log", "gzip");
}

#[test]
fn a_newer_log_and_a_failed_read_are_no_sign_of_tampering() {
    let key = || signer().key().clone();
    let newer = verify_bundle(archive(&parts(VERSION + 1)).as_slice(), key(), None);
    assert!(matches!(newer, Err(BundleError::Unsupported(_))));
    let folder = std::fs::File::open(std::env::temp_dir()).unwrap();
    assert!(matches!(verify_bundle(folder, key(), None), Err(BundleError::Read(_))));
}
