//! A worker's side of leases: when to renew, and which attempts may start or must stop. The caller supplies the time.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use crate::{AttemptId, Code, Failure, RunId, message::Stop};

/// A time on a monotonic clock, from any origin.
pub type Moment = Duration;

/// How long the work of an attempt that holds a lock may go on with no sign of its worker. A worker can freeze at any
/// time before it would stop the attempt, so this and the ending of the work must fit in the lease's last third.
pub fn longest_unwatched(lease: Duration) -> Duration {
    lease / 4
}

/// How many ended attempts a worker knows again.
const REMEMBERED_ATTEMPTS: usize = 4096;

pub struct Leases {
    lease: Duration,
    held: BTreeMap<AttemptId, Lease>,
    ended: VecDeque<AttemptId>,
    renew_at: Moment,
    /// When the coordinator last asked for a renewal.
    requested_at: Option<Moment>,
    leaving: bool,
}

struct Lease {
    holds_lock: bool,
    state: LeaseState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum LeaseState {
    /// The claim took so long that the lease may be over. The attempt starts once a renewal confirms the lease.
    Unconfirmed,
    Running {
        safe_until: Moment,
    },
    Stopped,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LeaseAction {
    Start,
    Stop(Halt),
}

/// Why an attempt is stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Halt {
    Cancelled,
    /// The attempt is no longer this worker's.
    Fenced,
    /// The attempt holds a lock, and its lease is near its end.
    Lapsed,
    /// The worker is leaving.
    Interrupted,
    /// The database lost an attempt that this worker ran, and gave its number again. The first one's seal may yet
    /// arrive, end the second and free its locks.
    NumberReused,
}

impl From<Halt> for Failure {
    fn from(halt: Halt) -> Self {
        let (code, message) = match halt {
            Halt::Cancelled => (Code::Cancelled, "the run was cancelled"),
            Halt::Fenced => (Code::WorkerLost, "the coordinator took the attempt from this worker"),
            Halt::Lapsed => (
                Code::WorkerFault,
                "no coordinator answered, so the worker stopped the attempt before its locks could pass to another; \
                 check the coordinator and the bus",
            ),
            Halt::Interrupted => (Code::Interrupted, "the worker was stopped, and handed the node back"),
            Halt::NumberReused => (
                Code::Interrupted,
                "the database has lost an attempt of this number, so the worker handed the node back",
            ),
        };
        Failure::new(code, message)
    }
}

pub type LeaseActions = Vec<(AttemptId, LeaseAction)>;

/// A renewal on its way.
pub struct Renewal {
    sent: Moment,
    pub attempts: Vec<AttemptId>,
}

impl Leases {
    pub fn new(lease: Duration, now: Moment) -> Self {
        Self {
            lease,
            held: BTreeMap::new(),
            ended: VecDeque::new(),
            renew_at: now + lease / 6,
            requested_at: None,
            leaving: false,
        }
    }

    /// The time between renewals.
    pub fn period(&self) -> Duration {
        self.lease / 6
    }

    /// The last third of a lease is left for stopping, and for clocks that run at different rates.
    fn running_since(&self, sent: Moment) -> LeaseState {
        LeaseState::Running { safe_until: sent + self.lease * 2 / 3 }
    }

    /// `sent` is when the first claim with this nonce left that the coordinator may have seen.
    pub fn granted(&mut self, id: AttemptId, holds_lock: bool, sent: Moment, now: Moment) -> LeaseActions {
        let (state, action) = if self.leaving {
            (LeaseState::Stopped, Some(LeaseAction::Stop(Halt::Interrupted)))
        } else if holds_lock && self.ended.contains(&id) {
            (LeaseState::Stopped, Some(LeaseAction::Stop(Halt::NumberReused)))
        } else if now > sent + self.period() {
            (LeaseState::Unconfirmed, None)
        } else {
            (self.running_since(sent), Some(LeaseAction::Start))
        };
        // A call to renew that overtook the grant may have been about this attempt.
        if state == LeaseState::Unconfirmed || self.requested_at >= Some(sent) {
            self.renew_at = self.renew_at.min(now);
        }
        self.held.insert(id.clone(), Lease { holds_lock, state });
        action.map(|action| (id, action)).into_iter().collect()
    }

