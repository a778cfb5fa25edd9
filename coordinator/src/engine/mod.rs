//! The coordinator's decisions. The engine is synchronous, does no IO and is told the time.
//!
//! Its decisions gather in a [`Batch`]. Its caller commits the batch, and only then lets any answer out.
//!
//! The state lies in parts that keep their fields to themselves: `runs`, `workers`, `schedule`, `child_queues`,
//! `supersede`, `timers` and `report`. The engine's methods, here and in `admission`, `cache`, `family`, `grants`,
//! `lease`, `lost_commits`, `shortcuts` and `views`, pass events among them.

mod admission;
mod approvals;
mod batch;
mod budget_waits;
mod cache;
mod child_queues;
mod clock;
mod family;
mod grants;
mod lanes;
mod lease;
mod load;
mod locks;
mod lost_commits;
mod node_key;
mod offers;
mod report;
mod reusable;
mod routing;
mod runs;
mod schedule;
mod shortcuts;
#[cfg(test)]
mod simulation;
mod supersede;
#[cfg(test)]
pub(crate) mod tests;
mod timers;
mod views;
mod workers;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use baton_proto::{
    Blob, Pool, RunId, Time, Version,
    abilities::{Resources, requirements},
    log::{Event, Ruling},
    run::{NodeIx, Phase, RunState, Violation},
};

pub use self::{
    batch::{Batch, Idempotency, ItemFile, LogLine, MarkLookup, Tally},
    cache::CacheLookup,
    family::ChildRequest,
    report::{Fact, Gauge, GaugeChanges, Load, Observations, PoolView},
    reusable::{ResultCollector, Reusable},
};
use self::{
    child_queues::ChildQueues, lost_commits::DeferredMarks, node_key::NodeKey, report::Reporter, routing::Demand,
    runs::LiveRuns, schedule::Schedule, supersede::WaitingUpdates, timers::Timers, workers::Workers,
};

pub struct Engine {
    lease: Duration,
    probe: Blob,
    /// By the engine's own [clock], as is every time that it keeps.
    now: Time,
    next_sweep: Time,
    bus_is_up: bool,
    awaiting_marks: BTreeSet<RunId>,
    deferred_marks: BTreeMap<RunId, DeferredMarks>,
    locks_doubtful_until: Time,
    runs: LiveRuns,
    workers: Workers,
    schedule: Schedule,
    child_queues: ChildQueues,
    waiting_updates: WaitingUpdates,
    /// The end of each node's backoff, lease or contract, whichever comes first.
    timers: Timers,
    reporter: Reporter,
    batch: Batch,
}

impl Engine {
    pub fn new(lease: Duration, probe: Blob, now: Time) -> Self {
        Self {
            lease,
            probe,
            now,
            next_sweep: now,
            bus_is_up: true,
            awaiting_marks: BTreeSet::new(),
            deferred_marks: BTreeMap::new(),
            locks_doubtful_until: now,
            runs: LiveRuns::default(),
            workers: Workers::new(lease, now),
            schedule: Schedule::default(),
            child_queues: ChildQueues::default(),
            waiting_updates: WaitingUpdates::default(),
            timers: Timers::default(),
            reporter: Reporter::default(),
            batch: Batch::default(),
        }
    }

    /// Says that the workers are in this process, so that no node waits for another worker to come.
    pub fn set_local(&mut self) {
        self.workers.set_local();
    }

    /// A run that has not ended, or whose end is in the current batch.
    pub fn run(&self, id: &RunId) -> Option<&RunState> {
        self.runs.get(id)
    }

    pub fn runs(&self) -> impl Iterator<Item = &RunState> {
        self.runs.all()
    }

    /// Takes on a new run, whose log so far is `first_line`.
    pub fn submit(
        &mut self,
        state: RunState,
        first_line: String,
        idempotency: Option<Idempotency>,
        reusable: Reusable,
    ) {
        self.runs.on_submitted(state.id(), first_line, idempotency);
        self.reporter.on_fact(state.id(), Fact::Submitted);
        self.take_on(state, reusable);
    }

