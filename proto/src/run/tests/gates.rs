//! The gates that a plan of version 2 resolves into its nodes, beside what version 1 does.

use super::{agents::session, *};

pub(super) const SOURCE: TreeId = TreeId([9; 20]);
pub(super) const PUSH: &str = "connector: c, branch: b, message: m";

pub(super) fn plan(version: u32, nodes: &str) -> Script {
    let source = Source {
        tree: SOURCE,
        pack: Some(blob("pack")),
        commit: Some(CommitId([1; 20])),
        commit_tree: Some(SOURCE),
        ..Source::EMPTY
    };
    Script::of(submission(
        &format!("version: {version}\nsource: .\nagents: {{bot: {{kind: codex}}}}\nnodes:\n{nodes}"),
        source,
    ))
}

/// Makes the outcome that of work which left this tree.
pub(super) fn leave(outcome: &mut StoredOutcome, id: TreeId) {
    outcome.tree = Some(Tree { id, pack: None });
    outcome.check.iter_mut().for_each(|check| check.tree = id);
    if id == SOURCE {
        outcome.patch = Some(blob(""));
    }
}

impl Script {
    pub(super) fn work_with(&mut self, name: &str, handoff: &str, change: impl FnOnce(&mut StoredOutcome)) {
        self.start(name).unwrap();
        self.finish(name, self.round(name, Some(handoff), Some(0), change)).unwrap();
    }

    pub(super) fn succeed_with(&mut self, name: &str, change: impl FnOnce(&mut StoredOutcome)) {
        self.start(name).unwrap();
        let mut outcome = self.success(name);
        change(&mut outcome);
        self.finish(name, outcome).unwrap();
    }

    pub(super) fn expand(&mut self, name: &str, items: &[&str]) {
        let items = items.iter().map(|item| (*item).to_owned()).collect();
        self.apply(Event::Expanded { node: name.parse().unwrap(), from: None, items, records: Vec::new() }).unwrap();
    }
}

const CODER: &str = "agent: bot, prompt: p, role: implement, verify: t";

#[test]
fn an_agent_that_changes_nothing_after_setup_needs_a_fix() {
    let after_setup = |outcome: &mut StoredOutcome| outcome.given = outcome.tree.map(|tree| Given { tree, kept: None });
    for idle in [|outcome: &mut StoredOutcome| leave(outcome, SOURCE), after_setup] {
        for (version, keys, ending) in [(2, "", "waiting fix"), (2, "allow_no_change: true", "done"), (1, "", "done")] {
            let mut run = plan(version, &format!("  a: {{{CODER}, setup: s, {keys}}}"));
            run.work_with("a", "", idle);
            assert_eq!(run.at("a"), ending);
            assert_eq!(run.caveats().contains(&"no_change a".to_owned()), ending == "done");
        }
    }
    let mut run = plan(2, &format!("  a: {{{CODER}, fix: 0}}"));
    run.start("a").unwrap();
    let idle = run.round("a", Some(""), Some(0), |outcome| leave(outcome, SOURCE));
    refused(run.finish("a", StoredOutcome { gate: Some(Gate::Closed), fix_prompt: None, ..idle.clone() }), "its gate");
    run.finish("a", idle).unwrap();
    assert_eq!(run.at("a"), "failed no_change");
}

#[test]
fn a_stray_file_costs_a_round_only_where_the_plan_says_so() {
    let stray = |outcome: &mut StoredOutcome| outcome.strays = SomePaths::of(["notes.txt"]);
    let mut run = plan(2, &format!("  a: {{{CODER}, fix: 1}}"));
    run.work_with("a", "", stray);
    assert_eq!((run.at("a"), run.view("a").gate), ("ready".into(), Some(Gate::OutsideWrites)));
    run.work_with("a", "", stray);
    assert_eq!(run.at("a"), "failed outside_writes");
    assert!(run.view("a").error.unwrap().message.contains("notes.txt"));

    let mut run = plan(1, &format!("  a: {{{CODER}}}"));
    run.start("a").unwrap();
    refused(run.finish("a", run.round("a", Some(""), Some(0), stray)), "outside `writes`");
}

