//! What follows from an attempt's start and end, and from a person's answer to it.

use std::time::Duration;

use super::{
    nodes::{Live, Needless, NodeIx, Phase},
    results::makes_done,
    retry::{Class, RetryRules},
    rounds::AfterRound,
    state::RunState,
};
use crate::{
    Approver, Code, EffectReport, Failure, Intent, Note, Offer, Outcome, RunId, Verb, Version, WaitReason,
    log::{Ruling, Start},
};

impl RunState {
    pub(super) fn start(&mut self, node: NodeIx, start: Start) {
        self.attempts.on_start(node, start.worker.clone(), self.now());
        self.ledger.reserve(start.allowance);
        // Its worker will ask for the lists. Those of an instance are there already.
        let shares_lists = start.manifest.lists.is_some() && self.parent(node).is_none();
        self.enter(node, Phase::Running(Box::new(Live { allowance: start.allowance, start })), None);
        if shares_lists {
            self.share_lists(node);
        }
    }

    pub(super) fn lose(&mut self, node: NodeIx, failure: Failure) {
        self.ledger.on_loss(node, self.held(node));
        self.attempts.on_loss(node, failure.clone(), self.now());
        self.after_failure(node, failure, Duration::ZERO);
    }

    pub(super) fn finish(&mut self, node: NodeIx, mut outcome: Box<Outcome>) {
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
            (None, Some(EffectReport::UpToDate { tip, .. })) => {
                self.note_skipped_push(node);
                self.skip_push(node, format!("its branch already has this very change, in commit {tip}"));
            }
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

    pub(super) fn supersede(&mut self, node: NodeIx, by: &RunId) {
        self.skip_push(node, format!("run {by} has a newer result for its branch"));
        self.note_needless(node);
    }

    /// The run can still succeed.
    fn skip_push(&mut self, node: NodeIx, why: String) {
        self.enter(node, Phase::Skipped, None);
        self.nodes.set_needless(node, Needless::because(why));
        self.tell_dependents(node);
    }

    pub(super) fn expire(&mut self, node: NodeIx) {
        self.fail(node, Failure::new(Code::Expired, "the contract ran out, and nothing was written"));
    }

    /// A write can be re-read only under its approved contract.
    pub(super) fn lose_intent(&mut self, node: NodeIx, intent: Intent) {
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

    pub(super) fn apply_ruling(&mut self, node: NodeIx, Ruling { verb, by, proof, message, .. }: Ruling) {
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
}
