//! Blame that is rechecked, and merges that go on without their culprits.

use super::*;

/// Runs these merges of `each`, whose items make a file of their name. The item `y` also overwrites `x`.
fn merges(local: &Local, mut nodes: Value) -> Run {
    let make = "echo $BATON_ITEM > $BATON_ITEM; if test $BATON_ITEM = y; then echo y > x; fi";
    nodes["each"] = json!({"for_each": ["a", "b", "c", "d"], "run": make});
    nodes["clashing"] = json!({"for_each": ["x", "y"], "run": make});
    let agents = json!({"mender": {"kind": "command", "run": format!("rm b d; {HAND}")}});
    local.run(&json!({"agents": agents, "nodes": nodes}).to_string())
}

/// A check that fails on these of its runs, and on a tree with the file `bad`.
fn flaky(local: &Local, name: &str, failing: &str, bad: &str) -> String {
    let tally = local.outside(name);
    format!("echo >> {tally}; case $(wc -l < {tally}) in {failing}) exit 1; esac; test ! -e {bad}")
}

#[test]
fn a_flaky_check_is_called_flaky_and_costs_no_member_its_place() {
    let local = on_host();
    let merge = |verify: Value| json!({"merge": ["each"], "max_failures": 3, "verify": verify});
    let run = merges(
        &local,
        json!({
            "once": merge(json!(flaky(&local, "once", "1", "none"))),
            "awhile": merge(json!(flaky(&local, "awhile", "1|2|3", "none"))),
            "steadied": merge(json!({"run": flaky(&local, "steadied", "5", "c"), "retries": 1})),
        }),
    );
    run.fails();
    for name in ["once", "awhile"] {
        let why = run.why(name);
        assert!(why.contains("the check is flaky") && why.contains("`retries`") && !why.contains("rerun"), "{why}");
        let blame = run.bundle().outcome(name)["merge"]["blame"].take();
        assert_eq!((&blame["flaky"], &blame["culprits"]), (&json!(true), &json!([])));
        let runs = std::fs::read(local.outside(name)).unwrap().len();
        assert_eq!(blame["checks"], runs - 1);
    }
    assert_has(&run.why("steadied"), "left out: each[c]\n");
    run.verify();
}

#[test]
fn a_merge_goes_on_without_as_many_members_as_it_may_and_names_them() {
    require!(python);
    let local = on_host();
    let verify = "for bad in b d; do if test -e $bad; then echo found $bad; exit 1; fi; done";
    let merge = |members: &[&str], most: u32| json!({"merge": members, "max_failures": most, "verify": verify});
    let run = merges(
        &local,
        json!({
            "enough": merge(&["each", "clashing"], 3),
            "after": {"base": "enough", "run": "test \"$(cat a c x)\" = \"$(printf 'a\\nc\\nx')\" -a ! -e b -a ! -e y"},
            "unchecked": {"merge": ["clashing"], "max_failures": 1},
            "short": merge(&["each"], 1),
            "crowded": merge(&["each", "clashing"], 2),
            "strict": merge(&["each"], 0),
            "lone": {"run": "touch b"},
            "emptied": merge(&["lone"], 1),
        }),
    );
    let nodes = &run.fails()["nodes"];
    assert_eq!(["enough", "after", "unchecked"].map(|name| text(&nodes[name]["status"])), ["done"; 3]);
    let redo = format!("baton rerun {} --from 'each[b]' --from 'each[d]'", run.id);
    for (name, said) in [
        ("enough", "blame: each[b] breaks the check; each[d] breaks the check\n"),
        ("enough", "left out: each[b], each[d], clashing[y]\n"),
        ("enough", "--from 'clashing[y]'"),
        ("unchecked", "left out: clashing[y]\n"),
        ("short", "nothing is left out: 2 members would have to go, and at most 1 may"),
        ("crowded", "3 members would have to go"),
        ("strict", "blame: each[b] breaks the check; the other changes fail it too"),
        ("emptied", "no member would be left"),
    ] {
        assert_has(&run.why(name), said);
    }
    assert_has(text(&nodes["short"]["error"]["message"]), &redo);
    assert_has(&run.get("short", "patch"), "+b");
    assert_has(&run.get("enough", "blame/2"), "| found d");
    assert_has(&caveats(&run), "left_out: the merge went on without each[b], each[d], clashing[y]");
    assert_both_verify(&local, &run);
}

#[test]
fn a_fixer_gets_the_whole_merge_if_leaving_members_out_is_not_enough() {
    let local = on_host();
    let fix = json!({"agent": "mender", "rounds": 1});
    let merge =
        |most: u32| json!({"merge": ["each"], "max_failures": most, "verify": "test ! -e b -a ! -e d", "fix": fix});
    let run = merges(&local, json!({"spared": merge(2), "mended": merge(1)}));
    let nodes = &run.succeeds()["nodes"];
    assert_eq!([&nodes["spared"]["attempts"], &nodes["mended"]["attempts"]], [1, 2]);
    assert_has(&run.why("spared"), "left out: each[b], each[d]");
    assert!(!run.why("mended").contains("left out"));
    assert_has(&run.get("mended", "mission"), "each[b] breaks the check; each[d] breaks the check");
    run.verify();
}

#[test]
fn nobody_is_blamed_for_a_test_that_was_red_before() {
    let local = on_host();
    let verify = |fixer: &str, breaker: &str| {
        let run = format!(
            "case_of() {{ printf '<testcase classname=\"t\" name=\"%s\">' $1; shift; test \"$@\" || {{ printf '<failure/>'; red=1; }}; echo '</testcase>'; }}
             {{ echo '<testsuite>'; case_of bug -e {fixer}; case_of old ! -e {breaker}; echo '</testsuite>'; }} > \"$BATON_OUTPUTS/r.xml\"
             exit ${{red:-0}}"
        );
        json!({"run": run, "report": "outputs/r.xml", "must_fix": ["t::bug"]})
    };
    let merge = |verify: Value| json!({"merge": ["each"], "max_failures": 2, "verify": verify});
    let run = merges(
        &local,
        json!({"undone": merge(verify("z", "z")), "needed": merge(verify("b", "b")), "apart": merge(verify("d", "b"))}),
    );
    assert_eq!(run.fails()["nodes"]["apart"]["status"], "done");
    assert_has(&run.why("apart"), "left out: each[b]\n");
    assert_has(&run.get("apart", "blame"), "t::old");
    let why = run.why("undone");
    assert!(why.contains("no change broke the check") && !why.contains("rerun"), "{why}");
    for said in ["blame: each[b] breaks the check", "nothing is left out: without each[b], the check failed"] {
        assert_has(&run.why("needed"), said);
    }
    run.verify();
}
