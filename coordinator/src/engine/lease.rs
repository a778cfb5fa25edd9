//! What the passing of time decides: leases, offers, backoffs and contracts that run out.

use std::{collections::BTreeSet, time::Duration};

use baton_proto::{
    AttemptId, RunId, Time, WorkerKey,
    log::Event,
    message::{Directions, Reply, Stop},
};

use super::{Engine, clock::ClockOffset, node_key::NodeKey};

/// A smaller gain of the wall clock is only jitter between two readings.
const CLOCK_STEP: Duration = Duration::from_secs(1);

impl Engine {
    /// Tells the engine the time, by a clock that nobody sets. Call it before every batch of inputs, and at
    /// [`Self::next_deadline`].
    pub fn tick(&mut self, now: Time) {
        // Sweeps come more often than this, so the process was paused. Renewals may be waiting.
        let jumped = now.since(self.now) > self.lease / 2;
        self.now = now;
        if jumped {
            self.next_sweep = now.after(self.lease / 4);
            self.on_interruption();
        } else if now >= self.next_sweep {
            self.next_sweep = now.after(self.lease / 4);
            self.workers.sweep(now);
            self.schedule.drop_unused_routes();
            if !self.bus_is_up {
                self.workers.on_interruption(now);
            }
        }
        self.apply_deferred_marks();
        while let Some(worker) = self.schedule.poll_expired_offer(now) {
            self.workers.on_missed_offer(worker);
        }
        while let Some(node) = self.timers.poll_due(now) {
            self.on_deadline(&node);
        }
    }

    /// Says what the wall clock showed at the latest tick.
    pub fn set_wall_clock(&mut self, time: Time) {
        let offset = ClockOffset::between(self.now, time);
        let has_stepped_forward = offset.gain_on(self.runs.wall_clock()) > CLOCK_STEP;
        self.runs.set_wall_clock(offset);
        if has_stepped_forward {
            let idle: Vec<NodeKey> =
                self.timers.nodes().filter(|node| self.runs.live(node).is_none()).cloned().collect();
            idle.iter().for_each(|node| self.on_deadline(node));
        }
    }

    pub fn next_deadline(&self) -> Time {
        self.timers.next().into_iter().chain(self.schedule.next_deadline(self.now)).fold(self.next_sweep, Time::min)
    }

    /// No lease ends while the bus is down, and each has a full period once it is back.
    pub fn bus_changed(&mut self, up: bool) {
        self.bus_is_up = up;
        self.on_interruption();
    }

    /// Fences every live attempt of a run whose worker is known to be gone.
    pub fn abandon(&mut self, id: &RunId, reason: &str) {
        for node in self.run(id).map(|state| state.nodes()).into_iter().flatten() {
            self.lose(&(id.clone(), node), reason);
        }
    }

    /// Forgets these workers, and fences their attempts. Each is nudged, and so finds out at once.
    pub fn dismiss(&mut self, workers: &BTreeSet<WorkerKey>, reason: &str) {
        workers.iter().for_each(|worker| self.workers.remove(*worker));
        self.batch.nudges.extend(workers);
        let is_theirs = |node: &&NodeKey| self.runs.live(node).is_some_and(|live| workers.contains(&live.start.key));
        let held: Vec<NodeKey> = self.timers.nodes().filter(is_theirs).cloned().collect();
        // A worker that is cut off does not hear the nudge, and works on until its lease is near its end.
        if held.iter().any(|node| self.holds_lock(node)) {
            self.withhold_locks();
        }
        held.iter().for_each(|node| self.lose(node, reason));
    }

    fn on_deadline(&mut self, key: &NodeKey) {
        let &(ref id, node) = key;
        let Some(state) = self.run(id) else { return };
        match state.live(node) {
            Some(_) if !self.bus_is_up || self.awaits_marks(key) => self.extend_lease(key),
            Some(live) => self.lose(key, &format!("worker {} stopped answering", live.start.worker)),
            None if self.awaits_marks(key) => {}
            None if state.expires_at(node).is_some_and(|end| self.runs.clock(id).to_engine(end) <= self.now) => {
                self.record(id, Event::Expired { node: state.name(node).clone() });
            }
            None => self.place(key),
        }
    }

    /// Fences an attempt, if it is still the node's live one.
    pub fn fence(&mut self, attempt: &AttemptId, reason: &str) {
        let live = self.run(&attempt.run).and_then(|state| state.live(state.find(&attempt.node)?));
        if let Some(key) = live.and_then(|live| self.held_by(live.start.key, attempt)) {
            self.lose(&key, reason);
        }
    }

    pub(super) fn lose(&mut self, key: &NodeKey, reason: &str) {
        let Some(live) = self.runs.live(key) else { return };
        let node = live.start.node.clone();
        let attempt = live.start.attempt;
        tracing::warn!(run = %key.0, %node, attempt, reason, "attempt lost");
        self.record(&key.0, Event::Lost { node, attempt, reason: reason.to_owned() });
    }

    fn extend_lease(&mut self, node: &NodeKey) {
        if self.runs.live(node).is_some() {
            self.timers.set(node, Some(self.now.after(self.lease)));
        }
    }

    /// The engine could not hear its workers, so every wait for them begins again.
    fn on_interruption(&mut self) {
        let timed: Vec<NodeKey> = self.timers.nodes().cloned().collect();
        timed.iter().for_each(|node| self.extend_lease(node));
        while self.schedule.poll_expired_offer(Time(u64::MAX)).is_some() {}
        self.workers.on_interruption(self.now);
    }

    /// The node, if this is its live attempt and this worker's.
    pub(super) fn held_by(&self, worker: WorkerKey, attempt: &AttemptId) -> Option<NodeKey> {
        let state = self.run(&attempt.run)?;
        let node = state.find(&attempt.node)?;
        let start = &state.live(node)?.start;
        (start.key == worker && start.attempt == attempt.number).then(|| (attempt.run.clone(), node))
    }

    pub(super) fn renew(&mut self, worker: WorkerKey, attempts: Vec<AttemptId>) -> Reply {
        let mut stop = Vec::new();
        for attempt in attempts {
            let Some(key) = self.held_by(worker, &attempt).filter(|_| !self.has_deferred_mark(&attempt)) else {
                self.check_was_started(&attempt);
                stop.push((attempt, Stop::Fenced));
                continue;
            };
            self.extend_lease(&key);
            if self.run(&key.0).is_some_and(|state| state.must_stop(key.1)) {
                stop.push((attempt, Stop::Cancelled));
            }
        }
        let declared = self.workers.get(worker).filter(|enrolled| enrolled.abilities.is_some());
        let directions = declared.map(|enrolled| Directions {
            offers: self.schedule.offers_to(worker).filter_map(|node| self.runs.notice(node)).collect(),
            skip_queues: self.workers.queues_to_skip(enrolled),
        });
        Reply::Renewed { stop, directions }
    }
}
