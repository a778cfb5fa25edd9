//! Counts a worker's faults, and decides when and for how long it rests. The caller supplies the time.
//!
//! A broken worker fails at once, and so would otherwise take every node and use up its attempts.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use baton_proto::{Code, Failure, leases::Moment, message::Rest};

/// One fault may be the node's doing, or chance.
const TOLERATED: u32 = 1;

const RESTS: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(1))
    .with_max_delay(Duration::from_secs(30))
    .without_max_times();

pub(super) struct FaultStreak {
    faults: u32,
    rests: ExponentialBackoff,
    /// When the latest rest ends, or ended.
    rest_ends: Moment,
}

/// What the end of an attempt means for its worker.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum RestChange {
    None,
    Begin(Rest),
    /// The worker has shown that it works.
    End,
}

impl FaultStreak {
    pub fn new() -> Self {
        Self { faults: 0, rests: RESTS.build(), rest_ends: Moment::ZERO }
    }

    pub fn on_attempt_ended(&mut self, error: Option<&Failure>, began: Moment, now: Moment) -> RestChange {
        let Some(fault) = error.filter(|error| error.code == Code::WorkerFault) else {
            let had_faults = self.faults > 0;
            *self = Self::new();
            return if had_faults { RestChange::End } else { RestChange::None };
        };
        self.faults = self.faults.saturating_add(1);
        // Attempts that were under way together fail together, and that earns one rest.
        if self.faults <= TOLERATED || began < self.rest_ends {
            return RestChange::None;
        }
        let rest = self.rests.next().unwrap_or_default();
        self.rest_ends = now + rest;
        RestChange::Begin(Rest { faults: self.faults, seconds: rest.as_secs(), error: fault.message.clone() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fault(streak: &mut FaultStreak, second: u64) -> Option<u64> {
        let now = Duration::from_secs(second);
        match streak.on_attempt_ended(Some(&Failure::new(Code::WorkerFault, "broken")), now, now) {
            RestChange::Begin(rest) => Some(rest.seconds),
            _ => None,
        }
    }

    #[test]
    fn rests_grow_to_a_bound_and_any_other_result_starts_them_over() {
        let mut streak = FaultStreak::new();
        let rests: Vec<_> = (0..8).map(|n| fault(&mut streak, n * 100).unwrap_or(0)).collect();
        assert_eq!(rests, [0, 1, 2, 4, 8, 16, 30, 30]);
        let own = Failure::new(Code::Exit, "1");
        assert_eq!(streak.on_attempt_ended(Some(&own), Moment::ZERO, Moment::ZERO), RestChange::End);
        assert_eq!([fault(&mut streak, 701), fault(&mut streak, 701)], [None, Some(1)]);
    }

    #[test]
    fn many_slots_that_fail_together_earn_one_short_rest() {
        let mut streak = FaultStreak::new();
        assert_eq!((0..64).filter_map(|_| fault(&mut streak, 5)).collect::<Vec<_>>(), [1]);
        assert_eq!(fault(&mut streak, 6), Some(2));
    }
}
