//! Baselines, and what a check with a report must hold before it counts.

use super::{
    gates::{SOURCE, leave, plan},
    *,
};
use crate::merge::{Dropped, MergeReport};

const CHECK: &str = "verify: {run: t, report: outputs/r.xml}";

pub(super) fn tests(passed: u32, failed: u32) -> Option<Tests> {
    let counts = TestCounts { passed, failed, ..TestCounts::default() };
    Some(Tests { reports: vec![blob("report")], results: blob(&counts.to_string()), counts })
}

impl Script {
    pub(super) fn baseline(&mut self, name: &str, tests: Option<Tests>) {
        self.succeed_with(name, |outcome| {
            leave(outcome, SOURCE);
            outcome.check.iter_mut().for_each(|check| (check.exit, check.tests) = (Some(1), tests.clone()));
        });
    }

    /// A `run` node's outcome with two tests that pass, after `change`.
    pub(super) fn judged(&self, name: &str, change: impl FnOnce(&mut Check)) -> StoredOutcome {
        let mut outcome = self.success(name);
        let check = outcome.check.as_mut().unwrap();
        check.tests = tests(2, 0);
        check.judgement = Some(report::Findings::default().judgement(blob("findings")));
        change(check);
        outcome
    }
}

#[test]
fn work_starts_after_its_baseline_and_is_bound_to_its_result() {
    let mut run = plan(2, &format!("  a: {{run: x, {CHECK}}}"));
    refused(run.start("a"), "before its dependencies");
    run.start("a-baseline").unwrap();
    refused(run.finish("a-baseline", StoredOutcome { check: None, ..run.success("a-baseline") }), "did not run");
    run.lose("a-baseline");
    run.baseline("a-baseline", tests(1, 1));
    assert_eq!([run.at("a-baseline"), run.at("a")], ["done", "ready"]);

    let mut start = run.start_event("a");
    let bound = start.manifest.check.as_mut().unwrap().baseline.as_mut().unwrap();
    assert_eq!(bound.results, tests(1, 1).map(|tests| tests.results));
    bound.results = None;
    refused(run.apply(Event::Started(Box::new(start))), "baseline are not those");
}

#[test]
fn a_baseline_is_the_nodes_own_check_on_its_start_tree() {
    let changes: [fn(&mut plan::Plan); 3] = [
        |plan| plan.nodes[0].verify.as_mut().unwrap().run = Some(plan::Command::Script("true".into())),
        |plan| plan.nodes[0].image = Some("other".into()),
        |plan| plan.nodes[1].verify.as_mut().unwrap().baseline = None,
    ];
    for change in changes {
        let mut submission = plan(2, &format!("  a: {{run: x, {CHECK}}}")).submission;
        change(&mut submission.plan);
        let refusal = RunState::submit(submission, Time(1)).unwrap_err();
        assert!(refusal.to_string().contains("the baseline of node a"), "{refusal}");
    }
}

