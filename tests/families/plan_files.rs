//! How the command line reads and seals a family's plans, and the files that a plan is given.

use super::sources::{LOCAL_URL, PUBLISH, hub};
use crate::{fan_out::rerun, harness::*};

const ROOT: &str = "version: 2\nnodes:\n  mid: {plan: sub/mid.yaml, files: {note: files.note}}\n";
const MID: &str = "version: 2\nresult: leaf\nnodes:\n  leaf: {plan: deep/leaf.yaml, files: {note: files.note}}\n";
const LEAF: &str = r#"result: say
nodes:
  say:
    needs: {own: {file: ../word.txt}, note: files.note}
    run: cat "$BATON_INPUTS/own" "$BATON_INPUTS/note" > "$BATON_OUTPUTS/said"
"#;

#[test]
fn each_plan_finds_its_files_beside_itself_and_a_rerun_takes_an_edit() {
    let local = Local::new();
    for (path, text) in [("plan.yaml", ROOT), ("sub/mid.yaml", MID), ("sub/deep/leaf.yaml", LEAF), ("n", "given")] {
        local.write(path, text);
    }
    let refused = local.baton(&["validate"]).exits(2).says("sub/deep/leaf.yaml:4:13: there is no");
    refused.says("4 |     needs: {own:");
    local.write("sub/word.txt", "own ");
    local.baton(&["validate"]).ok().says("sub/deep/leaf.yaml:1:1: the plan has no `version`");
    local.baton(&["run"]).exits(2).says("pass --file note=PATH");
    local.baton(&["run", "--file", "note=gone"]).exits(2).says("--file \"note\": cannot read");
    assert!(local.runs().is_empty());

    let run = local.run_file("plan.yaml", &["--file", "note=n"]);
    run.succeeds();
    assert_eq!(run.get("mid", "outputs/said"), "own given");
    let alone = local.run_file("sub/deep/leaf.yaml", &["--file", "note=n"]);
    assert_eq!(alone.get("say", "outputs/said"), "own given");

    local.write("sub/deep/leaf.yaml", LEAF.replace("run: cat", "run: echo edited | cat -"));
    let (again, _) = rerun(&local, &run, &["--plan", "plan.yaml", "--file", "note=n"]);
    assert_eq!(again.get("mid", "outputs/said"), "edited\nown given");

    local.write("sub/deep/leaf.yaml", "version: 2\nnodes: {up: {plan: ../../plan.yaml, files: {note: files.note}}}");
    local.baton(&["validate"]).exits(2).says("leaf.yaml:2:14: the plans form a cycle");
}

#[test]
fn the_source_may_hold_nothing_of_a_childs_hidden_check() {
    let local = Local::new();
    let child = "version: 2\nnodes: {w: {run: 'true', verify: {run: 'true', hidden: true, needs: {t: files.tests}}}}";
    let list = "id,tests\na,secret\n";
    local.write("child.yaml", child);
    local.write("tasks.csv", list);
    local.write(
        "app/plan.yaml",
        "version: 2\nsource: .\nnodes:\n  each: {plan: ../child.yaml, files: {tests: item.tests}, \
         for_each: {from: {file: ../tasks.csv}, key: id}}",
    );
    local.baton(&["validate", "app"]).ok();
    for (copy, name) in [(child, "child.yaml"), (list, "tasks.csv")] {
        local.write("app/copy", copy);
        local.baton(&["validate", "app"]).exits(2).says(&format!("{name}\" belongs to a `hidden` check"));
    }
}

#[test]
fn a_child_that_pushes_needs_the_source_to_be_a_commit() {
    let local = Local::with(hub(LOCAL_URL, ""));
    let push = "{connector: hub, repo: acme/app, push: w, branch: baton/x, message: m, unchecked: true}";
    local.write("child.yaml", format!("version: 2\nnodes: {{w: {{run: touch a}}, p: {{effect: {push}}}}}"));
    local.write("plan.yaml", "version: 2\nsource: .\nnodes: {c: {plan: child.yaml}}");
    local.baton(&["run"]).exits(2).says("a child plan pushes, so the source must be a git commit");
}

#[test]
fn a_rerun_fetches_anew_only_when_asked() {
    let local = Local::with(hub(LOCAL_URL, ""));
    local.sh(&format!("{PUBLISH} start app; echo one > a; publish acme/app"));
    let run = local.run("version: 2\nsource: {connector: hub, repo: acme/app}\nnodes: {w: {run: cp a $BATON_OUTPUTS}}");
    run.succeeds();
    local.sh("cd app; echo two > a; git commit -qam two; git push -q ../repos/acme/app.git main");
    for (args, content) in [(&["--from", "w"][..], "one\n"), (&["--new-source"], "two\n")] {
        assert_eq!(rerun(&local, &run, args).0.get("w", "outputs/a"), content);
    }
    local.write("plan.yaml", "version: 2\nnodes: {w: {run: ls}}");
    run.baton("rerun", &["--plan", "plan.yaml"]).exits(2).says("fetched its source, and the plan does not");
}

#[test]
fn a_rerun_on_a_new_source_fetches_again_for_the_children_that_failed() {
    let local = Local::with(hub(LOCAL_URL, ""));
    local
        .sh(&format!("{PUBLISH} start good; echo ok > a; publish acme/good; start bad; echo no > a; publish acme/bad"));
    local.write(
        "child.yaml",
        "version: 2\nparams: {repo: null}\nsource: {connector: hub, repo: 'acme/{{ params.repo }}'}\nresult: look\n\
         nodes: {edit: {run: echo x > new}, look: {base: edit, run: grep ok a && cp a $BATON_OUTPUTS}}",
    );
    let each = "{for_each: [good, bad], max_failures: 1, plan: child.yaml, params: {repo: '{{ item }}'}}";
    let first = local.run(&format!("version: 2\nnodes: {{each: {each}}}"));
    assert_eq!(first.succeeds()["nodes"]["each[good]"]["change"]["files"], 1, "a row counts what its result builds on");
    local.sh("for r in good bad; do cd $r; echo ok2 > a; git commit -qam two; git push -q ../repos/acme/$r.git main; cd ..; done");
    let (kept, _) = rerun(&local, &first, &[]);
    assert_eq!(kept.node("each[bad]")["status"], "failed");
    let (moved, _) = rerun(&local, &kept, &["--new-source"]);
    assert_eq!([moved.get("each[good]", "outputs/a"), moved.get("each[bad]", "outputs/a")], ["ok\n", "ok2\n"]);
    crate::fan_out::second_opinion(&local, &moved.export()).ok();
}
