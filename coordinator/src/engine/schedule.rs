//! Where each ready or running node is. Every move goes through here, which keeps the queues and locks in step.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    sync::Arc,
};

use baton_proto::{Failure, Pool, RunId, Time, WorkerKey, abilities::Resources};

use super::{
    budget_waits::BudgetWaits,
    lanes::{Lanes, QueueEnd},
    load::Loads,
    locks::Locks,
    node_key::NodeKey,
    offers::Offers,
    routing::{Demand, NodeRoute, Routes},
    workers::Workers,
};

#[derive(Debug, Default)]
pub(super) struct Schedule {
    nodes: HashMap<NodeKey, Placement>,
    routes: Routes,
    lanes: Lanes,
    offers: Offers,
    locks: Locks,
    budget: BudgetWaits,
    /// Nodes that the engine settles with no worker. One that has moved on is skipped when it reaches the front.
    immediate: VecDeque<NodeKey>,
    loads: Loads,
    /// Nodes that a lock or the budget has begun or ceased to hold, since the last batch.
    held_or_released: Vec<NodeKey>,
}

#[derive(Debug)]
pub(super) enum Placement {
    /// The node waits for its backoff to end.
    Backoff,
    /// The node may need no worker.
    Shortcut,
    Ready {
        demand: Arc<Demand>,
        locks: Vec<String>,
        stage: ReadyStage,
    },
    Leased {
        worker: WorkerKey,
        locks: Vec<String>,
        has_agent: bool,
        size: Resources,
    },
}

/// How far a ready node has come on its way to a worker.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum ReadyStage {
    Queued,
    Noticed,
    AwaitingOffer,
    Offered(WorkerKey),
    /// No worker may take the node now, and one may come.
    AwaitingWorker,
    /// No worker can run the node, so it is about to fail.
    Unrunnable,
    HeldByLock(String),
    HeldByBudget,
}

/// What the engine must do with a node that gets no worker.
pub(super) enum Immediate {
    TakeShortcut,
    Fail(Failure),
}

/// What goes out to workers with a batch.
#[derive(Default)]
pub(super) struct Dispatched {
    pub notices: Vec<(Pool, NodeKey)>,
    /// Workers that have new offers to fetch.
    pub offered_to: Vec<WorkerKey>,
}

impl Schedule {
    pub fn placement(&self, node: &NodeKey) -> Option<&Placement> {
        self.nodes.get(node)
    }

    pub fn placements(&self) -> impl Iterator<Item = (&NodeKey, &Placement)> {
        self.nodes.iter()
    }

    fn stage(&self, node: &NodeKey) -> Option<&ReadyStage> {
        stage_in(&self.nodes, node)
    }

    /// The demand and the route of a node that is ready for a worker.
    pub fn route(&self, node: &NodeKey) -> Option<(&Demand, &NodeRoute)> {
        let Placement::Ready { demand, .. } = self.nodes.get(node)? else { return None };
        Some((demand, self.routes.get(demand)?))
    }

    pub fn lock_holder(&self, locks: &[String]) -> Option<(&String, &NodeKey)> {
        self.locks.first_held(locks)
    }

    pub fn is_idle(&self) -> bool {
        self.loads.is_empty()
    }

    pub fn running_on(&self, worker: WorkerKey) -> u32 {
        self.loads.attempts_on(worker)
    }

    pub fn has_room(&self, workers: &Workers, worker: WorkerKey, demand: &Demand) -> bool {
        self.loads.has_room(workers, &self.offers, worker, demand.size())
    }

    pub fn offers_to(&self, worker: WorkerKey) -> impl Iterator<Item = &NodeKey> {
        self.offers.open_to(worker)
    }

    pub fn noticed_pools(&self) -> BTreeSet<Pool> {
        self.lanes.noticed_pools()
    }

