//! When a baseline runs, who shares it, and what follows if it has no tests.

use std::fs;

use super::{agent, assert_endings, check, plan, with, with_project, write_project};
use crate::harness::{Fleet, Value, assert_has, json, require, text};

/// A check that adds a line to the file `tally` whenever it runs on the start tree.
fn counting(tally: &str, line: &str) -> Value {
    json!({"run": format!("test -e fixed || echo {line} >> {tally}; sh runner > r.xml"), "report": "r.xml"})
}

fn baselines(view: &Value) -> Vec<&str> {
    let mut names: Vec<_> = view["nodes"].as_object().unwrap().keys().map(String::as_str).collect();
    names.retain(|name| name.contains("-baseline"));
    names.sort_unstable();
    names
}

#[test]
fn forty_items_and_their_merge_run_one_baseline_and_cannot_be_told_apart_by_it() {
    let local = with_project();
    let tally = local.outside("tally");
    local.write("app/tests/item", "test -z \"$BATON_ITEM\"");
    let verify = counting(&tally, "ran");
    let each = with(agent("touch fixed \"$BATON_ITEM\"", verify.clone()), &json!({"for_each": Vec::from_iter(0..40)}));
    let run = local.run(&plan(json!({"each": each, "merged": {"merge": ["each"], "verify": verify}})));
    let view = run.succeeds();
    assert_eq!(view["nodes"]["each"]["items"]["done"], 40);
    assert_eq!(baselines(&view), ["each-baseline"]);
    assert_eq!(fs::read_to_string(tally).unwrap(), "ran\n");
}

#[test]
fn a_check_that_names_the_item_has_a_baseline_for_each() {
    let local = with_project();
    let tally = local.outside("tally");
    let each = with(agent("touch fixed", counting(&tally, "$BATON_ITEM")), &json!({"for_each": ["a", "b"]}));
    let view = local.run(&plan(json!({"each": each}))).succeeds();
    assert_eq!(baselines(&view), ["each-baseline", "each-baseline[a]", "each-baseline[b]"]);
    assert_eq!(local.sh(&format!("sort {tally}")), "a\nb\n");
}

#[test]
fn nodes_share_a_baseline_only_if_their_checks_start_alike() {
    let local = with_project();
    let node = |more| with(agent("touch fixed; rm -f tests/new", check(json!({}))), &more);
    let run = local.run(&plan(json!({
        "a": node(json!({})),
        "adds": {"run": "touch tests/new"},
        "based": node(json!({"base": "adds"})),
        "env": node(json!({"env": {"MODE": "other"}})),
        "lists": agent("touch fixed", check(json!({"must_fix": ["t::bug"], "retries": 1}))),
        "set-up": node(json!({"setup": "touch tests/new"})),
    })));
    assert_eq!(baselines(&run.view()), ["a-baseline", "based-baseline", "env-baseline", "set-up-baseline"]);
    let gone = "is gone: t::new";
    assert_endings(&run, &[("lists", "done", ""), ("based", "verify_failed", gone), ("set-up", "verify_failed", gone)]);
}

#[test]
fn a_baseline_that_does_not_build_or_tells_only_part_is_a_caveat() {
    let local = with_project();
    let node = |run: &str| agent("touch fixed", json!({"run": run, "report": "r.xml", "must_fix": ["t::bug"]}));
    let run = local.run(&plan(json!({
        "unbuilt": node("test -e fixed; sh runner > r.xml"),
        "partial": node("test -e fixed || rm tests/bug; sh runner > r.xml; test -e fixed"),
    })));
    assert_endings(&run, &[("unbuilt", "done no_baseline", ""), ("partial", "done no_baseline", "")]);
    run.verify();
}

#[test]
fn a_rerun_reuses_the_baseline_and_still_judges_against_it() {
    let local = with_project();
    let (tally, mode) = (local.outside("tally"), local.outside("honest"));
    let script = format!("touch fixed; test -e {mode} || rm tests/old");
    let mut run = local.run(&plan(json!({"work": agent(&script, counting(&tally, "ran"))})));
    for (ends, told) in [("verify_failed", "is gone: t::old"), ("done", "")] {
        if ends == "done" {
            fs::write(&mode, "").unwrap();
        }
        run = local.attach(text(&run.baton("rerun", &["--json"]).json()["id"]));
        assert_endings(&run, &[("work", ends, told)]);
        assert!(run.node("work-baseline")["reused_from"].is_string());
    }
    assert_eq!(fs::read_to_string(tally).unwrap(), "ran\n");
    run.verify();
}

#[test]
fn a_fleet_judges_a_fix_round_and_its_bundle_verifies() {
    require!(nats, minio, postgres);
    let fleet = Fleet::start(2);
    write_project(&fleet);
    fleet.write("ids.txt", "t::bug\n");
    let script = "if grep 'is gone: t::bug' \"$BATON_MISSION\"; then echo 'test -e fixed' | tee tests/new > tests/bug; \
                  touch fixed; else rm tests/bug; fi";
    let verify = check(json!({"must_fix": {"file": "ids.txt"}, "new_tests": ["tests"]}));
    let run = fleet.run(&plan(json!({"work": with(agent(script, verify), &json!({"fix": 1}))})));
    assert_endings(&run, &[("work", "done", "")]);
    assert_eq!([&run.node("work")["attempts"], &run.node("work")["tests"]["passed"]], [2, 3]);
    assert_has(&run.get("work-baseline", "check/outputs/junit.xml"), "<failure/>");
    run.verify();
}
