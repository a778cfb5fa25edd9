//! The steps that follow a push on a forge, what a rerun may finish of them, and Baton's account.

use super::*;
use crate::{effect::CommitState, log::Rerun};

const STEPS: [Intent; 2] = [Intent::PullRequest, Intent::Status];

fn plan(keys: &str) -> String {
    format!(
        "source: .\nnodes:\n  a: {{run: x, verify: t}}\n  after: {{run: x, needs: [ship]}}
  ship: {{effect: {{connector: c, push: a, branch: b, message: m, {keys}}}}}"
    )
}

fn offer(steps: &[Intent], commit: Option<CommitId>) -> EffectReport {
    EffectReport::Proposed(Offer {
        commit,
        steps: steps.to_vec(),
        ..Offer::new(blob("contract"), "b".into(), true, 5000)
    })
}

fn verified(url: Option<&str>) -> EffectReport {
    EffectReport::Verified { observed: blob("after"), url: url.map(str::to_owned) }
}

const COMMIT: Option<CommitId> = Some(CommitId([7; 20]));

impl Script {
    /// `ship` has begun its first attempt.
    fn drafting(plan: &str) -> Self {
        let source = Source { commit: Some(CommitId([1; 20])), commit_tree: Some(TreeId::EMPTY), ..Source::EMPTY };
        let mut run = Self::of(submission(plan, source));
        run.succeed("a");
        run.start("ship").unwrap();
        run
    }

    fn seal_effect(&mut self, report: EffectReport) -> Result<(), String> {
        self.finish("ship", StoredOutcome { effect: Some(Box::new(report)), ..StoredOutcome::default() })
    }

    fn spend(&mut self, intent: Intent) -> Result<(), String> {
        let id = self.state.attempt_id(self.node("ship"));
        self.apply(Event::Intended { node: id.node, attempt: id.number, intent })
    }

    fn approved(mut self, report: EffectReport) -> Self {
        self.seal_effect(report).unwrap();
        self.tell("ship", Verb::Approve, None, Some(blob("contract").digest)).unwrap();
        self.start("ship").unwrap();
        self
    }

    fn opening() -> Self {
        Self::drafting(&plan("pull_request: {title: t}")).approved(offer(&STEPS, COMMIT))
    }

    fn left(&self) -> Vec<Intent> {
        self.state.unfinished().into_values().flat_map(|left| left.steps).collect()
    }

    fn finishing(&self) -> Self {
        let unfinished = self.state.unfinished();
        let mut run = self.rerun(&[], |it| it.rerun = it.rerun.take().map(|rerun| Rerun { unfinished, ..rerun }));
        run.succeed("a");
        run
    }
}

#[test]
fn a_contract_has_just_the_steps_of_its_plan() {
    let mut run = Script::drafting(&plan("pull_request: {title: t}"));
    refused(run.seal_effect(offer(&[Intent::Status], COMMIT)), "lacks the pull request");
    refused(run.seal_effect(offer(&[Intent::Status, Intent::PullRequest], COMMIT)), "not those of its plan");
    refused(Script::drafting(&plan("")).seal_effect(offer(&STEPS, COMMIT)), "not those of its plan");
}

#[test]
fn each_step_has_one_intent_in_its_turn_and_the_node_is_done_only_after_all() {
    let mut run = Script::opening();
    refused(run.spend(Intent::PullRequest), "not the next step");
    run.spend(Intent::Write).unwrap();
    refused(run.spend(Intent::Status), "not the next step");
    run.spend(Intent::PullRequest).unwrap();
    refused(run.spend(Intent::PullRequest), "spent that intent");
    run.lose("ship");
    let step = run.start_event("ship").manifest.step;
    assert!(matches!(step.as_deref(), Some(Step::Settle(it)) if it.intended == [Intent::PullRequest]), "{step:?}");
    run.start("ship").unwrap();
    refused(run.seal_effect(verified(Some("u"))), "a step that had no intent");
    refused(
        run.seal_effect(EffectReport::Refused { observed: blob("x"), reason: "no".into() }),
        "only the attempt that sent",
    );
    run.spend(Intent::Status).unwrap();
    refused(run.seal_effect(verified(None)), "names no page");
    run.seal_effect(verified(Some("u"))).unwrap();
    assert_eq!((run.at("ship"), run.view("ship").url), ("done".into(), Some("u".into())));
    assert_eq!(run.left(), []);
}