    /// The attempt's result is answered, or it has none to give.
    pub fn release(&mut self, id: &AttemptId) {
        if self.held.remove(id).is_some() {
            self.ended.push_front(id.clone());
            self.ended.truncate(REMEMBERED_ATTEMPTS);
        }
    }

    /// The coordinator asks for a renewal now, or the worker has news for it.
    pub fn renew_now(&mut self, now: Moment) {
        self.requested_at = Some(now);
        self.renew_at = self.renew_at.min(now);
    }

    pub fn renew_at(&self) -> Moment {
        self.renew_at
    }

    pub fn renew(&mut self, now: Moment) -> Renewal {
        self.renew_at = now + self.period();
        Renewal { sent: now, attempts: self.held.keys().cloned().collect() }
    }

    pub fn unanswered(&mut self, now: Moment) {
        self.renew_at = self.renew_at.min(now + self.period() / 5);
    }

    /// `lease` is the length that the coordinator gave at the latest enrolment.
    pub fn renewed(&mut self, renewal: Renewal, lease: Duration, stop: Vec<(AttemptId, Stop)>) -> LeaseActions {
        self.lease = lease;
        self.renew_at = self.renew_at.min(renewal.sent + self.period());
        let mut actions = LeaseActions::new();
        for (id, why) in stop {
            let Some(held) = self.held.get_mut(&id) else { continue };
            let was_stopped = std::mem::replace(&mut held.state, LeaseState::Stopped) == LeaseState::Stopped;
            match why {
                Stop::Fenced => actions.push((id, LeaseAction::Stop(Halt::Fenced))),
                Stop::Cancelled if !was_stopped => actions.push((id, LeaseAction::Stop(Halt::Cancelled))),
                Stop::Cancelled => {}
            }
        }
        let running = self.running_since(renewal.sent);
        for id in renewal.attempts {
            let Some(held) = self.held.get_mut(&id).filter(|held| held.state != LeaseState::Stopped) else { continue };
            if std::mem::replace(&mut held.state, running) == LeaseState::Unconfirmed {
                actions.push((id, LeaseAction::Start));
            }
        }
        actions
    }

    /// When [`Self::lapse`] next has something to stop, unless a renewal is answered first.
    pub fn lapse_at(&self) -> Option<Moment> {
        self.held.values().filter_map(Lease::must_stop_at).min()
    }

    /// Stops the attempts whose locks could soon be given to another.
    pub fn lapse(&mut self, now: Moment) -> LeaseActions {
        self.stop_where(Halt::Lapsed, |_, held| held.must_stop_at().is_some_and(|at| at <= now))
    }

    /// Hands back every attempt, and any that is granted later.
    pub fn leave(&mut self) -> LeaseActions {
        self.leaving = true;
        self.stop_where(Halt::Interrupted, |_, held| held.state != LeaseState::Stopped)
    }

    /// Hands back only this run's attempts.
    pub fn leave_run(&mut self, run: &RunId) -> LeaseActions {
        self.stop_where(Halt::Interrupted, |id, held| id.run.is_within(run) && held.state != LeaseState::Stopped)
    }

