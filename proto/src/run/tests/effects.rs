//! A contract: one approval, one intent, and no way to `done` but a re-read.

use super::*;

const PLAN: &str = "
agents: {bot: {kind: codex}}
nodes:
  facts: {read: {connector: c, calls: {entity: {tool: get}}}}
  propose: {agent: bot, prompt: p, needs: {facts: facts.evidence}}
  w: {effect: {connector: c, append: propose.handoff, target: t}, retries: 3}
  after: {run: x, needs: [w]}
";

fn report(report: EffectReport) -> StoredOutcome {
    StoredOutcome { effect: Some(Box::new(report)), ..StoredOutcome::default() }
}

fn verified() -> StoredOutcome {
    report(EffectReport::Verified { observed: blob("after"), url: None })
}

fn unknown() -> StoredOutcome {
    report(EffectReport::Unknown { observed: None, reason: "it holds something else".into() })
}

fn digest() -> Option<Digest> {
    Some(blob("contract").digest)
}

fn proposed(requires_approval: bool) -> Script {
    let mut run = Script::new(PLAN);
    run.succeed("facts");
    run.work("propose", Some(""), None);
    run.start("w").unwrap();
    refused(run.intend(Intent::Write), "without an approved contract");
    refused(run.finish("w", verified()), "no approval and intent");
    let offer = Offer {
        contract: blob("contract"),
        target: "c t".into(),
        requires_approval,
        valid_for_ms: 5000,
        commit: None,
        change: None,
        committed_tree: None,
        uncommitted: None,
        steps: Vec::new(),
        proof: false,
    };
    run.finish("w", report(EffectReport::Proposed(offer))).unwrap();
    run
}

fn writing() -> Script {
    let mut run = proposed(true);
    run.tell("w", Verb::Approve, None, digest()).unwrap();
    run.start("w").unwrap();
    run
}

impl Script {
    fn intend(&mut self, intent: Intent) -> Result<(), String> {
        let id = self.state.attempt_id(self.node("w"));
        self.apply(Event::Intended { node: id.node, attempt: id.number, intent })
    }
}

#[test]
fn a_write_needs_the_approval_of_that_very_digest_once() {
    let mut run = proposed(true);
    refused(run.start("w"), "waits for a person");
    refused(run.tell("w", Verb::Approve, None, None), "names the digest");
    refused(run.tell("w", Verb::Approve, None, Some(Digest::of(b"other"))), "not the digest");
    run.tell("w", Verb::Approve, Some("fine"), digest()).unwrap();
    refused(run.tell("w", Verb::Approve, None, digest()), "not waiting");
    let manifest = run.start_event("w").manifest;
    let Some(Step::Write(mandate)) = manifest.step.as_deref() else { panic!("{manifest:?}") };
    assert_eq!((mandate.approved_by.as_deref(), mandate.log_root), (Some("ops"), run.state.checkpoint().root));
    assert_eq!(manifest.locks, ["target c t"]);
    run.start("w").unwrap();
    refused(run.finish("w", verified()), "no approval and intent");
    refused(run.intend(Intent::Record), "has not begun");
    run.intend(Intent::Write).unwrap();
    run.finish("w", verified()).unwrap();
    assert_eq!([run.at("w"), run.at("after")], ["done", "ready"]);
    assert_eq!(proposed(false).at("w"), "ready");
}

#[test]
fn a_rejection_fails_the_node_and_skips_its_dependents() {
    let mut run = proposed(true);
    run.tell("w", Verb::Reject, Some("no"), None).unwrap();
    assert_eq!([run.at("w"), run.at("after")], ["failed rejected", "skipped dependency_failed"]);
}

#[test]
fn an_expired_contract_is_neither_approved_nor_written() {
    let expired = || Event::Expired { node: "w".parse().unwrap() };
    let mut run = proposed(true);
    refused(run.apply(expired()), "no contract that ran out");
    run.now.0 += 5000;
    refused(run.tell("w", Verb::Approve, None, digest()), "expired");
    run.apply(expired()).unwrap();
    assert_eq!(run.at("w"), "failed expired");

    let mut run = writing();
    run.now.0 += 5000;
    refused(run.intend(Intent::Write), "expired");
    run.finish("w", failed(Code::Refused)).unwrap();
    assert_eq!(run.at("w"), "failed expired");
}

#[test]
fn after_its_intent_a_node_only_re_reads_even_when_cancelled() {
    let mut run = writing();
    run.intend(Intent::Write).unwrap();
    run.cancel();
    run.lose("w");
    assert!(matches!(run.start_event("w").manifest.step.as_deref(), Some(Step::Settle(_))));
    let error = Failure::new(Code::NotGranted, "no worker has the connector");
    refused(run.apply(Event::Unrunnable { node: "w".parse().unwrap(), error }), "only a re-read can end it");
    run.start("w").unwrap();
    refused(run.intend(Intent::Write), "spent that intent");
    run.intend(Intent::Record).unwrap();
    refused(run.intend(Intent::Record), "spent that intent");
    run.finish("w", failed(Code::ConnectorFailed)).unwrap();
    assert_eq!((run.at("w"), run.state.status()), ("waiting unknown".into(), RunStatus::Waiting));

    let mut run = writing();
    run.cancel();
    refused(run.intend(Intent::Write), "cancelled");
}