    /// Takes on a run from the store. Each live attempt gets a full lease.
    pub fn adopt(&mut self, state: RunState, reusable: Reusable) {
        let id = state.id().clone();
        self.take_on(state, reusable);
        self.look_for_marks(&id);
        self.fence_doubtful_lock_holders(&id);
        self.cancel_if_given_up(&id);
    }

    fn take_on(&mut self, state: RunState, reusable: Reusable) {
        let id = state.id().clone();
        let nodes = state.nodes();
        self.reporter.on_run_adopted();
        self.runs.insert(state, reusable, self.now);
        for node in nodes {
            self.place(&(id.clone(), node));
        }
    }

    /// Cancelling again, or after the end, changes nothing.
    pub fn cancel(&mut self, id: &RunId, by: String) {
        self.child_queues.push_cancel(id.clone(), by);
        self.cancel_queued();
    }

    /// Each cancel can call for more. A queue keeps the stack flat when thousands of children end one after another.
    fn cancel_queued(&mut self) {
        while let Some((id, by)) = self.child_queues.pop_cancel() {
            if self.append_and_report(&id, Event::Cancelled { by }, None).is_ok()
                && let Some(state) = self.runs.get(&id)
            {
                self.batch.nudges.extend(state.nodes().filter_map(|node| Some(state.live(node)?.start.key)));
                self.release_held(&id);
            }
        }
    }

    pub fn decide(&mut self, id: &RunId, mut ruling: Ruling) -> Result<(), Violation> {
        ruling.proof = ruling.proof.filter(|_| self.run(id).is_some_and(|state| state.version() > Version::V1));
        self.append(id, Event::Decided(Box::new(ruling)), None)
    }

    /// Logs an event, and all that follows from it in the run and its family.
    fn append(&mut self, id: &RunId, event: Event, seal: Option<String>) -> Result<(), Violation> {
        self.append_and_report(id, event, seal)?;
        self.cancel_queued();
        Ok(())
    }

    /// The same, for the run and those above it. The children that must be cancelled are only queued.
    fn append_and_report(&mut self, id: &RunId, event: Event, seal: Option<String>) -> Result<(), Violation> {
        let changed = self.log(id, event, seal);
        // Also after a refusal, as the run may have been funded for that very event.
        self.return_budget(id);
        self.queue_cancels(id, changed?);
        if let Some(status) = self.run(id).and_then(RunState::due_end) {
            tracing::info!(run = %id, %status, "run ended");
            self.log(id, Event::Ended { status }, None)?;
        }
        self.report_to_parent(id);
        Ok(())
    }

    /// The one way in which a run changes. It gives the nodes that the event touched.
    fn log(&mut self, id: &RunId, event: Event, seal: Option<String>) -> Result<BTreeSet<NodeIx>, Violation> {
        let fact = self.run(id).and_then(|state| Fact::of(&event, state));
        let changed = self.runs.apply(id, event, seal, self.now)?;
        fact.into_iter().for_each(|fact| self.reporter.on_fact(id, fact));
        for &node in &changed {
            self.place(&(id.clone(), node));
        }
        Ok(changed)
    }

    /// Appends an event that the engine's own bookkeeping calls for. A refusal is a bug, and must not stop other runs.
    fn record(&mut self, id: &RunId, event: Event) {
        if let Err(violation) = self.append(id, event, None) {
            tracing::error!(run = %id, %violation, "the rules refused the engine's own event");
        }
    }

