//! What follows from a legal event. Work is proportional to the edges that the event touches.

use std::time::Duration;

use super::{
    nodes::{NodeIx, Phase},
    state::RunState,
};
use crate::{
    Code, Digest, Failure, NodeId, Step,
    log::{Event, Origin, Record},
};

impl RunState {
    pub(super) fn ready_first_nodes(&mut self) {
        for node in self.nodes() {
            if self.dependencies(node).is_empty() {
                self.ready(node, Duration::ZERO);
            }
        }
    }

    /// Applies a record that [`Self::check`] let through.
    pub(crate) fn advance(&mut self, record: Record, leaf: Digest) {
        self.on_line(leaf, record.at);
        let index = |state: &Self, node: &NodeId| state.find(node).expect("the rules know the node");
        match record.event {
            Event::Submitted(_) => {}
            Event::Expanded { node, items, records, .. } => self.expand(index(self, &node), &items, records),
            Event::Tallied { node, results } => {
                let node = index(self, &node);
                self.fan_outs.on_tally(node, results);
                self.tell_dependents(node);
            }
            Event::Unexpanded { node, reason } => self.fail(index(self, &node), Failure::new(Code::BadItems, reason)),
            Event::Reused(reuse) => {
                if let Some(Origin { run, start, mut outcome, finished_at, .. }) = reuse.origin() {
                    let node = index(self, &reuse.node);
                    if let Some(Step::Write(mandate) | Step::Settle(mandate)) = start.manifest.step.as_deref() {
                        self.note_reused_write(node, mandate, &run);
                    }
                    self.admit_to_cache(node, start.manifest.cache.as_deref(), finished_at, &mut outcome);
                    self.note_attempt(node, &outcome);
                    self.attempts.on_reuse(node, outcome, run);
                    self.end(node, Phase::Done, None);
                }
            }
            Event::Barred { node } => {
                let why = "an earlier run began this write, and its result does not hold here; a rerun never repeats an effect";
                self.fail(index(self, &node), Failure::new(Code::Refused, why));
            }
            Event::Unrunnable { node, error } => self.fail(index(self, &node), error),
            Event::Started(start) => self.start(index(self, &start.node), *start),
            Event::Extended { node, allowance, .. } => {
                if let Some(before) = self.nodes.replace_allowance(index(self, &node), allowance) {
                    self.ledger.release(before);
                    self.ledger.reserve(allowance);
                }
            }
            Event::Intended { node, attempt, intent } => self.contracts.on_intent(index(self, &node), intent, attempt),
            Event::IntentLost { node, intent } => self.lose_intent(index(self, &node), intent),
            Event::Finished { node, outcome, .. } => self.finish(index(self, &node), outcome),
            Event::Lost { node, reason, .. } => self.lose(index(self, &node), Failure::new(Code::WorkerLost, reason)),
            Event::Exhausted { node } => {
                let failure = Failure::new(Code::Budget, "the budget was used up before it could start");
                self.fail(index(self, &node), failure);
            }
            Event::Expired { node } => self.expire(index(self, &node)),
            Event::Superseded { node, by } => self.supersede(index(self, &node), &by),
            Event::Decided(ruling) => self.apply_ruling(index(self, &ruling.node), *ruling),
            Event::ChildStarted { node, child } => self.start_child(index(self, &node), *child),
            Event::ChildRefused { node, error } => self.end_without_child(index(self, &node), error),
            Event::Granted { node, grant, charges } => self.grant_child(index(self, &node), grant, charges),
            Event::Funded { grant } => self.grants.push(grant),
            Event::ChildWaits { node, reason, overview } => self.suspend_child(index(self, &node), reason, overview),
            Event::ChildResumed { node } => self.resume_child(index(self, &node)),
            Event::ChildEnded { node, ending } => self.end_child(index(self, &node), *ending),
            Event::ChildLost { node, reason } => self.lose_child(index(self, &node), reason),
            Event::Cancelled { by } => self.cancel(by),
            Event::Ended { status } => {
                self.fan_outs.forget_tallies();
                self.on_end(status);
            }
        }
        while let Some(parent) = self.fan_outs.pop_touched() {
            self.update_parent(parent);
        }
    }

    /// Keeps the node's lists until it leaves its phase.
    pub(super) fn share_lists(&mut self, node: NodeIx) {
        if let Ok(lists) = self.manifest_lists(node) {
            self.shared_lists.insert(node, lists);
        }
    }

    fn cancel(&mut self, by: String) {
        self.on_cancel(by);
        self.fan_outs.forget_tallies();
        for node in self.nodes() {
            if self.open_child(node).is_some() {
                // It ends when its child does.
                self.nodes.touch(node);
            } else if self.phase(node).is_idle() && self.must_stop(node) {
                self.end_cancelled(node);
            }
        }
    }
}
