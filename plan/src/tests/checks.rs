//! The keys of a check, and the baselines that they call for.

use serde_json::json;

use super::*;

const REPORT: &str = "run: t, report: outputs/r.xml";

/// A plan whose node `it`, on line 7, has these keys.
fn with(keys: &str) -> String {
    format!(
        "version: 1\nparams: {{blank: ''}}\nagents: {{bot: {{kind: codex}}}}\nnodes:\n  gen: {{run: x, keep: [k]}}
  many: {{run: x, for_each: [a]}}\n  it: {{{keys}}}"
    )
}

fn names(plan: &Plan) -> Vec<&str> {
    plan.nodes.keys().map(|name| name.as_str()).collect()
}

/// As the rules of a run demand.
fn assert_baselines_are_their_nodes(plan: &Plan) {
    for (name, node) in &plan.nodes {
        let named = node.verify.as_ref().and_then(|verify| verify.baseline.as_ref());
        assert_eq!(named.map(|baseline| &plan.nodes[baseline]), node.baseline().as_ref(), "{name}");
    }
}

#[test]
fn every_key_resolves() {
    let plan = plan(&with(
        "agent: bot, prompt: p, keep: [cache], verify: {run: t, report: [outputs/r.xml, 'build/*.xml'], \
         must_fix: ['*::a'], must_pass: gen.outputs/pass, may_fail: {file: flaky.txt}, may_drop: ['b::*'], \
         new_tests: [tests], hidden: true, retries: 2, needs: {a: gen.outputs/x, b: {file: ../graders}, \
         c: it.outputs/y, d: it.kept, e: {from: many, select: {kind: log}}}}",
    ));
    let expected = json!({
        "run": "t", "timeout_ms": 3_600_000, "report": ["outputs/r.xml", "build/*.xml"],
        "lists": {
            "must_fix": {"patterns": ["*::a"]},
            "must_pass": {"product": {"from": "gen", "select": {"kind": "output", "path": "pass"}}},
            "may_fail": {"file": "flaky.txt"},
            "may_drop": {"patterns": ["b::*"]},
        },
        "new_tests": ["tests"],
        "needs": {
            "a": {"product": {"from": "gen", "select": {"kind": "output", "path": "x"}}},
            "b": {"file": "../graders"},
            "c": {"own_output": "y"},
            "d": "own_kept",
            "e": {"product": {"from": "many", "select": {"kind": "log"}}},
        },
        "hidden": true, "retries": 2, "baseline": "it-baseline",
    });
    assert_eq!(resolved(&plan, "it")["verify"], expected);
    assert_baselines_are_their_nodes(&plan);
}

#[test]
fn what_cannot_work_is_refused() {
    let checks = [
        ("run: t, must_fix: [a]", "`must_fix` needs a `report`"),
        ("run: t, must_pass: {file: a}", "`must_pass` needs a `report`"),
        ("run: t, may_fail: gen.outputs/a", "`may_fail` needs a `report`"),
        ("run: t, may_drop: [a]", "`may_drop` needs a `report`"),
        ("run: t, new_tests: [a]", "`new_tests` needs a `report`"),
        ("from: agent, report: r", "`report` cannot go with `from: agent`"),
        ("from: agent, must_fix: true", "`must_fix` cannot go with `from: agent`"),
        ("from: agent, hidden: true", "`hidden` cannot go with `from: agent`"),
        ("run: t, report: []", "`report` is empty"),
        ("run: t, report: ../r", "not a valid entry of `report`"),
        ("run: t, report: 'a['", "not a valid entry of `report`"),
        ("run: t, report: '!r'", "takes no exclusion"),
        ("run: t, report: $BATON_OUTPUTS/r", "write outputs/PATH"),
        ("run: t, report: '{{ item }}.xml'", "needs `for_each`"),
        ("run: t, retries: 101", "the limit of 100"),
        ("run: t, needs: {a: x.log}", "unknown node `x`"),
        ("run: t, needs: {a: gen.handoff}", "has no handoff"),
        ("run: t, needs: {a: it.patch}", "cannot need that node's own patch"),
        ("run: t, needs: {a: it.kept}", "give `it` a `keep`"),
        ("run: t, needs: {a: gen.kept}", "write `restore: [gen]`"),
        ("run: t, needs: {a: gen.log, a/b: gen.patch}", "lies inside"),
        ("run: t, needs: {a: {file: /etc/hosts}}", "relative to the plan"),
        ("run: t, needs: {a: {file: a, from: gen}}", "unknown key `from`"),
    ];
    let with_report = [
        ("must_fix: true", "for a check with no `report`"),
        ("must_fix: '*::a'", "write a list as [a, b]"),
        ("must_pass: true", "is not a file of tests"),
        ("must_pass: gen.log", "is not a file of tests"),
        ("must_pass: []", "`must_pass` is empty"),
        ("new_tests: []", "`new_tests` is empty"),
        ("new_tests: [/tests]", "not a valid entry of `new_tests`"),
        ("may_fail: ['{{ params.blank }}']", "one line, and not empty"),
        ("may_fail: ['{{ item }}::*']", "needs `for_each`"),
        ("may_fail: many.outputs/a", "has a `for_each`"),
        ("may_fail: it.outputs/a", "cycle: it -> it"),
    ];
    let checks = checks.map(|(keys, words)| (keys.to_owned(), words));
    let checks = checks.into_iter().chain(with_report.map(|(keys, words)| (format!("{REPORT}, {keys}"), words)));
    assert_all_refused(
        checks.map(|(keys, words)| (with(&format!("agent: bot, prompt: p, verify: {{{keys}}}")), 7, words)),
    );
    let nodes = [
        ("run: x, needs: {a: gen.log}, verify: {run: t, needs: {a: gen.patch}}", "has `a` twice"),
        ("run: x, needs: {a: {file: f}}, verify: {run: t, needs: {a/b: gen.patch}}", "lies inside"),
        ("merge: [gen], verify: {run: t, needs: {a: it.outputs/a}}", "cannot need that node's own outputs/a"),
        ("run: x, for_each: [..], verify: {run: t, report: 'r/{{ item }}'}", "not a valid entry of `report`"),
        (
            "agent: bot, prompt: p, needs: {a: {file: f}}, verify: {run: t, hidden: true, needs: {b: {file: f}}}",
            "gives this to its agent too",
        ),
    ];
    assert_all_refused(nodes.map(|(keys, words)| (with(keys), 7, words)));
    let inherited = "defaults: {verify: {run: t, report: '{{ item }}'}}\nnodes:\n  a: {run: x}";
    assert_refused(inherited, &Options::default(), 3, "the default `verify` uses `{{ item }}`");
}

