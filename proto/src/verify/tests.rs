//! Each check, shown to refuse.

use super::*;
use crate::{
    Gate, StoredOutcome,
    api::RunStatus,
    log::{LogSigner, Merkle, Record},
    run::tests::{Script, blob},
    seal::WorkerSigner,
    to_json,
};

fn signer(seed: u8) -> LogSigner {
    LogSigner::generate([seed; 32]).parse().unwrap()
}

struct Bundle {
    note: String,
    lines: Vec<String>,
    blobs: Vec<(Digest, String)>,
}

/// Node `a` is done, and `b` needs its patch.
fn begun() -> Script {
    let mut run = Script::new("nodes: {a: {run: x}, b: {run: x, needs: {patch: a.patch}, verify: t}}");
    run.succeed("a");
    run
}

fn whole() -> Bundle {
    let mut run = begun();
    run.succeed("b");
    run.apply(Event::Ended { status: RunStatus::Succeeded }).unwrap();
    Bundle::of(run, [])
}

impl Bundle {
    /// With `more` events chained on and signed, whatever the rules say of them.
    fn of(run: Script, more: impl IntoIterator<Item = Event>) -> Self {
        let (mut lines, mut tree) = (run.lines, Merkle::default());
        lines.iter().for_each(|line| tree.push(line.as_bytes()));
        for event in more {
            lines.push(to_json(&Record {
                version: None,
                seq: tree.size(),
                prev: tree.last_leaf(),
                at: run.now,
                event,
            }));
            tree.push(lines[lines.len() - 1].as_bytes());
        }
        let named: Vec<_> =
            lines.iter().flat_map(|line| Record::parse(line.as_bytes()).unwrap().event.blobs()).collect();
        let texts = run.seals.into_iter().chain(["", "a", "b"].map(String::from));
        let blobs = texts.filter(|text| named.iter().any(|(_, named)| *named == blob(text)));
        Self { note: String::new(), blobs: blobs.map(|text| (blob(&text).digest, text)).collect(), lines }.signed(1)
    }

    fn signed(self, seed: u8) -> Self {
        let mut tree = Merkle::default();
        self.lines.iter().for_each(|line| tree.push(line.as_bytes()));
        let checkpoint = Checkpoint { run: "r1".parse().unwrap(), size: tree.size(), root: tree.root() };
        Self { note: signer(seed).sign(&checkpoint), ..self }
    }

    fn verify(&self) -> Result<Report, Unsupported> {
        let (mut verifier, checks) = self.read();
        checks.into_iter().for_each(|check| verifier.seal(check.run()));
        verifier.finish()
    }

    fn read(&self) -> (Verifier, Vec<SealCheck>) {
        let mut verifier = Verifier::new(signer(1).key().clone());
        verifier.checkpoint(self.note.as_bytes());
        self.lines.iter().for_each(|line| verifier.line(Line::read(line.clone().into())));
        let mut checks = Vec::new();
        for (name, text) in &self.blobs {
            checks.extend(verifier.blob(
                *name,
                blob(text),
                verifier.needs_bytes(Blob { digest: *name, ..blob(text) }).then(|| text.clone().into()),
            ));
        }
        (verifier, checks)
    }

    #[track_caller]
    fn fails(&self, checks: &[&str], place: &str) {
        let report = self.verify().unwrap();
        let failed: Vec<_> = report.checks.named().into_iter().filter(|(_, found)| found.ok == Some(false)).collect();
        assert_eq!(failed.iter().map(|(name, _)| *name).collect::<Vec<_>>(), checks, "{failed:?}");
        assert!(failed.iter().any(|(_, found)| found.detail.contains(place)), "{failed:?}");
        assert_eq!((report.intact, report.status, report.complete), (false, None, false));
    }
}

#[test]
fn a_seal_whose_verdict_never_comes_does_not_pass() {
    let (mut verifier, mut checks) = whole().read();
    verifier.seal(checks.remove(0).run());
    let report = verifier.finish().unwrap();
    assert_eq!((report.intact, report.checks.seals.ok, report.checks.seals.checked), (false, Some(false), 1));
}

#[test]
fn a_whole_log_is_complete_and_a_shorter_one_is_not() {
    let report = whole().verify().unwrap();
    assert_eq!(
        (report.intact, report.complete, report.status, report.size),
        (true, true, Some(RunStatus::Succeeded), 6)
    );
    assert_eq!(
        (report.checks.handoff.ok, report.checks.handoff.checked, report.checks.seals.checked),
        (Some(true), 1, 2)
    );
    let report = Bundle::of(begun(), []).verify().unwrap();
    assert_eq!((report.intact, report.complete, report.checks.handoff.ok), (true, false, None));
}

