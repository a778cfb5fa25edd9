//! A run's state, as the fold of its log. The coordinator, recovery and the verifier all go through these rules.
//!
//! `rules` says whether an event is legal, and changes nothing. `advance` then applies it, and cannot fail.

mod advance;
mod binding;
mod budget;
mod contract;
mod fan_out;
mod graph;
mod lineage;
mod rerun;
mod results;
mod rounds;
mod rules;
mod stored;
mod view;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use fan_out::FanOut;
use graph::Graph;
use indexmap::IndexMap;
pub use rules::Violation;
pub use stored::StoredLine;

use crate::{
    Amount, AttemptId, Digest, Failure, Intent, Mandate, NodeId, Offer, Outcome, Round, RunId, Source, Spend, Time,
    TreeId, Usage,
    api::{AttemptView, NodeStatus, RunStatus, WaitReason},
    log::{Checkpoint, Event, Merkle, Record, RecordError, Start, Submission, VERSION},
    plan::{Node, Plan},
};

/// A node's place in its run. Only that run's state can make one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeIx(usize);

#[derive(Debug, Clone)]
pub struct RunState {
    submission: Submission,
    plan_digest: Digest,
    graph: Graph,
    /// The plan's nodes, then the instances.
    nodes: Vec<NodeState>,
    /// Each with its parent.
    instances: IndexMap<NodeId, NodeIx>,
    /// Nodes whose instances are under way. They count as running, but may be waiting for people only.
    fanning_out: u64,
    /// Those of them that the current event has touched.
    stirred: BTreeSet<NodeIx>,
    /// Nodes after one that a rerun starts from.
    forced: BTreeSet<NodeIx>,
    log: Merkle,
    submitted_at: Time,
    /// The time of the latest event.
    now: Time,
    counts: BTreeMap<NodeStatus, u64>,
    /// Agent nodes that have not ended, and so may still draw on the budget.
    open_agents: u64,
    /// By attempts that are over.
    spent: Spend,
    /// By live attempts.
    reserved: Spend,
    usage: Option<Usage>,
    fixture: bool,
    cancelled: bool,
    ended: Option<RunStatus>,
    /// The nodes that the latest event touched.
    changed: Vec<NodeIx>,
}

#[derive(Debug, Clone, Default)]
struct NodeState {
    phase: Phase,
    /// When the node entered its phase.
    since: Time,
    open_dependencies: usize,
    history: Vec<AttemptView>,
    /// The latest sealed outcome.
    sealed: Option<Box<Outcome>>,
    error: Option<Failure>,
    own_failures: u32,
    losses: u32,
    faults: u32,
    spent: Spend,
    usage: Option<Box<Usage>>,
    rounds: Option<Box<Rounds>>,
    contract: Option<Box<ContractState>>,
    fan_out: Option<Box<FanOut>>,
    /// Shared along a chain, so that it is not copied for each node.
    left_out: Option<Arc<BTreeSet<NodeId>>>,
    reused_from: Option<RunId>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Pending,
    Ready {
        not_before: Time,
    },
    Running(Box<Live>),
    FanningOut,
    Waiting(WaitReason),
    Done,
    Failed,
    Skipped,
    Cancelled,
}

/// The attempt that a running node is on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Live {
    pub start: Start,
    pub allowance: Amount,
}

/// An agent node's work so far, once a round has ended without closing it.
#[derive(Debug, Clone)]
struct Rounds {
    next: Round,
    /// The tree of each round whose gate did not close.
    failed_trees: Vec<TreeId>,
}

#[derive(Debug, Clone)]
struct ContractState {
    offer: Offer,
    expires_at: Time,
    mandate: Option<Mandate>,
    /// The attempts that spent the two intents.
    write: Option<u32>,
    record: Option<u32>,
    /// A person asked for a last re-read.
    resolving: bool,
}

