//! What follows from a legal event about a child.

use super::{
    nodes::{NodeIx, Phase},
    state::RunState,
};
use crate::{
    Amount, Code, Failure, RunStatus, WaitReason,
    family::{Charges, Ending, Overview},
    log::Submission,
};

impl RunState {
    pub(super) fn start_child(&mut self, node: NodeIx, child: Submission) {
        self.children.on_start(node, child);
        self.enter(node, Phase::Delegated, None);
    }

    pub(super) fn grant_child(&mut self, node: NodeIx, grant: Amount, charges: Charges) {
        self.ledger.on_child_charges(node, self.held(node), charges);
        self.children.on_grant(node, grant);
        self.ledger.reserve(self.held(node));
        self.nodes.touch(node);
    }

    pub(super) fn suspend_child(&mut self, node: NodeIx, reason: WaitReason, overview: Overview) {
        self.children.on_overview(node, overview);
        self.enter(node, Phase::Waiting(reason), None);
    }

    /// An instance gave up its place when its child began to wait, so it must queue again.
    pub(super) fn resume_child(&mut self, node: NodeIx) {
        let Some(parent) = self.parent(node) else { return self.enter(node, Phase::Delegated, None) };
        self.fan_outs.requeue(parent, node);
        self.enter(node, Phase::Pending, None);
    }

    pub(super) fn end_child(&mut self, node: NodeIx, ending: Ending) {
        let Ending { status, error, result, overview, charges, wrote, .. } = ending;
        self.ledger.on_child_charges(node, self.held(node), charges);
        self.children.on_end(node, wrote);
        if let Some(outcome) = result {
            self.attempts.on_child_result(node, outcome);
        }
        self.count_child_caveats(node, overview.caveats.clone());
        self.children.on_overview(node, overview);
        match (status, error) {
            (_, None) => self.end(node, Phase::Done, None),
            (RunStatus::Cancelled, _) if self.is_cancelled() => self.end_cancelled(node),
            (RunStatus::Cancelled, _) if self.is_stopped_instance(node) => {
                self.enter(node, Phase::Skipped, Some(self.too_many_failed(self.planned(node))));
            }
            (_, Some(error)) => self.end_without_child(node, error),
        }
    }

    /// A rejected item is left out, and does not count against `max_failures`.
    pub(super) fn end_without_child(&mut self, node: NodeIx, error: Failure) {
        let is_left_out = error.code == Code::Rejected && self.parent(node).is_some();
        self.end(node, if is_left_out { Phase::Skipped } else { Phase::Failed }, Some(error));
    }

    /// Nobody knows what the child spent or wrote, so it is charged all that it held, and no rerun starts it afresh.
    pub(super) fn lose_child(&mut self, node: NodeIx, reason: String) {
        self.ledger.on_loss(node, self.held(node));
        self.children.on_end(node, true);
        self.end(node, Phase::Failed, Some(Failure::new(Code::ChildFailed, reason)));
    }
}