#[test]
fn a_verifier_must_say_pass_and_is_not_asked_again_after_a_no() {
    let judge = "  a: {agent: bot, prompt: p, role: verify, fix: 2}";
    for (handoff, first, second) in [
        (Some(r#", "verdict": "pass""#), "done", "done"),
        (Some(r#", "verdict": "fail""#), "failed verdict", "failed verdict"),
        (Some(""), "done", "failed verdict"),
        (None, "done", "failed verdict"),
    ] {
        for (version, ending) in [(1, first), (2, second)] {
            let mut run = plan(version, judge);
            run.work("a", handoff, None);
            assert_eq!(run.at("a"), ending, "{version} {handoff:?}");
            assert_eq!(run.caveats().contains(&"no_handoff a".to_owned()), ending == "done" && first != second);
        }
    }
    let mut run = plan(2, judge);
    run.work_with("a", r#", "verdict": "fail""#, |outcome| outcome.strays = SomePaths::of(["x"]));
    assert_eq!(run.at("a"), "failed verdict");
}

#[test]
fn a_tree_that_the_reviewer_rejected_stays_rejected() {
    let reviewed = |verdict: &'static str, tree: u8| {
        move |outcome: &mut StoredOutcome| {
            leave(outcome, TreeId([tree; 20]));
            outcome.review = session(Some(&format!(r#", "verdict": "{verdict}""#)));
        }
    };
    for (second_tree, ending) in [(1, "failed review_failed"), (2, "done")] {
        let mut run = plan(1, &format!("  a: {{{CODER}, review: {{agent: bot}}, fix: 2}}"));
        run.work_with("a", "", reviewed("fail", 1));
        run.work_with("a", "", reviewed("pass", second_tree));
        assert_eq!(run.at("a"), ending);

        let rejected = run.state.rejections();
        let mut again = run.rerun(&["a"], |submission| submission.rerun.as_mut().unwrap().rejected = rejected);
        again.work_with("a", "", reviewed("pass", second_tree));
        assert_eq!(again.caveats().contains(&"rejected_before a".to_owned()), second_tree == 1);
    }
}

#[test]
fn a_list_with_too_few_items_or_none_done_fails() {
    for (version, keys, items, ending, caveats) in [
        (1, "", &[][..], "done", &["no_items each"][..]),
        (2, "", &[], "failed bad_items", &[]),
        (2, "min_items: 0", &[], "done", &["no_items each"]),
        (1, "min_items: 2", &["x"], "failed bad_items", &[]),
        (1, "max_failures: 3", &["x", "y"], "done", &["left_out each"]),
        (2, "max_failures: 3", &["x", "y"], "failed items_failed", &[]),
    ] {
        let mut run =
            plan(version, &format!("  list: {{run: x}}\n  each: {{run: x, for_each: list.outputs/l, {keys}}}"));
        let file = File { blob: blob("list"), executable: false };
        run.succeed_with("list", |outcome| outcome.outputs = [("l".parse().unwrap(), file)].into());
        let names = items.iter().map(|item| (*item).to_owned()).collect();
        run.apply(Event::Expanded {
            node: "each".parse().unwrap(),
            from: Some(blob("list")),
            items: names,
            records: Vec::new(),
        })
        .unwrap();
        for name in items.iter().map(|item| format!("each[{item}]")) {
            if run.at(&name) == "ready" {
                run.fail(&name, Code::Exit);
            }
        }
        assert_eq!(
            (run.at("each").as_str(), run.caveats()),
            (ending, caveats.iter().map(|it| it.to_string()).collect())
        );
        assert!(run.state.due_end().is_some());
    }
}

#[test]
fn a_push_of_no_change_is_skipped_with_what_follows_it_and_the_run_succeeds() {
    let nodes = format!(
        "  a: {{run: x, verify: t}}\n  ship: {{effect: {{push: a, {PUSH}}}}}\n  tell: {{run: x, depends_on: [ship]}}"
    );
    let mut run = plan(2, &nodes);
    run.succeed_with("a", |outcome| leave(outcome, SOURCE));
    assert_eq!([run.at("ship"), run.at("tell")], ["skipped", "skipped"]);
    assert_eq!(run.state.due_end(), Some(RunStatus::Succeeded));
    assert!(run.caveats().contains(&"no_change ship".to_owned()));

    let mut run = plan(1, &nodes);
    run.succeed_with("a", |outcome| leave(outcome, SOURCE));
    assert_eq!(run.at("ship"), "ready");

    let mut run = plan(2, &nodes);
    run.fail("a", Code::Exit);
    assert_eq!(run.state.due_end(), Some(RunStatus::Failed));
}

#[test]
fn a_push_is_refused_unless_its_very_tree_passed_a_check() {
    let checked = TreeId([1; 20]);
    for (pushed, keys, ending) in
        [(checked, "", "ready"), (TreeId([2; 20]), "", "failed refused"), (TreeId([2; 20]), "unchecked: true", "ready")]
    {
        let judge = "qa: {base: a, agent: bot, prompt: p, role: verify}";
        let mut run = plan(
            2,
            &format!("  a: {{run: x, verify: t}}\n  {judge}\n  ship: {{effect: {{push: qa, {PUSH}, {keys}}}}}"),
        );
        run.succeed_with("a", |outcome| leave(outcome, checked));
        run.work_with("qa", r#", "verdict": "pass""#, |outcome| leave(outcome, pushed));
        assert_eq!(run.at("ship"), ending);
    }
}

#[test]
fn a_new_key_needs_a_log_and_a_worker_of_the_second_version() {
    let old = plan(1, &format!("  a: {{{CODER}}}"));
    assert_eq!(old.state.least_level(old.node("a")), Level::RELEASED);
    for (version, keys) in [(2, "verify: t"), (1, "verify: {run: t, retries: 1}")] {
        let run = plan(version, &format!("  a: {{agent: bot, prompt: p, role: implement, {keys}}}"));
        assert_eq!(run.state.least_level(run.node("a")), Level::CURRENT);
        let refusal = RunState::submit_as(Version::V1, run.submission, Time(1)).unwrap_err();
        assert!(refusal.to_string().contains("version 1 cannot hold"), "{refusal}");
    }
}
