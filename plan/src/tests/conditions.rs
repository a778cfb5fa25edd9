//! `when` and `allow_failure`.

use super::*;

fn after_a(nodes: &str) -> String {
    format!("version: 2\nsource: .\nnodes:\n  a: {{run: x, keep: [k], verify: t}}\n{nodes}")
}

const PUSH: &str = "effect: {connector: c, push: a, branch: b, message: m}";

#[test]
fn each_condition_is_resolved() {
    for (written, json) in [
        ("changed: a", serde_json::json!({"changed": "a"})),
        ("exists: a.outputs/x/y", serde_json::json!({"exists": {"node": "a", "path": "x/y"}})),
        ("failed: a", serde_json::json!({"failed": "a"})),
        ("ended: a", serde_json::json!({"ended": "a"})),
    ] {
        let plan = plan(&after_a(&format!("  b: {{run: x, when: {{{written}}}, allow_failure: true}}")));
        assert_eq!((resolved(&plan, "b")["when"].take(), node(&plan, "b").allow_failure), (json, true));
    }
}

#[test]
fn a_condition_that_can_never_hold_is_refused() {
    let push = format!("  b: {{when: {{failed: a}}, {PUSH}}}");
    let read = "  r: {read: {connector: c, calls: {x: {tool: t}}}}\n";
    let cases = [
        ("  b: {run: x, when: {}}", 5, "exactly one of"),
        ("  b: {run: x, when: {failed: a, ended: a}}", 5, "exactly one of"),
        ("  b: {run: x, when: {failed: aa}}", 5, "did you mean `a`"),
        ("  b: {run: x, when: {ended: b}}", 5, "cycle"),
        ("  b: {run: x, when: {exists: a.log}}", 5, "NODE.outputs/PATH"),
        ("  b: {run: x, when: {failed: a}, base: a}", 5, "files of a failed node"),
        ("  b: {run: x, when: {failed: a}, restore: [a]}", 5, "files of a failed node"),
        ("  b: {merge: [a], when: {failed: a}}", 5, "files of a failed node"),
        (&push, 5, "files of a failed node"),
        ("  m: {run: x, needs: [a]}\n  b: {run: x, when: {failed: a}, needs: [m]}", 6, "waits for `m`"),
        ("  m: {merge: [a]}\n  b: {run: x, when: {exists: m.outputs/x}}", 6, "has no outputs/x"),
        ("  m: {run: x, writes: []}\n  b: {run: x, when: {changed: m}}", 6, "may change no file"),
        (&format!("{read}  b: {{run: x, when: {{changed: r}}}}"), 6, "has no patch"),
    ];
    assert_all_refused(cases.map(|(nodes, line, words)| (after_a(nodes), line, words)));
}

#[test]
fn a_failure_that_leaves_a_way_on_is_accepted() {
    for nodes in [
        "  e: {run: x, for_each: [p, q], max_failures: 1}\n  b: {merge: [e], when: {failed: e}}",
        "  l: {run: x, allow_failure: true}\n  m: {run: x, needs: [l]}\n  b: {run: x, when: {failed: l}, needs: [m]}",
        "  m: {run: x, when: {ended: a}}\n  b: {run: x, when: {failed: a}, needs: {p: a.patch}, depends_on: [m]}",
    ] {
        assert!(node(&plan(&after_a(nodes)), "b").when.is_some());
    }
}

#[test]
fn a_push_waits_for_its_testers_but_for_those_that_only_follow_a_failure() {
    let awaited = |nodes: &str| {
        let parsed = parsed(&after_a(nodes), &Options::default());
        (resolved(&parsed.plan, "ship")["depends_on"].to_string(), parsed.warnings.len())
    };
    let ship = format!("  ship: {{{PUSH}}}\n  t: {{run: x, base: a}}\n");
    let triage = "  u: {run: x, base: a, when: {failed: t}}\n  v: {run: x, base: a, needs: [u]}";
    assert_eq!(awaited(&format!("{ship}{triage}")), (r#"["t"]"#.into(), 0));
    assert_eq!(awaited(&format!("{ship}  u: {{run: x, base: a, when: {{changed: a}}}}")), (r#"["t","u"]"#.into(), 0));
    assert_eq!(
        awaited(&format!("{ship}  u: {{run: x, base: a, when: {{exists: t.outputs/x}}}}")),
        (r#"["t","u"]"#.into(), 1)
    );

    // The pushed tree itself follows the failure, so its tester counts.
    let repair = "  r: {run: x, when: {failed: a}, verify: t}\n  t: {run: x, base: r}\n";
    assert_eq!(awaited(&format!("{repair}  ship: {{{}}}", PUSH.replace("push: a", "push: r"))), (r#"["t"]"#.into(), 0));
}

#[test]
fn a_test_of_a_change_with_no_base_gets_a_warning() {
    assert_eq!(mismatch(&warnings(&after_a("  test: {run: x, when: {changed: a}}")), 5, "add `base: a`"), None);
}