    /// When there is next something to do, apart from inputs.
    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        if self.immediate.is_empty() { self.offers.next_expiry() } else { Some(now) }
    }

    pub fn remove(&mut self, node: &NodeKey) {
        match self.nodes.remove(node) {
            None | Some(Placement::Backoff | Placement::Shortcut) => {}
            Some(Placement::Ready { demand, locks, stage }) => self.leave_stage(node, &demand, &locks, &stage),
            Some(Placement::Leased { worker, locks, has_agent, size }) => {
                self.locks.release(&locks);
                self.loads.on_ended(worker, size);
                let held = if has_agent { self.budget.on_agent_ended(node) } else { Vec::new() };
                for held in held {
                    if self.stage(&held) == Some(&ReadyStage::HeldByBudget) {
                        self.release(held);
                    }
                }
            }
        }
    }

    /// The caller has removed the node, as for each `insert_` method.
    pub fn insert_backoff(&mut self, node: &NodeKey) {
        self.nodes.insert(node.clone(), Placement::Backoff);
    }

    pub fn insert_shortcut(&mut self, node: &NodeKey) {
        self.immediate.push_back(node.clone());
        self.nodes.insert(node.clone(), Placement::Shortcut);
    }

    pub fn insert_ready(&mut self, node: &NodeKey, demand: Demand, locks: Vec<String>, workers: &Workers) {
        let demand = self.routes.register(demand, workers);
        let stage = self.enter_route(node, &demand, QueueEnd::Back);
        self.nodes.insert(node.clone(), Placement::Ready { demand, locks, stage });
    }

    pub fn insert_leased(
        &mut self,
        node: &NodeKey,
        worker: WorkerKey,
        locks: Vec<String>,
        has_agent: bool,
        size: Resources,
    ) {
        self.locks.acquire(&locks, node);
        self.loads.on_started(worker, size);
        if has_agent {
            self.budget.on_funded(node);
        }
        self.nodes.insert(node.clone(), Placement::Leased { worker, locks, has_agent, size });
    }

    pub fn hold_for_lock(&mut self, node: &NodeKey, lock: String) {
        if self.stage(node) != Some(&ReadyStage::HeldByLock(lock.clone())) {
            self.held_or_released.push(node.clone());
            self.change_stage(node, |schedule, demand| {
                schedule.locks.wait(&lock, demand, node);
                ReadyStage::HeldByLock(lock)
            });
        }
    }

    pub fn hold_for_budget(&mut self, node: &NodeKey) {
        if self.stage(node) != Some(&ReadyStage::HeldByBudget) {
            self.held_or_released.push(node.clone());
            self.budget.hold(node);
            self.change_stage(node, |_, _| ReadyStage::HeldByBudget);
        }
    }

    /// A live attempt has more allowance, and so may give some back again.
    pub fn on_funded(&mut self, node: &NodeKey) {
        self.budget.on_funded(node);
    }

    /// A live attempt has no more allowance. Says whether that is so for every live agent in `run` and below it.
    pub fn on_starved(&mut self, node: &NodeKey, run: &RunId) -> bool {
        self.budget.on_starved(node, run)
    }

    /// Moves the ready nodes whose route has changed with the workers of these pools.
    pub fn on_pools_changed(&mut self, pools: &BTreeSet<Pool>, workers: &Workers) {
        self.lanes.on_pools_changed(pools);
        let demands = self.routes.on_pools_changed(pools, workers);
        if demands.is_empty() {
            return;
        }
        self.offers.forget(&demands);
        let must_move = |placement: &Placement| match placement {
            Placement::Ready { stage: ReadyStage::HeldByLock(_) | ReadyStage::HeldByBudget, .. } => false,
            Placement::Ready { demand, .. } => demands.contains(demand),
            _ => false,
        };
        let nodes: BTreeSet<_> =
            self.nodes.iter().filter(|(_, it)| must_move(it)).map(|(node, _)| node.clone()).collect();
        nodes.iter().for_each(|node| self.reroute(node, QueueEnd::Back));
    }

    /// Takes back one offer that was not claimed by `deadline`, and gives the worker that it was made to.
    pub fn poll_expired_offer(&mut self, deadline: Time) -> Option<WorkerKey> {
        let node = self.offers.poll_expired(deadline)?;
        let &ReadyStage::Offered(worker) = self.stage(&node)? else { return None };
        self.reroute(&node, QueueEnd::Front);
        Some(worker)
    }

    pub fn poll_immediate(&mut self) -> Option<(NodeKey, Immediate)> {
        while let Some(node) = self.immediate.pop_front() {
            let action = match (self.nodes.get(&node), self.route(&node)) {
                (Some(Placement::Shortcut), _) => Immediate::TakeShortcut,
                (_, Some((_, NodeRoute::Fail(failure)))) => Immediate::Fail(failure.clone()),
                _ => continue,
            };
            return Some((node, action));
        }
        None
    }

    /// Wakes the waiters of free locks, then makes every notice and offer for which there is room.
    pub fn poll_dispatch(&mut self, workers: &Workers, now: Time) -> Dispatched {
        let nodes = &self.nodes;
        let waits_for = |node: &NodeKey, lock: &str| matches!(stage_in(nodes, node), Some(ReadyStage::HeldByLock(held)) if held == lock);
        self.locks.poll_woken(waits_for).into_iter().for_each(|node| self.release(node));

        let Self { nodes, routes, lanes, offers, loads, .. } = self;
        let mut advance = |node: &NodeKey, demand: Option<&Arc<Demand>>, from: ReadyStage, to: ReadyStage| match nodes
            .get_mut(node)
        {
            // A node's demand can change while an entry for its earlier attempt is still in a queue.
            Some(Placement::Ready { stage, demand: own, .. })
                if *stage == from && demand.is_none_or(|it| it == own) =>
            {
                *stage = to;
                true
            }
            _ => false,
        };
        let notices = lanes.poll_notices(
            now,
            |pool| workers.slots(pool),
            |node| advance(node, None, ReadyStage::Queued, ReadyStage::Noticed),
        );
        let mut dispatched = Dispatched { notices, offered_to: Vec::new() };

        let mut set_aside = BTreeSet::new();
        let choose = |demand: &Demand, offers: &Offers| {
            let NodeRoute::Offer(takers) = routes.get(demand)? else { return None };
            loads.choose(workers, offers, takers, demand.size(), &mut set_aside)
        };
        let take = |node: &NodeKey, demand: &Arc<Demand>, worker: Option<WorkerKey>| {
            let next = worker.map_or(ReadyStage::AwaitingOffer, ReadyStage::Offered);
            advance(node, Some(demand), ReadyStage::AwaitingOffer, next)
        };
        for (key, node) in offers.poll_offers(now, choose, take) {
            match (workers.get(key), nodes.get(&node)) {
                // Only the pool's queue reaches a worker of level 1, and only such workers take from it.
                (Some(worker), Some(Placement::Ready { demand, .. })) if worker.abilities.is_none() => {
                    dispatched.notices.push((demand.pool.clone(), node));
                }
                _ => dispatched.offered_to.push(key),
            }
        }
        dispatched
    }

    /// See [`Lanes::poll_lost`].
    pub fn poll_lost(&mut self, pool: &Pool, backlog: u64, sent_by: Time, now: Time) -> Vec<NodeKey> {
        self.lanes.poll_lost(pool, backlog, sent_by, now)
    }

    pub fn take_held_or_released(&mut self) -> Vec<NodeKey> {
        std::mem::take(&mut self.held_or_released)
    }

    pub fn drop_unused_routes(&mut self) {
        self.routes.drop_unused();
    }

    pub fn forget_run(&mut self, run: &RunId) {
        self.lanes.forget_run(run);
        self.budget.forget_run(run);
    }

    #[cfg(test)]
    pub fn forget_locks(&mut self) {
        self.locks = Locks::default();
    }

    /// A node that was held back goes ahead of those that were not.
    fn release(&mut self, node: NodeKey) {
        self.reroute(&node, QueueEnd::Front);
        self.held_or_released.push(node);
    }

    fn reroute(&mut self, node: &NodeKey, position: QueueEnd) {
        self.change_stage(node, |schedule, demand| schedule.enter_route(node, demand, position));
    }

    fn change_stage(&mut self, node: &NodeKey, enter: impl FnOnce(&mut Self, &Arc<Demand>) -> ReadyStage) {
        if self.stage(node).is_some()
            && let Some((node, Placement::Ready { demand, locks, stage })) = self.nodes.remove_entry(node)
        {
            self.leave_stage(&node, &demand, &locks, &stage);
            let stage = enter(self, &demand);
            self.nodes.insert(node, Placement::Ready { demand, locks, stage });
        }
    }

    fn enter_route(&mut self, node: &NodeKey, demand: &Arc<Demand>, position: QueueEnd) -> ReadyStage {
        match self.routes.get(demand) {
            Some(NodeRoute::Queue) => {
                self.lanes.push(node, &demand.pool, position);
                ReadyStage::Queued
            }
            Some(NodeRoute::Offer(_)) => {
                self.offers.push(node, demand, position);
                ReadyStage::AwaitingOffer
            }
            Some(NodeRoute::Fail(_)) => {
                self.immediate.push_back(node.clone());
                ReadyStage::Unrunnable
            }
            Some(NodeRoute::Wait(_)) | None => ReadyStage::AwaitingWorker,
        }
    }

    fn leave_stage(&mut self, node: &NodeKey, demand: &Demand, locks: &[String], stage: &ReadyStage) {
        match stage {
            ReadyStage::HeldByLock(_) | ReadyStage::HeldByBudget => return,
            ReadyStage::Noticed => self.lanes.on_notice_spent(node, &demand.pool),
            ReadyStage::Offered(worker) => self.offers.on_closed(node, *worker),
            ReadyStage::Queued | ReadyStage::AwaitingOffer | ReadyStage::AwaitingWorker | ReadyStage::Unrunnable => {}
        }
        // The node may have been woken for a lock that it now will not take.
        self.locks.check_again(locks);
    }
}

fn stage_in<'a>(nodes: &'a HashMap<NodeKey, Placement>, node: &NodeKey) -> Option<&'a ReadyStage> {
    match nodes.get(node)? {
        Placement::Ready { stage, .. } => Some(stage),
        _ => None,
    }
}
