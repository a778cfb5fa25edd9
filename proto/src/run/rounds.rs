//! What follows a round that did not make its agent node done: a failure, another round, or a wait for a person.

use std::collections::BTreeMap;

use super::nodes::NodeIx;
use crate::{
    Code, Failure, Gate, Note, Objection, Outcome, Round, TreeId, Version,
    handoff::Verdict,
    plan::{AgentWork, Fix},
};

#[derive(Debug, Clone, Default)]
pub(super) struct Rounds(BTreeMap<NodeIx, NodeRounds>);

#[derive(Debug, Clone)]
struct NodeRounds {
    next: Round,
    /// For each round whose gate did not close: its tree, unless the fault lay elsewhere.
    failed_trees: Vec<Option<TreeId>>,
    /// Each tree that the reviewer has rejected, with its reasons.
    rejected: Vec<(TreeId, String)>,
}

pub(super) enum AfterRound {
    Fail(Failure),
    AnotherRound,
    WaitForAnswer,
    WaitForFix(Failure),
}

impl Rounds {
    /// Takes a legal outcome that has no error and does not make its node done.
    pub fn on_open_gate(
        &mut self,
        node: NodeIx,
        outcome: &Outcome,
        work: Option<&AgentWork>,
        version: Version,
    ) -> Option<AfterRound> {
        let workspace = outcome.workspace()?;
        let tree = workspace.tree?;
        let handoff = outcome.handoff();
        // A judge that said no is not asked again, whatever else its round got wrong.
        let says_no = handoff.is_some_and(|handoff| handoff.document.verdict == Some(Verdict::Fail));
        let failure = match workspace.gate {
            Some(_) if says_no && work.is_some_and(|work| work.require_verdict) => {
                return Some(AfterRound::Fail(verdict_failure(outcome)));
            }
            Some(Gate::Closed | Gate::NoHandoff) => return Some(AfterRound::Fail(verdict_failure(outcome))),
            Some(gate) => Some(open_gate_failure(gate, outcome)),
            None => None,
        };
        let earlier = self.0.remove(&node);
        let earlier =
            earlier.map(|it| (it.next.fix_prompt, it.next.notes, it.next.objections, it.failed_trees, it.rejected));
        let (earlier_prompt, notes, objections, mut failed_trees, mut rejected) = earlier.unwrap_or_default();
        // Where the work is a handoff or an output, the same tree says nothing of it.
        let is_about_tree = work.is_some_and(AgentWork::changes_code) || workspace.has_own_change();
        let review = outcome.round().and_then(|round| round.review.as_ref()?.handoff.as_ref());
        let objection = review.filter(|review| review.document.verdict == Some(Verdict::Fail));
        rejected.extend(objection.filter(|_| is_about_tree).map(|review| (tree.id, review.document.summary.clone())));
        let mut next = Round {
            tree,
            outputs: workspace.outputs.clone(),
            kept: workspace.kept,
            handoff: handoff.map(|handoff| handoff.blob),
            fix_prompt: outcome.fix_prompt().cloned().or(earlier_prompt),
            conflicts: outcome.merge().iter().flat_map(|merge| merge.conflicts.clone()).collect(),
            blame: outcome.merge().and_then(|merge| merge.blame.clone()),
            notes,
            given: workspace.given,
            rejected: Vec::new(),
            objections: Vec::new(),
            home: outcome.round().and_then(|round| round.home),
        };
        // This only saves a review, so it is no reason to keep the round from a worker of level 1.
        if version > Version::V1 && next.least_version() > Version::V1 {
            next.rejected = rejected.iter().map(|(tree, _)| *tree).collect();
            next.objections = objections;
            next.objections.extend(objection.map(|review| Objection { tree: tree.id, handoff: review.blob }));
        }
        let fixes = failed_trees.len();
        // A list is an output, so a round can get nearer to a good one and leave the same tree.
        let at_fault = Some(tree.id).filter(|_| workspace.gate != Some(Gate::BadList));
        let repeated = at_fault.is_some() && failed_trees.contains(&at_fault);
        failed_trees.extend(failure.as_ref().map(|_| at_fault));
        self.0.insert(node, NodeRounds { next, failed_trees, rejected });
        let Some((code, why)) = failure else { return Some(AfterRound::WaitForAnswer) };
        let fail = |reason: String| AfterRound::Fail(Failure::new(code, format!("{why}, and {reason}")));
        Some(match work.map(|work| work.fix) {
            Some(Fix::Rounds(_)) if repeated => fail(format!("fix round {fixes} left a tree that had failed before")),
            Some(Fix::Rounds(most)) if fixes < most as usize => AfterRound::AnotherRound,
            Some(Fix::Rounds(0)) => fail("the node allows no fix round".into()),
            Some(Fix::Rounds(most)) => fail(format!("no fix round is left of {most}")),
            Some(Fix::Ask) | None => AfterRound::WaitForFix(Failure::new(code, why)),
        })
    }

