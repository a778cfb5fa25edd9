//! What follows from a legal event. Work is proportional to the edges that the event touches.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{
    Graph, Live, NodeIx, NodeState, Phase, RunState, Violation,
    results::closes,
    rules::{broken, check_submission},
};
use crate::{
    Code, Digest, EffectReport, Failure, Intent, NodeId, Note, Outcome, Retry, Spend,
    api::{AttemptView, NodeStatus, Verb, WaitReason},
    log::{Event, Merkle, Record, Ruling, Start, VERSION},
    plan::Retries,
};

/// How often a node is started again after losing its worker.
const LOSSES: u32 = 5;
/// The same after a fault of the worker's services, or a provider's rate limit.
const FAULTS: Retries = Retries { count: 8, backoff_ms: 1000, max_backoff_ms: 60_000 };
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

impl RunState {
    pub(crate) fn begin(record: Record, line: &[u8]) -> Result<Self, Violation> {
        let Record { version: Some(VERSION), seq: 0, prev: None, at, event: Event::Submitted(submission) } = record
        else {
            return broken!("the log does not begin with a submission");
        };
        check_submission(&submission)?;
        let graph = Graph::new(&submission.plan)?;
        let size = submission.plan.nodes.len();
        let pending =
            |node| NodeState { open_dependencies: graph.dependencies(NodeIx(node)).len(), ..Default::default() };
        let mut state = Self {
            nodes: (0..size).map(pending).collect(),
            open_agents: submission.plan.nodes.values().filter(|node| node.agent().is_some()).count() as u64,
            submission: *submission,
            plan_digest: Digest::of(line),
            graph,
            instances: Default::default(),
            fanning_out: 0,
            stirred: BTreeSet::new(),
            forced: BTreeSet::new(),
            log: Merkle::default(),
            submitted_at: at,
            now: at,
            counts: BTreeMap::from([(NodeStatus::Pending, size as u64)]),
            spent: Spend::default(),
            reserved: Spend::default(),
            usage: None,
            fixture: false,
            cancelled: false,
            ended: None,
            changed: Vec::new(),
        };
        state.log.push(line);
        state.force_descendants()?;
        for node in state.nodes() {
            if state.nodes[node.0].open_dependencies == 0 {
                state.ready(node, Duration::ZERO);
            }
        }
        Ok(state)
    }

    /// Applies a record that [`Self::check`] let through.
    pub(crate) fn advance(&mut self, record: Record, leaf: Digest) {
        self.log.push_leaf(leaf);
        self.now = record.at;
        self.changed.clear();
        let index = |state: &Self, node: &NodeId| state.find(node).expect("the rules know the node");
        match record.event {
            Event::Submitted(_) => {}
            Event::Expanded { node, items, .. } => self.expand(index(self, &node), items),
            Event::Unexpanded { node, reason } => self.fail(index(self, &node), Failure::new(Code::BadItems, reason)),
            Event::Reused(reuse) => self.reuse(index(self, &reuse.node), &reuse),
            Event::Barred { node } => {
                let why = "an earlier run began this write, and its result does not hold here; a rerun never repeats an effect";
                self.fail(index(self, &node), Failure::new(Code::Refused, why));
            }
            Event::Started(start) => self.start(index(self, &start.node), *start),
            Event::Extended { node, allowance, .. } => {
                let node = index(self, &node);
                if let Phase::Running(live) = &mut self.nodes[node.0].phase {
                    self.reserved = self.reserved.minus(live.allowance.whole()).plus(allowance.whole());
                    live.allowance = allowance;
                }
            }
            Event::Intended { node, attempt, intent } => {
                let node = index(self, &node);
                if let Some(contract) = &mut self.nodes[node.0].contract {
                    *if intent == Intent::Write { &mut contract.write } else { &mut contract.record } = Some(attempt);
                }
            }
            Event::Finished { node, outcome, .. } => self.finish(index(self, &node), outcome),
            Event::Lost { node, reason, .. } => {
                let (node, failure) = (index(self, &node), Failure::new(Code::WorkerLost, reason));
                self.close_attempt(node, None, Some(&failure));
                self.after_failure(node, failure, Duration::ZERO);
            }
            Event::Exhausted { node } => {
                self.fail(
                    index(self, &node),
                    Failure::new(Code::Budget, "the budget was used up before it could start"),
                );
            }
            Event::Expired { node } => self.expire(index(self, &node)),
            Event::Decided(ruling) => self.obey(index(self, &ruling.node), *ruling),
            Event::Cancelled { .. } => self.cancel(),
            Event::Ended { status } => self.ended = Some(status),
        }
        while let Some(parent) = self.stirred.pop_first() {
            self.tend(parent);
        }
    }

