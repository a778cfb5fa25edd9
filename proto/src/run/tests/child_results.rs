//! What a parent makes of its child's `result` node, and of its caveats.

use super::{
    checks::tests,
    children::{child_plan, one_node, parent},
    conditions::{add_fetch, fetched},
    gates::{PUSH, SOURCE, leave},
    *,
};
use crate::family::Ending;

const CHECK: &str = "verify: {run: t, report: outputs/r.xml}";
const CHANGED: TreeId = TreeId([5; 20]);

fn coder() -> plan::Plan {
    child_plan("  a: {agent: bot, prompt: p}", Some("a"))
}

fn code(child: &mut Script) {
    child.work_with("a", "", caveats::contained);
}

/// The `result` is a check that changes nothing, on top of the change.
fn change_then_check(child: &mut Script) {
    child.succeed_with("a", |it| leave(it, CHANGED));
    child.succeed_with("test", |it| {
        leave(it, CHANGED);
        it.patch = Some(blob(""));
    });
}

fn checked_plan() -> plan::Plan {
    child_plan("  a: {run: x}\n  test: {run: x, base: a, verify: t}", Some("test"))
}

#[test]
fn a_merge_joins_the_results_of_the_children_that_have_one() {
    let mut run = parent(
        "
  each: {run: child, for_each: [a, b, c], max_failures: 1}
  all: {merge: [each]}
  sum: {run: x, needs: {p: each.patch}}",
    );
    run.expand("each", &["a", "b", "c"]);
    run.run_child("each[a]", one_node(), |child| child.succeed_with("a", |it| leave(it, CHANGED)));
    run.run_child("each[b]", one_node(), |child| {
        child.succeed_with("a", |it| it.error = Some(Failure::new(Code::Exit, "1")));
    });
    let idle = child_plan("  test: {run: x}\n  a: {run: x, when: {failed: test}}", Some("a"));
    run.run_child("each[c]", idle, |child| child.succeed("test"));
    let manifest = run.start_event("all").manifest;
    let trees = manifest.merge.unwrap().trees;
    let trees: Vec<_> = trees.iter().map(|it| (it.node.as_str(), it.tree.id, it.parents.len())).collect();
    assert_eq!((trees, manifest.left_out), (vec![("each[a]", CHANGED, 0)], vec!["each[b]".parse().unwrap()]));
    assert_eq!(run.start_event("sum").manifest.inputs.keys().map(RelPath::as_str).collect::<Vec<_>>(), ["p/a"]);
}

#[test]
fn nothing_builds_on_a_child_with_no_result_of_this_source() {
    let nodes = "  p: {run: child}\n  next: {run: x, base: p}";
    let why = |run: &Script| run.view("next").error.unwrap().message;

    let mut run = parent(nodes);
    run.run_child("p", child_plan("  a: {run: x}", None), |child| child.succeed("a"));
    assert!(why(&run).contains("name a `result` node"), "{}", why(&run));

    let mut run = parent(nodes);
    let mut lenient = child_plan("  a: {run: x}", Some("a"));
    lenient.nodes[0].allow_failure = true;
    run.run_child("p", lenient, |child| {
        child.succeed_with("a", |it| it.error = Some(Failure::new(Code::Exit, "1")));
    });
    assert!(why(&run).contains("`result` node is not done") && run.has_caveat("failure_allowed p"), "{}", why(&run));

    let mut run = parent(nodes);
    let source = run.submission.source.clone();
    let mut plan = one_node();
    add_fetch(&mut plan);
    run.run_child("p", plan, |child| {
        child.start("source").unwrap();
        child.finish("source", fetched(source)).unwrap();
        child.succeed("a");
    });
    assert!(why(&run).contains("left no tree"), "{}", why(&run));
}

#[test]
fn a_childs_result_cannot_replace_its_parents_source() {
    let mut run = parent("  p: {run: child}");
    let mut child = run.delegate("p", one_node());
    child.succeed("a");
    let result = Some(Box::new(typed(fetched(Source::EMPTY))));
    run.report("p", Ending { result, ..child.close() }).unwrap();
    assert_eq!(run.state.source().tree, SOURCE);
}

#[test]
fn a_condition_sees_a_childs_change_below_its_result_and_refuses_a_child_with_none() {
    let nodes = "  p: {run: child}\n  next: {run: x, when: {changed: p}}";
    let mut run = parent(nodes);
    refused(run.offer_child("p", run.child_submission("p", child_plan("  a: {run: x}", None))), "must name a `result`");
    run.run_child("p", checked_plan(), change_then_check);
    assert_eq!(run.at("next"), "ready");

    let mut run = parent(nodes);
    run.run_child("p", one_node(), |child| child.succeed_with("a", |it| leave(it, SOURCE)));
    assert_eq!(run.at("next"), "skipped");
}