#[test]
fn a_rerun_may_make_only_the_steps_that_cannot_have_been_made() {
    let unknown = || EffectReport::Unknown { observed: None, reason: "absent".into() };
    let refusal = || EffectReport::Refused { observed: blob("x"), reason: "no".into() };
    let after = |intents: &[Intent], report| {
        let mut run = Script::opening();
        intents.iter().for_each(|&intent| run.spend(intent).unwrap());
        run.seal_effect(report).unwrap();
        run
    };
    assert_eq!(after(&[Intent::Write], unknown()).left(), STEPS);
    assert_eq!(after(&[Intent::Write], refusal()).left(), []);
    assert_eq!(after(&[Intent::Write, Intent::PullRequest], refusal()).left(), STEPS);
    let first = after(&[Intent::Write, Intent::PullRequest], unknown());
    assert_eq!(first.left(), [Intent::Status]);

    let mut run = first.finishing();
    assert_eq!(run.left(), [Intent::Status], "it is still left until this run writes");
    run.start("ship").unwrap();
    refused(run.seal_effect(offer(&[Intent::Status], COMMIT)), "would repeat a write");
    refused(run.seal_effect(offer(&STEPS, None)), "would repeat a write");
    let mut run = run.approved(offer(&[Intent::Status], None));
    [Intent::Write, Intent::Status].into_iter().for_each(|intent| run.spend(intent).unwrap());
    run.seal_effect(unknown()).unwrap();
    refused(run.finishing().start("ship"), "repeats an effect");
}

#[test]
fn only_an_update_is_skipped_or_superseded_and_neither_is_a_clean_success() {
    let up_to_date = || EffectReport::UpToDate { tip: CommitId([7; 20]), url: None };
    let superseded = || Event::Superseded { node: "ship".parse().unwrap(), by: "r2".parse().unwrap() };
    let mut plain = Script::drafting(&plan(""));
    refused(plain.seal_effect(up_to_date()), "only an `update`");
    plain.seal_effect(offer(&[], COMMIT)).unwrap();
    refused(plain.apply(superseded()), "no `update` that waits");

    let mut approved = Script::drafting(&plan("update: true")).approved(offer(&[], COMMIT));
    refused(approved.seal_effect(up_to_date()), "only an `update` with no contract");
    refused(approved.apply(superseded()), "no `update` that waits");

    let mut same = Script::drafting(&plan("update: true"));
    same.seal_effect(up_to_date()).unwrap();
    let mut older = Script::drafting(&plan("update: true"));
    older.seal_effect(offer(&[], COMMIT)).unwrap();
    older.apply(superseded()).unwrap();
    for (run, caveat) in [(same, "no_change ship"), (older, "not_shipped ship")] {
        assert_eq!([run.at("ship"), run.at("after")], ["skipped", "skipped"]);
        assert!(run.caveats().contains(&caveat.to_owned()), "{:?}", run.caveats());
    }
}

#[test]
fn the_account_is_green_only_for_a_checked_tree() {
    let account = |plan: &str| {
        let run = Script::drafting(plan);
        run.state.account(run.node("ship"))
    };
    let checked = account(&plan("").replace("verify: t", "verify: 'make `x` @ann'"));
    assert_eq!(checked.state, CommitState::Success);
    assert!(checked.text.contains("Command: `` make `x` @\u{2060}ann ``"), "{}", checked.text);
    let unchecked = account(&plan("").replace(", verify: t", ""));
    assert_eq!((unchecked.state, unchecked.caveats.contains(&CaveatCode::NoCheck)), (CommitState::Pending, true));
    assert!(unchecked.text.contains("No check has passed on this tree"));
}
