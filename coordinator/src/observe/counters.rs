//! The counters and histograms. Each label comes from a fixed list, or is the pool of an enrolled worker.

use baton_backends::telemetry::{Counter, Histogram, KeyValue};
use baton_proto::{Code, Gate, Usage, api::RunStatus, run::RunState};

use super::attempts::find_attempt;
use crate::engine::Fact;

const ENDS: [RunStatus; 3] = [RunStatus::Succeeded, RunStatus::Failed, RunStatus::Cancelled];
const GATES: [Gate; 9] = [
    Gate::Closed,
    Gate::NoHandoff,
    Gate::ReviewFailed,
    Gate::Unverified,
    Gate::VerifyFailed,
    Gate::Conflict,
    Gate::NoChange,
    Gate::OutsideWrites,
    Gate::BadList,
];
/// The errors that an operator, and not a plan's author, must act on. Their first occurrence must show in a rate.
const WATCHED: [Code; 9] = [
    Code::WorkerLost,
    Code::WorkerFault,
    Code::SandboxUnavailable,
    Code::RateLimited,
    Code::ModelAuth,
    Code::Budget,
    Code::SecretLeaked,
    Code::CorruptArtifact,
    Code::WriteUnverified,
];

pub(super) struct Counters {
    submitted: Counter,
    ended: Counter,
    children: Counter,
    attempts: Counter,
    lost: Counter,
    gates: Counter,
    requests: Counter,
    tokens: Counter,
    cost: Counter,
    run_times: Histogram,
    queue_times: Histogram,
    attempt_times: Histogram,
    person_times: Histogram,
    pub commits: Histogram,
    pub losses: Counter,
    pub refusals: Counter,
}

fn label(name: &'static str, value: impl ToString) -> [KeyValue; 1] {
    [KeyValue::new(name, value.to_string())]
}

impl Counters {
    /// The instruments belong to the process, so a later term goes on from the same values.
    pub fn new() -> Self {
        let counters = Self {
            submitted: Counter::new("baton.runs.submitted", "Runs submitted"),
            ended: Counter::new("baton.runs.ended", "Runs that ended, by status"),
            children: Counter::new("baton.children.ended", "Child runs that ended, by status"),
            attempts: Counter::new("baton.attempts", "Attempts that ended, by error code or ok"),
            lost: Counter::new("baton.leases.lost", "Attempts that were fenced before they gave a result"),
            gates: Counter::new("baton.gates", "Decisions of the gate on agents' work"),
            requests: Counter::new("baton.model.requests", "Requests to models, by whether the model has a price"),
            tokens: Counter::new("baton.model.tokens", "Tokens, by types that do not overlap"),
            cost: Counter::new("baton.model.cost.usd", "The cost of the requests that have a price"),
            run_times: Histogram::new("baton.run.duration", "From a run's submission to its end"),
            queue_times: Histogram::new("baton.queue.duration", "From a node being ready to its start"),
            attempt_times: Histogram::new("baton.attempt.duration", "From an attempt's start to its end"),
            person_times: Histogram::new("baton.wait.duration", "How long a node waited for a person"),
            commits: Histogram::new("baton.commit.duration", "One commit of events to the database"),
            losses: Counter::new("baton.commits.lost", "Times that the database was found to have lost commits"),
            refusals: Counter::new("baton.commits.refused", "Commits whose content the database refused"),
        };
        counters.submitted.add(0.0, &[]);
        counters.lost.add(0.0, &[]);
        counters.losses.add(0.0, &[]);
        counters.refusals.add(0.0, &[]);
        counters.attempts.add(0.0, &label("result", "ok"));
        WATCHED.iter().for_each(|code| counters.attempts.add(0.0, &label("result", code)));
        ENDS.iter().for_each(|status| counters.ended.add(0.0, &label("status", status)));
        ENDS.iter().for_each(|status| counters.children.add(0.0, &label("status", status)));
        GATES.iter().for_each(|gate| counters.gates.add(0.0, &label("gate", gate)));
        counters.charge(&Usage::default());
        counters
    }

    pub fn count(&self, state: &RunState, fact: &Fact) {
        // A family counts as one run, so that one failure is not counted again in each run above it.
        let is_child = state.started_by().is_some();
        match fact {
            Fact::Submitted if is_child => {}
            Fact::Ended(status) if is_child => self.children.add(1.0, &label("status", status)),
            Fact::Submitted => self.submitted.add(1.0, &[]),
            Fact::CommitsLost => self.losses.add(1.0, &[]),
            Fact::Started { node, attempt, ready_at } => {
                let Some(attempt) = find_attempt(state, *node, *attempt) else { return };
                self.queue_times.record(attempt.started_at.since(*ready_at), &label("pool", &state.spec(*node).pool));
            }
            Fact::Closed { node, attempt, error, gate, usage } => {
                let spec = state.spec(*node);
                self.attempts.add(1.0, &error.map_or_else(|| label("result", "ok"), |code| label("result", code)));
                if *error == Some(Code::WorkerLost) {
                    self.lost.add(1.0, &[]);
                }
                if let Some(gate) = gate.filter(|_| spec.agent().is_some()) {
                    self.gates.add(1.0, &label("gate", gate));
                }
                usage.iter().for_each(|usage| self.charge(usage));
                let took = find_attempt(state, *node, *attempt).and_then(|it| Some(it.ended_at?.since(it.started_at)));
                took.into_iter().for_each(|took| self.attempt_times.record(took, &label("kind", spec.work.kind())));
            }
            Fact::Waited { reason, from, to, .. } => {
                self.person_times.record(to.since(*from), &label("reason", reason))
            }
            Fact::Ended(status) => {
                let run = state.summary();
                self.ended.add(1.0, &label("status", status));
                run.ended_at.into_iter().for_each(|end| self.run_times.record(end.since(run.submitted_at), &[]));
            }
        }
    }

    fn charge(&self, usage: &Usage) {
        for (kind, tokens) in [
            ("input", usage.input_tokens),
            ("output", usage.output_tokens),
            ("cache_read", usage.cache_read_tokens),
            ("cache_write", usage.cache_write_tokens),
        ] {
            self.tokens.add(tokens as f64, &label("type", kind));
        }
        self.requests.add(usage.requests.saturating_sub(usage.unpriced_requests) as f64, &label("priced", true));
        self.requests.add(usage.unpriced_requests as f64, &label("priced", false));
        self.cost.add(usage.micro_usd as f64 / 1e6, &[]);
    }
}
