//! The real engine, rules and worker's leases on a virtual clock, among lost, repeated and reordered messages, crashes,
//! pauses, lost commits and a wall clock that is set. The bus, the database and the sandboxes are models. One seed always gives one history.
//!
//! `SIMULATION_SEEDS=FROM..TO` picks the seeds. Every fourth has a family of runs, and then its rerun.

mod abilities;
mod checks;
mod children;
mod database;
mod family_checks;
mod family_plans;
mod leader;
mod plans;
mod worker;
mod world;

use world::World;

/// Faults put in on purpose, to show that the checks can fail.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Bug {
    /// A restarted engine does not derive its locks from the live attempts.
    LocksForgotten,
    /// A restarted engine gives live attempts no lease, so a dead worker's is never taken back.
    LeasesForgotten,
    /// Replies go out before their batch is committed.
    ReplyBeforeCommit,
    /// Nothing publishes lost notices again.
    NoReconciler,
    /// An attempt that settles a write makes it if the target does not show it.
    SettlingWrites,
    /// The leader takes every worker to be able to try any node.
    AbilitiesIgnored,
    /// The leader forgets a worker as soon as it falls silent, so no node waits for it to come back.
    SilentWorkersForgotten,
    /// A leader trusts the database alone to say which writes have begun.
    MarksIgnored,
    /// A leader that knows of lost commits grants locks at once.
    LostLocksIgnored,
    /// A run's clock follows the wall clock back.
    ClockFollowedBack,
    /// A child's first line is committed after its parent's word of it.
    ChildStoredLate,
    /// A child's first line is committed before its parent's word of it.
    ChildStoredEarly,
    /// An agent in a child gets more allowance without a grant from the runs above.
    GrantsIgnored,
}

/// SplitMix64. A generator of our own keeps a seed's history the same across upgrades.
struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) % bound
    }

    fn one_in(&mut self, odds: u64) -> bool {
        self.below(odds) == 0
    }
}

fn seeds() -> std::ops::Range<u64> {
    let seeds = std::env::var("SIMULATION_SEEDS").unwrap_or_else(|_| "0..300".into());
    let (from, to) = seeds.split_once("..").expect("SIMULATION_SEEDS is FROM..TO");
    from.parse().unwrap()..to.parse().unwrap()
}

#[test]
fn every_invariant_holds_and_every_kind_of_event_is_met() {
    let mut met = std::collections::BTreeMap::<String, u64>::new();
    for seed in seeds() {
        let kinds = World::new(seed, None).run().unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
        kinds.into_iter().for_each(|kind| *met.entry(kind).or_default() += 1);
    }
    println!("seeds {:?}: {met:?}", seeds());
    // Every event but `child_lost`, and both versions. Fewer would mean that the simulation has gone tame.
    assert!(met.len() == 25 + 2 || std::env::var("SIMULATION_SEEDS").is_ok(), "{met:?}");
}

#[test]
fn a_family_outlasts_a_crash_on_either_side_of_every_commit() {
    for seed in seeds().filter(|seed| seed.is_multiple_of(100)) {
        World::new(seed, None).crashing_at_every_commit().run().unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
    }
}

#[test]
fn the_late_seal_of_a_lost_attempt_frees_no_lock() {
    assert_eq!(World::new(406_383, None).run().err(), None);
}

#[test]
fn one_seed_gives_one_history() {
    for seed in [7, 8] {
        assert_eq!(World::new(seed, None).run(), World::new(seed, None).run());
    }
}

#[test]
fn planted_bugs_are_caught() {
    // The search for a rare bug begins near a seed that has shown it, which saves time.
    let bugs = [
        (Bug::LocksForgotten, "share the lock", 0),
        (Bug::LeasesForgotten, "never ended", 0),
        (Bug::ReplyBeforeCommit, "not committed", 0),
        (Bug::NoReconciler, "never ended", 400),
        (Bug::SettlingWrites, "written twice", 60),
        (Bug::AbilitiesIgnored, "cannot run it", 0),
        (Bug::SilentWorkersForgotten, "could run it lately", 60),
        (Bug::MarksIgnored, "written twice", 110),
        (Bug::LostLocksIgnored, "share the lock", 820),
        (Bug::ClockFollowedBack, "never ended", 0),
        (Bug::ChildStoredLate, "is lost", 0),
        (Bug::ChildStoredEarly, "is started twice", 0),
        (Bug::GrantsIgnored, "past its budget", 0),
    ];
    for (bug, symptom, first) in bugs {
        let needs_family = matches!(bug, Bug::ChildStoredLate | Bug::ChildStoredEarly | Bug::GrantsIgnored);
        let caught = (first..first + 5000).filter(|&seed| world::has_family(seed) == needs_family).find_map(|seed| {
            Some((seed, World::new(seed, Some(bug)).run().err().filter(|fault| fault.0.contains(symptom))?))
        });
        let (seed, fault) = caught.unwrap_or_else(|| panic!("{bug:?} was not caught"));
        println!("{bug:?}: seed {seed}: {fault}");
    }
}
