//! What the engine does about commits that the database may have lost, as in a failover to a replica that lagged.
//!
//! Work that was lost is simply done again. A write must not be, so its intent also has a mark in the blob store. An
//! adopted run's effects do nothing until their marks have been looked for.

use std::collections::BTreeSet;

use baton_proto::{
    AttemptId, Intent, NodeId, RunId, Time, Version,
    log::Event,
    plan::Work,
    run::{NodeIx, RunState},
};

use super::{Engine, batch::MarkLookup, node_key::NodeKey, report::Fact};

/// Marks that take effect only once the attempts on their nodes have had a lease in which to stop.
///
/// Such an attempt holds a lock. Were it fenced at once, the next leader could give the lock away while it still ran.
pub(super) struct DeferredMarks {
    until: Time,
    lookup: MarkLookup,
    marked: Vec<(NodeId, Intent)>,
}

impl Engine {
    pub(super) fn look_for_marks(&mut self, id: &RunId) {
        let Some(state) = self.run(id) else { return };
        let unspent = |node| state.unspent_intents(node).map(move |intent| (state.name(node).clone(), intent));
        let intents: Vec<_> = state.nodes().flat_map(unspent).collect();
        if !intents.is_empty() {
            self.awaiting_marks.insert(id.clone());
            self.batch.mark_lookups.push(MarkLookup { run: id.clone(), intents });
        }
    }

    pub(super) fn awaits_marks(&self, (id, node): &NodeKey) -> bool {
        self.awaiting_marks.contains(id)
            && self.run(id).is_some_and(|state| matches!(state.spec(*node).work, Work::Effect(_)))
    }

    /// `marked` holds those intents of the lookup that have a mark, in the same order.
    pub fn on_marks_read(&mut self, lookup: MarkLookup, marked: Vec<(NodeId, Intent)>) {
        let id = &lookup.run;
        let mut nodes = marked.iter().filter_map(|(name, _)| Some((id.clone(), self.run(id)?.find(name)?)));
        if nodes.any(|node| self.holds_lock(&node)) {
            self.on_lost_commits();
            self.deferred_marks.insert(id.clone(), DeferredMarks { until: self.now.after(self.lease), lookup, marked });
        } else {
            self.apply_marks(lookup, marked);
        }
    }

    pub(super) fn holds_lock(&self, node: &NodeKey) -> bool {
        self.runs.live(node).is_some_and(|live| !live.start.manifest.locks.is_empty())
    }

    pub(super) fn has_deferred_mark(&self, attempt: &AttemptId) -> bool {
        self.deferred_marks.get(&attempt.run).is_some_and(|it| it.marked.iter().any(|(node, _)| *node == attempt.node))
    }

    pub(super) fn apply_deferred_marks(&mut self) {
        let now = self.now;
        let due: Vec<_> = self.deferred_marks.extract_if(.., |_, marks| marks.until <= now).collect();
        due.into_iter().for_each(|(_, marks)| self.apply_marks(marks.lookup, marks.marked));
    }

    fn apply_marks(&mut self, MarkLookup { run: id, intents }: MarkLookup, marked: Vec<(NodeId, Intent)>) {
        self.awaiting_marks.remove(&id);
        marked.into_iter().for_each(|(node, intent)| self.on_mark(&id, node, intent));
        for name in intents.iter().map(|(name, _)| name).collect::<BTreeSet<_>>() {
            // Its deadline may have passed meanwhile.
            if let Some(node) = self.run(&id).and_then(|state| state.find(name).filter(|&it| state.live(it).is_none()))
            {
                self.place(&(id.clone(), node));
            }
        }
    }

    fn on_mark(&mut self, id: &RunId, name: NodeId, intent: Intent) {
        const REASON: &str = "the database has lost commits, and this node's write may have begun";
        let Some((state, node)) = self.run(id).and_then(|state| Some((state, state.find(&name)?))) else { return };
        let is_unspent = |state: &RunState| state.unspent_intents(node).any(|it| it == intent);
        if !is_unspent(state) {
            return;
        }
        tracing::error!(run = %id, node = %name, "the database has lost the intent of a write, which is not repeated");
        let version = state.version();
        let is_approved = state.mandate(node).is_some();
        let key = (id.clone(), node);
        self.reporter.on_fact(id, Fact::CommitsLost);
        self.on_lost_commits();
        if version == Version::V1 {
            // Such a log has no event for this. With the run cancelled, the rules refuse the write.
            return self.cancel(id, "baton".to_owned());
        }
        // An approved attempt is fenced second, or the loss could let its contract run out as if nothing was written.
        if !is_approved {
            self.lose(&key, REASON);
        }
        if self.run(id).is_some_and(is_unspent) {
            self.record(id, Event::IntentLost { node: name, intent });
            self.lose(&key, REASON);
        }
    }

    /// A worker holds an attempt. If the log never started it, the log has lost commits.
    pub(super) fn check_was_started(&mut self, attempt: &AttemptId) {
        let Some(state) = self.run(&attempt.run) else { return };
        if state.find(&attempt.node).is_none_or(|node| state.attempts(node) < attempt.number) {
            tracing::error!(%attempt, "the database has lost commits: a worker runs an attempt that is not in the log");
            self.reporter.on_fact(&attempt.run, Fact::CommitsLost);
            self.on_lost_commits();
        }
    }

    /// An attempt that no log holds may still run with a lock, until its worker fails to renew it.
    pub fn on_lost_commits(&mut self) {
        self.withhold_locks();
    }

    /// Grants no lock for a lease.
    pub(super) fn withhold_locks(&mut self) {
        self.locks_doubtful_until = self.now.after(self.lease);
    }

    /// After a loss, an attempt that is live in the log may have been fenced since, and its lock given to another.
    pub(super) fn fence_doubtful_lock_holders(&mut self, id: &RunId) {
        let Some(state) = self.run(id).filter(|_| self.locks_doubtful_until > self.now) else { return };
        let time = self.runs.clock(id).to_other(self.now);
        let holds_lock = |node: &NodeIx| self.holds_lock(&(id.clone(), *node));
        // A contract that has run out cannot write, and must not end before its marks are read.
        let is_valid = |node: &NodeIx| state.expires_at(*node).is_none_or(|end| end > time);
        for node in state.nodes().filter(holds_lock).filter(is_valid).collect::<Vec<_>>() {
            self.lose(&(id.clone(), node), "the database has lost commits, so another attempt may hold its lock");
        }
    }

    /// When the node may start, by the engine's clock, if that is still to come.
    pub(super) fn held_until(&self, (id, node): &NodeKey, not_before: Time) -> Option<Time> {
        let backoff = self.runs.clock(id).to_engine(not_before);
        let waits_for_locks = self.locks_doubtful_until > self.now && !self.run(id)?.locks(*node).is_empty();
        Some(if waits_for_locks { backoff.max(self.locks_doubtful_until) } else { backoff }).filter(|at| *at > self.now)
    }
}
