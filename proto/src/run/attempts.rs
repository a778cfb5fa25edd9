//! What each node's attempts did: their history, the latest sealed outcome, and how often they failed.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    nodes::NodeIx,
    retry::{Class, FailureCounts, RetryRules},
};
use crate::{Failure, Log, Outcome, RunId, Time, cache::CacheEntry, plan::Retries};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct AttemptView {
    pub worker: String,
    pub started_at: Time,
    pub ended_at: Option<Time>,
    pub error: Option<Failure>,
    /// Absent while the attempt runs, and if its worker was lost.
    pub log: Option<Log>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Attempts {
    nodes: Vec<NodeAttempts>,
    /// Whether any sealed outcome only pretends.
    fixture: bool,
    cached: BTreeMap<NodeIx, CacheEntry>,
}

#[derive(Debug, Clone, Default)]
struct NodeAttempts {
    history: Vec<AttemptView>,
    sealed: Option<Box<Outcome>>,
    reused_from: Option<RunId>,
    failures: FailureCounts,
}

impl Attempts {
    /// Makes room for a run that now has this many nodes.
    pub fn grow(&mut self, nodes: usize) {
        self.nodes.resize_with(nodes, NodeAttempts::default);
    }

    pub fn on_start(&mut self, node: NodeIx, worker: String, now: Time) {
        let history = &mut self.nodes[node.0].history;
        // Most nodes have one attempt, and a run can have very many nodes.
        history.reserve_exact(1);
        history.push(AttemptView { worker, started_at: now, ended_at: None, error: None, log: None });
    }

    pub fn on_finish(&mut self, node: NodeIx, outcome: Box<Outcome>, now: Time) {
        self.close(node, outcome.error.clone(), Some(outcome.log), now);
        self.seal(node, outcome);
    }

    pub fn on_loss(&mut self, node: NodeIx, error: Failure, now: Time) {
        self.close(node, Some(error), None, now);
    }

    pub fn on_reuse(&mut self, node: NodeIx, outcome: Box<Outcome>, from: RunId) {
        self.nodes[node.0].reused_from = Some(from);
        self.seal(node, outcome);
    }

    pub fn on_child_result(&mut self, node: NodeIx, outcome: Box<Outcome>) {
        self.seal(node, outcome);
    }

    pub fn on_child_fixture(&mut self) {
        self.fixture = true;
    }

    pub fn on_cached(&mut self, node: NodeIx, entry: CacheEntry) {
        self.cached.insert(node, entry);
    }

    fn close(&mut self, node: NodeIx, error: Option<Failure>, log: Option<Log>, now: Time) {
        if let Some(attempt) = self.nodes[node.0].history.last_mut() {
            attempt.ended_at = Some(now);
            attempt.error = error;
            attempt.log = log;
        }
    }

    fn seal(&mut self, node: NodeIx, outcome: Box<Outcome>) {
        self.fixture |= outcome.fixture;
        self.nodes[node.0].sealed = Some(outcome);
    }

    /// Counts a failure, and gives the wait before the node's next attempt if it may have one.
    pub fn retry(&mut self, node: NodeIx, rules: &RetryRules, class: Class, own: Option<Retries>) -> Option<Duration> {
        self.nodes[node.0].failures.add(rules, class, own)
    }

    pub fn history(&self, node: NodeIx) -> &[AttemptView] {
        &self.nodes[node.0].history
    }

    pub fn sealed(&self, node: NodeIx) -> Option<&Outcome> {
        self.nodes[node.0].sealed.as_deref()
    }

    pub fn reused_from(&self, node: NodeIx) -> Option<&RunId> {
        self.nodes[node.0].reused_from.as_ref()
    }

    pub fn cache_entry(&self, node: NodeIx) -> Option<CacheEntry> {
        self.cached.get(&node).copied()
    }

    pub fn has_fixture(&self) -> bool {
        self.fixture
    }
}
