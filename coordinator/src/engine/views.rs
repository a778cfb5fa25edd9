//! What a person is shown of the pools, the workers, and why a ready node has not started.

use std::collections::{BTreeMap, BTreeSet};

use baton_proto::{
    Pool, RunId, Spend, WorkerKey,
    api::{Awaited, Cause, WorkerView},
    message::WorkerInfo,
    run::{NodeIx, Phase, RunState},
};

use super::{
    Engine,
    report::{Load, PoolView},
    routing::NodeRoute,
};

impl Engine {
    pub fn workers(&self) -> impl Iterator<Item = (WorkerKey, WorkerView)> {
        self.workers.all().map(|(key, worker)| {
            let WorkerInfo { name, version, pools, slots } = worker.info.clone();
            let view = WorkerView {
                name,
                version,
                pools,
                slots,
                running: self.schedule.running_on(key),
                last_contact: self.runs.wall_clock().to_other(worker.last_contact),
                abilities: worker.abilities.clone(),
                resting: worker.resting.clone(),
                draining: worker.draining,
            };
            (key, view)
        })
    }

    /// No attempt is running, not even on a worker that has yet to enrol with this leader.
    pub fn is_idle(&self) -> bool {
        self.schedule.is_idle()
    }

    /// The run's nodes that have changed since the last batch.
    pub fn uncommitted_nodes(&self, id: &RunId) -> Option<&BTreeSet<NodeIx>> {
        self.runs.changed_nodes(id)
    }

    pub fn has_workers(&self, pool: &Pool) -> bool {
        self.workers.slots(pool) > 0
    }

    pub fn pools(&self) -> Vec<PoolView> {
        let mut pools = BTreeMap::<Pool, PoolView>::new();
        for (_, worker) in self.workers.all() {
            for pool in &worker.info.pools {
                let view = pools.entry(pool.clone()).or_default();
                view.workers += 1;
                view.slots += u64::from(worker.info.slots);
            }
        }
        for ((id, node), placement) in self.schedule.placements() {
            let Some(state) = self.run(id) else { continue };
            let view = pools.entry(state.spec(*node).pool.clone()).or_default();
            match Load::of(placement) {
                Some(Load::Running) => view.running += 1,
                Some(Load::Backlog) => view.backlog += 1,
                Some(Load::HeldByLock | Load::HeldByBudget | Load::HeldByBackoff) => view.held += 1,
                Some(Load::Slots) | None => {}
            }
        }
        pools.into_iter().map(|(pool, view)| PoolView { pool, ..view }).collect()
    }

    /// What keeps a ready node from starting.
    pub fn held_back(&self, state: &RunState, node: NodeIx) -> Cause {
        let pool = state.spec(node).pool.clone();
        if state.for_each(node).is_some() {
            return Cause::Items;
        }
        if let Some(run) = self.held_by_parent(state.id()) {
            return Cause::Parent { run };
        }
        if let Phase::Ready { not_before } = state.phase(node)
            && let Some(until) = self.held_until(&(state.id().clone(), node), *not_before)
        {
            return Cause::Backoff { until: self.runs.wall_clock().to_other(until) };
        }
        if let Some((lock, (run, holder))) = self.schedule.lock_holder(&state.locks(node))
            && let Some(other) = self.run(run)
        {
            return Cause::Lock { lock: lock.clone(), run: run.clone(), node: other.name(*holder).clone() };
        }
        let pool_slots = self.workers.slots(&pool);
        if pool_slots == 0 {
            return Cause::NoWorker { pool };
        }
        if self.next_allowance(&(state.id().clone(), node), Spend::default()).is_none() {
            return Cause::Budget;
        }
        let routed = self.schedule.route(&(state.id().clone(), node));
        let (slots, awaited) = match routed.map(|(_, route)| route) {
            None | Some(NodeRoute::Queue) => (pool_slots, None),
            Some(NodeRoute::Offer(takers)) => {
                let takers = takers.iter().filter_map(|key| self.workers.get(*key));
                (takers.map(|worker| u64::from(worker.info.slots)).sum(), None)
            }
            Some(NodeRoute::Wait(awaited)) => (0, Some(self.by_wall_clock(awaited.clone()))),
            Some(NodeRoute::Fail(_)) => (0, None),
        };
        let excluded = routed.map(|(demand, route)| {
            demand.explain(route, &self.workers, |key| self.schedule.has_room(&self.workers, key, demand))
        });
        let excluded = excluded.unwrap_or_default();
        Cause::Queued { pool, slots, excluded, awaited }
    }

    fn by_wall_clock(&self, mut awaited: Awaited) -> Awaited {
        if let Awaited::Worker { until: Some(until), .. } | Awaited::Enrolment { until } = &mut awaited {
            *until = self.runs.wall_clock().to_other(*until);
        }
        awaited
    }
}
