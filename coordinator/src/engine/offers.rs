//! The ready nodes that only some workers may take, and which worker each is offered to.
//!
//! A node waits here, and not on a worker, until one of those workers has a free slot, and room for it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use baton_proto::{RunId, Time, WorkerKey, abilities::Resources};

use super::{lanes::QueueEnd, node_key::NodeKey, routing::Demand, timers::Timers};

/// After this long with no claim, the node may be offered to another worker.
const OFFER_LASTS: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub(super) struct Offers {
    waiting: BTreeMap<Arc<Demand>, RunQueues>,
    /// The keys of `waiting`, with the one that was served longest ago first.
    order: VecDeque<Arc<Demand>>,
    /// Each open offer, with what its node asks for.
    open: HashMap<WorkerKey, BTreeMap<NodeKey, Resources>>,
    expiries: Timers,
}

/// The nodes of one demand. Their families take turns, so that a small run never waits behind the whole of a large one.
#[derive(Debug, Default)]
struct RunQueues {
    /// A node that has moved on stays here until it reaches the front, and is then skipped.
    nodes: HashMap<RunId, VecDeque<NodeKey>>,
    order: VecDeque<RunId>,
}

impl RunQueues {
    fn peek(&self) -> Option<NodeKey> {
        self.nodes.get(self.order.front()?)?.front().cloned()
    }

    fn pop(&mut self) -> Option<NodeKey> {
        let run = self.order.pop_front()?;
        let nodes = self.nodes.get_mut(&run)?;
        let node = nodes.pop_front()?;
        if nodes.is_empty() {
            self.nodes.remove(&run);
        } else {
            self.order.push_back(run);
        }
        Some(node)
    }
}

impl Offers {
    pub fn push(&mut self, node: &NodeKey, demand: &Arc<Demand>, position: QueueEnd) {
        let queues = self.waiting.entry(demand.clone()).or_insert_with(|| {
            self.order.push_back(demand.clone());
            RunQueues::default()
        });
        let nodes = queues.nodes.entry(node.0.root()).or_insert_with(|| {
            queues.order.push_back(node.0.root());
            VecDeque::new()
        });
        position.push(nodes, node.clone());
    }

    /// Drops the nodes of demands whose route has changed.
    pub fn forget(&mut self, demands: &BTreeSet<Arc<Demand>>) {
        self.waiting.retain(|demand, _| !demands.contains(demand));
        self.order.retain(|demand| !demands.contains(demand));
    }

    /// Makes every offer that can be made. `choose` picks a worker for a demand that has a node. `advance` says whether
    /// a node is still waiting for an offer, and if so and it is given a worker, notes the offer.
    pub fn poll_offers(
        &mut self,
        now: Time,
        mut choose: impl FnMut(&Demand, &Self) -> Option<WorkerKey>,
        mut advance: impl FnMut(&NodeKey, &Arc<Demand>, Option<WorkerKey>) -> bool,
    ) -> Vec<(WorkerKey, NodeKey)> {
        let mut offers = Vec::new();
        let mut unserved = VecDeque::new();
        while let Some(demand) = self.order.pop_front() {
            let Some(queues) = self.waiting.get_mut(&demand) else { continue };
            while queues.peek().is_some_and(|node| !advance(&node, &demand, None)) {
                queues.pop();
            }
            let Some(node) = queues.peek() else {
                self.waiting.remove(&demand);
                continue;
            };
            let Some(worker) = choose(&demand, self) else {
                unserved.push_back(demand);
                continue;
            };
            self.waiting.get_mut(&demand).and_then(RunQueues::pop);
            advance(&node, &demand, Some(worker));
            self.open.entry(worker).or_default().insert(node.clone(), demand.size());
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
        if self.open.get_mut(&worker).is_some_and(|open| open.remove(node).is_some() && open.is_empty()) {
            self.open.remove(&worker);
        }
    }

    pub fn open_to(&self, worker: WorkerKey) -> impl Iterator<Item = &NodeKey> {
        self.open.get(&worker).into_iter().flat_map(BTreeMap::keys)
    }

    pub fn count_open_to(&self, worker: WorkerKey) -> usize {
        self.open.get(&worker).map_or(0, BTreeMap::len)
    }

    pub fn size_open_to(&self, worker: WorkerKey) -> Resources {
        self.open.get(&worker).into_iter().flat_map(BTreeMap::values).fold(Resources::NONE, |sum, size| sum + *size)
    }

    pub fn next_expiry(&self) -> Option<Time> {
        self.expiries.next()
    }

    pub fn poll_expired(&mut self, now: Time) -> Option<NodeKey> {
        self.expiries.poll_due(now)
    }
}