impl ContractState {
    fn spent_by(&self, intent: Intent) -> Option<u32> {
        match intent {
            Intent::Write => self.write,
            Intent::Record => self.record,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error(transparent)]
    Record(#[from] RecordError),
    #[error(transparent)]
    Violation(#[from] Violation),
}

impl Phase {
    /// Neither under way nor ended.
    fn is_idle(&self) -> bool {
        matches!(self, Self::Pending | Self::Ready { .. } | Self::Waiting(_))
    }

    pub fn status(&self) -> NodeStatus {
        match self {
            Self::Pending => NodeStatus::Pending,
            Self::Ready { .. } => NodeStatus::Ready,
            Self::Running(_) | Self::FanningOut => NodeStatus::Running,
            Self::Waiting(_) => NodeStatus::Waiting,
            Self::Done => NodeStatus::Done,
            Self::Failed => NodeStatus::Failed,
            Self::Skipped => NodeStatus::Skipped,
            Self::Cancelled => NodeStatus::Cancelled,
        }
    }
}

impl RunState {
    /// Begins a run, and gives its first line.
    pub fn submit(submission: Submission, at: Time) -> Result<(Self, String), Violation> {
        let event = Event::Submitted(Box::new(submission));
        let record = Record { version: Some(VERSION), seq: 0, prev: None, at, event };
        let line = crate::to_json(&record);
        Ok((Self::begin(record, line.as_bytes())?, line))
    }

    /// Begins a replay, from the log's first line.
    pub fn open(line: &[u8]) -> Result<Self, ReplayError> {
        Ok(Self::begin(Record::parse(line)?, line)?)
    }

    /// Adds an event if it is legal, and gives its line. An illegal event changes nothing.
    pub fn apply(&mut self, event: Event, now: Time) -> Result<String, Violation> {
        let (seq, prev) = (self.log.size(), self.log.last_leaf());
        let record = Record { version: None, seq, prev, at: self.time_at(now), event };
        self.check(&record)?;
        let line = crate::to_json(&record);
        self.advance(record, Merkle::leaf(line.as_bytes()));
        Ok(line)
    }

    /// Applies the next stored line.
    pub fn replay(&mut self, line: &[u8]) -> Result<(), ReplayError> {
        let record = Record::parse(line)?;
        self.check(&record)?;
        self.advance(record, Merkle::leaf(line));
        Ok(())
    }

    pub fn id(&self) -> &RunId {
        &self.submission.run
    }

    pub fn plan(&self) -> &Plan {
        &self.submission.plan
    }

    pub fn source(&self) -> &Source {
        &self.submission.source
    }

    pub fn submitted_by(&self) -> &str {
        &self.submission.by
    }

    /// The number of events.
    pub fn size(&self) -> u64 {
        self.log.size()
    }

    /// The time that an event would get if the clock said `now`. A run's time never goes back.
    pub fn time_at(&self, now: Time) -> Time {
        now.max(self.now)
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint { run: self.id().clone(), size: self.log.size(), root: self.log.root() }
    }

    /// The nodes that the latest event touched. A node may come more than once.
    pub fn changed(&self) -> &[NodeIx] {
        &self.changed
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeIx> + use<> {
        (0..self.nodes.len()).map(NodeIx)
    }

    pub fn find(&self, node: &NodeId) -> Option<NodeIx> {
        let planned = &self.plan().nodes;
        planned.get_index_of(node).or_else(|| Some(planned.len() + self.instances.get_index_of(node)?)).map(NodeIx)
    }

    pub fn name(&self, node: NodeIx) -> &NodeId {
        let planned = &self.plan().nodes;
        let name = planned.get_index(node.0).map(|(name, _)| name);
        name.or_else(|| Some(self.instances.get_index(node.0 - planned.len())?.0))
            .expect("an index comes from this run")
    }

    /// An instance has its parent's.
    pub fn spec(&self, node: NodeIx) -> &Node {
        &self.plan().nodes[self.parent(node).unwrap_or(node).0]
    }

    pub fn phase(&self, node: NodeIx) -> &Phase {
        &self.nodes[node.0].phase
    }

    /// When the node entered its phase.
    pub fn since(&self, node: NodeIx) -> Time {
        self.nodes[node.0].since
    }

    /// The latest sealed outcome, which may be one that was reused.
    pub fn sealed(&self, node: NodeIx) -> Option<&Outcome> {
        self.nodes[node.0].sealed.as_deref()
    }

    pub fn live(&self, node: NodeIx) -> Option<&Live> {
        match self.phase(node) {
            Phase::Running(live) => Some(live),
            _ => None,
        }
    }

    /// Oldest first.
    pub fn history(&self, node: NodeIx) -> &[AttemptView] {
        &self.nodes[node.0].history
    }

    pub fn attempts(&self, node: NodeIx) -> u32 {
        u32::try_from(self.history(node).len()).unwrap_or(u32::MAX)
    }

    /// The node's latest attempt.
    pub fn attempt_id(&self, node: NodeIx) -> AttemptId {
        AttemptId { run: self.id().clone(), node: self.name(node).clone(), number: self.attempts(node) }
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled
    }

    /// Whether a cancel is waiting for this node to stop. A write that has begun is always seen through.
    pub fn must_stop(&self, node: NodeIx) -> bool {
        self.cancelled && self.intent_spent_by(node, Intent::Write).is_none()
    }

    /// The attempt that spent this intent of the node's contract.
    pub fn intent_spent_by(&self, node: NodeIx, intent: Intent) -> Option<u32> {
        self.nodes[node.0].contract.as_ref()?.spent_by(intent)
    }

    /// When the node's contract runs out, for as long as that can still stop its write.
    pub fn expires_at(&self, node: NodeIx) -> Option<Time> {
        let state = &self.nodes[node.0];
        let contract = state.contract.as_ref().filter(|contract| contract.write.is_none())?;
        (!state.phase.status().has_ended()).then_some(contract.expires_at)
    }

    pub fn status(&self) -> RunStatus {
        let busy = self.count(NodeStatus::Ready) + self.count(NodeStatus::Running) > self.fanning_out;
        match self.ended {
            Some(status) => status,
            None if !busy && self.count(NodeStatus::Waiting) > 0 => RunStatus::Waiting,
            None => RunStatus::Running,
        }
    }

    /// The status with which the run must now end, if every node has ended and the log does not say so yet.
    pub fn due_end(&self) -> Option<RunStatus> {
        if self.ended.is_some() || self.counts.keys().any(|status| !status.has_ended()) {
            None
        } else if self.nodes[..self.plan().nodes.len()].iter().all(|node| node.phase == Phase::Done) {
            Some(RunStatus::Succeeded)
        } else {
            Some(if self.cancelled { RunStatus::Cancelled } else { RunStatus::Failed })
        }
    }

    fn count(&self, status: NodeStatus) -> u64 {
        self.counts.get(&status).copied().unwrap_or(0)
    }
}

#[cfg(test)]
pub(crate) mod tests;
