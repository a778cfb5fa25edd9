//! Bundles that leave out the source or the logs.

use std::{fs::File, io::Read};

use super::*;

const PLAN: &str = "source: .\nnodes:\n  work:\n    run: cat private.txt; echo changed > public.txt\n";
const PRIVATE: &str = "for our eyes only";

type Entries = Vec<(String, Vec<u8>)>;

fn entries(path: &str) -> Entries {
    let read = |entry: std::io::Result<tar::Entry<File>>| {
        let (mut entry, mut bytes) = (entry.unwrap(), Vec::new());
        entry.read_to_end(&mut bytes).unwrap();
        (entry.path().unwrap().display().to_string(), bytes)
    };
    tar::Archive::new(File::open(path).unwrap()).entries().unwrap().map(read).collect()
}

fn name(blob: &Value) -> String {
    format!("blobs/{}", text(&blob["digest"]).replace(':', "/"))
}

#[test]
fn a_bundle_leaves_out_only_what_it_declares_and_the_reader_must_allow_that() {
    let local = Local::new();
    local.write("private.txt", PRIVATE);
    let run = local.run(PLAN);
    run.succeeds();
    let (whole, path) = (run.bundle(), local.outside("partial.tar"));
    let [source, log, patch] = [
        &whole.events("submitted")[0]["source"]["pack"],
        &whole.outcome("work")["log"]["blob"],
        &whole.outcome("work")["patch"],
    ]
    .map(name);
    let all = entries(&run.export());

    for (kinds, left_out) in [("source", vec![&source]), ("logs", vec![&log]), ("source,logs", vec![&source, &log])] {
        run.baton("export", &["--out", &path, "--withhold", kinds]).ok().says("--allow-withheld");
        let mut expected: Entries = all.iter().filter(|(name, _)| !left_out.contains(&name)).cloned().collect();
        expected.insert(2, ("withheld".into(), format!("{}\n", kinds.replace(',', "\n")).into()));
        assert!(entries(&path) == expected, "{kinds}");

        let report = local.baton(&["verify", &path, "--json"]).exits(1).json();
        assert_has(text(&report["checks"]["artifacts"]["detail"]), "--allow-withheld");
        let report = local.baton(&["verify", &path, "--allow-withheld", "--json"]).ok().says("WITHHELD").json();
        assert_eq!(report["withheld"], json!(kinds.split(',').collect::<Vec<_>>()));
    }
    assert!(!String::from_utf8_lossy(&std::fs::read(&path).unwrap()).contains(PRIVATE));
    run.baton("export", &["--out", &path, "--withhold", "patch"]).exits(2).says("only `source`, `logs` and `kept`");

    let partial = entries(&path);
    let refused = |said: &str, change: &dyn Fn(&mut Entries)| {
        let (mut entries, mut archive) = (partial.clone(), tar::Builder::new(File::create(&path).unwrap()));
        change(&mut entries);
        for (name, bytes) in entries {
            let mut header = tar::Header::new_ustar();
            header.set_size(bytes.len() as u64);
            archive.append_data(&mut header, name, bytes.as_slice()).unwrap();
        }
        archive.finish().unwrap();
        let report = local.baton(&["verify", &path, "--allow-withheld", "--json"]).exits(1).json();
        assert_has(text(&report["checks"]["artifacts"]["detail"]), said);
    };
    refused("patch of node work, attempt 1 is missing", &|entries| entries.retain(|(name, _)| *name != patch));
    refused("the source is missing", &|entries| entries[2].1 = b"logs\n".into());
    refused("is missing", &|entries| drop(entries.remove(2)));
    refused("only `source`, `logs` and `kept`", &|entries| entries[2].1 = b"source\nlogs\npatch\n".into());
    refused("does not belong", &|entries| entries.insert(2, entries[2].clone()));
    refused("was changed", &|entries| entries.push((log.clone(), b"a log that was made up".into())));
}
