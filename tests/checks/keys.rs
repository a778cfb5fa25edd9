//! Each key of `verify`, from the plan to the gate.

use super::{agent, assert_endings, check, plan, with, with_project};
use crate::harness::{assert_has, json};

#[test]
fn must_fix_takes_a_list_a_file_a_product_or_true() {
    let local = with_project();
    local.write("ids.txt", "\u{feff}t::bug\r\n");
    let mut nodes = json!({"ids": {"run": r#"echo '["t::bug"]' > "$BATON_OUTPUTS/ids.json""#}});
    // Only `must_fix` keeps `may_fail` from excusing the test.
    let listing = |list| check(json!({"must_fix": list, "may_fail": ["*"]}));
    let forms = [
        ("list", listing(json!(["*::b*"]))),
        ("file", listing(json!({"file": "ids.txt"}))),
        ("product", listing(json!("ids.outputs/ids.json"))),
        ("command", json!({"run": "sh runner", "must_fix": true})),
    ];
    for (form, verify) in forms {
        nodes[format!("{form}-fixes")] = agent("touch fixed", verify.clone());
        nodes[format!("{form}-misses")] = agent("touch other", verify);
    }
    let run = local.run(&plan(nodes));
    for (form, told) in [("list", "t::bug"), ("file", "t::bug"), ("product", "t::bug"), ("command", "exited with 1")] {
        let [fixes, misses] = ["fixes", "misses"].map(|end| format!("{form}-{end}"));
        assert_endings(&run, &[(&fixes, "done", ""), (&misses, "verify_failed", told)]);
    }
    run.verify();
}

#[test]
fn no_agent_starts_if_must_fix_can_prove_nothing() {
    let local = with_project();
    local.write("empty.txt", "\n");
    let mark = local.outside("started");
    let node = |verify| with(agent(&format!("touch fixed {mark}"), verify), &json!({"fix": 2}));
    let run = local.run(&plan(json!({
        "test": node(check(json!({"must_fix": ["t::bug", "t::old"]}))),
        "command": node(json!({"run": "sh tests/old", "must_fix": true})),
        "empty": node(check(json!({"must_fix": {"file": "empty.txt"}}))),
    })));
    let rows = [
        ("test", "verify_failed", "1 listed test passes on the start tree already"),
        ("command", "verify_failed", "passes on the start tree already"),
        ("empty", "verify_failed", "names no test"),
    ];
    assert_endings(&run, &rows);
    assert_has(&run.log("test"), "passes in the baseline: t::old");
    assert!(!std::path::Path::new(&mark).exists());
}

#[test]
fn must_pass_and_new_tests_refuse_and_pass() {
    let local = with_project();
    let must_pass = |id: &str| check(json!({"must_pass": [id]}));
    let new_tests = || check(json!({"new_tests": ["tests"]}));
    let run = local.run(&plan(json!({
        "keeps": agent("touch other", must_pass("t::old")),
        "breaks": agent("touch fixed broken", must_pass("t::old")),
        "lacks": agent("touch fixed", must_pass("t::typo")),
        "proves": agent("touch fixed; cp tests/bug tests/new", new_tests()),
        "tightens": agent("touch fixed; cp tests/bug tests/old", new_tests()),
        "vacuous": agent("touch fixed tests/new", new_tests()),
    })));
    let rows = [
        ("keeps", "done tests_excused", ""),
        ("breaks", "verify_failed", "failed: t::old"),
        ("lacks", "verify_failed", "must pass, and did not run: t::typo"),
        ("proves", "done", ""),
        ("tightens", "done", ""),
        ("vacuous", "verify_failed", "no new or changed test"),
    ];
    assert_endings(&run, &rows);
    run.verify();
}

#[test]
fn retries_repeat_the_check_alone_and_a_late_pass_is_flaky() {
    let local = with_project();
    let node = |name: &str, passes_at: u32| {
        let tally = local.outside(name);
        let run = format!("echo check >> {tally}; test $(grep -c check {tally}) = {passes_at}");
        agent(&format!("touch fixed; echo agent >> {tally}"), json!({"run": run, "retries": 2}))
    };
    let run = local.run(&plan(json!({"first": node("first", 1), "late": node("late", 3), "never": node("never", 4)})));
    assert_endings(&run, &[("first", "done", ""), ("late", "done flaky", ""), ("never", "verify_failed", "")]);
    let tallies = ["first", "late", "never"].map(|name| std::fs::read_to_string(local.outside(name)).unwrap());
    assert_eq!(tallies, [1, 3, 3].map(|checks| format!("agent\n{}", "check\n".repeat(checks))));
}

#[test]
fn reports_are_found_by_globs_and_lists_and_must_be_readable() {
    let local = with_project();
    let node = |run: &str, report| agent("touch fixed", json!({"run": run, "report": report}));
    let two = "mkdir -p r/x; sh runner | sed s/\\'t\\'/\\'u\\'/ > r/x/b.xml || true; sh runner > r/a.xml";
    let run = local.run(&plan(json!({
        "glob": node(two, json!("r/**/*.xml")),
        "list": node(two, json!(["r/a.xml", "r/x/b.xml"])),
        "one-absent": node(two, json!(["r/a.xml", "r/c.xml"])),
        "cut": node("sh runner | sed '$d' > a.xml", json!("a.xml")),
        "no-tests": node("echo '<testsuites/>' > a.xml", json!("a.xml")),
        "exit": node("sh runner > a.xml; exit 3", json!("a.xml")),
    })));
    let rows = [
        ("glob", "done", ""),
        ("list", "done", ""),
        ("one-absent", "verify_failed", "no report at `r/c.xml`"),
        ("cut", "verify_failed", "cut short"),
        ("no-tests", "verify_failed", "no test ran"),
        ("exit", "verify_failed", "did not exit with 0"),
    ];
    assert_endings(&run, &rows);
    assert_eq!(["glob", "list"].map(|name| run.node(name)["tests"]["passed"].clone()), [4, 4]);
}

#[test]
fn a_check_gets_of_the_agents_leavings_only_what_it_needs_and_its_own_outputs_are_sealed() {
    let local = with_project();
    let node = |verify| {
        let script = "touch fixed; echo agent | tee \"$BATON_OUTPUTS/note\" > kept/file";
        with(agent(script, verify), &json!({"setup": "mkdir kept; echo setup > kept/file", "keep": ["kept"]}))
    };
    let looks = r#"{ cat kept/file; ls "$BATON_OUTPUTS"; cat "$BATON_INPUTS/note" || true; } > seen
        mkdir "$BATON_OUTPUTS/sub"; mv seen "$BATON_OUTPUTS/sub/seen""#;
    let needing = |needs| node(json!({"run": looks, "needs": needs}));
    let run = local.run(&plan(json!({
        "plain": node(json!(looks)),
        "output": needing(json!({"note": "output.outputs/note"})),
        "kept": needing(json!({"kept": "kept.kept"})),
        "absent": needing(json!({"note": "absent.outputs/other"})),
    })));
    let more = "done check_saw_more";
    assert_endings(
        &run,
        &[("plain", "done", ""), ("output", more, ""), ("kept", more, ""), ("absent", "verify_failed", "")],
    );
    let seen = ["plain", "output", "kept"].map(|name| run.get(name, "check/outputs/sub/seen"));
    assert_eq!(seen, ["setup\n", "setup\nagent\n", "agent\n"]);
    run.verify();
}

#[test]
fn run_and_merge_nodes_are_judged_too() {
    let local = with_project();
    let run = local.run(&plan(json!({
        "fixes": {"run": "touch fixed", "verify": check(json!({"must_fix": ["t::bug"]}))},
        "deletes": {"run": "rm tests/bug", "verify": check(json!({}))},
        "adds": {"run": "touch tests/new"},
        "drops": {"run": "rm tests/old"},
        "whole": {"merge": ["fixes", "adds"], "verify": check(json!({"must_fix": ["t::bug"]}))},
        "short": {"merge": ["fixes", "adds", "drops"], "verify": check(json!({}))},
    })));
    let gone = "1 test that ran before is gone";
    let rows = [
        ("fixes", "done", ""),
        ("deletes", "verify_failed", gone),
        ("whole", "done", ""),
        ("short", "verify_failed", gone),
    ];
    assert_endings(&run, &rows);
    assert_has(&run.get("deletes", "check/findings"), "t::bug");
    assert_has(&run.why("short"), "drops");
    assert_eq!(run.node("whole")["tests"]["passed"], 3);
    run.verify();
}
