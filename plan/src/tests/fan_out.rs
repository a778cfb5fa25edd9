//! `for_each` and `merge`.

use super::*;

/// A case's own node is on line 9.
const OTHERS: &str = "source: .
agents: {bot: {kind: codex}}
nodes:
  build: {run: make}
  each: {run: x, for_each: [a], keep: [k]}
  thoughts: {agent: bot, prompt: Think, for_each: [a]}
  looks: {read: {connector: c, calls: {e: {tool: t, args: {q: '{{ item }}'}}}}, for_each: [a]}
  joined: {merge: [each]}
";

#[test]
fn what_has_no_meaning_is_refused() {
    let cases = [
        ("run: x, for_each: [a, b, a]", "item 3 repeats item 1"),
        ("run: x, for_each: ['']", "item 1 is not an item"),
        ("run: x, for_each: ['{{ run.id }}']", "is not filled here"),
        ("run: x, for_each: build.patch", "not a list of items"),
        ("run: x, for_each: build", "names no product"),
        ("run: x, for_each: joined.outputs/x", "has no outputs/x"),
        ("run: x, for_each: each.outputs/x", "no one product"),
        ("run: x, for_each: [a], max_parallel: 0", "from 1"),
        ("run: x, for_each: [a], max_failures: 10%", "from 0"),
        ("run: 'echo {{ item }}', for_each: [a]", "$BATON_ITEM"),
        ("run: x, for_each: [a], image: 'x:{{ item }}'", "params only"),
        ("run: x, for_each: [a, .], writes: ['src/{{ item }}']", "does not name a path"),
        ("run: x, base: each", "no one tree"),
        ("run: x, restore: [each]", "no one set of kept paths"),
        ("effect: {connector: c, push: each, branch: b, message: m}", "no one tree"),
        ("effect: {connector: c, append: thoughts.handoff, target: t}", "no one product"),
        ("effect: {connector: c, push: build, branch: b, message: m}, for_each: [a]", "nothing on `effect`"),
        ("agent: bot, prompt: p, fix: {agent: bot, rounds: 1}", "mends its own work"),
        ("merge: []", "`merge` is empty"),
        ("merge: [each, each]", "twice"),
        ("merge: [looks]", "has no tree"),
        ("merge: ['each[a]']", "cannot name one item"),
        ("merge: [each], for_each: [a]", "nothing on `merge`"),
        ("merge: [each], verify: x, base: build", "nothing on `merge`"),
        ("merge: [each], verify: x, setup: y", "nothing on `merge`"),
        ("merge: [each], verify: x, keep: [y]", "nothing on `merge`"),
        ("merge: [each], verify: x, prompt: y", "nothing on `merge`"),
        ("merge: [each], image: x", "with no `verify`"),
        ("merge: [each], needs: {a: build.log}", "with no `verify`"),
        ("merge: [each], verify: x, secrets: [A]", "with no `fix`"),
        ("merge: [each], verify: {from: agent}", "`from: agent` means nothing"),
        ("merge: [each], verify: x, fix: 2", "no agent of its own"),
        ("merge: [each], verify: x, fix: {agent: bot, rounds: 0}", "never runs"),
        ("merge: [each], fix: {agent: bot, rounds: 1}", "has no check"),
    ];
    assert_all_refused(cases.map(|(keys, words)| (format!("{OTHERS}  it: {{{keys}}}\n"), 9, words)));
    let cites = "  draft: {agent: bot, prompt: p, needs: {e: looks.evidence}}
  it: {effect: {connector: c, append: draft.handoff, target: t}}";
    assert_all_refused([
        (format!("{OTHERS}{cites}"), 10, "cannot cite the evidence of `looks`"),
        ("defaults: {locks: ['{{ item }}']}\nnodes: {a: {run: x}}".into(), 2, "`a` has no `for_each`"),
        ("defaults: {env: {A: '{{ item }}'}}\nnodes: {a: {run: x}}".into(), 2, "`a` has no `for_each`"),
    ]);
}

#[test]
fn a_merge_takes_only_the_defaults_that_it_can_use() {
    let plan = plan(
        "defaults: {image: box, setup: s, verify: test, writes: ['src/{{ item }}'], secrets: [KEY], restore: [deps]}
agents: {bot: {kind: codex}}
nodes:
  deps: {run: x, keep: [k], writes: []}
  each: {run: x, for_each: deps.outputs/list, max_parallel: 8, max_failures: 3}
  bare: {merge: [each], verify: null}
  checked: {merge: [each, bare]}
  mended: {merge: [each], fix: {agent: bot, rounds: 2}}",
    );
    let each = node(&plan, "each").for_each.as_ref().unwrap();
    assert!(matches!(**each, ForEach { items: Items::Product(_), max_parallel: Some(8), max_failures: 3, .. }));
    let taken = ["bare", "checked", "mended"].map(|name| {
        let node = node(&plan, name);
        assert!(node.setup.is_none() && node.writes.is_none());
        (node.image.is_some(), node.restore.len(), node.secrets.len(), node.agent().map(|work| work.fix))
    });
    assert_eq!(taken, [(false, 0, 0, None), (true, 1, 0, None), (true, 1, 1, Some(Fix::Rounds(2)))]);
}

#[test]
fn no_item_widens_writes() {
    let compile = |entry: &str, item| {
        let values = Values {
            version: baton_proto::Version::CURRENT,
            item: Some(item),
            fields: None,
            run: &"r1".parse().unwrap(),
            params: &Default::default(),
        };
        Writes::new(&[entry.into()], values)
    };
    for (entry, folder) in [("src/{{ item }}", "src/"), ("{{ item }}", "")] {
        for item in [".", "./", "./.", "..", "a/..", "../b", "/", "/etc"] {
            assert!(compile(entry, item).is_err(), "{item}");
        }
        for item in ["*", "**", "!a", "{b,c}", "[b]", "?", "é a/c"] {
            let writes = compile(entry, item).unwrap();
            assert!(writes.allows(format!("{folder}{item}/f").as_bytes()), "{item}");
            assert!(!writes.allows(format!("{folder}b").as_bytes()), "{item}");
        }
        // As `find` and `ls -d */` print them.
        assert!(compile(entry, "./a/").unwrap().allows(format!("{folder}a/f").as_bytes()));
    }
    assert!(compile("src", "..").is_ok());
}
