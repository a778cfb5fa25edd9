//! `status`, `logs`, `get`, `diff` and `checkout` on a bundle.

use super::*;

const UNSIGNED: &str = "SIGNATURE NOT CHECKED";

#[test]
fn a_bundle_shows_what_its_run_shows_with_no_state() {
    let local = project();
    let run = shipped(&local, PLAN);
    let (bundle, key) = (run.export(), local.key());
    let stranger = local.beside("stranger", Setup::new());
    let commands: [(&str, &[&str]); 7] = [
        ("logs", &["edit"]),
        ("logs", &["ship", "--attempt", "1"]),
        ("diff", &["all"]),
        ("get", &["ship", "contract"]),
        ("get", &["edit", "check/tests"]),
        ("get", &["edit", "check/findings"]),
        ("get", &["edit", "check/outputs/junit.xml"]),
    ];
    for (command, rest) in commands {
        let read = stranger.baton(&[&[command, &bundle, "--key", &key], rest].concat()).ok();
        assert!(!read.stdout.is_empty() && read.stderr.is_empty(), "{read}");
        assert_eq!(read.stdout, run.baton(command, rest).ok().stdout);
    }
    let mut view = stranger.json(&["status", &bundle, "--key", &key]);
    assert_eq!(view.as_object_mut().unwrap().remove("signed_by"), Some(json!(key)));
    assert_eq!(view, run.view());
    stranger.baton(&["checkout", &bundle, "all", "out", "--key", &key]).ok();
    assert_eq!(stranger.read("out/src/calc"), "fixed\nsurprise\n");

    stranger.baton(&["get", &bundle, "edti", "patch"]).exits(2).says("did you mean edit?");
    stranger.baton(&["logs", &bundle, "edit", "--attempt", "2"]).exits(2).says("has had 1 attempt");
    stranger.baton(&["watch", &bundle]).exits(2).says("needs a run");
    stranger.baton(&["status", "absent.tar"]).exits(2).says("cannot read absent.tar");
    assert!(!stranger.state().exists());
    run.baton("status", &["--key", &key]).exits(2).says("--key is for a bundle");

    for name in [&bundle, &run.id] {
        local.baton(&["diff", name, "each[bad]"]).ok().says("b/notes/bad").says("this is failed work (exit)");
    }
}

#[test]
fn work_whose_gate_did_not_close_is_called_failed() {
    let local = project();
    let plan = "source: app\nagents: {a: {kind: command, run: echo x > x}}\nnodes: {edit: {agent: a, verify: exit 1}}";
    let run = local.run(plan);
    run.reaches("waiting");
    for name in [&run.export(), &run.id] {
        local.baton(&["get", name, "edit", "patch"]).ok().says("+x").says("this is failed work (gate verify_failed)");
    }
}

#[test]
fn nothing_passes_for_verified_that_is_not() {
    let local = Local::new();
    let run = local.run("nodes: {one: {run: echo said; echo 1 > one}}");
    let path = run.export();
    assert!(!local.baton(&["logs", &path, "one"]).ok().stderr.contains(UNSIGNED));

    let stranger = local.beside("stranger", Setup::new());
    assert_has(&stranger.baton(&["logs", &path, "one"]).ok().says("said").stderr, UNSIGNED);
    assert_has(&stranger.baton(&["status", &path]).ok().stdout, "SIGNATURE WAS NOT CHECKED");
    let other = stranger.key();
    assert_eq!(stranger.json(&["status", &path]).get("signed_by"), Some(&Value::Null));
    assert_eq!(stranger.baton(&["logs", &path, "one", "--key", &other]).exits(1).says("not signed by").stdout, "");

    let mut bundle = run.bundle();
    bundle.blob(&bundle.outcome("one")["patch"])[0] ^= 1;
    bundle.write(&path);
    assert_eq!(stranger.baton(&["logs", &path, "one"]).exits(1).says("patch of node one, attempt 1").stdout, "");
}
