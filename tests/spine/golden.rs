//! Bundles and local state that earlier releases wrote stay readable. `tests/golden/README.md` says how to add some.

use std::{fs, path::PathBuf};

use baton_proto::{Version, log::LogSigner};

use crate::harness::*;

/// A version gets its golden files when it is released, and may change until then.
const RELEASED_VERSIONS: [Version; 1] = [Version::V1];

const PLAN: &str = "
name: golden
source: .
params: {word: hello}
defaults: {timeout: 10m}
nodes:
  deps: {run: mkdir cache; echo tool > cache/tool, keep: [cache]}
  edit:
    restore: [deps]
    env: {WORD: '{{ params.word }}'}
    locks: [notes]
    writes: [notes]
    run: echo $WORD | tee -a notes > outputs/word
    verify: grep hello notes cache/tool
  apply: {needs: {patch: edit.patch, word: edit.outputs/word}, setup: git apply inputs/patch, run: [cat, notes]}
  extend: {base: apply, run: echo more >> notes}
";

const TROUBLED: &str = "
name: golden
nodes:
  flaky: {run: exit 3, retries: {count: 1, backoff: 1ms}}
  skipped: {needs: [flaky], run: ls}
  lost: {run: echo asleep; sleep 1000}
";

/// The key is made from a fixed seed, so that no private key is among the files.
fn with_the_golden_key() -> Local {
    let local = Local::with(Setup::new().set("worker.name", "golden"));
    local.sh(r#"mkdir -m 700 "$BATON_HOME""#);
    fs::write(local.state().join("signing.key"), LogSigner::generate([1; 32])).unwrap();
    local
}

fn write(folder: &str) {
    let local = with_the_golden_key();
    local.write("notes", "first\n");
    let succeeded = local.run(PLAN);
    succeeded.succeeds();
    local.baton(&["run", "--detach"]).ok();

    let mut cancelled = local.start(TROUBLED);
    cancelled.wait_for("flaky", "failed");
    cancelled.wait_for_log("lost", "asleep");
    cancelled.process().kill();
    cancelled.baton("cancel", &[]).ok();

    local.sh(&format!(r#"mkdir -p '{folder}'; cd "$BATON_HOME"; tar -czf '{folder}/state.tar.gz' baton.db* blobs"#));
    fs::write(format!("{folder}/key.pub"), local.key() + "\n").unwrap();
    fs::copy(succeeded.export(), format!("{folder}/succeeded.tar")).unwrap();
    fs::copy(cancelled.export(), format!("{folder}/cancelled.tar")).unwrap();
}

fn assert_readable(folder: &str) {
    let local = with_the_golden_key();
    local.sh(&format!(r#"tar -xzf '{folder}/state.tar.gz' --no-same-owner -C "$BATON_HOME""#));
    for status in ["succeeded", "cancelled"] {
        let bundle = format!("{folder}/{status}.tar");
        let report = local.json(&["verify", &bundle, "--key", &format!("{folder}/key.pub")]);
        assert_eq!((&report["status"], &report["complete"]), (&json!(status), &json!(true)), "{bundle}");

        let run = local.attach(text(&report["run"]));
        run.reaches(status);
        assert!(fs::read(run.export()).unwrap() == fs::read(&bundle).unwrap(), "the state no longer gives {bundle}");
    }
    let unfinished = local.attach(text(&local.json(&["runs", "--status", "running"])[0]["id"]));
    unfinished.baton("resume", &[]).ok();
    unfinished.baton("diff", &["extend"]).ok().says(" first\n+hello\n+more\n");
    unfinished.verify();
}

#[test]
fn the_bundles_and_state_of_every_version_verify_open_and_resume() {
    let golden = repository("tests/golden");
    if let Ok(name) = std::env::var("BATON_TEST_WRITE_GOLDEN") {
        let version = Version::CURRENT;
        assert!(
            name.starts_with(&format!("v{version}")) && !name.contains('/'),
            "name it v{version}, or v{version}-WORD"
        );
        write(&golden.join(name).display().to_string());
    }
    let entries = fs::read_dir(&golden).unwrap().map(|entry| entry.unwrap().path());
    let folders: Vec<PathBuf> = entries.filter(|path| path.is_dir() && !path.ends_with("releases")).collect();
    for version in RELEASED_VERSIONS {
        assert!(folders.contains(&golden.join(format!("v{version}"))), "version {version} has no golden files");
    }
    for folder in folders {
        assert_readable(&folder.display().to_string());
    }
}
