//! What the engine tells observers. It is part of the batch, so nothing is reported before it is committed.

use std::collections::{BTreeMap, HashMap};

use baton_proto::{
    Code, Gate, Pool, RunId, Time, Usage,
    api::{RunStatus, WaitReason},
    log::Event,
    run::{NodeIx, Phase, RunState},
};
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    node_key::NodeKey,
    schedule::{Placement, ReadyStage},
    workers::FleetGrowth,
};

#[derive(Debug, Default)]
pub struct Observations {
    pub facts: Vec<(RunId, Fact)>,
    pub changes: GaugeChanges,
}

/// Something that happened once. The run's state has the rest, as an attempt's history never changes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Fact {
    Submitted,
    Started { node: NodeIx, attempt: u32, ready_at: Time },
    Closed { node: NodeIx, attempt: u32, error: Option<Code>, gate: Option<Gate>, usage: Option<Box<Usage>> },
    Waited { node: NodeIx, attempts: u32, reason: WaitReason, from: Time, to: Time },
    Ended(RunStatus),
    CommitsLost,
}

/// A number that goes up and down.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gauge {
    Runs,
    Workers,
    Waiting(WaitReason),
    Pool(Pool, Load),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Load {
    /// Ready nodes that lack only a worker with a free slot, whether or not a notice is out.
    Backlog,
    HeldByLock,
    HeldByBudget,
    HeldByBackoff,
    Running,
    Slots,
}

impl Load {
    pub(super) fn of(placement: &Placement) -> Option<Self> {
        Some(match placement {
            Placement::Shortcut => return None,
            Placement::Backoff => Self::HeldByBackoff,
            Placement::Ready { stage: ReadyStage::HeldByLock(_), .. } => Self::HeldByLock,
            Placement::Ready { stage: ReadyStage::HeldByBudget, .. } => Self::HeldByBudget,
            Placement::Ready { .. } => Self::Backlog,
            Placement::Leased { .. } => Self::Running,
        })
    }
}

#[derive(Default, Serialize, ToSchema)]
pub struct PoolView {
    pub(super) pool: Pool,
    pub(super) workers: u64,
    /// A worker's slots count in each of its pools.
    pub(super) slots: u64,
    pub(super) running: u64,
    /// Ready nodes that lack only a slot on a worker that can run them.
    pub(super) backlog: u64,
    /// Ready nodes that a lock, the budget or a backoff holds back.
    pub(super) held: u64,
}

/// By how much gauges have moved. Reporting moves keeps the cost of a batch apart from the size of its runs.
#[derive(Debug, Default)]
pub struct GaugeChanges(pub BTreeMap<Gauge, i64>);

impl GaugeChanges {
    pub(super) fn add(&mut self, gauge: Gauge, by: i64) {
        *self.0.entry(gauge).or_default() += by;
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
                let node = state.find(node)?;
                let error = Some(Code::WorkerLost);
                Self::Closed { node, attempt: *attempt, error, gate: None, usage: None }
            }
            Event::Ended { status } => Self::Ended(*status),
            _ => return None,
        })
    }
}

/// Gathers the observations for the next batch.
#[derive(Debug, Default)]
pub(super) struct Reporter {
    next: Observations,
    /// The gauge that each node counts towards, and when the node entered its phase.
    counted: HashMap<NodeKey, (Gauge, Time)>,
}

impl Reporter {
    pub fn on_run_adopted(&mut self) {
        self.next.changes.add(Gauge::Runs, 1);
    }

    pub fn on_fact(&mut self, id: &RunId, fact: Fact) {
        if matches!(fact, Fact::Ended(_)) {
            self.next.changes.add(Gauge::Runs, -1);
        }
        self.next.facts.push((id.clone(), fact));
    }

    pub fn on_growth(&mut self, growth: FleetGrowth) {
        if growth.workers != 0 {
            self.next.changes.add(Gauge::Workers, growth.workers);
        }
        for (pool, by) in growth.slots {
            self.next.changes.add(Gauge::Pool(pool, Load::Slots), by);
        }
    }

    /// Counts the node where it now stands, and no longer where it stood.
    pub fn recount(&mut self, state: &RunState, key: &NodeKey, placement: Option<&Placement>) {
        let node = key.1;
        let gauge = match state.phase(node) {
            // The child's own nodes are counted.
            _ if state.child(node).is_some() => None,
            Phase::Waiting(reason) => Some(Gauge::Waiting(*reason)),
            _ => placement.and_then(Load::of).map(|load| Gauge::Pool(state.spec(node).pool.clone(), load)),
        };
        if self.counted.get(key).map(|(gauge, _)| gauge) == gauge.as_ref() {
            return;
        }
        if let Some((old, from)) = self.counted.remove(key) {
            if let Gauge::Waiting(reason) = old {
                let waited = Fact::Waited { node, attempts: state.attempts(node), reason, from, to: state.since(node) };
                self.next.facts.push((key.0.clone(), waited));
            }
            self.next.changes.add(old, -1);
        }
        if let Some(gauge) = gauge {
            self.next.changes.add(gauge.clone(), 1);
            self.counted.insert(key.clone(), (gauge, state.since(node)));
        }
    }

    pub fn take(&mut self) -> Observations {
        std::mem::take(&mut self.next)
    }
}
