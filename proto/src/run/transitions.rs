//! Moves a node to its next phase, and readies or skips the nodes after one that has ended.

use std::time::Duration;

use super::{
    nodes::{Needless, NodeIx, Phase},
    state::RunState,
};
use crate::{
    Code, Failure, WaitReason,
    plan::{Node, Work},
};

impl RunState {
    /// A cancel ends every pending node at once, so there is no dependent to tell.
    pub(super) fn end_cancelled(&mut self, node: NodeIx) {
        self.enter(node, Phase::Cancelled, Some(Failure::new(Code::Cancelled, "the run was cancelled")));
    }

    pub(super) fn ready(&mut self, node: NodeIx, wait: Duration) {
        // An instance that waited for a person stopped counting against `max_parallel`, so it must queue again.
        if let (Phase::Waiting(_), Some(parent)) = (self.phase(node), self.parent(node)) {
            self.fan_outs.requeue(parent, node);
            return self.enter(node, Phase::Pending, None);
        }
        match self.must_stop(node) {
            true => self.end_cancelled(node),
            false => self.enter(node, Phase::Ready { not_before: self.now().after(wait) }, None),
        }
    }

    pub(super) fn wait(&mut self, node: NodeIx, reason: WaitReason, error: Option<Failure>) {
        match self.must_stop(node) {
            true => self.end_cancelled(node),
            false => self.enter(node, Phase::Waiting(reason), error),
        }
    }

    pub(super) fn fail(&mut self, node: NodeIx, failure: Failure) {
        self.end(node, Phase::Failed, Some(failure));
    }

    /// Ends a node, and readies or skips all that follows from that.
    pub(super) fn end(&mut self, node: NodeIx, phase: Phase, error: Option<Failure>) {
        if let Some(outcome) = self.attempts.sealed(node).filter(|_| phase == Phase::Done) {
            if let Some(report) = outcome.merge() {
                self.graph.leave_out(self.planned(node), report.left_out.clone());
                self.shared_lists.remove(self.planned(node));
            }
            // A baseline has no gate: that the check passes on its tree is not what the plan asked.
            if let (Some(check), Some(_)) = (outcome.check(), outcome.gate()) {
                self.checks.on_pass(check.tree);
            }
        }
        self.enter(node, phase, error);
        self.tell_dependents(node);
    }

    pub(super) fn tell_dependents(&mut self, node: NodeIx) {
        let mut ended = vec![node];
        while let Some(node) = ended.pop() {
            let is_tallied = self.tree_uses().tallied.get(node.0) == Some(&true);
            if is_tallied && self.fan_outs.results(node).is_none() && !self.is_cancelled() {
                self.fan_outs.await_tally(node);
                continue;
            }
            for edge in 0..self.graph.dependents(node).len() {
                let dependent = self.graph.dependents(node)[edge];
                if *self.phase(dependent) == Phase::Pending {
                    self.after_dependency(node, dependent);
                    ended.extend(self.phase(dependent).status().has_ended().then_some(dependent));
                }
            }
        }
    }

    /// Tells a pending node that one of its dependencies has ended.
    fn after_dependency(&mut self, dependency: NodeIx, node: NodeIx) {
        let is_done = *self.phase(dependency) == Phase::Done;
        if is_done || self.goes_on_without(node, dependency) {
            if !is_done && self.spec(dependency).work != Work::Baseline {
                self.graph.leave_out(node, self.items_not_done(dependency));
            }
            if self.graph.on_dependency_done(dependency, node) {
                self.after_dependencies(node);
            }
        } else if let Some(why) = self.nodes.needless(dependency) {
            self.skip_as_needless(node, why.clone());
        } else if self.is_allowed_failure(dependency) {
            self.skip_as_needless(node, Needless::after_failure_of(self.name(dependency)));
        } else if *self.phase(dependency) == Phase::Skipped {
            self.enter(node, Phase::Skipped, self.error(dependency).cloned());
        } else {
            let why = Failure::new(Code::DependencyFailed, format!("node {} failed", self.name(dependency)));
            self.enter(node, Phase::Skipped, Some(why));
        }
    }

    /// There is nothing for the node to do, and the run can still succeed.
    fn skip_as_needless(&mut self, node: NodeIx, why: Needless) {
        self.enter(node, Phase::Skipped, None);
        self.nodes.set_needless(node, why);
        self.note_needless(node);
    }

    fn after_dependencies(&mut self, node: NodeIx) {
        if let Some(why) = self.unmet_condition(node) {
            return self.skip_as_needless(node, why);
        }
        if let (Node { work: Work::Effect(effect), base: Some(from), .. }, Some(tree)) =
            (self.spec(node), self.pushed_tree(node))
        {
            if effect.skip_unchanged && tree == self.source().tree {
                self.note_skipped_push(node);
                return self.skip_as_needless(node, Needless::because("there was no change to push"));
            }
            if effect.require_check && !self.checks.has_passed(tree) {
                let message = format!(
                    "no check has passed on the tree of {from}; give that node a `verify`, or set `unchecked: true`"
                );
                return self.enter(node, Phase::Failed, Some(Failure::new(Code::Refused, message)));
            }
        }
        match self.bindings(node).and_then(|_| self.item_file(node)) {
            Ok(_) => self.ready(node, Duration::ZERO),
            Err(unbound) => self.enter(node, Phase::Failed, Some(unbound)),
        }
    }

    pub(super) fn enter(&mut self, node: NodeIx, phase: Phase, error: Option<Failure>) {
        let has_ended = phase.status().has_ended();
        if has_ended && self.spec(node).may_run_agent() {
            self.ledger.on_agent_end();
        }
        if let Some(parent) = self.parent(node) {
            self.fan_outs.on_instance_change(parent, self.nodes.phase(node).status(), phase.status());
        }
        self.shared_lists.remove(node);
        self.nodes.enter(node, phase, error, self.now());
        if has_ended {
            self.note_ending(node);
        }
    }
}
