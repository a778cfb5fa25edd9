//! Makes the instances of a `for_each`, gives them their turns, and ends their node when they have ended.

use super::{
    nodes::{NodeIx, Phase},
    state::RunState,
};
use crate::{Code, Failure, NodeId, NodeStatus, plan::Work, records::Item, text::some_of};

impl RunState {
    pub(super) fn expand(&mut self, node: NodeIx, items: &[String], records: Vec<Item>) {
        let name = self.name(node).clone();
        let instances = self.nodes.add(items.iter().map(|item| name.instance(item)), Some(node), self.now());
        self.attempts.grow(self.nodes.len());
        if self.spec(node).may_run_agent() {
            self.ledger.add_agents(instances.len());
        }
        self.fan_outs.on_expansion(node, instances, records);
        let least = self.for_each(node).map_or(0, |each| each.min_items);
        if items.len() < least as usize {
            let message = match items.len() {
                0 => "its list has no items; if that is no fault, set `min_items: 0`".to_owned(),
                count => format!("min_items is {least}, and its list has {count}"),
            };
            let why = Failure::new(Code::BadItems, message);
            self.instances_of(node).for_each(|instance| self.enter(instance, Phase::Skipped, Some(why.clone())));
            return self.fail(node, why);
        }
        self.enter(node, Phase::FanningOut, None);
        self.share_lists(node);
    }

    /// Brings a node with a `for_each` up to date with its instances, after an event has changed some.
    pub(super) fn update_parent(&mut self, node: NodeIx) {
        let Some(each) = self.for_each(node).filter(|_| *self.phase(node) == Phase::FanningOut) else { return };
        let max_parallel = each.max_parallel;
        let tolerated = u64::from(each.max_failures);
        let require_done = each.require_done;
        let has_baselines = self.spec(node).verify.as_ref().is_some_and(|verify| verify.baseline.is_some());
        if self.fan_outs.counts(node).is_some_and(|counts| counts.of(NodeStatus::Failed) > tolerated) {
            self.skip_idle_instances(node);
        }
        while let Some(next) = self.fan_outs.pop_queued(node, max_parallel) {
            if *self.phase(next) != Phase::Pending {
                continue;
            }
            match has_baselines.then(|| self.check_bindings(next, None).err()).flatten() {
                // The failure touches the parent, which then comes here again.
                Some(unbound) => return self.enter(next, Phase::Failed, Some(unbound)),
                None if self.open_child(next).is_some() => self.enter(next, Phase::Delegated, None),
                None => self.enter(next, Phase::Ready { not_before: self.now() }, None),
            }
        }
        let Some(counts) = self.fan_outs.counts(node).filter(|counts| counts.have_all_ended()) else { return };
        if counts.of(NodeStatus::Cancelled) > 0 {
            return self.end_cancelled(node);
        }
        let failed = counts.of(NodeStatus::Failed);
        let left_out = self.items_not_done(node);
        let none_is_done = !left_out.is_empty() && counts.of(NodeStatus::Done) == 0;
        if failed > tolerated || (require_done && none_is_done) {
            let failures = self.instances_of(node).filter(|&instance| *self.phase(instance) == Phase::Failed);
            let named =
                some_of(failures.map(|instance| self.name(instance).to_string()).collect::<Vec<_>>().into_iter());
            let message = if failed > tolerated {
                format!("{failed} of its items failed, and max_failures is {tolerated}: {named}")
            } else if failed == left_out.len() as u64 {
                format!("every one of its items failed: {named}")
            } else {
                format!("none of its items is done: {failed} failed, and the others were rejected")
            };
            return self.fail(node, Failure::new(Code::ItemsFailed, message));
        }
        // An item whose baseline failed fails too, and is left out then.
        if self.spec(node).work != Work::Baseline {
            self.graph.leave_out(node, left_out);
        }
        self.end(node, Phase::Done, None);
    }

    pub(super) fn items_not_done(&self, node: NodeIx) -> Vec<NodeId> {
        let instances = self.instances_of(node).filter(|&instance| *self.phase(instance) != Phase::Done);
        instances.map(|instance| self.name(instance).clone()).collect()
    }

    pub(super) fn too_many_failed(&self, parent: NodeIx) -> Failure {
        Failure::new(Code::ItemsFailed, format!("too many other items of {} failed", self.name(parent)))
    }

    fn skip_idle_instances(&mut self, parent: NodeIx) {
        // Once all have been looked at, only an instance that this event changed can be idle.
        let was_stopped = self.fan_outs.stop(parent);
        let instances = if was_stopped { self.changed().to_vec() } else { self.instances_of(parent).collect() };
        let why = self.too_many_failed(parent);
        for instance in instances {
            if self.parent(instance) == Some(parent) && self.phase(instance).is_idle() {
                match self.open_child(instance) {
                    Some(_) => {
                        self.children.give_up(instance);
                        self.nodes.touch(instance);
                    }
                    None => self.enter(instance, Phase::Skipped, Some(why.clone())),
                }
            }
        }
    }
}
