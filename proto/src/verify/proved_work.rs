//! What the proof of a commit must hold. Its writer and its reader both work that out from the signed log, so a proof
//! cannot choose what to leave out.

use std::collections::{BTreeSet, HashSet};

use super::attempts::{self, SealedAttempt};
use crate::{
    Blob, Check, CommitId, EffectReport, NodeId, NodeStatus, RunId,
    plan::Work,
    run::{NodeIx, ReplayError, RunState},
};

/// Why a log proves no commit.
#[derive(Debug, thiserror::Error)]
pub enum Unproved {
    #[error("its log does not replay: {0}")]
    Replay(#[from] ReplayError),
    #[error("no contract of run {run} has the commit {commit}")]
    NoContract { run: RunId, commit: CommitId },
    #[error("node {0} has no contract for a commit")]
    NoCommit(NodeId),
    #[error("the log does not show an approved write of node {node} under way or done; the node is {status}")]
    NotWritten { node: NodeId, status: NodeStatus },
    #[error("it lacks the log of run {0}, whose result is in the commit")]
    NoChild(RunId),
}

/// The part that one run had in a commit.
pub struct ProvedWork {
    pub state: RunState,
    /// Every sealed attempt, in the log's order.
    pub attempts: Vec<SealedAttempt>,
    /// The node that pushed the commit. A child that only gave its result to the commit has none.
    pub push: Option<NodeIx>,
    /// The lines that seal the attempts whose patches lead to the commit. Earlier rounds are not among them, since those
    /// may hold what a later round took out.
    pub patched: BTreeSet<u64>,
    /// The lines that seal the last check of each node on one of those trees, and of its baseline.
    pub checked: BTreeSet<u64>,
    /// The children whose results are in the commit.
    pub children: Vec<RunId>,
    pub seals: BTreeSet<Blob>,
    /// The other blobs that the proof must have.
    pub blobs: BTreeSet<Blob>,
}

impl ProvedWork {
    /// Of the run that pushed `commit`.
    pub fn of_push(log: &[u8], commit: CommitId) -> Result<Self, Unproved> {
        let (work, named) = Self::replay(log)?;
        work.up_to(commit, &named)
    }

    /// The same for the commit in that node's contract.
    pub fn of_node(log: &[u8], node: &NodeId) -> Result<Self, Unproved> {
        let (work, named) = Self::replay(log)?;
        let commit = work.state.find(node).and_then(|node| work.state.offer(node)?.commit);
        work.up_to(commit.ok_or_else(|| Unproved::NoCommit(node.clone()))?, &named)
    }

    fn up_to(mut self, commit: CommitId, named: &HashSet<Blob>) -> Result<Self, Unproved> {
        let push = pushing_node(&self.state, commit)?;
        self.push = Some(push);
        let offer = self.state.offer(push).into_iter();
        self.blobs.extend(offer.flat_map(|offer| [Some(offer.contract), offer.change]).flatten());
        self.follow(self.state.tree_parents(push), named);
        Ok(self)
    }

    /// Of one of [`Self::children`].
    pub fn of_child(log: &[u8]) -> Result<Self, Unproved> {
        let (mut work, named) = Self::replay(log)?;
        let result = work.state.plan().result.as_ref().and_then(|name| work.state.find(name));
        work.follow(Vec::from_iter(result), &named);
        Ok(work)
    }

    /// The attempt that made the contract of [`Self::push`].
    pub fn proposal(&self) -> Option<&SealedAttempt> {
        let is_proposal = |attempt: &&SealedAttempt| {
            Some(attempt.node) == self.push && matches!(attempt.outcome.effect(), Some(EffectReport::Proposed(_)))
        };
        self.attempts.iter().rfind(is_proposal)
    }

    /// Also gives every blob that the log names.
    fn replay(log: &[u8]) -> Result<(Self, HashSet<Blob>), ReplayError> {
        let mut seals = BTreeSet::new();
        let mut named = HashSet::new();
        let (state, attempts) = attempts::replay(log, |event| {
            seals.extend(event.seal());
            named.extend(event.blobs().into_iter().map(|(_, blob)| blob));
        })?;
        let (patched, checked, children, blobs) = Default::default();
        Ok((Self { state, attempts, push: None, patched, checked, children, seals, blobs }, named))
    }

    /// Takes in the nodes `open`, and all whose trees they build on.
    fn follow(&mut self, mut open: Vec<NodeIx>, named: &HashSet<Blob>) {
        let Self { state, attempts, patched, checked, children, blobs, .. } = self;
        let mut lineage = BTreeSet::new();
        while let Some(node) = open.pop() {
            if lineage.insert(node) {
                open.extend(state.tree_parents(node));
            }
        }
        children.extend(lineage.iter().filter_map(|&node| Some(state.child(node)?.run.clone())));
        for attempt in attempts.iter().filter(|attempt| lineage.contains(&attempt.node)) {
            let outcome = &attempt.outcome;
            // A fixer's own change counts from the tree that the merge gave it.
            let is_plain_merge =
                outcome.merge().is_some() && attempt.manifest.step.is_none() && outcome.error.is_none();
            if attempt.is_result(state) || is_plain_merge {
                patched.insert(attempt.line);
                blobs.extend(outcome.patch());
                let sessions = outcome.round().into_iter().flat_map(|round| round.session.iter().chain(&round.review));
                blobs.extend(sessions.filter_map(|session| Some(session.handoff.as_ref()?.blob)));
            }
        }

        let trees: HashSet<_> = lineage.iter().filter_map(|&node| Some(state.sealed(node)?.tree()?.id)).collect();
        let is_on_lineage = |&node: &NodeIx| {
            let check = state.sealed(node).and_then(|outcome| outcome.check());
            state.spec(node).work != Work::Baseline && check.is_some_and(|check| trees.contains(&check.tree))
        };
        let checkers = state.nodes().filter(is_on_lineage).flat_map(|node| [Some(node), state.baseline_of(node)]);
        let mut checkers: BTreeSet<_> = checkers.flatten().collect();
        for attempt in attempts.iter().rev().filter(|attempt| checkers.remove(&attempt.node)) {
            checked.insert(attempt.line);
            if state.spec(attempt.node).verify.as_ref().is_some_and(|verify| !verify.hidden) {
                blobs.extend(attempt.outcome.check().into_iter().flat_map(test_lists));
            }
        }
        blobs.retain(|blob| named.contains(blob));
    }
}

/// The names and results of a check's tests. The reports themselves can quote any output, so they stay out.
fn test_lists(check: &Check) -> impl Iterator<Item = Blob> {
    let alone = check.tests_alone.as_ref().and_then(|trial| trial.tests.as_ref());
    let results = check.tests.iter().chain(alone).map(|tests| tests.results);
    results.chain(check.judgement.as_ref().map(|judgement| judgement.findings))
}

/// Two nodes can push one commit, each to its own branch.
fn pushing_node(state: &RunState, commit: CommitId) -> Result<NodeIx, Unproved> {
    let mut refusal = Unproved::NoContract { run: state.id().clone(), commit };
    for node in state.nodes().filter(|&node| state.offer(node).is_some_and(|offer| offer.commit == Some(commit))) {
        let status = state.phase(node).status();
        if state.mandate(node).is_some() && matches!(status, NodeStatus::Running | NodeStatus::Done) {
            return Ok(node);
        }
        refusal = Unproved::NotWritten { node: state.name(node).clone(), status };
    }
    Err(refusal)
}
