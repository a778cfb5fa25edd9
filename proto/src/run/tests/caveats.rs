//! Each caveat, with the run that has it and the nearest one that does not.

use super::{
    gates::{PUSH, leave, plan},
    *,
};

/// Makes the outcome that of a worker of this release, in containers.
pub(super) fn contained(outcome: &mut StoredOutcome) {
    let sandbox = Isolation::container("id");
    outcome.check.iter_mut().for_each(|check| check.sandbox = sandbox.clone());
    outcome.sandbox = Some(sandbox);
    outcome.change = Some(Change { files: 1, added: 1, removed: 0 });
}

#[test]
fn an_agents_work_has_a_caveat_for_each_thing_that_weakens_it() {
    let claim = r#", "verify": {"command": "true", "exit_code": 0}"#;
    let output = |outcome: &mut StoredOutcome| {
        outcome.outputs.insert("conftest.py".parse().unwrap(), File { blob: blob("x"), executable: false });
    };
    type Row = (u32, &'static str, fn(&mut StoredOutcome), &'static [&'static str]);
    let rows: [Row; 13] = [
        (1, "verify: t", |_| {}, &[]),
        (1, "verify: t", |it| it.gateway_allowed = ["web_search".into()].into(), &["not_isolated a"]),
        (1, "", |_| {}, &["no_check a"]),
        (1, "verify: t", output, &["check_saw_more a"]),
        (2, "verify: t", output, &[]),
        (2, "verify: {run: t, needs: {x: a.outputs/conftest.py}}", output, &["check_saw_more a"]),
        (1, "verify: t", |it| it.harness = SomePaths::of(["Makefile"]), &["harness_changed a"]),
        (1, "verify: t", |it| it.change = None, &["harness_changed a"]),
        (1, "verify: t", |it| it.sandbox = Some(Isolation::None), &["not_isolated a"]),
        (1, "verify: t", |it| it.check.as_mut().unwrap().sandbox = Isolation::None, &["not_isolated a"]),
        (1, "verify: {run: t, retries: 1}", |it| it.check.as_mut().unwrap().repeats = 1, &["flaky a"]),
        (1, "verify: t", |it| it.fixture = true, &["fixture"]),
        (
            1,
            "verify: {from: agent}",
            |it| {
                let command = plan::Command::Script("true".into());
                let sandbox = it.sandbox.clone().unwrap();
                it.check = Some(Box::new(Check::new(command, Chooser::Agent, it.tree.unwrap().id, sandbox, Some(0))));
            },
            &["agent_chose_check a"],
        ),
    ];
    for (version, keys, change, caveats) in rows {
        let mut run = plan(version, &format!("  a: {{agent: bot, prompt: p, {keys}}}"));
        run.work_with("a", claim, |outcome| {
            contained(outcome);
            change(outcome);
        });
        assert_eq!(run.at("a"), "done", "{keys}");
        assert_eq!(run.caveats(), caveats, "{version} {keys}");
    }
}

#[test]
fn a_later_check_covers_an_agent_and_a_pass_on_a_tree_that_failed_is_flaky() {
    let mut run = plan(1, "  a: {agent: bot, prompt: p}\n  b: {base: a, agent: bot, prompt: p, verify: t, fix: 1}");
    run.work_with("a", "", contained);
    let on_one_tree = |outcome: &mut StoredOutcome| {
        contained(outcome);
        leave(outcome, TreeId([1; 20]));
    };
    run.start("b").unwrap();
    run.finish("b", run.round("b", Some(""), Some(1), on_one_tree)).unwrap();
    run.work_with("b", "", on_one_tree);
    assert_eq!(run.caveats(), ["flaky b"]);
}

impl Script {
    fn propose(&mut self, requires_approval: bool) {
        let contract = blob("contract");
        let offer = Offer {
            contract,
            target: "b".into(),
            requires_approval,
            valid_for_ms: 5000,
            commit: None,
            change: None,
            committed_tree: None,
            uncommitted: None,
            steps: Vec::new(),
            proof: false,
        };
        self.start("ship").unwrap();
        let effect = Some(Box::new(EffectReport::Proposed(offer)));
        self.finish("ship", StoredOutcome { effect, ..StoredOutcome::default() }).unwrap();
    }
}

#[test]
fn a_push_says_what_was_not_checked_what_failed_and_what_it_leaves_behind() {
    let nodes = format!(
        "  a: {{run: x}}\n  test: {{base: a, run: t}}\n  other: {{run: x}}\n  ship: {{effect: {{push: a, {PUSH}}}}}"
    );
    let mut run = plan(1, &nodes);
    ["a", "other"].into_iter().for_each(|name| run.succeed(name));
    run.fail("test", Code::Exit);
    run.propose(false);
    assert_eq!(run.caveats(), ["not_shipped other", "no_check ship", "check_failed test", "unapproved ship"]);
}

#[test]
fn only_another_persons_own_token_approves_with_no_caveat_and_a_rerun_recalls_a_rejection() {
    let waiting = |mut run: Script| {
        run.succeed_with("a", contained);
        run.propose(true);
        run
    };
    let fresh = || plan(2, &format!("  a: {{run: x, verify: t}}\n  ship: {{effect: {{push: a, {PUSH}}}}}"));
    let unproven = &["approver_unproven ship"][..];
    for (by, proof, caveats) in [
        ("ops", Some(crate::NameProof::NamedToken), &[][..]),
        ("ops", Some(crate::NameProof::AdminToken), unproven),
        ("ops", Some(crate::NameProof::LocalUser), unproven),
        ("ops", None, unproven),
        ("admin", Some(crate::NameProof::NamedToken), &["self_approved ship"]),
    ] {
        let mut run = waiting(fresh());
        let (node, digest) = ("ship".parse().unwrap(), Some(blob("contract").digest));
        let ruling = Ruling { node, verb: Verb::Approve, by: by.into(), proof, message: None, digest, family: None };
        run.apply(Event::Decided(Box::new(ruling))).unwrap();
        assert_eq!(run.caveats(), caveats);
        assert_eq!(run.view("ship").approver.as_deref(), Some(&crate::Approver { by: by.into(), proof }));
    }

    let mut first = waiting(fresh());
    first.tell("ship", Verb::Reject, Some("it loses data"), None).unwrap();
    let again = waiting(first.rerun(&[], |submission| {
        let rerun = submission.rerun.as_mut().unwrap();
        (rerun.rejected, rerun.source_now) = (first.state.rejections(), Some(TreeId([3; 20])));
    }));
    assert_eq!(again.caveats(), ["rejected_before ship", "stale_source"]);
    assert!(again.state.caveats()[0].message.ends_with("rejected by ops: it loses data"));
}

#[test]
fn items_are_summed_up_and_many_nodes_are_counted() {
    let others: String = (0..22).map(|number| format!("  n{number}: {{run: x, verify: t}}\n")).collect();
    let mut run = plan(1, &format!("  each: {{run: x, verify: t, for_each: [x, y]}}\n{others}"));
    run.expand("each", &["x", "y"]);
    ["each[x]", "each[y]"].into_iter().for_each(|name| run.succeed(name));
    (0..22).for_each(|number| run.succeed(&format!("n{number}")));
    let caveats = run.state.caveats();
    assert!(caveats[0].to_string().starts_with("not_isolated (each): 2 items, such as each[x]: "));
    assert!(caveats[20].message.starts_with("and 3 more nodes"));
    assert_eq!((caveats.len(), run.state.all_caveats().len()), (21, 23));
}
