//! The ready nodes that go on their pool's queue, and which of them have a notice out.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use baton_proto::{Pool, RunId, Time};

use super::node_key::NodeKey;

#[derive(Debug, Default)]
pub(super) struct Lanes {
    /// By the root of each family.
    lanes: BTreeMap<RunId, BTreeMap<Pool, Lane>>,
    /// Lanes that may have room for more notices.
    to_fill: BTreeSet<(RunId, Pool)>,
}

/// One family's ready nodes in one pool. Only a window of them is on the bus at a time, so that a large run cannot put
/// a small one far behind it.
#[derive(Debug, Default)]
struct Lane {
    /// A node that has moved on stays here until it reaches the front, and is then skipped.
    queued: VecDeque<NodeKey>,
    /// When each node's notice went out.
    noticed: BTreeMap<NodeKey, Time>,
}

/// Where a node joins those that wait.
#[derive(Debug, Clone, Copy)]
pub(super) enum QueueEnd {
    Front,
    Back,
}

impl QueueEnd {
    pub fn push<T>(self, queue: &mut VecDeque<T>, item: T) {
        match self {
            Self::Front => queue.push_front(item),
            Self::Back => queue.push_back(item),
        }
    }
}

impl Lanes {
    pub fn push(&mut self, node: &NodeKey, pool: &Pool, position: QueueEnd) {
        let lane = self.lanes.entry(node.0.root()).or_default().entry(pool.clone()).or_default();
        position.push(&mut lane.queued, node.clone());
        self.to_fill.insert((node.0.root(), pool.clone()));
    }

    /// The node's notice no longer counts towards its lane's window.
    pub fn on_notice_spent(&mut self, node: &NodeKey, pool: &Pool) {
        let root = node.0.root();
        if let Some(lane) = self.lanes.get_mut(&root).and_then(|lanes| lanes.get_mut(pool)) {
            lane.noticed.remove(node);
            self.to_fill.insert((root, pool.clone()));
        }
    }

    /// The window of every lane in these pools may have grown.
    pub fn on_pools_changed(&mut self, pools: &BTreeSet<Pool>) {
        for (run, lanes) in &self.lanes {
            let waiting = lanes.iter().filter(|(pool, lane)| pools.contains(pool) && !lane.queued.is_empty());
            self.to_fill.extend(waiting.map(|(pool, _)| (run.clone(), pool.clone())));
        }
    }

    pub fn forget_run(&mut self, run: &RunId) {
        self.lanes.remove(run);
    }

    /// Fills each window, and gives the nodes to publish. `take` says whether a node is still queued.
    pub fn poll_notices(
        &mut self,
        now: Time,
        slots: impl Fn(&Pool) -> u64,
        mut take: impl FnMut(&NodeKey) -> bool,
    ) -> Vec<(Pool, NodeKey)> {
        let mut notices = Vec::new();
        for (run, pool) in std::mem::take(&mut self.to_fill) {
            let window = slots(&pool).max(1).saturating_mul(2);
            let Some(lane) = self.lanes.get_mut(&run).and_then(|lanes| lanes.get_mut(&pool)) else { continue };
            while (lane.noticed.len() as u64) < window
                && let Some(node) = lane.queued.pop_front()
            {
                if take(&node) {
                    lane.noticed.insert(node.clone(), now);
                    notices.push((pool.clone(), node));
                }
            }
        }
        notices
    }

    pub fn noticed_pools(&self) -> BTreeSet<Pool> {
        let lanes = self.lanes.values().flatten();
        lanes.filter(|(_, lane)| !lane.noticed.is_empty()).map(|(pool, _)| pool.clone()).collect()
    }

    /// The pool's queue held `backlog` notices at a time when all those sent by `sent_by` had arrived. If more than that
    /// are still unclaimed, the bus lost some. Nothing says which, so this gives them all; a repeat is only refused.
    pub fn poll_lost(&mut self, pool: &Pool, backlog: u64, sent_by: Time, now: Time) -> Vec<NodeKey> {
        let mut old = Vec::new();
        for lanes in self.lanes.values_mut() {
            let noticed = lanes.get_mut(pool).into_iter().flat_map(|lane| &mut lane.noticed);
            // A time ahead of now was taken before the clock was set back.
            let due = noticed.filter(|(_, sent)| **sent <= sent_by || **sent > now);
            old.extend(due);
        }
        if old.len() as u64 <= backlog {
            return Vec::new();
        }
        tracing::warn!(%pool, backlog, expected = old.len(), "the bus lost notices; publishing them again");
        let send_again = |(node, sent): (&NodeKey, &mut Time)| {
            *sent = now;
            node.clone()
        };
        old.into_iter().map(send_again).collect()
    }
}
