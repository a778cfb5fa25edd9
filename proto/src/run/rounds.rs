//! What follows a round that did not make its agent node done: a failure, another round, or a wait for a person.

use std::collections::BTreeMap;

use super::nodes::NodeIx;
use crate::{Code, Failure, Gate, Note, Outcome, Round, TreeId, plan::Fix};

#[derive(Debug, Clone, Default)]
pub(super) struct Rounds(BTreeMap<NodeIx, NodeRounds>);

#[derive(Debug, Clone)]
struct NodeRounds {
    next: Round,
    /// The tree of each round whose gate did not close.
    failed_trees: Vec<TreeId>,
}

pub(super) enum AfterRound {
    Fail(Failure),
    AnotherRound,
    WaitForAnswer,
    WaitForFix(Failure),
}

impl Rounds {
    /// Takes a legal outcome that has no error and does not make its node done.
    pub fn on_open_gate(&mut self, node: NodeIx, outcome: &Outcome, fix: Option<Fix>) -> Option<AfterRound> {
        let workspace = outcome.workspace()?;
        let tree = workspace.tree?;
        let handoff = outcome.handoff();
        let failure = match workspace.gate {
            Some(Gate::Closed | Gate::NoHandoff) => {
                let summary = handoff.map(|handoff| handoff.document.summary.as_str()).unwrap_or_default();
                let failure = Failure::new(Code::Verdict, format!("the agent's verdict is fail: {summary}"));
                return Some(AfterRound::Fail(failure));
            }
            Some(Gate::Conflict) => Some((Code::Conflict, "the merge has conflicts")),
            Some(Gate::VerifyFailed) => Some((Code::VerifyFailed, "the check failed")),
            Some(Gate::Unverified) => Some((Code::Unverified, "the work has no valid handoff, or no check")),
            Some(Gate::ReviewFailed) => Some((Code::ReviewFailed, "the review did not pass")),
            None => None,
        };
        let earlier =
            self.0.remove(&node).map(|rounds| (rounds.next.fix_prompt, rounds.next.notes, rounds.failed_trees));
        let (earlier_prompt, notes, mut failed_trees) = earlier.unwrap_or_default();
        let next = Round {
            tree,
            outputs: workspace.outputs.clone(),
            kept: workspace.kept,
            handoff: handoff.map(|handoff| handoff.blob),
            fix_prompt: outcome.fix_prompt().cloned().or(earlier_prompt),
            conflicts: outcome.merge().iter().flat_map(|merge| merge.conflicts.clone()).collect(),
            blame: outcome.merge().and_then(|merge| merge.blame.clone()),
            notes,
        };
        let fixes = failed_trees.len();
        let repeated = failed_trees.contains(&tree.id);
        failed_trees.extend(failure.map(|_| tree.id));
        self.0.insert(node, NodeRounds { next, failed_trees });
        let Some((code, why)) = failure else { return Some(AfterRound::WaitForAnswer) };
        let fail = |reason: String| AfterRound::Fail(Failure::new(code, format!("{why}, and {reason}")));
        Some(match fix {
            Some(Fix::Rounds(_)) if repeated => fail(format!("fix round {fixes} left a tree that had failed before")),
            Some(Fix::Rounds(most)) if fixes < most as usize => AfterRound::AnotherRound,
            Some(Fix::Rounds(most)) => fail(format!("no fix round is left of {most}")),
            Some(Fix::Ask) | None => AfterRound::WaitForFix(Failure::new(code, why)),
        })
    }

    pub fn on_note(&mut self, node: NodeIx, note: Note) {
        if let Some(rounds) = self.0.get_mut(&node) {
            rounds.next.notes.push(note);
        }
    }

    /// What the node's next round starts from, once a round has ended without making it done.
    pub fn next(&self, node: NodeIx) -> Option<&Round> {
        Some(&self.0.get(&node)?.next)
    }
}