#[test]
fn a_childs_check_lets_its_parent_push_and_a_change_that_nobody_pushes_is_a_caveat() {
    let nodes =
        format!("  p: {{run: child, verify: t}}\n  other: {{run: child}}\n  ship: {{effect: {{{PUSH}, push: p}}}}");
    let parent = || children::parent_with(&nodes, |it| it.plan.nodes[0].verify = None);
    let mut run = parent();
    run.run_child("other", checked_plan(), change_then_check);
    run.run_child("p", checked_plan(), change_then_check);
    assert_eq!(run.at("ship"), "ready");
    assert!(run.has_caveat("not_shipped other") && !run.has_caveat("not_shipped p"), "{:?}", run.caveats());

    let mut run = parent();
    run.run_child("p", one_node(), |child| child.succeed("a"));
    assert_eq!(run.at("ship"), "failed refused");
}

#[test]
fn a_change_that_a_skipped_result_node_keeps_from_the_parent_is_a_caveat() {
    let plan = child_plan("  a: {run: x}\n  last: {run: x, base: a, when: {exists: a.outputs/go}}", Some("last"));
    let mut run = parent("  p: {run: child}");
    run.run_child("p", plan, |child| child.succeed("a"));
    assert_eq!((run.at("p"), run.caveats()), ("done".into(), vec!["not_shipped p".into()]));
}

#[test]
fn a_parents_check_covers_only_what_a_childs_result_holds() {
    let checked = "  p: {run: child}\n  test: {run: x, base: p, verify: t}";
    let mut run = parent("  p: {run: child}");
    run.run_child("p", coder(), code);
    assert_eq!(run.caveats(), ["no_check p"]);

    let mut run = parent(checked);
    run.run_child("p", coder(), code);
    assert_eq!(run.caveats(), [""; 0]);

    let mut run = parent(checked);
    run.run_child("p", child_plan("  a: {agent: bot, prompt: p}\n  b: {run: x}", Some("b")), |child| {
        code(child);
        child.succeed("b");
    });
    assert_eq!(run.caveats(), ["no_check p"]);

    let mut run = parent(&checked.replace("base: p", "base: p, when: {exists: p.outputs/go}"));
    run.run_child("p", coder(), code);
    assert_eq!(run.caveats(), ["no_check test"]);
}

#[test]
fn a_baseline_on_a_childs_tree_is_in_doubt_if_its_agent_had_no_report() {
    let mut run = parent(&format!("  p: {{run: child}}\n  test: {{run: x, base: p, {CHECK}}}"));
    run.run_child(
        "p",
        child_plan("  a: {agent: bot, prompt: p}\n  format: {run: x, base: a}", Some("format")),
        |child| {
            code(child);
            child.succeed("format");
        },
    );
    run.succeed_with("test-baseline", |it| {
        leave(it, run_tree("format"));
        it.patch = Some(blob(""));
        it.check.iter_mut().for_each(|check| check.tests = tests(2, 0));
    });
    run.start("test").unwrap();
    run.finish("test", run.judged("test", |_| {})).unwrap();
    assert!(run.has_caveat("no_baseline test"), "{:?}", run.caveats());
}

/// The tree that [`Script::success`] gives a node's first attempt.
fn run_tree(name: &str) -> TreeId {
    TreeId(Digest::of(format!("{name}1").as_bytes()).0[..20].try_into().unwrap())
}

#[test]
fn a_merges_fixer_is_held_to_the_tests_that_a_child_added() {
    let mut run = parent(&format!(
        "  p: {{run: child}}\n  q: {{run: x}}\n  all: {{merge: [p, q], fix: {{agent: bot, rounds: 1}}, {CHECK}}}"
    ));
    run.run_child("p", child_plan(&format!("  a: {{run: x, {CHECK}}}"), Some("a")), |child| {
        child.baseline("a-baseline", tests(1, 0));
        child.start("a").unwrap();
        child.finish("a", child.judged("a", |check| check.judgement.as_mut().unwrap().added = 1)).unwrap();
    });
    run.succeed("q");
    run.baseline("all-baseline", tests(1, 0));
    assert_eq!(run.start_event("all").manifest.check.unwrap().members, [blob("findings")]);
}

#[test]
fn the_caveats_of_all_children_are_counted_by_code() {
    let mut run = parent("  each: {run: child, for_each: [a, b]}");
    run.expand("each", &["a", "b"]);
    run.run_child("each[a]", coder(), code);
    run.run_child("each[b]", coder(), |child| {
        child.work_with("a", "", |it| {
            caveats::contained(it);
            it.fixture = true;
        });
    });
    assert_eq!(run.caveats(), ["no_check each", "fixture"]);
    assert!(run.state.caveats()[0].message.starts_with("2 items"));
    let row = run.state.item_results(run.node("each")).next().unwrap();
    assert_eq!((row.run.unwrap().as_str(), row.caveats), ("r1_1-1", [CaveatCode::NoCheck].into()));
    assert_eq!((row.summary.as_deref(), row.change.map(|change| change.files)), (Some("s"), Some(1)));
}