    pub fn on_note(&mut self, node: NodeIx, note: Note) {
        if let Some(rounds) = self.0.get_mut(&node) {
            rounds.next.notes.push(note);
        }
    }

    pub fn rejected(&self, node: NodeIx) -> &[(TreeId, String)] {
        self.0.get(&node).map_or(&[], |rounds| &rounds.rejected)
    }

    /// What the node's next round starts from, once a round has ended without making it done.
    pub fn next(&self, node: NodeIx) -> Option<&Round> {
        Some(&self.0.get(&node)?.next)
    }
}

fn verdict_failure(outcome: &Outcome) -> Failure {
    let message = match outcome.handoff().map(|handoff| (handoff.document.verdict, &handoff.document.summary)) {
        Some((Some(_), summary)) => format!("the agent's verdict is fail: {summary}"),
        Some((None, summary)) => format!("the agent gave no `verdict: pass`, and says: {summary}"),
        None => "the agent gave no valid handoff, and so no `verdict: pass`".to_owned(),
    };
    Failure::new(Code::Verdict, message)
}

fn open_gate_failure(gate: Gate, outcome: &Outcome) -> (Code, String) {
    let strays = outcome.workspace().and_then(|workspace| workspace.strays.as_ref());
    match (gate, outcome.check().and_then(|check| check.judgement.as_ref())) {
        (Gate::Conflict, _) if outcome.merge().is_some_and(|merge| merge.dropped.iter().any(|it| it.both)) => {
            (Code::Conflict, "the fixer dropped both sides of a conflict".into())
        }
        (Gate::VerifyFailed, Some(_)) if outcome.check().is_some_and(|check| check.exit.is_none()) => {
            (Code::VerifyFailed, "the check did not run to its end; the log says why".into())
        }
        (Gate::Conflict, _) => (Code::Conflict, "the merge has conflicts".into()),
        (Gate::OutsideWrites, _) => {
            let paths = strays.map(ToString::to_string).unwrap_or_default();
            let is_harness = outcome.workspace().is_some_and(|workspace| workspace.harness.is_some());
            let rule = if is_harness { "; a harness file may change only if `writes` names it" } else { "" };
            (Code::OutsideWrites, format!("the agent changed files that `writes` does not allow ({paths}{rule})"))
        }
        (Gate::NoChange, _) => (Code::NoChange, "the agent changed nothing".into()),
        (Gate::BadList, _) => {
            let why = outcome.round().and_then(|round| round.bad_list.as_deref()).unwrap_or_default();
            (Code::BadItems, format!("the agent left no usable list ({why})"))
        }
        (Gate::VerifyFailed, Some(judgement)) => {
            (Code::VerifyFailed, format!("the check failed ({})", judgement.faults_in_words()))
        }
        (Gate::VerifyFailed, None) => (Code::VerifyFailed, "the check failed".into()),
        (Gate::ReviewFailed, _) => (Code::ReviewFailed, "the review did not pass".into()),
        (Gate::Unverified | Gate::NoHandoff | Gate::Closed, _) => {
            (Code::Unverified, "the work has no valid handoff, or no check".into())
        }
    }
}