    /// Gives a node the placement and the timer that its phase calls for.
    fn place(&mut self, key: &NodeKey) {
        let (id, node) = key;
        let Some(state) = self.runs.get(id) else { return };
        let mut deadline = state.expires_at(*node).map(|end| self.runs.clock(id).to_engine(end));
        self.schedule.remove(key);
        let mut placed_child = None;
        match state.phase(*node) {
            Phase::Delegated => placed_child = state.open_child(*node).cloned(),
            Phase::Ready { .. } if self.held_by_parent(id).is_some() => self.child_queues.hold(key),
            Phase::Ready { .. } if state.awaits_child(*node) => {
                self.child_queues.push((id.clone(), state.parent(*node).unwrap_or(*node)), *node);
            }
            _ if state.awaits_tally(*node) => {
                self.batch.tallies.push(Tally { run: id.clone(), node: *node, text: state.results_text(*node) });
            }
            Phase::Running(live) => {
                let has_agent = state.spec(*node).agent().is_some();
                let manifest = &live.start.manifest;
                let size = Resources::asked_by(&requirements(state.spec(*node), manifest.step.as_deref()));
                self.schedule.insert_leased(key, live.start.key, manifest.locks.clone(), has_agent, size);
                deadline = Some(self.now.after(self.lease));
            }
            Phase::Ready { not_before } if let Some(until) = self.held_until(key, *not_before) => {
                self.schedule.insert_backoff(key);
                deadline = deadline.into_iter().chain([until]).min();
            }
            Phase::Ready { .. } if self.runs.has_shortcut(key) => {
                self.schedule.insert_shortcut(key);
                deadline = None;
            }
            Phase::Ready { .. } => {
                self.schedule.insert_ready(key, Demand::of(state, *node), state.locks(*node), &self.workers);
            }
            _ => {}
        }
        self.timers.set(key, deadline);
        self.waiting_updates.on_placed(state, key);
        self.reporter.recount(state, key, self.schedule.placement(key));
        if let Some(child) = placed_child {
            self.release_held(&child);
        }
    }

    /// Brings the routes up to date with the workers. It costs nothing unless the workers have changed.
    fn update_routes(&mut self) {
        let pools = self.workers.take_changed_pools();
        if !pools.is_empty() {
            self.schedule.on_pools_changed(&pools, &self.workers);
        }
    }

    /// The pools whose queue should hold a notice.
    pub fn noticed_pools(&self) -> BTreeSet<Pool> {
        self.schedule.noticed_pools()
    }

    /// Publishes a pool's notices again if its queue held fewer than those that were sent by `sent_by` and are unclaimed.
    pub fn reconcile(&mut self, pool: &Pool, backlog: u64, sent_by: Time) {
        let lost = self.schedule.poll_lost(pool, backlog, sent_by, self.now);
        self.batch.notices.extend(lost.iter().filter_map(|node| Some((pool.clone(), self.runs.notice(node)?))));
    }

    pub fn take_batch(&mut self) -> Batch {
        self.update_routes();
        self.settle_without_workers();
        self.supersede_contracts();
        self.request_children();
        let dispatched = self.schedule.poll_dispatch(&self.workers, self.now);
        let notices = dispatched.notices.into_iter().filter_map(|(pool, node)| Some((pool, self.runs.notice(&node)?)));
        self.batch.notices.extend(notices);
        self.batch.nudges.extend(dispatched.offered_to);
        self.batch.nudges.extend(self.workers.take_redirected());
        for node in self.schedule.take_held_or_released() {
            if let Some(state) = self.runs.get(&node.0) {
                self.reporter.recount(state, &node, self.schedule.placement(&node));
            }
        }
        self.reporter.on_growth(self.workers.take_growth());
        Batch { runs: self.runs.take_changes(), report: self.reporter.take(), ..std::mem::take(&mut self.batch) }
    }

    /// Lets go of a run once its end is committed.
    pub fn retire(&mut self, id: &RunId) -> Option<RunState> {
        let state = self.runs.remove_ended(id)?;
        self.schedule.forget_run(id);
        self.child_queues.forget_run(id);
        Some(state)
    }
}
