//! `when`, `allow_failure`, and what a node gets after a failure.

use crate::{
    fan_out::{assert_both_verify, caveats, rerun, started},
    gates::{commit, user},
    harness::*,
};

/// The nodes with this status, sorted.
fn with_status(view: &Value, status: &str) -> String {
    let nodes = view["nodes"].as_object().unwrap().iter().filter(|(_, node)| node["status"] == status);
    let mut names: Vec<_> = nodes.map(|(name, _)| name.as_str()).collect();
    names.sort_unstable();
    names.join(" ")
}

#[test]
fn a_condition_that_does_not_hold_skips_its_branch_and_the_run_succeeds() {
    require!(python);
    let local = Local::new();
    let mut run = local.run(
        r#"
version: 2
nodes:
  edits: {run: 'echo x > file; mkdir "$BATON_OUTPUTS/d"; : > "$BATON_OUTPUTS/d/flag"'}
  idles: {run: "true"}
  on-change: {when: {changed: edits}, run: "true"}
  on-flag: {when: {exists: edits.outputs/d}, run: "true"}
  no-change: {when: {changed: idles}, run: "false"}
  no-flag: {when: {exists: edits.outputs/other}, run: "false"}
  no-failure: {when: {failed: edits}, run: "false"}
  no-further: {depends_on: [no-change], run: "false"}
  on-end: {when: {ended: no-further}, run: "true"}
"#,
    );
    run.process().wait().ok();
    let view = run.succeeds();
    assert_eq!(with_status(&view, "done"), "edits idles on-change on-end on-flag");
    assert_eq!(with_status(&view, "skipped"), "no-change no-failure no-flag no-further");
    assert_has(&run.why("no-further"), "idles changed nothing");
    assert_has(&run.why("no-flag"), "edits left no outputs/other");
    assert_both_verify(&local, &run);
}

#[test]
fn a_node_after_a_failure_gets_what_was_sealed_and_the_run_still_fails() {
    require!(python);
    let local = Local::new();
    let mended = local.outside("mended");
    let mut run = local.run(&format!(
        r#"
version: 2
nodes:
  each:
    for_each: [a, b]
    max_parallel: 1
    run: echo "of $BATON_ITEM" > "$BATON_OUTPUTS/note"; test "$BATON_ITEM" = a || test -e {mended}
  after: {{depends_on: [each], run: "true"}}
  alarm:
    when: {{failed: each}}
    needs: {{notes: each.outputs/note}}
    run: cat "$BATON_INPUTS"/notes/* > "$BATON_OUTPUTS/all"
  passed-on: {{when: {{failed: after}}, run: "true"}}
  report:
    when: {{ended: each}}
    needs: {{results: each.results}}
    run: grep -c '"status":"done"' "$BATON_INPUTS/results" > "$BATON_OUTPUTS/score"
"#
    ));
    run.process().wait().exits(1);
    assert_eq!(with_status(&run.fails(), "done"), "alarm each[a] passed-on report");
    assert_eq!([run.get("alarm", "outputs/all"), run.get("report", "outputs/score")], ["of a\nof b\n", "1\n"]);
    assert_both_verify(&local, &run);

    std::fs::write(mended, "").unwrap();
    let (again, ran) = rerun(&local, &run, &[]);
    ran.ok();
    assert_eq!(started(&again), ["after", "each[b]", "report"]);
    assert_eq!(with_status(&again.succeeds(), "skipped"), "alarm passed-on");
    assert_eq!(again.get("report", "outputs/score"), "2\n");
    assert_both_verify(&local, &again);
}

#[test]
fn an_allowed_failure_is_a_caveat_and_nothing_builds_on_it() {
    require!(python);
    let local = Local::new();
    let mut run = local.run(
        r#"
version: 2
nodes:
  lint: {allow_failure: true, run: 'echo 3 faults > "$BATON_OUTPUTS/found"; echo x > file; false'}
  reads: {needs: {found: lint.outputs/found}, run: cat "$BATON_INPUTS/found"}
  builds: {base: lint, run: "true"}
  on-change: {when: {changed: lint}, run: "true"}
"#,
    );
    run.process().wait().ok().says("failure_allowed");
    assert_eq!(with_status(&run.succeeds(), "skipped"), "builds on-change");
    assert_has(&run.log("reads"), "3 faults");
    assert_has(&caveats(&run), "failure_allowed: it failed (exit)");
    assert_both_verify(&local, &run);
    local.baton(&["audit", &run.export()]).exits(1).says("failure_allowed");

    let (again, _) = rerun(&local, &run, &[]);
    assert_eq!(started(&again), ["lint"]);
}

#[test]
fn a_change_that_a_condition_keeps_back_is_named_as_not_shipped() {
    let user = user();
    commit(&user);
    let run = user.run(
        r#"
version: 2
source: app
nodes:
  edit: {run: echo new > word, verify: grep new word}
  ship:
    when: {exists: edit.outputs/go}
    effect: {connector: origin, push: edit, branch: baton/change, message: Change it}
"#,
    );
    assert_eq!(with_status(&run.succeeds(), "skipped"), "ship");
    assert_has(&caveats(&run), "not_shipped: edit left no outputs/go, so its change was not pushed");
    assert_eq!(user.sh("git -C remote.git branch --list 'baton/*'"), "");
    run.verify();
}