#[test]
fn a_pass_must_agree_with_its_own_counts() {
    let mut run = plan(2, &format!("  a: {{run: x, {CHECK}}}"));
    run.baseline("a-baseline", tests(1, 1));
    run.start("a").unwrap();
    type Lie = (fn(&mut Check), &'static str);
    let lies: [Lie; 8] = [
        (|check| check.judgement = None, "its tests are judged"),
        (|check| check.tests = None, "no test ran"),
        (|check| check.tests = tests(0, 0), "no test ran"),
        (|check| check.tests = tests(1, 1), "not excused"),
        (|check| check.exit = Some(1), "did not exit with 0"),
        (|check| check.repeats = 1, "repeated more often"),
        (|check| check.log = Some(Log::default()), "only a hidden check"),
        (|check| check.judgement.as_mut().unwrap().faults = [(Fault::Gone, 1)].into(), "its gate"),
    ];
    for (lie, why) in lies {
        refused(run.finish("a", run.judged("a", lie)), why);
    }
    let excused = run.judged("a", |check| {
        (check.exit, check.tests) = (Some(1), tests(1, 1));
        check.judgement.as_mut().unwrap().excused = 1;
    });
    run.finish("a", excused).unwrap();
    assert_eq!(run.caveats(), ["tests_excused a", "not_isolated a"]);
}

#[test]
fn an_item_whose_own_baseline_fails_is_the_only_one_left_out() {
    let keys = "for_each: [x, y], max_failures: 1, setup: 'make $BATON_ITEM'";
    let mut run = plan(2, &format!("  a: {{run: x, {keys}, {CHECK}}}\n  after: {{run: x, depends_on: [a]}}"));
    run.expand("a-baseline", &["x", "y"]);
    run.fail("a-baseline[x]", Code::SetupFailed);
    run.baseline("a-baseline[y]", None);
    run.expand("a", &["x", "y"]);
    assert_eq!([run.at("a[x]"), run.at("a[y]")], ["failed missing_input", "ready"]);
    run.start("a[y]").unwrap();
    run.finish("a[y]", run.judged("a[y]", |_| {})).unwrap();
    assert_eq!(run.view("after").left_out, ["a[x]".parse().unwrap()]);
    assert_eq!(run.caveats(), ["left_out a", "no_baseline a[y]", "not_isolated a[y]"]);
}

#[test]
fn a_merge_leaves_out_only_some_of_its_own_members_and_later_merges_lack_them() {
    let nodes = "  a: {run: x}\n  b: {run: x}\n  c: {run: x}\n  m: {merge: [a, b], verify: t, max_failures: 2}\n  \
                 strict: {merge: [a, b], verify: t}\n  all: {merge: [m, c]}";
    let mut run = plan(2, nodes);
    ["a", "b", "c"].into_iter().for_each(|name| run.succeed(name));
    let without = |run: &Script, name: &str, members: &[&str]| {
        let left_out = members.iter().map(|name| name.parse().unwrap()).collect();
        StoredOutcome { merge: Some(MergeReport { left_out, ..MergeReport::default() }), ..run.success(name) }
    };
    ["m", "strict"].into_iter().for_each(|name| run.start(name).unwrap());
    refused(run.finish("strict", without(&run, "strict", &["a"])), "more than `max_failures`");
    refused(run.finish("m", without(&run, "m", &["c"])), "not one of its members");
    refused(run.finish("m", without(&run, "m", &["a", "b"])), "every member");
    run.finish("m", without(&run, "m", &["a"])).unwrap();
    let manifest = run.start_event("all").manifest;
    let trees: Vec<_> = manifest.merge.unwrap().trees.iter().map(|tree| tree.node.to_string()).collect();
    assert_eq!((trees, manifest.left_out), (vec!["b".into(), "m".into(), "c".into()], vec!["a".parse().unwrap()]));
    assert!(run.caveats().contains(&"left_out m".to_owned()));
}

#[test]
fn a_merge_that_goes_to_its_fixer_leaves_out_no_member() {
    let merge = "  m: {merge: [a, b], verify: t, max_failures: 1, fix: {agent: bot, rounds: 1}}";
    let mut run = plan(2, &format!("  a: {{run: x}}\n  b: {{run: x}}\n{merge}"));
    ["a", "b"].into_iter().for_each(|name| run.succeed(name));
    run.start("m").unwrap();
    let red = run.round("m", None, Some(1), |outcome| outcome.agent = None);
    let report = MergeReport { left_out: vec!["a".parse().unwrap()], ..MergeReport::default() };
    refused(run.finish("m", StoredOutcome { merge: Some(report), ..red.clone() }), "needs its fixer");
    run.finish("m", red).unwrap();
}

#[test]
fn a_fixer_that_drops_both_sides_closes_no_gate_in_version_two_and_earns_a_caveat_in_one() {
    for version in [1, 2] {
        let mut run = plan(version, "  a: {run: x}\n  m: {merge: [a], verify: t, fix: {agent: bot, rounds: 1}}");
        run.succeed("a");
        run.start("m").unwrap();
        run.finish("m", run.round("m", None, Some(1), |outcome| outcome.agent = None)).unwrap();
        run.start("m").unwrap();
        let dropped = vec![Dropped { path: "f".into(), both: true }];
        let report = MergeReport { dropped, ..MergeReport::default() };
        let finished = run.finish("m", run.round("m", Some(""), Some(0), |outcome| outcome.merge = Some(report)));
        match version {
            1 => assert!(run.caveats().contains(&"left_out m".to_owned())),
            _ => refused(finished, "dropped both sides"),
        }
    }
}