#[test]
fn resolving_asks_for_a_last_re_read_which_alone_decides() {
    for (found, status) in [(verified(), "done"), (unknown(), "failed write_unverified")] {
        let mut run = writing();
        run.intend(Intent::Write).unwrap();
        run.finish("w", unknown()).unwrap();
        refused(run.tell("w", Verb::Reject, None, None), "waiting for `resolve`");
        run.tell("w", Verb::Resolve, Some("looked"), None).unwrap();
        run.start("w").unwrap();
        run.finish("w", found).unwrap();
        assert_eq!(run.at("w"), status);
    }
}

#[test]
fn a_plan_that_pushes_needs_a_source_that_is_exactly_a_commit() {
    let plan = "source: .\nnodes: {a: {run: x}, ship: {effect: {connector: c, push: a, branch: b, message: m}}}";
    let clean = Source { commit: Some(CommitId([1; 20])), commit_tree: Some(TreeId::EMPTY), ..Source::EMPTY };
    let submit =
        |source| RunState::submit(submission(plan, source), Time(0)).map(drop).map_err(|error| error.to_string());
    refused(submit(Source::EMPTY), "must be a git commit");
    refused(submit(Source { dirty: true, ..clean.clone() }), "uncommitted");
    refused(submit(Source { commit_tree: Some(TreeId([2; 20])), ..clean.clone() }), "exactly a commit's tree");
    submit(clean.clone()).unwrap();

    let checkout = Source { commit_tree: Some(TreeId([2; 20])), checkout: Some(Box::default()), ..clean };
    refused(submit(Source { commit_tree: None, ..checkout.clone() }), "exactly a commit's tree");
    let mut run = Script::of(submission(plan, checkout));
    run.start("a").unwrap();
    let [work, push] = ["a", "ship"].map(|name| run.node(name));
    assert_eq!([work, push].map(|node| run.state.least_level(node)), [crate::Level::RELEASED, crate::Level::CURRENT]);
    assert_eq!(run.state.task(work, crate::Level::RELEASED).unwrap().source.checkout, None);
}

#[test]
fn only_the_attempt_that_sent_a_write_can_report_its_refusal() {
    let refusal = || report(EffectReport::Refused { observed: blob("before"), reason: "no".into() });
    let mut run = writing();
    refused(run.finish("w", refusal()), "no approval and intent");
    run.intend(Intent::Write).unwrap();
    run.finish("w", refusal()).unwrap();
    assert_eq!(run.state.error(run.node("w")).unwrap().code, Code::Refused);

    let mut run = writing();
    run.intend(Intent::Write).unwrap();
    run.finish("w", unknown()).unwrap();
    run.tell("w", Verb::Resolve, None, None).unwrap();
    run.start("w").unwrap();
    refused(run.finish("w", refusal()), "only the attempt that sent");
}

#[test]
fn a_rerun_reuses_a_verified_write_or_fails_it_and_never_repeats_it() {
    for (found, reused) in [(verified(), true), (unknown(), false)] {
        let mut first = writing();
        first.intend(Intent::Write).unwrap();
        first.finish("w", found).unwrap();
        let mut run = first.rerun(&["w"], |_| {});
        run.apply(first.offer("facts", 1)).unwrap();
        run.apply(first.offer("propose", 1)).unwrap();
        refused(run.start("w"), "repeats an effect");
        assert_eq!(run.apply(first.offer("w", 1)).is_ok(), reused);
        assert_eq!(run.apply(Event::Barred { node: "w".parse().unwrap() }).is_ok(), !reused);
        assert!(run.rerun(&[], |_| {}).state.was_written(run.node("w")), "nor does a rerun of the rerun");
    }
}

fn lost_intent(node: &str, intent: Intent) -> Event {
    Event::IntentLost { node: node.parse().unwrap(), intent }
}

#[test]
fn an_intent_that_was_lost_counts_as_spent() {
    let mut run = writing();
    refused(run.apply(lost_intent("w", Intent::Record)), "has not begun");
    refused(run.apply(lost_intent("after", Intent::Write)), "no such intent");
    run.apply(lost_intent("w", Intent::Write)).unwrap();
    refused(run.apply(lost_intent("w", Intent::Write)), "no such intent");
    refused(run.intend(Intent::Write), "spent that intent");
    run.apply(lost_intent("w", Intent::Record)).unwrap();
    run.now.0 += 5000;
    run.lose("w");
    let step = run.start_event("w").manifest.step;
    assert!(matches!(step.as_deref(), Some(Step::Settle(mandate)) if mandate.record_intended));
}

#[test]
fn a_node_that_lost_its_approval_with_its_intent_fails_and_is_not_rerun() {
    for mut run in [Script::new(PLAN), proposed(true)] {
        run.apply(lost_intent("w", Intent::Write)).unwrap();
        assert_eq!([run.at("w"), run.at("after")], ["failed write_unverified", "skipped dependency_failed"]);
        assert!(run.rerun(&[], |_| {}).state.was_written(run.node("w")));
    }
    let mut run = Script::new(PLAN);
    run.succeed("facts");
    run.work("propose", Some(""), None);
    run.start("w").unwrap();
    refused(run.apply(lost_intent("w", Intent::Write)), "while an attempt of it runs");
}
