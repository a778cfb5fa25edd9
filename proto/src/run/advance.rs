//! What follows from a legal event. Work is proportional to the edges that the event touches.

use std::{sync::Arc, time::Duration};

use super::{
    nodes::{Live, NodeIx, Phase},
    results::makes_done,
    retry::{Class, RetryRules},
    rounds::AfterRound,
    state::{RunState, draws_on_budget},
};
use crate::{
    Approver, Code, Digest, EffectReport, Failure, Intent, NodeId, NodeStatus, Note, Offer, Outcome, Step, Verb,
    Version, WaitReason,
    log::{Event, Origin, Record, Ruling, Start},
    plan::{Node, Work},
    records::Item,
    text::some_of,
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
            Event::Ended { status } => self.on_end(status),
        }
        while let Some(parent) = self.fan_outs.pop_touched() {
            self.update_parent(parent);
        }
    }

    fn start(&mut self, node: NodeIx, start: Start) {
        self.attempts.on_start(node, start.worker.clone(), self.now());
        self.ledger.reserve(start.allowance);
        // Its worker will ask for the lists. Those of an instance are there already.
        let shares_lists = start.manifest.lists.is_some() && self.parent(node).is_none();
        self.enter(node, Phase::Running(Box::new(Live { allowance: start.allowance, start })), None);
        if shares_lists {
            self.share_lists(node);
        }
    }

    /// Keeps the node's lists until it leaves its phase.
    fn share_lists(&mut self, node: NodeIx) {
        if let Ok(lists) = self.manifest_lists(node) {
            self.shared_lists.insert(node, lists);
        }
    }

    fn lose(&mut self, node: NodeIx, failure: Failure) {
        self.ledger.on_loss(node, self.held(node));
        self.attempts.on_loss(node, failure.clone(), self.now());
        self.after_failure(node, failure, Duration::ZERO);
    }

    fn finish(&mut self, node: NodeIx, mut outcome: Box<Outcome>) {
        let key = self.live(node).and_then(|live| live.start.manifest.cache.clone());
        self.admit_to_cache(node, key.as_deref(), self.now(), &mut outcome);
        let error = outcome.error.clone();
        let effect = outcome.effect().cloned();
        let asked_wait = outcome.round().and_then(|round| round.retry_after_ms).unwrap_or(0);
        let done = makes_done(self.spec(node), &outcome);
        let tree = outcome.tree().map(|tree| tree.id);
        let was_rejected = match self.version() {
            Version::V1 => false,
            Version::V2 => self.rounds.rejected(node).iter().any(|(rejected, _)| Some(*rejected) == tree),
        };
        if let Some(check) = outcome.check().filter(|check| !check.passed()) {
            self.checks.on_failure(node, check.tree);
        }
        self.ledger.on_finish(node, self.held(node), outcome.usage());
        self.note_attempt(node, &outcome);
        self.attempts.on_finish(node, outcome, self.now());
        match (error, effect) {
            (Some(failure), _) => self.after_failure(node, failure, Duration::from_millis(asked_wait)),
            (None, Some(EffectReport::Proposed(offer))) => self.propose(node, offer),
            (None, Some(EffectReport::Unknown { reason, .. })) => self.after_unknown_write(node, reason),
            (None, Some(EffectReport::Refused { reason, .. })) => self.fail(node, Failure::new(Code::Refused, reason)),
            _ if done && was_rejected => {
                self.fail(node, Failure::new(Code::ReviewFailed, "the reviewer has rejected this very tree before"));
            }
            _ if done => self.end(node, Phase::Done, None),
            _ => self.after_round(node),
        }
    }

    fn after_failure(&mut self, node: NodeIx, failure: Failure, asked_wait: Duration) {
        if self.must_stop(node) {
            return self.end_cancelled(node);
        }
        if self.expires_at(node).is_some_and(|end| end <= self.now()) {
            return self.expire(node);
        }
        let rules = RetryRules::of(self.version());
        let class = match (rules.class_of)(failure.code) {
            // It was the check's image. Another attempt would repeat work that may have been paid for.
            Class::Image if self.sealed(node).and_then(|outcome| outcome.workspace()?.sandbox.as_ref()).is_some() => {
                Class::Final
            }
            class => class,
        };
        // After its intent a node only re-reads, so nothing that stops it can make it fail, and `retries` has no say.
        let written = self.contracts.has_begun_write(node);
        let own = self.spec(node).retries.filter(|_| !written);
        match self.attempts.retry(node, &rules, class, own) {
            Some(wait) => {
                self.ready(node, wait.max(asked_wait.min(rules.longest_retry_after)));
                self.nodes.set_error(node, failure);
            }
            None if written => self.after_unknown_write(node, failure.message),
            None if matches!(class, Class::Loss | Class::Fault) => {
                let message = format!("{}; gave up after {} attempts", failure.message, self.attempts(node));
                self.fail(node, Failure::new(failure.code, message));
            }
            None => self.fail(node, failure),
        }
    }

    fn after_round(&mut self, node: NodeIx) {
        let work = self.spec(node).agent().cloned();
        let version = self.version();
        match self
            .attempts
            .sealed(node)
            .and_then(|outcome| self.rounds.on_open_gate(node, outcome, work.as_ref(), version))
        {
            Some(AfterRound::Fail(failure)) => self.fail(node, failure),
            Some(AfterRound::AnotherRound) => self.ready(node, Duration::ZERO),
            Some(AfterRound::WaitForAnswer) => self.wait(node, WaitReason::Question, None),
            Some(AfterRound::WaitForFix(failure)) => self.wait(node, WaitReason::Fix, Some(failure)),
            None => {}
        }
    }

    fn propose(&mut self, node: NodeIx, offer: Offer) {
        let requires_approval = offer.requires_approval;
        self.contracts.on_offer(node, offer, self.now());
        self.note_contract(node);
        if requires_approval {
            return self.wait(node, WaitReason::Approval, None);
        }
        self.note_approval(node, None);
        self.on_approval(node, None);
        self.ready(node, Duration::ZERO);
    }

    fn expire(&mut self, node: NodeIx) {
        self.fail(node, Failure::new(Code::Expired, "the contract ran out, and nothing was written"));
    }

    /// A write can be re-read only under its approved contract.
    fn lose_intent(&mut self, node: NodeIx, intent: Intent) {
        const NO_ATTEMPT: u32 = 0;
        if self.mandate(node).is_some() {
            return self.contracts.on_intent(node, intent, NO_ATTEMPT);
        }
        let why = "its write may have been made, and the database then lost the approval; Baton does not repeat it, \
                   so look at the target";
        self.fail(node, Failure::new(Code::WriteUnverified, why));
    }

    fn after_unknown_write(&mut self, node: NodeIx, reason: String) {
        let failure = Failure::new(Code::WriteUnverified, reason);
        match self.contracts.is_resolving(node) {
            true => self.fail(node, failure),
            false => self.wait(node, WaitReason::Unknown, Some(failure)),
        }
    }

    fn apply_ruling(&mut self, node: NodeIx, Ruling { verb, by, proof, message, .. }: Ruling) {
        match verb {
            Verb::Approve => {
                let approver = Approver { by, proof };
                self.note_approval(node, Some(&approver));
                self.on_approval(node, Some(approver));
            }
            Verb::Reject => {
                let comment = message.map(|text| format!(": {text}")).unwrap_or_default();
                return self.fail(node, Failure::new(Code::Rejected, format!("rejected by {by}{comment}")));
            }
            // A person cannot declare a write verified, only ask for the last re-read.
            Verb::Resolve => self.contracts.on_resolve(node),
            Verb::Fix | Verb::Answer => {
                let question = self.sealed(node).and_then(|outcome| outcome.handoff()?.document.question.clone());
                if let Some(text) = message {
                    self.rounds.on_note(node, Note { question, text });
                }
            }
        }
        self.ready(node, Duration::ZERO);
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

    fn expand(&mut self, node: NodeIx, items: &[String], records: Vec<Item>) {
        let name = self.name(node).clone();
        let instances = self.nodes.add(items.iter().map(|item| name.instance(item)), Some(node), self.now());
        self.attempts.grow(self.nodes.len());
        if draws_on_budget(self.spec(node)) {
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
    fn update_parent(&mut self, node: NodeIx) {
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

    fn items_not_done(&self, node: NodeIx) -> Vec<NodeId> {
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
                    Some(_) => self.nodes.touch(instance),
                    None => self.enter(instance, Phase::Skipped, Some(why.clone())),
                }
            }
        }
    }

    /// A cancel ends every pending node at once, so there is no dependent to tell.
    pub(super) fn end_cancelled(&mut self, node: NodeIx) {
        self.enter(node, Phase::Cancelled, Some(Failure::new(Code::Cancelled, "the run was cancelled")));
    }

    fn ready(&mut self, node: NodeIx, wait: Duration) {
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

    fn wait(&mut self, node: NodeIx, reason: WaitReason, error: Option<Failure>) {
        match self.must_stop(node) {
            true => self.end_cancelled(node),
            false => self.enter(node, Phase::Waiting(reason), error),
        }
    }

    fn fail(&mut self, node: NodeIx, failure: Failure) {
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

    fn tell_dependents(&mut self, node: NodeIx) {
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
            self.skip_as_needless(node, format!("{} failed, which is allowed", self.name(dependency)).into());
        } else if *self.phase(dependency) == Phase::Skipped {
            self.enter(node, Phase::Skipped, self.error(dependency).cloned());
        } else {
            let why = Failure::new(Code::DependencyFailed, format!("node {} failed", self.name(dependency)));
            self.enter(node, Phase::Skipped, Some(why));
        }
    }

    /// There is nothing for the node to do, and the run can still succeed.
    fn skip_as_needless(&mut self, node: NodeIx, why: Arc<str>) {
        self.enter(node, Phase::Skipped, None);
        self.nodes.set_needless(node, why);
        self.note_needless(node);
    }

    fn after_dependencies(&mut self, node: NodeIx) {
        if let Some(why) = self.unmet_condition(node) {
            return self.skip_as_needless(node, why.into());
        }
        if let (Node { work: Work::Effect(effect), base: Some(from), .. }, Some(tree)) =
            (self.spec(node), self.pushed_tree(node))
        {
            if effect.skip_unchanged && tree == self.source().tree {
                self.note_skipped_push(node);
                return self.skip_as_needless(node, "there was no change to push".into());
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
        if has_ended && draws_on_budget(self.spec(node)) {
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
