//! What the engine tells observers. It rides in the batch, so nothing is reported before it is committed.

use std::collections::BTreeMap;

use baton_proto::{
    Code, Gate, Pool, RunId, Time, Usage,
    api::{RunStatus, WaitReason},
    log::Event,
    run::{NodeIx, Phase, RunState},
};

use super::{At, Engine, schedule::Place};

#[derive(Debug, Default)]
pub struct Report {
    pub facts: Vec<(RunId, Fact)>,
    pub changes: Changes,
}

/// Something that happened once. The run's state has the rest, as an attempt's history never changes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Fact {
    Submitted,
    Started { node: NodeIx, attempt: u32, ready_at: Time },
    Closed { node: NodeIx, attempt: u32, error: Option<Code>, gate: Option<Gate>, usage: Option<Box<Usage>> },
    Waited { node: NodeIx, attempts: u32, reason: WaitReason, from: Time, to: Time },
    Ended(RunStatus),
}

/// A number that goes up and down.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Runs,
    Workers,
    Waiting(WaitReason),
    Pool(Pool, Load),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Load {
    /// Ready nodes that lack only a slot, whether or not a notice is out.
    Backlog,
    HeldByLock,
    HeldByBudget,
    HeldByBackoff,
    Running,
    Slots,
}

/// By how much levels have moved. Reporting moves keeps the cost of a batch apart from the size of its runs.
#[derive(Debug, Default)]
pub struct Changes(pub BTreeMap<Level, i64>);

impl Changes {
    pub(super) fn add(&mut self, level: Level, by: i64) {
        *self.0.entry(level).or_default() += by;
    }
}

impl Fact {
    /// `state` has not seen the event yet.
    pub(super) fn of(event: &Event, state: &RunState) -> Option<Self> {
        Some(match event {
            Event::Started(start) => {
                let node = state.find(&start.node)?;
                let Phase::Ready { not_before } = state.phase(node) else { return None };
                Self::Started { node, attempt: start.attempt, ready_at: state.since(node).max(*not_before) }
            }
            Event::Finished { node, attempt, outcome, .. } => Self::Closed {
                node: state.find(node)?,
                attempt: *attempt,
                error: outcome.error.as_ref().map(|error| error.code),
                gate: outcome.gate(),
                usage: outcome.usage().map(Box::new),
            },
            Event::Lost { node, attempt, .. } => {
                let (node, error) = (state.find(node)?, Some(Code::WorkerLost));
                Self::Closed { node, attempt: *attempt, error, gate: None, usage: None }
            }
            Event::Ended { status } => Self::Ended(*status),
            _ => return None,
        })
    }
}

impl Engine {
    pub(super) fn note(&mut self, id: &RunId, fact: Fact) {
        if matches!(fact, Fact::Ended(_)) {
            self.batch.report.changes.add(Level::Runs, -1);
        }
        self.batch.report.facts.push((id.clone(), fact));
    }

    /// Counts the node where it now stands, and no longer where it stood.
    pub(super) fn recount(&mut self, (id, node): &At) {
        let Some(run) = self.runs.get_mut(id) else { return };
        let (state, node, report) = (&run.state, *node, &mut self.batch.report);
        let load = |load| Some(Level::Pool(state.spec(node).pool.clone(), load));
        let level = match (state.phase(node), run.slots.get(&node).map(|slot| &slot.place)) {
            (Phase::Waiting(reason), _) => Some(Level::Waiting(*reason)),
            (_, Some(Place::Queued | Place::Noticed)) => load(Load::Backlog),
            (_, Some(Place::HeldByLock(_))) => load(Load::HeldByLock),
            (_, Some(Place::HeldByBudget)) => load(Load::HeldByBudget),
            (Phase::Ready { .. }, Some(Place::Parked)) => load(Load::HeldByBackoff),
            (_, Some(Place::Leased { .. })) => load(Load::Running),
            _ => None,
        };
        if run.counted.get(&node).map(|(level, _)| level) == level.as_ref() {
            return;
        }
        if let Some((old, from)) = run.counted.remove(&node) {
            if let Level::Waiting(reason) = old {
                let (attempts, to) = (state.attempts(node), state.since(node));
                report.facts.push((id.clone(), Fact::Waited { node, attempts, reason, from, to }));
            }
            report.changes.add(old, -1);
        }
        if let Some(level) = level {
            report.changes.add(level.clone(), 1);
            run.counted.insert(node, (level, state.since(node)));
        }
    }
}
