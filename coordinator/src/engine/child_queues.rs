//! The `plan` nodes that are ready to start a child, the nodes of children that have no place, and the runs to cancel.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use baton_proto::{RunId, run::NodeIx};

use super::node_key::NodeKey;

#[derive(Debug, Default)]
pub(super) struct ChildQueues {
    /// By the node of the plan, as is `preparing`. A node that has moved on stays until it comes first.
    queued: BTreeMap<NodeKey, BTreeSet<NodeIx>>,
    preparing: BTreeMap<NodeKey, BTreeSet<NodeIx>>,
    /// Ready nodes that a `max_parallel` above their run holds back, by their run.
    held: BTreeMap<RunId, BTreeSet<NodeKey>>,
    /// Each with the name to cancel it in. It is empty between two inputs.
    cancels: VecDeque<(RunId, String)>,
}

impl ChildQueues {
    pub fn push(&mut self, planned: NodeKey, node: NodeIx) {
        if !self.preparing.get(&planned).is_some_and(|nodes| nodes.contains(&node)) {
            self.queued.entry(planned).or_default().insert(node);
        }
    }

    pub fn has_queued(&self) -> bool {
        !self.queued.is_empty()
    }

    /// Takes the nodes whose children are now to be prepared. `room` says how many more a node of the plan may have.
    pub fn poll(&mut self, room: impl Fn(&NodeKey) -> u64, is_ready: impl Fn(&NodeKey) -> bool) -> Vec<NodeKey> {
        let mut taken = Vec::new();
        for (planned, queued) in &mut self.queued {
            let room = room(planned);
            while (self.preparing.get(planned).map_or(0, BTreeSet::len) as u64) < room
                && let Some(node) = queued.pop_first()
            {
                let key = (planned.0.clone(), node);
                if is_ready(&key) {
                    self.preparing.entry(planned.clone()).or_default().insert(node);
                    taken.push(key);
                }
            }
        }
        self.queued.retain(|_, queued| !queued.is_empty());
        taken
    }

    pub fn on_prepared(&mut self, planned: &NodeKey, node: NodeIx) {
        if self.preparing.get_mut(planned).is_some_and(|nodes| nodes.remove(&node) && nodes.is_empty()) {
            self.preparing.remove(planned);
        }
    }

    pub fn hold(&mut self, node: &NodeKey) {
        self.held.entry(node.0.clone()).or_default().insert(node.clone());
    }

    /// Gives the held nodes of this run, and of the runs below it.
    pub fn release(&mut self, run: &RunId) -> Vec<NodeKey> {
        let alike = self.held.range(run..).map(|(id, _)| id).take_while(|id| id.as_str().starts_with(run.as_str()));
        let runs: Vec<RunId> = alike.filter(|id| id.is_within(run)).cloned().collect();
        runs.iter().filter_map(|id| self.held.remove(id)).flatten().collect()
    }

    pub fn push_cancel(&mut self, run: RunId, by: String) {
        self.cancels.push_back((run, by));
    }

    pub fn pop_cancel(&mut self) -> Option<(RunId, String)> {
        self.cancels.pop_front()
    }

    pub fn forget_run(&mut self, run: &RunId) {
        self.held.remove(run);
        self.preparing.retain(|(id, _), _| id != run);
    }
}
