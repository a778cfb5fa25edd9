//! What `version` selects, and the keys that say otherwise.

use serde_json::json;

use super::*;

const NODES: &str = "source: .
agents: {bot: {kind: codex}}
nodes:
  list: {run: x, verify: x, writes: []}
  each: {agent: bot, role: implement, for_each: list.log, base: list, writes: ['src/{{ item }}'], verify: x}
  mend: {agent: bot, role: fix, writes: [lib], verify: x}
  free: {agent: bot, prompt: p}
  judge: {agent: bot, role: verify}
  inner: {merge: [mend]}
  all: {merge: [each, inner], verify: x, fix: {agent: bot, rounds: 1}}
  own: {merge: [each], verify: x, fix: {agent: bot, rounds: 1}, writes: [src]}
  open: {merge: [each, free], verify: x, fix: {agent: bot, rounds: 1}}
  ship: {effect: {connector: c, push: all, branch: b, message: m}}
";

/// A plan whose node `it`, on line 4, has these keys.
fn with(version: u32, keys: &str) -> String {
    format!("version: {version}\nagents: {{bot: {{kind: codex}}}}\nnodes:\n  it: {{{keys}}}\n  a: {{run: x}}")
}

fn merge<'a>(plan: &'a Plan, name: &str) -> &'a Merge {
    let Work::Merge(merge) = &node(plan, name).work else { panic!("{name} is no merge") };
    merge
}

#[test]
fn no_version_is_version_1_with_one_warning_and_no_new_key() {
    let first = format!("version: 1\n{NODES}");
    assert_eq!(plan(NODES), plan(&first));
    assert_eq!(mismatch(&warnings(NODES), 1, "add `version: 2`"), None);
    assert_eq!(warnings(&first), []);
    let plan = plan(&first);
    assert!(plan.nodes.values().all(|node| node.least_version() == baton_proto::Version::V1));
    assert!(!baton_proto::to_json(&plan).contains("min_items") && !baton_proto::to_json(&plan).contains("require_"));
}

#[test]
fn version_2_resolves_each_default_into_a_key() {
    let plan = plan(&format!("version: 2\n{NODES}"));
    assert_eq!(plan.version, 2);
    let gates = [
        ("each", (true, false)),
        ("mend", (true, false)),
        ("free", (false, false)),
        ("judge", (false, true)),
        ("all", (false, false)),
    ];
    for (name, expected) in gates {
        let node = node(&plan, name);
        let work = node.agent().unwrap();
        assert_eq!((work.require_change, work.require_verdict), expected, "{name}");
        assert!(work.fix_strays && node.harness == HARNESS && node.verify.iter().all(|it| it.tree_only), "{name}");
    }
    // A merge with no sandbox uses none of them.
    assert_eq!(node(&plan, "inner").least_version(), baton_proto::Version::V1);
    let each = node(&plan, "each").for_each.as_deref().unwrap();
    assert_eq!((each.min_items, each.require_done), (1, true));
    let ship = &resolved(&plan, "ship")["work"]["effect"];
    assert_eq!([&ship["skip_unchanged"], &ship["require_check"]], [true; 2]);
}

#[test]
fn a_fixer_is_bounded_by_its_whole_lineage_unless_one_of_it_has_no_bound() {
    let plan = plan(&format!("version: 2\n{NODES}"));
    let expected = json!({"each": ["src/{{ item }}"], "list": [], "mend": ["lib"]});
    assert_eq!(json!(merge(&plan, "all").member_writes), expected);
    for name in ["own", "open"] {
        assert!(merge(&plan, name).refuse_dropped && merge(&plan, name).member_writes.is_none(), "{name}");
    }
}

#[test]
fn each_new_key_works_in_both_versions() {
    for version in [1, 2] {
        for allow in [true, false] {
            let plan = plan(&with(version, &format!("agent: bot, role: fix, verify: x, allow_no_change: {allow}")));
            assert_eq!(node(&plan, "it").agent().unwrap().require_change, !allow);
        }
        for least in [0, 3] {
            let plan = plan(&with(version, &format!("run: x, for_each: a.log, min_items: {least}")));
            assert_eq!(node(&plan, "it").for_each.as_ref().unwrap().min_items, least);
        }
        let keys =
            "merge: [a], verify: x, max_failures: 2, fix: {agent: bot, rounds: 1}, review: {agent: bot, prompt: p}";
        let plan = plan(&with(version, keys));
        let merge = merge(&plan, "it");
        assert_eq!((merge.max_failures, &*merge.fix.as_ref().unwrap().review.as_ref().unwrap().prompt.0), (2, "p"));
    }
}

#[test]
fn a_default_fix_goes_to_agent_nodes_that_set_none() {
    let text = "version: 2\ndefaults: {fix: 3}\nagents: {bot: {kind: codex}}\nnodes:
  takes: {agent: bot, prompt: p}
  own: {agent: bot, prompt: p, fix: 1}
  aside: {agent: bot, prompt: p, fix: null}
  all: {merge: [takes], verify: x}";
    let plan = plan(text);
    let fixes: Vec<_> = plan.nodes.values().map(|node| node.agent().map(|work| work.fix)).collect();
    assert_eq!(fixes, [Some(Fix::Rounds(3)), Some(Fix::Rounds(1)), Some(Fix::Ask), None]);
    let unused = warnings("version: 2\ndefaults: {fix: ask}\nnodes: {a: {run: x}}");
    assert_eq!(mismatch(&unused, 2, "the default `fix` applies to no node"), None);
    assert_refused(text.replace("fix: 3", "fix: {agent: bot, rounds: 1}"), &Options::default(), 2, "found a mapping");
}

#[test]
fn keys_that_cannot_work_are_refused() {
    let cases = [
        ("run: x, allow_no_change: true", "only `agent` nodes take it"),
        ("agent: bot, role: explore, allow_no_change: true", "a role that changes no file"),
        ("agent: bot, role: fix, verify: x, allow_no_change: yes", "is not true or false"),
        ("agent: bot, role: fix, verify: x, writes: []", "must change a file, and its `writes` allow none"),
        ("run: x, min_items: 0", "`min_items` means nothing without `for_each`"),
        ("run: x, for_each: []", "set `min_items: 0`"),
        ("run: x, for_each: [a], min_items: 2", "`min_items` is 2"),
        ("merge: [a], min_items: 1", "`min_items` means nothing on `merge` nodes"),
        ("merge: [a], verify: x, review: {agent: bot}", "`review` means nothing on a merge with no `fix`"),
    ];
    assert_all_refused(cases.map(|(keys, words)| (with(2, keys), 4, words)));
}
