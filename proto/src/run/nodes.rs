//! Every node of a run with its phase, and how many nodes have each status.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use indexmap::IndexMap;

use crate::{Amount, Failure, NodeId, NodeStatus, Time, WaitReason, log::Start};

/// A node's index in its run: the plan's nodes come first, then the instances. Only that run's state can make one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeIx(pub(super) usize);

impl NodeIx {
    /// How many nodes come before this one.
    pub fn position(self) -> usize {
        self.0
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Pending,
    Ready {
        not_before: Time,
    },
    Running(Box<Live>),
    /// The node's instances are under way. It counts as running, though they may be waiting for people only.
    FanningOut,
    /// The node's child is under way.
    Delegated,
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

impl Phase {
    /// Neither under way nor ended.
    pub(super) fn is_idle(&self) -> bool {
        matches!(self, Self::Pending | Self::Ready { .. } | Self::Waiting(_))
    }

    pub fn status(&self) -> NodeStatus {
        match self {
            Self::Pending => NodeStatus::Pending,
            Self::Ready { .. } => NodeStatus::Ready,
            Self::Running(_) | Self::FanningOut | Self::Delegated => NodeStatus::Running,
            Self::Waiting(_) => NodeStatus::Waiting,
            Self::Done => NodeStatus::Done,
            Self::Failed => NodeStatus::Failed,
            Self::Skipped => NodeStatus::Skipped,
            Self::Cancelled => NodeStatus::Cancelled,
        }
    }
}

/// How many nodes have each status. A status that no node has is not in the map.
#[derive(Debug, Clone, Default)]
pub(super) struct Counts(BTreeMap<NodeStatus, u64>);

impl Counts {
    pub fn add_pending(&mut self, count: usize) {
        if count > 0 {
            *self.0.entry(NodeStatus::Pending).or_default() += count as u64;
        }
    }

    pub fn shift(&mut self, from: NodeStatus, to: NodeStatus) {
        if let Some(count) = self.0.remove(&from).filter(|&count| count > 1) {
            self.0.insert(from, count - 1);
        }
        *self.0.entry(to).or_default() += 1;
    }

    pub fn of(&self, status: NodeStatus) -> u64 {
        self.0.get(&status).copied().unwrap_or(0)
    }

    /// Ready or running.
    pub fn active(&self) -> u64 {
        self.of(NodeStatus::Ready) + self.of(NodeStatus::Running)
    }

    pub fn have_all_ended(&self) -> bool {
        self.0.keys().all(|status| status.has_ended())
    }

    pub fn as_map(&self) -> &BTreeMap<NodeStatus, u64> {
        &self.0
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Nodes {
    rows: IndexMap<NodeId, NodeRow>,
    counts: Counts,
    /// How many nodes are in [`Phase::FanningOut`].
    fanning_out: u64,
    /// The nodes that the latest event touched.
    changed: Vec<NodeIx>,
}

#[derive(Debug, Clone, Default)]
struct NodeRow {
    /// For an instance: the node with the `for_each`.
    parent: Option<NodeIx>,
    phase: Phase,
    /// When the node entered its phase.
    since: Time,
    error: Option<Failure>,
    /// Why there was nothing for it to do, if it is skipped with no error.
    needless: Option<Needless>,
}

/// Why there was nothing for a node to do.
#[derive(Debug, Clone)]
pub(super) struct Needless {
    pub why: Arc<str>,
    /// A node with `allow_failure` failed, so a `when: failed` on the skipped node holds.
    pub follows_failure: bool,
}

impl Needless {
    pub fn because(why: impl Into<Arc<str>>) -> Self {
        Self { why: why.into(), follows_failure: false }
    }

    pub fn after_failure_of(node: &NodeId) -> Self {
        Self { why: format!("{node} failed, which is allowed").into(), follows_failure: true }
    }
}

impl Nodes {
    /// Adds pending nodes, whose names must be new, and gives their indexes.
    pub fn add(&mut self, names: impl Iterator<Item = NodeId>, parent: Option<NodeIx>, since: Time) -> Range<usize> {
        let first = self.len();
        self.rows.extend(names.map(|name| (name, NodeRow { parent, since, ..NodeRow::default() })));
        self.counts.add_pending(self.len() - first);
        self.changed.extend((first..self.len()).map(NodeIx));
        first..self.len()
    }

    pub fn enter(&mut self, node: NodeIx, phase: Phase, error: Option<Failure>, now: Time) {
        let row = &mut self.rows[node.0];
        self.counts.shift(row.phase.status(), phase.status());
        self.fanning_out += u64::from(phase == Phase::FanningOut);
        self.fanning_out -= u64::from(row.phase == Phase::FanningOut);
        *row = NodeRow { parent: row.parent, phase, since: now, error, needless: None };
        self.changed.extend(row.parent.into_iter().chain([node]));
    }

    /// Counts the node among those that the event has changed.
    pub fn touch(&mut self, node: NodeIx) {
        self.changed.push(node);
    }

    pub fn set_needless(&mut self, node: NodeIx, why: Needless) {
        self.rows[node.0].needless = Some(why);
    }

    pub fn needless(&self, node: NodeIx) -> Option<&Needless> {
        self.rows[node.0].needless.as_ref()
    }

    /// Keeps the last attempt's error on a node that will be tried again.
    pub fn set_error(&mut self, node: NodeIx, error: Failure) {
        self.rows[node.0].error = Some(error);
    }

    /// Gives the allowance that the live attempt had before.
    pub fn replace_allowance(&mut self, node: NodeIx, allowance: Amount) -> Option<Amount> {
        let Phase::Running(live) = &mut self.rows[node.0].phase else { return None };
        Some(std::mem::replace(&mut live.allowance, allowance))
    }

    pub fn clear_changed(&mut self) {
        self.changed.clear();
    }

    pub fn changed(&self) -> &[NodeIx] {
        &self.changed
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn find(&self, name: &NodeId) -> Option<NodeIx> {
        self.rows.get_index_of(name).map(NodeIx)
    }

    pub fn name(&self, node: NodeIx) -> &NodeId {
        self.rows.get_index(node.0).expect("an index comes from this run").0
    }

    pub fn parent(&self, node: NodeIx) -> Option<NodeIx> {
        self.rows[node.0].parent
    }

    pub fn phase(&self, node: NodeIx) -> &Phase {
        &self.rows[node.0].phase
    }

    pub fn since(&self, node: NodeIx) -> Time {
        self.rows[node.0].since
    }

    pub fn error(&self, node: NodeIx) -> Option<&Failure> {
        self.rows[node.0].error.as_ref()
    }

    pub fn counts(&self) -> &Counts {
        &self.counts
    }

    /// Whether nothing can go on until a person decides something.
    pub fn only_wait_for_people(&self) -> bool {
        self.counts.active() <= self.fanning_out && self.counts.of(NodeStatus::Waiting) > 0
    }
}
