//! The virtual clock, the network, the faults and the people.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use baton_proto::{
    AttemptId, Blob, Pool, Time, WorkerKey,
    message::{Notice, Reply},
    plan::Plan,
};

use super::{
    Bug, Dice,
    abilities::Equipment,
    checks::{Broken, Checks},
    family_checks::FamilyChecks,
    leader::Leader,
    worker::{Call, Worker},
};
use crate::engine::{ChildRequest, ItemFile, MarkLookup, Tally};

/// Faults come until then. After it, every run must end.
const CALM: Time = Time(150_000);
/// A family takes longer, and its rerun is to meet faults too.
const CALM_FOR_FAMILY: Time = Time(300_000);
const END_OF_TIME: Time = Time(3_600_000);

pub fn has_family(seed: u64) -> bool {
    seed.is_multiple_of(4)
}

#[derive(Debug, Clone)]
pub enum Happening {
    Fault,
    Submit,
    /// A person looks in, and the reconciler does its round.
    Rounds,
    /// The engine's own deadline, or its restart.
    Wake,
    ItemsRead(ItemFile),
    /// With the term that asked, as have the next two.
    MarksRead(u64, MarkLookup),
    TallyStored(u64, Tally),
    ChildPrepared(u64, Box<ChildRequest>),
    Request(WorkerKey, Call),
    Reply(WorkerKey, Call, Reply),
    Nudge(WorkerKey),
    /// The worker's timers, and a look at the queue.
    Step(WorkerKey),
    /// A write reaches its target, perhaps long after it was sent.
    Lands(AttemptId),
}

pub struct World {
    pub dice: Dice,
    pub bug: Option<Bug>,
    pub now: Time,
    agenda: BTreeMap<(Time, u64), Happening>,
    planned: u64,
    pub leader: Leader,
    pub workers: BTreeMap<WorkerKey, Worker>,
    /// What each worker that there has ever been can do.
    pub equipment: BTreeMap<WorkerKey, Equipment>,
    /// Each notice with the time from which it may be delivered, or delivered again.
    pub queue: VecDeque<(Pool, Notice, Time)>,
    pub checks: Checks,
    pub submissions_left: u64,
    pub has_family: bool,
    pub family_checks: FamilyChecks,
    /// What the text of each child's plan reads as.
    pub child_plans: BTreeMap<Blob, Plan>,
    /// Until then the leader dies before each commit, and again after it.
    crashes_until: Time,
}

pub fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

impl World {
    pub fn new(seed: u64, bug: Option<Bug>) -> Self {
        let mut world = Self {
            dice: Dice(seed),
            bug,
            now: Time(0),
            agenda: BTreeMap::new(),
            planned: 0,
            leader: Leader::default(),
            workers: BTreeMap::new(),
            equipment: BTreeMap::new(),
            queue: VecDeque::new(),
            checks: Checks::default(),
            submissions_left: if has_family(seed) { 2 } else { 3 },
            has_family: has_family(seed),
            family_checks: FamilyChecks::default(),
            child_plans: BTreeMap::new(),
            crashes_until: Time(0),
        };
        (0..3).for_each(|_| world.add_worker());
        [Happening::Wake, Happening::Submit, Happening::Rounds, Happening::Fault]
            .into_iter()
            .for_each(|next| world.plan(0, next));
        world
    }

    pub fn crashing_at_every_commit(self) -> Self {
        Self { crashes_until: Time(END_OF_TIME.0 / 2), ..self }
    }

    pub fn crashes_at_every_commit(&self) -> bool {
        self.now < self.crashes_until
    }

    /// The kind of each event that was committed, or the first invariant that broke.
    pub fn run(mut self) -> Result<Vec<String>, Broken> {
        while self.submissions_left > 0 || !self.checks.all_ended() {
            let Some(((time, _), happening)) = self.agenda.pop_first().filter(|((time, _), _)| *time < END_OF_TIME)
            else {
                return Err(Broken(format!("a run never ended: {}", self.leader.unfinished_nodes())));
            };
            self.now = time;
            self.happen(happening)?;
        }
        // Writes that are still on their way count too.
        for happening in std::mem::take(&mut self.agenda).into_values() {
            if let Happening::Lands(id) = happening {
                self.checks.write_lands(&id)?;
            }
        }
        Ok(self.checks.kinds)
    }

    pub fn is_stormy(&self) -> bool {
        self.now < if self.has_family { CALM_FOR_FAMILY } else { CALM }
    }

    pub fn plan(&mut self, after: u64, happening: Happening) {
        self.planned += 1;
        self.agenda.insert((self.now.after(millis(after)), self.planned), happening);
    }

    /// Over the bus, which may lose, repeat and delay.
    pub fn send(&mut self, worker: WorkerKey, message: Happening) {
        if self.workers.get(&worker).is_some_and(|worker| worker.cut_off_until > self.now) || self.by_chance(25) {
            return;
        }
        for _ in 0..1 + u8::from(self.by_chance(25)) {
            let most = if self.by_chance(25) { 45_000 } else { 20 };
            let delay = 1 + self.dice.below(most);
            self.plan(delay, message.clone());
        }
    }

    pub fn by_chance(&mut self, odds: u64) -> bool {
        self.is_stormy() && self.dice.one_in(odds)
    }

    fn happen(&mut self, happening: Happening) -> Result<(), Broken> {
        let paused_until = match &happening {
            Happening::Reply(key, ..) | Happening::Nudge(key) | Happening::Step(key) => match self.workers.get(key) {
                Some(worker) => worker.paused_until,
                None => return Ok(()),
            },
            Happening::Fault | Happening::Lands(_) => Time(0),
            _ => self.leader.paused_until,
        };
        if paused_until > self.now {
            self.plan(paused_until.0 - self.now.0, happening);
            return Ok(());
        }
        match happening {
            Happening::Fault => self.fault(),
            Happening::Lands(id) => self.checks.write_lands(&id),
            Happening::Reply(key, call, reply) => self.work(key, |worker, world| worker.answered(world, call, reply)),
            Happening::Nudge(key) => self.work(key, Worker::nudged),
            Happening::Step(key) => self.work(key, |_, _| Ok(())),
            other => self.lead(other),
        }
    }

    fn fault(&mut self) -> Result<(), Broken> {
        let key = *self.workers.keys().nth(self.dice.below(3) as usize).expect("there are always three workers");
        let until = self.now.after(millis(self.dice.below(70_000)));
        match self.dice.below(9) {
            0 => {
                self.workers.remove(&key);
                self.add_worker();
            }
            1 => self
                .workers
                .get_mut(&key)
                .into_iter()
                .for_each(|worker| worker.paused_until = until.max(worker.paused_until)),
            2 => self.workers.get_mut(&key).into_iter().for_each(|worker| worker.cut_off_until = until),
            3 => self.leader.paused_until = until.max(self.leader.paused_until),
            4 => self.queue.clear(),
            5 => self.fail_over()?,
            6 => self.leader.skew = self.dice.below(3) * 2 * END_OF_TIME.0,
            _ => self.crash_leader(),
        }
        if self.is_stormy() {
            let after = self.dice.below(25_000);
            self.plan(after, Happening::Fault);
        }
        Ok(())
    }
}