#[test]
fn equal_baselines_are_one_node_before_the_first_that_uses_it() {
    let plan = plan(
        "version: 2\ndefaults: {verify: {run: t, report: r}, restore: [deps]}\nagents: {bot: {kind: codex}}\nnodes:
  deps: {run: x, keep: [k], verify: null}
  each: {agent: bot, role: fix, for_each: [a, b]}
  all: {merge: [each], verify: {run: t, report: r, may_fail: [x]}}
  next: {run: x, base: all}
  next-baseline: {run: x, verify: {run: t, must_fix: true}}
  item: {run: x, for_each: [a, b], verify: {run: t $BATON_ITEM, report: r}}",
    );
    let expected =
        "deps each-baseline each all next-baseline-2 next next-baseline-baseline next-baseline item-baseline item";
    assert_eq!(names(&plan).join(" "), expected);
    assert_eq!(resolved(&plan, "all")["verify"]["baseline"], "each-baseline");
    assert!(node(&plan, "each-baseline").for_each.is_none() && node(&plan, "item-baseline").for_each.is_some());
    assert_baselines_are_their_nodes(&plan);
}

#[test]
fn baselines_of_the_longest_names_have_names_of_their_own() {
    let long = format!("a{}", "é".repeat(63));
    let plan = plan(&format!(
        "nodes:\n  {long}1: {{run: x, verify: {{run: a, report: r}}}}
  {long}2: {{run: x, verify: {{run: b, report: r}}}}"
    ));
    assert!(names(&plan)[0].ends_with("é-baseline") && names(&plan)[2].ends_with("é-baseline-2"));
}

#[test]
fn baselines_count_against_the_limit_on_nodes() {
    let others: String = (1..MAX_NODES).map(|n| format!("  n{n}: {{run: x}}\n")).collect();
    let text = format!("nodes:\n  a: {{run: x, verify: {{{REPORT}}}}}\n{others}");
    assert_refused(text, &Options::default(), 2, "with its baselines, the plan passes the limit of 100000 nodes");
}

#[test]
fn a_default_check_passes_over_the_nodes_that_come_before_what_it_needs() {
    let text = "version: 2
defaults: {restore: [deps], verify: {run: t, report: r, needs: {a: gen.outputs/a}, must_pass: ids.outputs/ids}}
agents: {bot: {kind: codex}}
nodes:
  deps: {run: x, keep: [k]}
  gen: {agent: bot, role: explore}
  ids: {run: x}
  work: {agent: bot, role: implement}";
    let plan = plan(text);
    let checked = plan.nodes.iter().filter(|(_, node)| node.verify.is_some()).map(|(name, _)| name.as_str());
    assert!(checked.eq(["work-baseline", "work"]));
    assert_baselines_are_their_nodes(&plan);
    assert_eq!(warnings(text), []);
    let changes = warnings(&text.replace("role: explore", "role: implement"));
    assert_eq!(mismatch(&changes, 6, "the default `verify` needs what it makes"), None);
}