#[test]
fn a_changed_missing_or_extra_blob_is_named() {
    let mut bundle = whole();
    bundle.blobs.last_mut().unwrap().1.push('!');
    bundle.fails(&["artifacts"], "patch of node b, attempt 1 was changed");
    bundle.blobs.pop();
    bundle.fails(&["artifacts"], "patch of node b, attempt 1 is missing");
    let mut bundle = whole();
    bundle.blobs.push(bundle.blobs[0].clone());
    bundle.fails(&["artifacts"], "twice");
    let mut bundle = whole();
    bundle.blobs.remove(0);
    bundle.fails(&["seals", "artifacts"], "the seal of node a, attempt 1 is missing");
}

#[test]
fn a_changed_dropped_or_moved_event_is_named() {
    let mut bundle = whole();
    bundle.lines[3] = bundle.lines[3].replace(r#""worker":"w""#, r#""worker":"x""#);
    bundle.fails(&["log", "handoff", "rules"], "line 4 of the log was changed");
    let mut bundle = whole();
    bundle.lines[5] = bundle.lines[5].replace(r#""at":1000"#, r#""at":1001"#);
    bundle.fails(&["log"], "line 6 was changed");
    bundle.lines.pop();
    bundle.fails(&["log"], "has 5 lines, and its checkpoint covers 6");
    let mut bundle = whole();
    bundle.lines.swap(2, 3);
    bundle.fails(&["log", "handoff", "rules"], "line 3 of the log holds event 3");
}

#[test]
fn another_signer_is_not_trusted() {
    whole().signed(2).fails(&["signature"], "not signed by the trusted key");
}

#[test]
fn a_signed_log_with_an_input_that_the_plan_does_not_bind_fails_handoff_alone() {
    let run = begun();
    let mut start = run.start_event("b");
    start.manifest.inputs.values_mut().for_each(|file| file.blob = blob(""));
    Bundle::of(run, [Event::Started(Box::new(start))]).fails(&["handoff"], "line 4: node b: input patch");
}

#[test]
fn a_signed_log_that_passes_a_red_gate_fails_the_rules() {
    let mut run = begun();
    run.start("b").unwrap();
    let mut outcome = StoredOutcome { gate: Some(Gate::Closed), ..run.success("b") };
    outcome.check.as_mut().unwrap().exit = Some(1);
    let event = run.finish_event("b", outcome);
    Bundle::of(run, [event]).fails(&["handoff", "rules"], "line 5: the result of node b cannot count");
}

#[test]
fn a_seal_by_another_worker_or_of_another_outcome_fails() {
    let mut run = begun();
    run.start("b").unwrap();
    run.worker = WorkerSigner::from_seed([8; 32]);
    let event = run.finish_event("b", run.success("b"));
    Bundle::of(run, [event]).fails(&["seals"], "node b, attempt 1: it is signed by");

    let mut run = begun();
    run.start("b").unwrap();
    let mut event = run.finish_event("b", StoredOutcome { exit: Some(1), ..run.success("b") });
    if let Event::Finished { outcome, .. } = &mut event {
        outcome.work.workspace_mut().unwrap().exit = Some(0);
    }
    Bundle::of(run, [event]).fails(&["seals"], "its outcome is not the log's");
}

#[test]
fn a_newer_version_is_unsupported_only_if_the_trusted_key_signed_it() {
    let bundle = Bundle { lines: vec![r#"{"version":99,"new":1}"#.into(), "{}".into()], blobs: vec![], ..whole() };
    bundle.fails(&["log", "handoff", "rules"], "has 2 lines");
    assert!(matches!(bundle.signed(1).verify(), Err(Unsupported(99))));
}

#[test]
fn a_reused_result_verifies_alone_if_the_trusted_key_signed_its_own_run() {
    let first = begun();
    let report = Bundle::of(first.rerun(&[], |edited| edited.run = first.state.id().clone()), [first.offer("a", 1)])
        .verify()
        .unwrap();
    assert_eq!((report.intact, report.checks.handoff.checked, report.checks.seals.checked), (true, 1, 1), "{report:?}");
    let rerun = first.rerun(&[], |edited| edited.run = first.state.id().clone());
    Bundle::of(rerun, [first.offer("a", 2)]).fails(&["handoff"], "the run that node a is reused from");
}

#[test]
fn a_signed_expansion_that_drops_an_item_of_its_file_fails_handoff() {
    use crate::plan::{Items, Need, Product};
    let expand = |items: &[&str]| {
        let file = Items::Product(Need { from: "first".parse().unwrap(), select: Product::Patch });
        let mut run = Script::of(crate::run::tests::fan_out::job(file, None, 0));
        run.start("first").unwrap();
        run.finish("first", StoredOutcome { patch: Some(blob("a")), ..run.success("first") }).unwrap();
        let items = items.iter().map(|item| (*item).to_owned()).collect();
        Bundle::of(
            run,
            [Event::Expanded { node: "each".parse().unwrap(), from: Some(blob("a")), items, records: Vec::new() }],
        )
    };
    assert!(expand(&["a"]).verify().unwrap().intact);
    expand(&[]).fails(&["handoff"], "node each: its items are not those in the file");
}
