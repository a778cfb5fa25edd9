//! `when`, `allow_failure`, tallies and fetched sources.

use super::{
    gates::{PUSH, SOURCE, leave, plan},
    *,
};
use crate::plan::{Fetch, ForEach, Items, Node, Plan};

fn tallied(name: &str) -> Event {
    Event::Tallied { node: name.parse().unwrap(), results: blob("results") }
}

impl Script {
    pub(super) fn has_caveat(&self, caveat: &str) -> bool {
        self.caveats().iter().any(|it| it == caveat)
    }

    fn needless(&self, name: &str) -> Option<&str> {
        self.state.needless(self.node(name))
    }
}

#[test]
fn each_condition_against_each_ending() {
    let nodes = "
  first: {run: x}
  a: {run: x, needs: [first]}
  changed: {run: x, when: {changed: a}}
  exists: {run: x, when: {exists: a.outputs/dir}}
  failed: {run: x, when: {failed: a}}
  ended: {run: x, when: {ended: a}}";
    fn output(outcome: &mut StoredOutcome, path: &str) {
        outcome.outputs.insert(path.parse().unwrap(), File { blob: blob("x"), executable: false });
    }
    const AFTER_FAILURE: &str = "skipped dependency_failed";
    type Row = (fn(&mut Script), [&'static str; 4]);
    let rows: [Row; 4] = [
        (|run| run.succeed_with("a", |it| output(it, "dir/file")), ["ready", "ready", "skipped", "ready"]),
        (|run| run.succeed_with("a", |it| output(it, "directory")), ["ready", "skipped", "skipped", "ready"]),
        (|run| run.succeed_with("a", |it| leave(it, SOURCE)), ["skipped", "skipped", "skipped", "ready"]),
        (|run| run.fail("a", Code::Exit), [AFTER_FAILURE, AFTER_FAILURE, "ready", "ready"]),
    ];
    let phases = |run: &Script| ["changed", "exists", "failed", "ended"].map(|name| run.at(name));
    for (end, expected) in rows {
        let mut run = plan(2, nodes);
        run.succeed("first");
        refused(run.start("ended"), "before its dependencies");
        end(&mut run);
        assert_eq!(phases(&run), expected);
    }
    let mut run = plan(2, nodes);
    run.fail("first", Code::Exit);
    assert_eq!(phases(&run), [AFTER_FAILURE, AFTER_FAILURE, "ready", "ready"]);
    run.succeed("failed");
    run.succeed("ended");
    assert_eq!(run.state.due_end(), Some(RunStatus::Failed), "handling a failure does not undo it");
}

#[test]
fn a_skip_passes_on_with_its_reason_and_hides_no_failure() {
    let nodes = "  a: {run: x}\n  b: {run: x, when: {changed: a}}\n  side: {run: x}\n  c: {run: x, needs: [b, side]}";
    for (fails, status) in [(false, RunStatus::Succeeded), (true, RunStatus::Failed)] {
        let mut run = plan(2, nodes);
        run.succeed_with("a", |it| leave(it, SOURCE));
        assert_eq!(run.needless("c"), Some("a changed nothing"));
        refused(run.start("b"), "while it is skipped");
        if fails {
            run.fail("side", Code::Exit)
        } else {
            run.succeed("side")
        }
        assert_eq!(run.state.due_end(), Some(status));
    }
}

#[test]
fn an_allowed_failure_gives_its_products_and_never_its_files() {
    let mut run = plan(
        2,
        "
  a: {run: x, allow_failure: true}
  reads: {run: x, needs: {log: a.log}}
  builds: {run: x, base: a}
  triage: {run: x, when: {failed: builds}}",
    );
    run.fail("a", Code::Exit);
    assert_eq!(["reads", "builds", "triage"].map(|name| run.at(name)), ["ready", "skipped", "ready"]);
    assert_eq!(run.needless("builds"), Some("a failed, which is allowed"));
    run.succeed("reads");
    run.succeed("triage");
    assert_eq!((run.state.due_end(), run.caveats()), (Some(RunStatus::Succeeded), vec!["failure_allowed a".into()]));

    let mut run = plan(2, "  a: {run: x, allow_failure: true}\n  b: {run: x, needs: {p: a.patch}}");
    run.fail("a", Code::Exit);
    assert_eq!((run.at("b"), run.state.due_end()), ("failed missing_input".into(), Some(RunStatus::Failed)));
}

#[test]
fn a_baseline_shares_its_nodes_condition_and_its_leave_to_fail() {
    let check = "verify: {run: t, report: outputs/r.xml}";
    let mut run = plan(2, &format!("  a: {{run: x}}\n  b: {{run: x, when: {{changed: a}}, {check}}}"));
    run.succeed_with("a", |it| leave(it, SOURCE));
    assert_eq!([run.at("b-baseline"), run.at("b")], ["skipped", "skipped"]);
    assert_eq!((run.state.due_end(), run.caveats()), (Some(RunStatus::Succeeded), vec![]));

    let mut run = plan(2, &format!("  b: {{run: x, allow_failure: true, {check}}}"));
    run.fail("b-baseline", Code::Exit);
    assert_eq!(run.at("b"), "failed missing_input");
    assert_eq!((run.state.due_end(), run.caveats()), (Some(RunStatus::Succeeded), vec!["failure_allowed b".into()]));
}

#[test]
fn a_change_whose_check_and_push_are_skipped_has_caveats_however_far_off_they_are() {
    let nodes = format!(
        "
  gate: {{run: x}}
  change: {{run: x}}
  prepare: {{run: x, when: {{changed: gate}}}}
  format: {{run: x, base: change, depends_on: [prepare]}}
  test: {{run: x, base: format, verify: t}}
  ship: {{effect: {{{PUSH}, push: test}}}}"
    );
    for is_changed in [true, false] {
        let mut run = plan(2, &nodes);
        run.succeed_with("gate", |it| leave(it, SOURCE));
        assert_eq!((run.at("ship"), run.caveats()), ("skipped".into(), vec![]));
        run.succeed_with("change", |it| {
            if !is_changed {
                leave(it, SOURCE)
            }
        });
        assert_eq!(run.state.due_end(), Some(RunStatus::Succeeded));
        assert_eq!(run.caveats(), if is_changed { vec!["no_check test", "not_shipped ship"] } else { vec![] });
    }
}

#[test]
fn a_check_that_was_allowed_to_fail_lets_nothing_be_pushed() {
    let test = "test: {run: x, base: change, verify: t, allow_failure: true}";
    let mut run = plan(2, &format!("  change: {{run: x}}\n  {test}\n  ship: {{effect: {{{PUSH}, push: test}}}}"));
    run.succeed("change");
    run.fail("test", Code::Exit);
    assert_eq!(run.at("ship"), "skipped");
    assert!(run.has_caveat("failure_allowed test") && run.has_caveat("not_shipped ship"), "{:?}", run.caveats());
}

const TALLY: &str = "
  each: {run: x, for_each: [a, b]}
  report: {run: x, when: {ended: each}, needs: {results: each.results, patches: each.patch}}";

#[test]
fn a_node_that_needs_results_waits_for_them_and_gets_what_failed_items_sealed() {
    let mut run = plan(2, TALLY);
    run.expand("each", &["a", "b"]);
    run.succeed("each[a]");
    refused(run.apply(tallied("each")), "no node waits for the results");
    run.succeed_with("each[b]", |it| it.error = Some(Failure::new(Code::Exit, "1")));
    assert_eq!([run.at("each"), run.at("report")], ["failed items_failed", "pending"]);
    assert_eq!((run.state.status(), run.state.due_end()), (RunStatus::Running, None));
    let statuses: Vec<_> = run.state.item_results(run.node("each")).map(|it| (it.key, it.status)).collect();
    assert_eq!(statuses, [("a".into(), NodeStatus::Done), ("b".into(), NodeStatus::Failed)]);
    run.apply(tallied("each")).unwrap();
    refused(run.apply(tallied("each")), "no node waits for the results");
    let manifest = run.start_event("report").manifest;
    assert_eq!(manifest.inputs.keys().map(RelPath::as_str).collect::<Vec<_>>(), ["patches/a", "patches/b", "results"]);
    assert_eq!(manifest.left_out, ["each[b]".parse().unwrap()]);
}

#[test]
fn no_tally_is_awaited_after_a_cancel_or_the_end() {
    let mut run = plan(2, TALLY);
    run.expand("each", &["a", "b"]);
    run.fail("each[a]", Code::Exit);
    run.cancel();
    refused(run.apply(tallied("each")), "no node waits for the results");
    assert_eq!(run.state.due_end(), Some(RunStatus::Cancelled));

    let mut run = plan(2, &format!("{}\n  side: {{run: x}}", TALLY.replace("when:", "depends_on: [side], when:")));
    run.fail("side", Code::Exit);
    run.expand("each", &["a", "b"]);
    run.fail("each[a]", Code::Exit);
    run.apply(Event::Ended { status: RunStatus::Failed }).unwrap();
    assert!(!run.state.awaits_tally(run.node("each")));
}

pub(super) fn add_fetch(plan: &mut Plan) {
    let fetch = Fetch { connector: "c".into(), repo: None, rev: None, folder: None, history: None };
    plan.nodes.shift_insert(0, "source".parse().unwrap(), Node::new(Work::Fetch(Box::new(fetch))));
}

pub(super) fn fetched(source: Source) -> StoredOutcome {
    StoredOutcome { source: Some(Box::new(source)), ..StoredOutcome::default() }
}

#[test]
fn nothing_runs_before_the_fetch_or_after_it_has_failed() {
    let nodes = "  a: {run: x, allow_failure: true}\n  b: {run: x, when: {ended: a}}";
    let mut submission = plan(2, nodes).submission;
    let source = std::mem::replace(&mut submission.source, Source::EMPTY);
    add_fetch(&mut submission.plan);

    let mut run = Script::of(submission.clone());
    refused(run.start("a"), "before its dependencies");
    run.start("source").unwrap();
    refused(run.finish("source", fetched(Source { commit: None, ..source.clone() })), "not a commit");
    run.finish("source", fetched(source)).unwrap();
    assert_eq!(run.start_event("a").manifest.start.id, SOURCE);

    let mut run = Script::of(submission);
    run.fail("source", Code::Refused);
    assert_eq!((run.at("b"), run.state.due_end()), ("skipped dependency_failed".into(), Some(RunStatus::Failed)));
}

#[test]
fn a_submission_that_the_plans_reader_would_not_give_is_refused() {
    fn each(it: &mut Submission) -> &mut ForEach {
        Arc::make_mut(it.plan.nodes[0].for_each.as_mut().unwrap())
    }
    fn fetch(it: &mut Submission) {
        it.source = Source::EMPTY;
        add_fetch(&mut it.plan);
    }
    type Row = (fn(&mut Submission), &'static str);
    let rows: [Row; 9] = [
        (|it| it.plan.nodes[0].for_each = None, "which has no `for_each`"),
        (|it| each(it).items = Items::File("list".into()), "was not sealed as one"),
        (|it| it.plan.result = "each".parse().ok(), "its `result` is not"),
        (|it| it.plan.result = "other".parse().ok(), "its `result` is not"),
        (|it| it.run = "r1_1".parse().unwrap(), "not that of a child"),
        (|it| add_fetch(&mut it.plan), "fetches another"),
        (
            |it| {
                fetch(it);
                it.plan.result = "source".parse().ok();
            },
            "its `result` is not",
        ),
        (
            |it| {
                fetch(it);
                it.plan.nodes[0].allow_failure = true;
            },
            "does not come before all else",
        ),
        (
            |it| {
                fetch(it);
                it.plan.nodes.swap_indices(0, 1);
            },
            "does not come before all else",
        ),
    ];
    for (change, why) in rows {
        let mut submission = plan(2, TALLY).submission;
        change(&mut submission);
        refused(RunState::submit(submission, Time(1)).map(drop).map_err(|error| error.to_string()), why);
    }
}

#[test]
fn a_log_of_version_1_holds_none_of_the_new_keys_or_events() {
    let old = || submission("nodes: {a: {run: x}, b: {run: x}}", Source::EMPTY);
    let changes: [fn(&mut Submission); 5] = [
        |it| it.plan.nodes[1].when = Some(plan::When::Ended("a".parse().unwrap())),
        |it| it.plan.nodes[1].allow_failure = true,
        |it| it.plan.nodes[1].work = Work::Plan(Box::default()),
        |it| it.plan.result = "a".parse().ok(),
        |it| add_fetch(&mut it.plan),
    ];
    for change in changes {
        let mut submission = old();
        change(&mut submission);
        let refusal = RunState::submit_as(Version::V1, submission, Time(1)).unwrap_err();
        assert!(refusal.to_string().contains("version 1 cannot hold"), "{refusal}");
    }
    let mut run = Script::of_version(Version::V1, old());
    let node = || "a".parse().unwrap();
    for event in [
        tallied("a"),
        Event::Funded { grant: Amount::default() },
        Event::ChildStarted { node: node(), child: Box::new(old()) },
        Event::ChildRefused { node: node(), error: Failure::new(Code::Refused, "no") },
        Event::ChildResumed { node: node() },
        Event::ChildLost { node: node(), reason: "gone".into() },
    ] {
        assert!(run.apply(event).is_err());
    }
}
