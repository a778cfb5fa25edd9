//! The ready nodes that only some workers may take, and which worker each is offered to.
//!
//! A node waits here, and not on a worker, until one of those workers has a free slot.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use baton_proto::{RunId, Time, WorkerKey, run::NodeIx};

use super::{lanes::QueueEnd, node_key::NodeKey, routing::Demand, timers::Timers};

/// After this long with no claim, the node may be offered to another worker.
const OFFER_LASTS: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub(super) struct Offers {
    waiting: BTreeMap<Arc<Demand>, RunQueues>,
    /// The keys of `waiting`, with the one that was served longest ago first.
    order: VecDeque<Arc<Demand>>,
    open: HashMap<WorkerKey, BTreeSet<NodeKey>>,
    expiries: Timers,
}

/// The nodes of one demand. Their runs take turns, so that a small run never waits behind the whole of a large one.
#[derive(Debug, Default)]
struct RunQueues {
    /// A node that has moved on stays here until it reaches the front, and is then skipped.
    nodes: HashMap<RunId, VecDeque<NodeIx>>,
    order: VecDeque<RunId>,
}

impl RunQueues {
    fn pop(&mut self) -> Option<NodeKey> {
        let run = self.order.pop_front()?;
        let nodes = self.nodes.get_mut(&run)?;
        let node = nodes.pop_front()?;
        if nodes.is_empty() {
            self.nodes.remove(&run);
        } else {
            self.order.push_back(run.clone());
        }
        Some((run, node))
    }
}

impl Offers {
    pub fn push(&mut self, (run, node): &NodeKey, demand: &Arc<Demand>, position: QueueEnd) {
        let queues = self.waiting.entry(demand.clone()).or_insert_with(|| {
            self.order.push_back(demand.clone());
            RunQueues::default()
        });
        let nodes = queues.nodes.entry(run.clone()).or_insert_with(|| {
            queues.order.push_back(run.clone());
            VecDeque::new()
        });
        position.push(nodes, *node);
    }

    /// Drops the nodes of demands whose route has changed.
    pub fn forget(&mut self, demands: &BTreeSet<Arc<Demand>>) {
        self.waiting.retain(|demand, _| !demands.contains(demand));
        self.order.retain(|demand| !demands.contains(demand));
    }

    /// Makes every offer that can be made. `choose` picks a worker with a free slot, and `take` says whether a node is
    /// still waiting for an offer.
    pub fn poll_offers(
        &mut self,
        now: Time,
        choose: impl Fn(&Demand, &Self) -> Option<WorkerKey>,
        mut take: impl FnMut(&NodeKey, &Arc<Demand>, WorkerKey) -> bool,
    ) -> Vec<(WorkerKey, NodeKey)> {
        let mut offers = Vec::new();
        let mut unserved = VecDeque::new();
        while let Some(demand) = self.order.pop_front() {
            let Some(worker) = choose(&demand, self) else {
                unserved.push_back(demand);
                continue;
            };
            let Some(queues) = self.waiting.get_mut(&demand) else { continue };
            let Some(node) = std::iter::from_fn(|| queues.pop()).find(|node| take(node, &demand, worker)) else {
                self.waiting.remove(&demand);
                continue;
            };
            self.open.entry(worker).or_default().insert(node.clone());
            self.expiries.set(&node, Some(now.after(OFFER_LASTS)));
            offers.push((worker, node));
            self.order.push_back(demand);
        }
        self.order = unserved;
        offers
    }

    /// The node was claimed, or is no longer on offer.
    pub fn on_closed(&mut self, node: &NodeKey, worker: WorkerKey) {
        self.expiries.set(node, None);
        if self.open.get_mut(&worker).is_some_and(|open| open.remove(node) && open.is_empty()) {
            self.open.remove(&worker);
        }
    }

    pub fn open_to(&self, worker: WorkerKey) -> impl Iterator<Item = &NodeKey> {
        self.open.get(&worker).into_iter().flatten()
    }

    pub fn count_open_to(&self, worker: WorkerKey) -> usize {
        self.open.get(&worker).map_or(0, BTreeSet::len)
    }

    pub fn next_expiry(&self) -> Option<Time> {
        self.expiries.next()
    }

    pub fn poll_expired(&mut self, now: Time) -> Option<NodeKey> {
        self.expiries.poll_due(now)
    }
}
