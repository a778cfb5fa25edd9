//! What a push waits for, and when the plan shows that its tree has no check.

use super::*;

/// `ship`, on line 5, pushes `edit`.
fn pushing(version: u32, keys: &str, nodes: &str) -> String {
    format!(
        "version: {version}\nsource: .\nagents: {{bot: {{kind: codex}}}}\nnodes:
  ship: {{effect: {{connector: c, push: edit, branch: b, message: m, {keys}}}}}\n  {}",
        nodes.replace("; ", "\n  ")
    )
}

fn awaited(plan: &Plan, push: &str) -> String {
    node(plan, push).depends_on.iter().map(|name| name.as_str()).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_push_waits_for_each_tester_that_does_not_follow_it() {
    let nodes = "edit: {run: x, verify: {run: t, report: r}}; a: {run: x, base: edit, needs: {p: edit.patch}}; \
                 b: {agent: bot, role: verify, needs: {p: edit.patch}}; note: {run: x, needs: [ship]}; \
                 after: {run: x, base: edit, needs: [note]}; log: {run: x, needs: {l: edit.log}}";
    assert_eq!(awaited(&plan(&pushing(2, "", nodes)), "ship"), "a b");
    assert_eq!(awaited(&plan(&pushing(1, "", nodes)), "ship"), "");
    assert_eq!(awaited(&plan(&pushing(1, "unchecked: false", nodes)), "ship"), "a b");
}

#[test]
fn two_pushes_whose_testers_follow_each_other_make_no_cycle() {
    let nodes = "edit: {run: x, verify: x}; other: {run: x, verify: x}; \
                 second: {effect: {connector: c, push: other, branch: b, message: m}}; \
                 a: {run: x, base: edit, needs: [second]}; b: {run: x, base: other, needs: [ship]}";
    let plan = plan(&pushing(2, "", nodes));
    assert_eq!([awaited(&plan, "ship"), awaited(&plan, "second")], ["a", ""]);
}

#[test]
fn a_push_is_refused_where_no_check_can_have_seen_its_tree() {
    let unchecked = [
        "edit: {run: x}",
        "edit: {run: x}; test: {run: t, base: edit}",
        "edit: {run: x}; other: {run: x, verify: t}",
        "a: {run: x, verify: t}; b: {run: x, verify: t}; edit: {merge: [a, b]}",
        "a: {run: x, for_each: [a, b], verify: t}; edit: {merge: [a]}",
        "edit: {run: x}; next: {agent: bot, role: implement, base: edit, verify: t}",
    ];
    assert_all_refused(
        unchecked.map(|nodes| (pushing(2, "", nodes), 5, "give `edit` a `verify`, or set `unchecked: true`")),
    );
    assert_refused(
        pushing(1, "unchecked: false", unchecked[0]),
        &Options::default(),
        5,
        "no `verify` runs on that tree",
    );
    for text in [pushing(1, "", unchecked[0]), pushing(2, "unchecked: true", unchecked[0])] {
        assert!(resolved(&plan(&text), "ship")["work"]["effect"]["require_check"].is_null());
    }
    let checked = [
        "edit: {run: x}; test: {run: x, base: edit, verify: t}",
        "edit: {run: x}; test: {run: git apply inputs/p, needs: {p: edit.patch}, verify: t}",
        "first: {run: x, verify: t}; edit: {run: x, base: first}",
        "first: {run: x, verify: t}; edit: {merge: [first]}",
    ];
    for nodes in checked {
        assert_eq!(resolved(&plan(&pushing(2, "", nodes)), "ship")["work"]["effect"]["require_check"], true);
    }
    let append = "edit: {run: x, verify: t}; a: {agent: bot, prompt: p}; \
                  b: {effect: {connector: c, append: a.handoff, target: t, unchecked: true}}";
    assert_refused(pushing(2, "", append), &Options::default(), 8, "`unchecked` means nothing with `append`");
}

#[test]
fn a_search_that_would_take_quadratic_time_is_stopped() {
    let merge = |n| format!("  m{n}: {{merge: [m{}], fix: {{agent: bot, rounds: 1}}}}\n", n - 1);
    let text = "version: 2\ndefaults: {verify: t}\nagents: {bot: {kind: codex}}\nnodes:\n  m0: {run: x}\n";
    let found = errors(text.to_owned() + &(1..5000).map(merge).collect::<String>(), &Options::default());
    assert!(matches!(&found[..], [only] if only.message.contains("the limit of 10000000 edges")), "{found:?}");
}