    fn start(&mut self, node: NodeIx, start: Start) {
        let attempt =
            AttemptView { worker: start.worker.clone(), started_at: self.now, ended_at: None, error: None, log: None };
        // Most nodes have one attempt, and a run can have very many nodes.
        self.nodes[node.0].history.reserve_exact(1);
        self.nodes[node.0].history.push(attempt);
        self.reserved = self.reserved.plus(start.allowance.whole());
        self.enter(node, Phase::Running(Box::new(Live { allowance: start.allowance, start })), None);
    }

    /// Settles the live attempt's account. With no outcome, nobody knows what it used, so it is charged all that it held.
    fn close_attempt(&mut self, node: NodeIx, outcome: Option<&Outcome>, error: Option<&Failure>) {
        let held = self.live(node).map(|live| live.allowance.whole()).unwrap_or_default();
        let usage = outcome.and_then(|outcome| outcome.usage.as_deref());
        let spent = if outcome.is_some() { usage.map(|usage| usage.spend()).unwrap_or_default() } else { held };
        self.reserved = self.reserved.minus(held);
        self.spent = self.spent.plus(spent);
        let state = &mut self.nodes[node.0];
        state.spent = state.spent.plus(spent);
        if let Some(usage) = usage {
            self.usage.get_or_insert_default().add(usage);
            state.usage.get_or_insert_default().add(usage);
        }
        if let Some(attempt) = state.history.last_mut() {
            attempt.ended_at = Some(self.now);
            attempt.error = error.cloned();
            attempt.log = outcome.map(|outcome| outcome.log);
        }
    }

    fn finish(&mut self, node: NodeIx, outcome: Box<Outcome>) {
        self.close_attempt(node, Some(&outcome), outcome.error.as_ref());
        self.fixture |= outcome.fixture;
        let (error, report, wait) = (outcome.error.clone(), outcome.effect.clone(), outcome.retry_after_ms);
        let done = closes(self.spec(node), &outcome);
        self.nodes[node.0].sealed = Some(outcome);
        if let Some(failure) = error {
            return self.after_failure(node, failure, Duration::from_millis(wait.unwrap_or(0)));
        }
        match report.map(|report| *report) {
            Some(EffectReport::Proposed(offer)) => self.propose(node, offer),
            Some(EffectReport::Unknown { reason, .. }) => self.unknown(node, reason),
            _ if done => self.end(node, Phase::Done, None),
            _ => self.after_round(node),
        }
    }

    fn after_failure(&mut self, node: NodeIx, failure: Failure, asked_wait: Duration) {
        let (retries, written) = (self.spec(node).retries, self.intent_spent_by(node, Intent::Write).is_some());
        if self.must_stop(node) {
            return self.end_cancelled(node);
        }
        if self.expires_at(node).is_some_and(|end| end <= self.now) {
            return self.expire(node);
        }
        let state = &mut self.nodes[node.0];
        let again = |count: &mut u32, policy: Option<Retries>| {
            *count += 1;
            policy.filter(|policy| *count <= policy.count).map(|policy| policy.backoff(*count))
        };
        let wait = match failure.code.retry() {
            Retry::Free => Some(Duration::ZERO),
            _ if failure.code == Code::WorkerLost => {
                again(&mut state.losses, Some(Retries { count: LOSSES, backoff_ms: 0, max_backoff_ms: 0 }))
            }
            Retry::Apart => again(&mut state.faults, Some(FAULTS)),
            // After its intent, a node only ever re-reads, so whatever stopped it cannot make it fail.
            _ if written => None,
            Retry::Own => again(&mut state.own_failures, retries),
            Retry::Never => None,
        };
        match wait {
            Some(wait) => {
                self.ready(node, wait.max(asked_wait.min(LONGEST_RETRY_AFTER)));
                self.nodes[node.0].error = Some(failure);
            }
            None if written => self.unknown(node, failure.message),
            None if failure.code.retry() == Retry::Apart => {
                let message = format!("{}; gave up after {} attempts", failure.message, self.attempts(node));
                self.fail(node, Failure::new(failure.code, message));
            }
            None => self.fail(node, failure),
        }
    }

