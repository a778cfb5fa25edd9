//! What an audit says of honest bundles, and when it passes them.

use super::*;

#[test]
fn a_stranger_learns_what_was_done_and_must_allow_each_caveat() {
    let local = project();
    let run = shipped(&local, PLAN);
    let (bundle, key) = (run.export(), local.key());
    let stranger = local.beside("stranger", Setup::new());
    stranger.baton(&["audit", &bundle]).exits(2).says("--key");

    let mut words = stranger.baton(&["audit", &bundle, "--key", &key]).exits(1);
    for part in [
        "Asked by   tester",
        "coder (command) worked on edit",
        "judge (command) reviewed edit",
        "edit: 4 files +5 −1: Makefile, src/calc, src/tool, tests/new",
        "edit: `sh check.sh` passed (tests: 1 failed, 2 passed), on the host",
        "approved by tester",
        "self_approved (ship)",
        "To accept them: --allow left_out,",
    ] {
        words = words.says(part);
    }
    let refused = audit(&stranger, &bundle, &["--key", &key, "--allow", "left_out"]);
    assert_eq!((&refused["ok"], &refused["problems"]), (&json!(false), &json!([])));
    assert_eq!(refused["caveats"], run.view()["caveats"]);
    assert_eq!(refused["caveats"], run.verify()["caveats"]);
    stranger.baton(&["verify", &bundle, "--key", &key]).ok().says("succeeded with").says("CAVEAT left_out (each)");
    stranger.baton(&["audit", &bundle, "--key", &key, "--allow", "all"]).exits(2).says("no_check");
    stranger.sh(&format!("cat {bundle} | {} audit - --key '{key}' {ALLOW} | grep 'caveats allowed'", binary()));
    assert!(!stranger.state().exists());

    let other = stranger.key();
    assert_eq!(audit(&stranger, &bundle, &["--key", &other, "--key", &key, ALLOW])["summary"]["key"], key);
    stranger.baton(&["audit", &bundle, ALLOW]).exits(1).says("believe nothing").says("pass its key with --key");
}

#[test]
fn a_run_with_no_caveat_passes_as_it_is() {
    let local = Local::new();
    let run = local.run("version: 2\nnodes:\n  one: {run: echo 1 > one}");
    local.baton(&["audit", &run.export()]).ok().says("Audit passed, with no caveat");
}

#[test]
fn a_failed_run_passes_only_for_a_commit_whose_own_work_succeeded() {
    let local = project();
    let run = shipped(&local, &format!("{PLAN}  other: {{run: exit 1}}\n"));
    run.fails();
    let bundle = run.export();
    assert_eq!(problem_codes(&audit(&local, &bundle, &[ALLOW])), ["not_succeeded"]);

    let commit = local.sh("git -C remote.git rev-parse baton/mend");
    assert_eq!(audit(&local, &bundle, &[ALLOW, "--commit", &commit[..7]])["ok"], true);
    local.baton(&["audit", &bundle, "--commit", &commit[..6]]).exits(2).says("7 to 40 hex digits");
    local.baton(&["audit", &bundle, "--commit", "baton/mend"]).exits(2).says("names no commit");
    local.sh("git init -q; git fetch -q remote.git baton/mend:baton/mend");
    assert_eq!(audit(&local, &bundle, &[ALLOW, "--commit", "baton/mend"])["ok"], true);
    let parent = audit(&local, &bundle, &[ALLOW, "--commit", "baton/mend^"]);
    assert_eq!(problem_codes(&parent), ["commit", "not_succeeded"]);
}

#[test]
fn what_is_withheld_is_a_problem_and_the_plans_files_outlast_gc() {
    let local = project();
    let run = shipped(&local, PLAN);
    let path = local.outside("less.tar");
    for kind in ["source", "logs"] {
        let exported = run.baton("export", &["--out", &path, "--withhold", kind]).ok();
        assert_eq!(exported.stderr.contains("still has each check's reports"), kind == "logs");
        assert_eq!(problem_codes(&audit(&local, &path, &[ALLOW])), ["withheld"]);
    }
    local.baton(&["logs", &path, "edit"]).exits(2).says("withholds");

    local.sh(r#"find "$BATON_HOME/blobs/sha256" -type f -exec touch -t 200001010000 {} +"#);
    local.baton(&["gc", "--older-than", "1d"]).ok();
    assert_eq!(audit(&local, &run.export(), &[ALLOW])["ok"], true);
}

#[test]
fn rounds_that_strayed_and_a_merge_that_was_mended_are_true_to_themselves() {
    let local = project();
    let run = local.run(
        r#"
version: 2
source: app
agents:
  coder:
    kind: command
    run: |
      if test -e stray; then rm stray; else touch stray; fi; echo both one two > src/calc
      echo '{"version": 1, "summary": "Done"}' > "$BATON_HANDOFF"
nodes:
  each: {for_each: [one, two], writes: [src], run: echo $BATON_ITEM > src/calc}
  all: {merge: [each], verify: grep both src/calc, fix: {agent: coder, rounds: 2}}
"#,
    );
    run.succeeds();
    let mut bundle = run.bundle();
    assert_eq!(audit(&local, &run.export(), &[])["problems"], json!([]));

    let strayed = bundle.lines.iter_mut().find(|line| line.contains(r#""first":["stray"]"#)).unwrap();
    *strayed = strayed.replace(r#""first":["stray"]"#, r#""first":["other"]"#);
    bundle.forge(&local.signer());
    bundle.write(&local.outside("forged.tar"));
    assert_eq!(problem_codes(&audit(&local, &local.outside("forged.tar"), &[])), ["writes"]);
}
