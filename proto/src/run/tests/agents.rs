//! The gate, rounds, questions and budgets.

use super::*;
use crate::handoff::Handoff;

pub(super) fn session(handoff: Option<&str>) -> Option<Box<Session>> {
    let sealed = |fields: &str| {
        let text = format!(r#"{{"version": 1, "summary": "s"{fields}}}"#);
        SealedHandoff { blob: blob(&text), document: Handoff::parse(text.as_bytes()).unwrap() }
    };
    Some(Box::new(Session { mission: blob("m"), transcript: blob("t"), handoff: handoff.map(sealed) }))
}

fn plan(keys: &str) -> Script {
    Script::new(&format!(
        "agents: {{bot: {{kind: codex}}}}\nnodes:\n  a: {{agent: bot, prompt: p, {keys}}}\n  b: {{run: x, needs: [a]}}"
    ))
}

impl Script {
    /// The outcome as an honest worker would seal it, after `change`.
    pub(super) fn round(
        &self,
        name: &str,
        handoff: Option<&str>,
        check: Option<i32>,
        change: impl FnOnce(&mut StoredOutcome),
    ) -> StoredOutcome {
        let mut outcome = StoredOutcome { agent: session(handoff), ..self.success(name) };
        outcome.check = outcome.check.filter(|_| check.is_some()).map(|ran| Box::new(Check { exit: check, ..*ran }));
        change(&mut outcome);
        outcome.gate = gate::decide(self.state.spec(self.node(name)), &typed(outcome.clone()));
        outcome.fix_prompt =
            outcome.gate.filter(|gate| *gate != Gate::Closed).map(|gate| FixPrompt::Inline(format!("mend {gate}")));
        outcome
    }

    pub(super) fn work(&mut self, name: &str, handoff: Option<&str>, check: Option<i32>) {
        self.start(name).unwrap();
        self.finish(name, self.round(name, handoff, check, |_| {})).unwrap();
    }

    fn next_round(&self) -> Round {
        match self.start_event("a").manifest.step.map(|step| *step) {
            Some(Step::Round(round)) => round,
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn every_role_against_every_handoff_and_check() {
    // Columns: a failed check, a passed one and none; each with a handoff, then without.
    let changing = ["verify_failed", "verify_failed", "closed", "unverified", "unverified", "unverified"];
    let reading = ["verify_failed", "verify_failed", "closed", "no_handoff", "closed", "no_handoff"];
    let plain = ["verify_failed", "verify_failed", "closed", "closed", "closed", "closed"];
    let roles = [
        ("role: implement,", changing),
        ("role: fix,", changing),
        ("role: explore,", reading),
        ("role: verify,", reading),
        ("", plain),
    ];
    for (role, gates) in roles {
        let cases = [Some(1), Some(0), None].into_iter().flat_map(|check| [(check, Some("")), (check, None)]);
        for ((check, handoff), gate) in cases.zip(gates) {
            let mut run = plan(&format!("{role} {}", if check.is_some() { "verify: t" } else { "fix: ask" }));
            run.work("a", handoff, check);
            let (node, next) =
                if matches!(gate, "closed" | "no_handoff") { ("done", "ready") } else { ("waiting fix", "pending") };
            let seen = [run.view("a").gate.unwrap().to_string(), run.at("a"), run.at("b")];
            assert_eq!(seen, [gate, node, next], "{role} {check:?} {handoff:?}");
            assert_eq!(run.view("a").fix_prompt.is_some(), gate != "closed");
        }
    }
}

#[test]
fn only_a_review_that_says_pass_closes_and_a_verdict_of_fail_fails() {
    for (review, gate) in [
        (None, "review_failed"),
        (Some(""), "review_failed"),
        (Some(r#","verdict":"fail""#), "review_failed"),
        (Some(r#","verdict":"pass""#), "closed"),
    ] {
        let mut run = plan("role: implement, verify: t, review: {agent: bot, prompt: p}");
        run.start("a").unwrap();
        run.finish("a", run.round("a", Some(""), Some(0), |outcome| outcome.review = session(review))).unwrap();
        assert_eq!(run.view("a").gate.unwrap().to_string(), gate);
    }
    let mut run = plan("role: verify");
    run.work("a", Some(r#","verdict":"fail""#), None);
    assert_eq!([run.at("a"), run.at("b")], ["failed verdict", "skipped dependency_failed"]);
}

#[test]
fn a_red_gate_cannot_be_sealed_as_closed() {
    let mut run = plan("role: implement, verify: t");
    run.start("a").unwrap();
    for (handoff, check) in [(Some(""), Some(1)), (Some(""), None), (None, Some(0))] {
        let outcome =
            StoredOutcome { gate: Some(Gate::Closed), fix_prompt: None, ..run.round("a", handoff, check, |_| {}) };
        refused(run.finish("a", outcome), "its gate is not");
    }
}

#[test]
fn the_agents_command_serves_only_where_the_plan_says_so() {
    let claim = Some(r#","verify":{"command":"true","exit_code":0}"#);
    let chosen = |outcome: &mut StoredOutcome| {
        let (command, tree) = (plan::Command::Script("true".into()), outcome.tree.unwrap().id);
        outcome.check = Some(Box::new(Check::new(command, Chooser::Agent, tree, Isolation::None, Some(0))));
    };
    for (verify, counts) in [("{from: agent}", true), ("t", false)] {
        let mut run = plan(&format!("role: implement, verify: {verify}"));
        run.start("a").unwrap();
        assert_eq!(run.finish("a", run.round("a", claim, None, chosen)).is_ok(), counts);
    }
}

#[test]
fn nothing_starts_a_fix_but_a_person_or_the_plan() {
    let mut run = plan("role: implement, verify: t");
    run.work("a", Some(""), Some(1));
    let failed_tree = run.state.sealed(run.node("a")).unwrap().tree().unwrap();
    assert_eq!(run.state.status(), RunStatus::Waiting);
    refused(run.start("a"), "waits for a person");
    refused(run.tell("a", Verb::Answer, Some("x"), None), "waiting for `fix`");
    run.tell("a", Verb::Fix, Some("try the parser"), None).unwrap();
    let round = run.next_round();
    assert_eq!(
        (round.tree, round.fix_prompt.unwrap(), &*round.notes[0].text),
        (failed_tree, FixPrompt::Inline("mend verify_failed".into()), "try the parser")
    );
    assert_eq!(run.start_event("a").manifest.start.id, TreeId::EMPTY, "the patch stays cumulative");
    run.work("a", Some(""), Some(0));
    assert_eq!(run.at("a"), "done");
}

#[test]
fn fix_rounds_run_out_and_stop_early_when_a_tree_repeats() {
    let mut run = plan("role: implement, verify: t, fix: 2");
    for status in ["ready", "ready", "failed verify_failed"] {
        run.work("a", Some(""), Some(1));
        assert_eq!(run.at("a"), status);
    }
    let mut run = plan("role: implement, verify: t, fix: 9");
    run.work("a", Some(""), Some(1));
    let same = run.round("a", Some(""), Some(1), |_| {});
    run.start("a").unwrap();
    run.finish("a", same).unwrap();
    assert!(run.view("a").error.unwrap().message.contains("a tree that had failed before"));
}

#[test]
fn a_question_parks_the_node_until_it_is_answered() {
    let mut run = plan("role: implement, verify: t, fix: 0");
    run.work("a", Some(r#","question":"Which?""#), None);
    assert_eq!(run.view("a").waiting.unwrap().message.unwrap(), "Which?");
    refused(run.tell("a", Verb::Answer, Some(" "), None), "empty");
    run.tell("a", Verb::Answer, Some("This."), None).unwrap();
    assert_eq!(run.next_round().notes, [Note { question: Some("Which?".into()), text: "This.".into() }]);
}

#[test]
fn live_attempts_never_hold_more_than_the_budget_and_a_lost_one_is_charged() {
    let mut run = Script::new(
        "budget: {tokens: 800}\nagents: {bot: {kind: codex}}\nnodes: {a: {agent: bot, prompt: p}, b: {agent: bot, prompt: p}}",
    );
    let tokens = |tokens| Amount { tokens: Some(tokens), micro_usd: None };
    let start = |run: &Script, name, allowance| Event::Started(Box::new(Start { allowance, ..run.start_event(name) }));
    refused(run.apply(start(&run, "a", Amount::default())), "allowance");
    refused(run.apply(Event::Exhausted { node: "b".parse().unwrap() }), "not out of budget");
    assert_eq!(run.start_event("a").allowance, tokens(100));
    run.apply(start(&run, "a", tokens(700))).unwrap();
    refused(run.apply(start(&run, "b", tokens(101))), "allowance");
    let extend =
        |allowance| Event::Extended { node: "a".parse().unwrap(), attempt: 1, used: tokens(700).whole(), allowance };
    refused(run.apply(extend(tokens(801))), "allowance");
    run.apply(extend(tokens(800))).unwrap();
    assert_eq!(run.state.next_allowance(run.node("b"), Spend::default()), None);
    assert!(!run.state.is_out_of_budget(run.node("b"), Spend::default()), "a may yet give some back");
    run.lose("a");
    run.apply(Event::Exhausted { node: "b".parse().unwrap() }).unwrap();
    assert_eq!(run.at("b"), "failed budget");
}

#[test]
fn the_usage_of_the_models_adds_up_to_the_usage() {
    let mut run = plan("fix: 0");
    run.start("a").unwrap();
    let part = crate::Usage { requests: 1, ..Default::default() };
    let [wrong, right] = [1, 2].map(|requests| {
        run.round("a", None, None, |outcome| {
            outcome.usage = Some(crate::Usage { requests, ..part });
            outcome.models = [("x".into(), part), ("y".into(), part)].into();
        })
    });
    assert!(run.finish("a", wrong).unwrap_err().to_string().contains("does not add up"));
    run.finish("a", right).unwrap();
}

#[test]
fn a_home_is_one_of_the_plans_folders() {
    let text = "agents: {bot: {kind: codex, home: {file: h}}}\nnodes: {a: {agent: bot, prompt: p}}";
    let submit = |files: &[&str]| {
        let mut submission = submission(text, Source::EMPTY);
        let files = files.iter().map(|name| (name.parse().unwrap(), File { blob: blob(name), executable: false }));
        submission.plan.files.insert("h".into(), crate::plan::PlanFile::Folder(files.collect()));
        RunState::submit(submission, Time(0)).map(drop)
    };
    submit(&[]).unwrap();
    assert!(submit(&["other"]).unwrap_err().to_string().contains("not among the plan's files"));
}