    fn obey(&mut self, node: NodeIx, ruling: Ruling) {
        let Ruling { verb, by, message, .. } = ruling;
        let state = &mut self.nodes[node.0];
        match verb {
            Verb::Approve => return self.approve(node, Some(by)),
            Verb::Reject => {
                let comment = message.map(|text| format!(": {text}")).unwrap_or_default();
                return self.fail(node, Failure::new(Code::Rejected, format!("rejected by {by}{comment}")));
            }
            // A person cannot declare a write verified, only ask for the last re-read.
            Verb::Resolve => state.contract.iter_mut().for_each(|contract| contract.resolving = true),
            Verb::Fix | Verb::Answer => {
                let handoff = state.sealed.as_ref().and_then(|outcome| outcome.handoff());
                let question = handoff.and_then(|handoff| handoff.document.question.clone());
                if let (Some(rounds), Some(text)) = (&mut state.rounds, message) {
                    rounds.next.notes.push(Note { question, text });
                }
            }
        }
        self.ready(node, Duration::ZERO);
    }

    fn cancel(&mut self) {
        self.cancelled = true;
        for node in self.nodes() {
            if self.phase(node).is_idle() && self.must_stop(node) {
                self.end_cancelled(node);
            }
        }
    }

    /// A cancel ends every pending node at once, so there is no dependent to tell.
    pub(super) fn end_cancelled(&mut self, node: NodeIx) {
        self.enter(node, Phase::Cancelled, Some(Failure::new(Code::Cancelled, "the run was cancelled")));
    }

    pub(super) fn ready(&mut self, node: NodeIx, wait: Duration) {
        // An instance gave up its place when it began to wait for a person, and must wait its turn for another.
        if let (Phase::Waiting(_), Some(parent)) = (self.phase(node), self.parent(node)) {
            self.nodes[parent.0].fan_out.iter_mut().for_each(|fan_out| fan_out.queue.push_front(node));
            return self.enter(node, Phase::Pending, None);
        }
        match self.must_stop(node) {
            true => self.end_cancelled(node),
            false => self.enter(node, Phase::Ready { not_before: self.now.after(wait) }, None),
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
        self.enter(node, phase, error);
        let mut ended = vec![node];
        while let Some(node) = ended.pop() {
            for edge in 0..self.graph.dependents(node).len() {
                let dependent = self.graph.dependents(node)[edge];
                if *self.phase(dependent) == Phase::Pending && self.follow(node, dependent) {
                    ended.push(dependent);
                }
            }
        }
    }

    /// Tells a pending node that a dependency has ended, and says whether that ended it too.
    fn follow(&mut self, dependency: NodeIx, node: NodeIx) -> bool {
        let skipped = match self.phase(dependency) {
            Phase::Done => None,
            Phase::Skipped => self.nodes[dependency.0].error.clone(),
            _ => Some(Failure::new(Code::DependencyFailed, format!("node {} failed", self.name(dependency)))),
        };
        if skipped.is_some() {
            self.enter(node, Phase::Skipped, skipped);
            return true;
        }
        if let Some(theirs) = self.nodes[dependency.0].left_out.clone() {
            let ours = self.nodes[node.0].left_out.get_or_insert_with(|| theirs.clone());
            if !Arc::ptr_eq(ours, &theirs) {
                Arc::make_mut(ours).extend(theirs.iter().cloned());
            }
        }
        self.nodes[node.0].open_dependencies -= 1;
        if self.nodes[node.0].open_dependencies > 0 {
            return false;
        }
        let unbound = self.bindings(node).and_then(|_| self.item_file(node)).err();
        let failed = unbound.is_some();
        if failed {
            self.enter(node, Phase::Failed, unbound)
        } else {
            self.ready(node, Duration::ZERO)
        }
        failed
    }

    pub(super) fn enter(&mut self, node: NodeIx, phase: Phase, error: Option<Failure>) {
        let (from, to) = (self.phase(node).status(), phase.status());
        if to.has_ended() && self.spec(node).agent().is_some() {
            self.open_agents -= 1;
        }
        recount(&mut self.counts, from, to);
        self.fanning_out += u64::from(phase == Phase::FanningOut);
        self.fanning_out -= u64::from(*self.phase(node) == Phase::FanningOut);
        if let Some(parent) = self.parent(node) {
            self.nodes[parent.0].fan_out.iter_mut().for_each(|fan_out| recount(&mut fan_out.counts, from, to));
            self.stirred.insert(parent);
            self.changed.push(parent);
        }
        let state = &mut self.nodes[node.0];
        (state.phase, state.since, state.error) = (phase, self.now, error);
        self.changed.push(node);
    }
}

/// A status that no node has is not in the map.
fn recount(counts: &mut BTreeMap<NodeStatus, u64>, from: NodeStatus, to: NodeStatus) {
    if let Some(count) = counts.remove(&from).filter(|&count| count > 1) {
        counts.insert(from, count - 1);
    }
    *counts.entry(to).or_default() += 1;
}