    fn stop_where(&mut self, why: Halt, due: impl Fn(&AttemptId, &Lease) -> bool) -> LeaseActions {
        let stop = |(id, held): (&AttemptId, &mut Lease)| {
            held.state = LeaseState::Stopped;
            (id.clone(), LeaseAction::Stop(why))
        };
        self.held.iter_mut().filter(|(id, held)| due(id, held)).map(stop).collect()
    }
}

impl Lease {
    fn must_stop_at(&self) -> Option<Moment> {
        match self.state {
            LeaseState::Running { safe_until } if self.holds_lock => Some(safe_until),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEASE: Duration = Duration::from_secs(30);

    fn at(seconds: u64) -> Moment {
        Duration::from_secs(seconds)
    }

    fn id(node: &str) -> AttemptId {
        AttemptId { run: "r".parse().unwrap(), node: node.parse().unwrap(), number: 1 }
    }

    #[test]
    fn only_an_attempt_with_a_lock_lapses_and_time_counts_from_sending() {
        let mut leases = Leases::new(LEASE, at(0));
        assert_eq!(leases.granted(id("free"), false, at(0), at(1)), [(id("free"), LeaseAction::Start)]);
        assert_eq!(leases.lapse_at(), None);
        leases.granted(id("locked"), true, at(1), at(4));
        assert_eq!(leases.lapse_at(), Some(at(21)));

        let renewal = leases.renew(at(5));
        assert_eq!(leases.lapse(at(20)), []);
        leases.renewed(renewal, LEASE, Vec::new());
        assert_eq!(leases.lapse(at(24)), []);
        assert_eq!(leases.lapse(at(25)), [(id("locked"), LeaseAction::Stop(Halt::Lapsed))]);
        assert_eq!(leases.lapse(at(9999)), []);
        assert_eq!(leases.renew(at(9999)).attempts, [id("free"), id("locked")]);
    }

    #[test]
    fn a_renewal_extends_only_the_attempts_that_it_named() {
        let mut leases = Leases::new(LEASE, at(0));
        let renewal = leases.renew(at(5));
        leases.granted(id("late"), true, at(3), at(6));
        leases.renewed(renewal, LEASE, Vec::new());
        assert_eq!(leases.lapse_at(), Some(at(23)));
    }

    #[test]
    fn a_slow_grant_starts_only_once_a_renewal_confirms_it() {
        let mut leases = Leases::new(LEASE, at(0));
        leases.renew(at(59));
        assert_eq!(leases.granted(id("kept"), true, at(0), at(60)), []);
        assert_eq!(leases.granted(id("lost"), true, at(0), at(60)), []);
        assert_eq!((leases.renew_at(), leases.lapse_at()), (at(60), None));
        let renewal = leases.renew(at(60));
        assert_eq!(
            leases.renewed(renewal, LEASE, vec![(id("lost"), Stop::Fenced)]),
            [(id("lost"), LeaseAction::Stop(Halt::Fenced)), (id("kept"), LeaseAction::Start)]
        );
    }

    #[test]
    fn renewals_come_each_sixth_and_sooner_when_requested_or_unanswered() {
        let mut leases = Leases::new(LEASE, at(0));
        assert_eq!(leases.renew_at(), at(5));
        leases.renew(at(5));
        leases.unanswered(at(5));
        assert_eq!(leases.renew_at(), at(6));
        let renewal = leases.renew(at(6));
        leases.renewed(renewal, at(12), Vec::new());
        assert_eq!(leases.renew_at(), at(8));

        leases.renew_now(at(7));
        assert_eq!(leases.renew_at(), at(7));
        leases.renew(at(7));
        leases.granted(id("overtaken"), false, at(6), at(8));
        assert_eq!(leases.renew_at(), at(8));
    }

    #[test]
    fn leaving_hands_back_later_grants_too_and_a_fence_still_counts() {
        let mut leases = Leases::new(LEASE, at(0));
        leases.granted(id("a"), false, at(0), at(0));
        assert_eq!(leases.leave(), [(id("a"), LeaseAction::Stop(Halt::Interrupted))]);
        assert_eq!(leases.granted(id("b"), false, at(0), at(0)), [(id("b"), LeaseAction::Stop(Halt::Interrupted))]);
        let renewal = leases.renew(at(1));
        let stop = vec![(id("a"), Stop::Cancelled), (id("b"), Stop::Fenced), (id("unknown"), Stop::Fenced)];
        assert_eq!(leases.renewed(renewal, LEASE, stop), [(id("b"), LeaseAction::Stop(Halt::Fenced))]);
    }

    #[test]
    fn an_attempt_with_a_lock_never_starts_under_the_number_of_an_earlier_one() {
        let mut leases = Leases::new(LEASE, at(0));
        for (node, holds_lock, again) in
            [("free", false, LeaseAction::Start), ("locked", true, LeaseAction::Stop(Halt::NumberReused))]
        {
            assert_eq!(leases.granted(id(node), false, at(1), at(1)), [(id(node), LeaseAction::Start)]);
            leases.release(&id(node));
            assert_eq!(leases.granted(id(node), holds_lock, at(2), at(2)), [(id(node), again)]);
        }
    }
}
