//! Corners that are cut in one node, and would not show in the check of another.

use super::*;
use crate::harness::assert_has;

#[test]
fn a_fixer_keeps_the_tests_that_members_added_and_what_it_undoes_is_named() {
    let local = with_project();
    let mend = |script: &str| json!({"kind": "command", "run": format!("{script}\n{}", hand(json!({})))});
    let verify = |may_drop: &str| check(json!({"may_fail": ["t::bug"], "may_drop": [may_drop]}));
    let merge = |fixer: &str, may_drop: &str| json!({"merge": ["a", "b"], "verify": verify(may_drop), "fix": {"agent": fixer, "rounds": 1}});
    let plan = json!({
        "version": 2,
        "source": "app",
        "agents": {"deleter": mend("rm tests/new"), "undoer": mend("rm b"), "mender": mend("touch mended")},
        "nodes": {
            "a": {"run": "echo 'test ! -e b -o -e mended' > tests/new", "verify": verify("none")},
            "b": {"run": "touch b", "verify": verify("none")},
            "deleted": merge("deleter", "none"),
            "allowed": merge("deleter", "t::new"),
            "undone": merge("undoer", "none"),
            "mended": merge("mender", "none"),
        },
    });
    let run = run_long(&local, &plan.to_string());
    assert_endings(
        &run,
        &[
            ("deleted", "verify_failed", "is gone: t::new"),
            ("allowed", "done left_out tests_excused", ""),
            ("undone", "done left_out tests_excused", ""),
            ("mended", "done tests_excused", ""),
        ],
    );
    assert_has(&run.view()["caveats"].to_string(), "the fixer undid every merged change to b");
    run.verify();
}

#[test]
fn a_baseline_that_an_unreported_agent_changed_or_that_was_stopped_is_a_caveat() {
    let local = with_project();
    let after = |base: &str| json!({"base": base, "run": "true", "verify": check(json!({}))});
    let slow = json!({"run": "test -e fast || sleep 600", "timeout": "5s", "must_fix": true});
    let nodes = json!({
        "cheat": agent("rm tests/bug", json!("true")),
        "between": {"base": "cheat", "run": "touch more"},
        "after_cheat": after("between"),
        "honest": agent("touch fixed", check(json!({}))),
        "after_honest": after("honest"),
        "slow": {"run": "touch fast", "verify": slow},
    });
    let run = run_long(&local, &plan(nodes));
    let rows =
        [("after_cheat", "done no_baseline", ""), ("after_honest", "done", ""), ("slow", "done no_baseline", "")];
    assert_endings(&run, &rows);
    assert_has(&run.baton("logs", &["slow-baseline"]).stdout, "was stopped at the timeout of 5s");
}

#[test]
fn a_rerun_that_passes_on_a_tree_that_failed_is_flaky_unless_the_check_was_changed() {
    let local = with_project();
    let lucky = local.path("lucky");
    let checked_by = |check: String| plan(json!({"a": agent("touch fixed", json!(check))}));
    let first = run_long(&local, &checked_by(format!("test -e {}", lucky.display())));
    assert_endings(&first, &[("a", "verify_failed", "")]);
    local.write("lucky", "");
    local.write("plan.yaml", checked_by("true".into()));
    for (flags, expected) in [(&[][..], "done flaky"), (&["--plan", "plan.yaml"], "done")] {
        let ran = first.baton("rerun", &[flags, &["--json"]].concat());
        let view: Value = serde_json::from_str(&ran.stdout).unwrap();
        assert_eq!(ending(&view, "a"), expected);
        local.attach(text(&view["id"])).verify();
    }
}
