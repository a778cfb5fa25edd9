//! The state of each live run, and the lines that it has gained since the last batch.

use std::collections::{BTreeMap, BTreeSet};

use baton_proto::{
    RunId, Time,
    log::{Event, Reuse},
    message::Notice,
    run::{Live, NodeIx, RunState, Violation},
};

use super::{
    batch::{Idempotency, LogLine, RunChange},
    cache::LookupStage,
    clock::ClockOffset,
    node_key::NodeKey,
    reusable::Reusable,
};

#[derive(Default)]
pub(super) struct LiveRuns {
    runs: BTreeMap<RunId, LiveRun>,
    changes: BTreeMap<RunId, RunChange>,
    wall_clock: ClockOffset,
}

struct LiveRun {
    state: RunState,
    reusable: Reusable,
    lookups: BTreeMap<NodeIx, LookupStage>,
    /// The clock by which the run's latest event was timed.
    clock: ClockOffset,
    /// An earlier term began the run.
    was_adopted: bool,
}

impl LiveRuns {
    pub fn get(&self, id: &RunId) -> Option<&RunState> {
        self.runs.get(id).map(|run| &run.state)
    }

    pub fn all(&self) -> impl Iterator<Item = &RunState> {
        self.runs.values().map(|run| &run.state)
    }

    pub fn live(&self, (id, node): &NodeKey) -> Option<&Live> {
        self.get(id)?.live(*node)
    }

    pub fn notice(&self, (id, node): &NodeKey) -> Option<Notice> {
        Some(Notice { run: id.clone(), node: self.get(id)?.name(*node).clone() })
    }

    pub fn wall_clock(&self) -> ClockOffset {
        self.wall_clock
    }

    pub fn set_wall_clock(&mut self, offset: ClockOffset) {
        self.wall_clock = offset;
    }

    /// A run's clock follows the wall clock forward. It does not follow it back, and does not stop to wait for it, so
    /// backoffs and contracts last as long as they should.
    pub fn clock(&self, id: &RunId) -> ClockOffset {
        self.runs.get(id).map_or(self.wall_clock, |run| run.clock.max(self.wall_clock))
    }

    #[cfg(test)]
    pub fn forget_clocks(&mut self) {
        self.runs.values_mut().for_each(|run| run.clock = self.wall_clock);
    }

    pub fn insert(&mut self, state: RunState, reusable: Reusable, now: Time) {
        let clock = ClockOffset::between(now, state.time_at(self.wall_clock.to_other(now)));
        let was_adopted = !self.changes.contains_key(state.id());
        self.runs.insert(state.id().clone(), LiveRun { state, reusable, lookups: BTreeMap::new(), clock, was_adopted });
    }

    pub fn was_adopted(&self, id: &RunId) -> bool {
        self.runs.get(id).is_some_and(|run| run.was_adopted)
    }

    /// The first line of a new run's log is yet to be stored.
    pub fn on_submitted(&mut self, id: &RunId, first_line: String, idempotency: Option<Idempotency>) {
        let lines = vec![LogLine { seq: 0, text: first_line, seal: None }];
        self.changes.insert(id.clone(), RunChange { lines, idempotency, ..RunChange::default() });
    }

    /// Applies an event if the rules allow it, and gives the nodes that it touched.
    pub fn apply(
        &mut self,
        id: &RunId,
        event: Event,
        seal: Option<String>,
        now: Time,
    ) -> Result<BTreeSet<NodeIx>, Violation> {
        let clock = self.clock(id);
        let run = self.runs.get_mut(id).ok_or_else(|| Violation::Rule(format!("run {id} has ended")))?;
        let seq = run.state.size();
        let base = (!self.changes.contains_key(id)).then(|| run.state.checkpoint());
        let needs_whole_log = matches!(event, Event::Intended { .. } | Event::Ended { .. });
        let text = run.state.apply(event, clock.to_other(now))?;
        run.clock = clock;
        let changed: BTreeSet<NodeIx> = run.state.changed().iter().copied().collect();
        let change = self.changes.entry(id.clone()).or_insert_with(|| RunChange { base, ..RunChange::default() });
        change.lines.push(LogLine { seq, text, seal });
        change.needs_whole_log |= needs_whole_log;
        change.nodes.extend(&changed);
        Ok(changed)
    }

    /// Whether a ready node is to be expanded, reused or barred, and so may need no worker.
    pub fn has_shortcut(&self, (id, node): &NodeKey) -> bool {
        self.runs.get(id).is_some_and(|LiveRun { state, reusable, lookups, .. }| {
            let may_reuse = match (&state.spec(*node).cache, lookups.get(node)) {
                (None, _) => state.attempts(*node) == 0 && reusable.contains_key(state.name(*node)),
                (Some(_), Some(LookupStage::AwaitsWorker | LookupStage::Missed)) => false,
                (Some(_), _) => state.may_hit(*node),
            };
            may_reuse || state.for_each(*node).is_some() || state.was_written(*node)
        })
    }

    pub fn lookup_stage(&self, (id, node): &NodeKey) -> Option<LookupStage> {
        self.runs.get(id)?.lookups.get(node).copied()
    }

    pub fn set_lookup_stage(&mut self, (id, node): &NodeKey, stage: LookupStage) {
        if let Some(run) = self.runs.get_mut(id) {
            run.lookups.insert(*node, stage);
        }
    }

    /// The proof and the seal of the node's result in the run that this one repeats. Each is tried once.
    pub fn take_reusable(&mut self, (id, node): &NodeKey) -> Option<(Reuse, String)> {
        let run = self.runs.get_mut(id)?;
        run.reusable.remove(run.state.name(*node))
    }

    pub fn changed_nodes(&self, id: &RunId) -> Option<&BTreeSet<NodeIx>> {
        Some(&self.changes.get(id)?.nodes)
    }

    pub fn take_changes(&mut self) -> BTreeMap<RunId, RunChange> {
        std::mem::take(&mut self.changes)
    }

    pub fn remove_ended(&mut self, id: &RunId) -> Option<RunState> {
        self.get(id)?.status().has_ended().then(|| self.runs.remove(id))?.map(|run| run.state)
    }
}
