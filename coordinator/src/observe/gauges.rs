//! The gauges. Only a leader has them: a standby's zero would read as an empty backlog.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use baton_backends::telemetry::{GaugeValue, KeyValue, gauge};
use baton_proto::{Pool, api::WaitReason};
use tokio::time::Instant;

use crate::{
    engine::{Gauge, GaugeChanges, Load},
    mode::Mode,
};

/// A plan may name any pool. Past this many, idle pools are forgotten and the smallest are summed.
const MOST_POOLS: usize = 500;
/// No pool can have this name.
const OTHER_POOLS: &str = "(other)";
const REASONS: [WaitReason; 4] = [WaitReason::Approval, WaitReason::Fix, WaitReason::Question, WaitReason::Unknown];
const HOLDS: [(&str, Load); 3] =
    [("lock", Load::HeldByLock), ("budget", Load::HeldByBudget), ("backoff", Load::HeldByBackoff)];

#[derive(Default)]
pub struct Gauges {
    /// `None` between terms.
    term: Mutex<Option<TermGauges>>,
    pub anchors_failing: AtomicBool,
    pub triggers_failing: AtomicU64,
}

#[derive(Default)]
struct TermGauges {
    /// A leader that is paused or cut off cannot know after this time that it still leads.
    safe_until: Option<Instant>,
    fleet: BTreeMap<Gauge, i64>,
    /// An idle pool stays, so that an autoscaler reads a zero.
    pools: HashMap<Pool, Loads>,
}

/// Indexed by [`Load`].
type Loads = [i64; Load::Slots as usize + 1];

impl Gauges {
    pub fn new(mode: Mode) -> Arc<Self> {
        let gauges = Arc::new(Self::default());
        if mode == Mode::ReadOnly {
            return gauges;
        }
        gauge("baton.leader", "Whether this coordinator leads", &gauges, |it| vec![(Vec::new(), it.leads().into())]);
        gauge("baton.anchors.failing", "Whether an ended run could not be anchored", &gauges, |it| {
            Vec::from_iter(it.read(|_| (Vec::new(), it.anchors_failing.load(Ordering::Relaxed).into())))
        });
        gauge("baton.triggers.failing", "Triggers that keep failing, or have stopped by themselves", &gauges, |it| {
            Vec::from_iter(it.read(|_| (Vec::new(), it.triggers_failing.load(Ordering::Relaxed))))
        });
        let leaders = |name, about, read: fn(&TermGauges) -> Vec<GaugeValue>| {
            gauge(name, about, &gauges, move |gauges| gauges.read(read).unwrap_or_default());
        };
        leaders("baton.runs.open", "Runs that have not ended, children too", |term| {
            vec![(Vec::new(), term.get(&Gauge::Runs))]
        });
        leaders("baton.workers", "Workers heard from lately", |term| vec![(Vec::new(), term.get(&Gauge::Workers))]);
        leaders("baton.nodes.waiting", "Nodes that wait for a person, by reason", |term| {
            let label = |reason: WaitReason| vec![KeyValue::new("reason", reason.to_string())];
            REASONS.map(|reason| (label(reason), term.get(&Gauge::Waiting(reason)))).into()
        });
        leaders("baton.pool.backlog", "Ready nodes that lack only a slot", |term| term.by_pool(Load::Backlog));
        leaders("baton.pool.running", "Attempts that are running", |term| term.by_pool(Load::Running));
        leaders("baton.pool.slots", "The slots of the pool's workers", |term| term.by_pool(Load::Slots));
        leaders("baton.pool.held", "Ready nodes that a slot would not start, by cause", |term| {
            let held = |(cause, load): (&'static str, Load)| {
                term.by_pool(load).into_iter().map(move |(mut labels, count)| {
                    labels.push(KeyValue::new("cause", cause));
                    (labels, count)
                })
            };
            HOLDS.into_iter().flat_map(held).collect()
        });
        gauges
    }

    pub(super) fn apply(&self, changes: GaugeChanges, safe_until: Option<Instant>) {
        let mut term = self.lock();
        let term =
            term.get_or_insert_with(|| TermGauges { pools: [Default::default()].into(), ..TermGauges::default() });
        term.safe_until = safe_until;
        for (level, by) in changes.0 {
            let Gauge::Pool(pool, load) = level else {
                *term.fleet.entry(level).or_default() += by;
                continue;
            };
            let is_crowded = term.pools.len() > MOST_POOLS;
            let loads = term.pools.entry(pool.clone()).or_default();
            loads[load as usize] += by;
            if is_crowded && *loads == Loads::default() {
                term.pools.remove(&pool);
            }
        }
    }

    pub(super) fn clear(&self) {
        *self.lock() = None;
    }

    pub(super) fn leads(&self) -> bool {
        self.read(|_| ()).is_some()
    }

    fn read<T>(&self, read: impl FnOnce(&TermGauges) -> T) -> Option<T> {
        self.lock().as_ref().filter(|term| term.safe_until.is_none_or(|end| Instant::now() < end)).map(read)
    }

    fn lock(&self) -> MutexGuard<'_, Option<TermGauges>> {
        self.term.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl TermGauges {
    fn get(&self, level: &Gauge) -> u64 {
        self.fleet.get(level).map_or(0, |count| count.unsigned_abs())
    }

    fn by_pool(&self, load: Load) -> Vec<GaugeValue> {
        let reading = |pool: &str, count: i64| (vec![KeyValue::new("pool", pool.to_owned())], count.unsigned_abs());
        let mut pools: Vec<_> = self.pools.iter().collect();
        // Pools with workers come first, then those with the most work.
        pools.sort_by_key(|(pool, loads)| (-loads[Load::Slots as usize], -loads[Load::Backlog as usize], *pool));
        let rest = pools.split_off(pools.len().min(MOST_POOLS));
        let rest = (!rest.is_empty()).then(|| reading(OTHER_POOLS, rest.iter().map(|(_, it)| it[load as usize]).sum()));
        pools.into_iter().map(|(pool, loads)| reading(pool.as_str(), loads[load as usize])).chain(rest).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn backlogs(pools: usize, by: i64) -> GaugeChanges {
        GaugeChanges((0..pools).map(|n| (Gauge::Pool(format!("p{n}").parse().unwrap(), Load::Backlog), by)).collect())
    }

    #[test]
    fn pools_past_the_limit_are_summed_and_then_forgotten() {
        let gauges = Gauges::default();
        gauges.apply(backlogs(3 * MOST_POOLS, 2), None);
        let readings = gauges.read(|term| term.by_pool(Load::Backlog)).unwrap();
        assert_eq!(readings.len(), MOST_POOLS + 1);
        assert_eq!(readings.iter().map(|(_, count)| count).sum::<u64>(), 6 * MOST_POOLS as u64);
        gauges.apply(backlogs(3 * MOST_POOLS, -2), None);
        assert_eq!(gauges.read(|term| term.pools.len()), Some(MOST_POOLS));
    }

    #[test]
    fn a_leader_that_could_have_been_replaced_reports_nothing() {
        let gauges = Gauges::default();
        gauges.apply(backlogs(1, 1), Some(Instant::now()));
        assert!(!gauges.leads() && gauges.read(|term| term.by_pool(Load::Backlog)).is_none());
    }
}
