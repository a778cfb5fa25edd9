//! Each expanded `for_each`: its instances, their statuses, and those that wait their turn.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Range,
};

use super::nodes::{Counts, NodeIx};
use crate::{Blob, NodeStatus, records::Item};

#[derive(Debug, Clone, Default)]
pub(super) struct FanOuts {
    /// Keyed by the node with the `for_each`.
    parents: BTreeMap<NodeIx, FanOut>,
    /// The parents whose instances the current event has changed.
    touched: BTreeSet<NodeIx>,
    /// The nodes that have ended, and whose `results` are yet to be stored.
    untallied: BTreeSet<NodeIx>,
    results: BTreeMap<NodeIx, Blob>,
}

#[derive(Debug, Clone)]
struct FanOut {
    instances: Range<usize>,
    /// One for each instance, if the items are records.
    records: Vec<Item>,
    /// Instances that wait for `max_parallel` to let them be ready.
    queue: VecDeque<NodeIx>,
    counts: Counts,
    /// Too many instances have failed, so no more start.
    stopped: bool,
}

impl FanOuts {
    pub fn on_expansion(&mut self, parent: NodeIx, instances: Range<usize>, records: Vec<Item>) {
        let mut counts = Counts::default();
        counts.add_pending(instances.len());
        let queue = instances.clone().map(NodeIx).collect();
        self.parents.insert(parent, FanOut { instances, records, queue, counts, stopped: false });
        self.touched.insert(parent);
    }

    pub fn on_instance_change(&mut self, parent: NodeIx, from: NodeStatus, to: NodeStatus) {
        if let Some(fan_out) = self.parents.get_mut(&parent) {
            fan_out.counts.shift(from, to);
            self.touched.insert(parent);
        }
    }

    /// Puts an instance first in its parent's queue.
    pub fn requeue(&mut self, parent: NodeIx, instance: NodeIx) {
        if let Some(fan_out) = self.parents.get_mut(&parent) {
            fan_out.queue.push_front(instance);
        }
    }

    /// Stops the fan-out, and says whether it was stopped already.
    pub fn stop(&mut self, parent: NodeIx) -> bool {
        self.parents.get_mut(&parent).is_some_and(|fan_out| std::mem::replace(&mut fan_out.stopped, true))
    }

    pub fn is_stopped(&self, parent: NodeIx) -> bool {
        self.parents.get(&parent).is_some_and(|fan_out| fan_out.stopped)
    }

    /// How many of the parent's instances come before this one.
    pub fn place(&self, parent: NodeIx, instance: NodeIx) -> Option<usize> {
        instance.0.checked_sub(self.parents.get(&parent)?.instances.start)
    }

    pub fn item(&self, parent: NodeIx, instance: NodeIx) -> Option<&Item> {
        self.parents.get(&parent)?.records.get(self.place(parent, instance)?)
    }

    pub fn await_tally(&mut self, parent: NodeIx) {
        self.untallied.insert(parent);
    }

    pub fn awaits_tally(&self, parent: NodeIx) -> bool {
        self.untallied.contains(&parent)
    }

    pub fn awaits_any_tally(&self) -> bool {
        !self.untallied.is_empty()
    }

    pub fn on_tally(&mut self, parent: NodeIx, results: Blob) {
        self.untallied.remove(&parent);
        self.results.insert(parent, results);
    }

    /// No node will need them now.
    pub fn forget_tallies(&mut self) {
        self.untallied.clear();
    }

    pub fn results(&self, parent: NodeIx) -> Option<Blob> {
        self.results.get(&parent).copied()
    }

    /// Takes a parent that must be brought up to date with its instances.
    pub fn pop_touched(&mut self) -> Option<NodeIx> {
        self.touched.pop_first()
    }

    /// Takes the next instance from the queue, if fewer than `max_parallel` are under way.
    pub fn pop_queued(&mut self, parent: NodeIx, max_parallel: Option<u32>) -> Option<NodeIx> {
        let fan_out = self.parents.get_mut(&parent)?;
        max_parallel.is_none_or(|most| fan_out.counts.active() < most.into()).then(|| fan_out.queue.pop_front())?
    }

    pub fn instances(&self, parent: NodeIx) -> impl Iterator<Item = NodeIx> + use<> {
        self.parents.get(&parent).map_or(0..0, |fan_out| fan_out.instances.clone()).map(NodeIx)
    }

    pub fn counts(&self, parent: NodeIx) -> Option<&Counts> {
        Some(&self.parents.get(&parent)?.counts)
    }
}
