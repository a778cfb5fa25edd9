//! A worker with one slot: the real lease bookkeeping, and a model of the rest.

use std::rc::Rc;

use baton_proto::{
    leases::{Halt, LeaseAction, LeaseActions, Leases, Renewal},
    message::{Directions, Notice, Reply, Request, WorkerInfo},
    *,
};

use super::{
    Bug,
    abilities::Equipment,
    checks::Broken,
    plans,
    world::{Happening, World, millis},
};
use crate::engine::tests::LEASE;

const PATIENCE: u64 = 3000;
/// What an agent's request to its model costs.
pub const REQUEST: Spend = Spend { tokens: 30, micro_usd: 3 };

#[derive(Debug, Clone)]
pub enum Message {
    Enrol(WorkerInfo),
    Request(Request),
    Finish(Rc<Task>, Box<Outcome>),
}

/// A reply counts only for the very call that it answers.
#[derive(Debug, Clone)]
pub struct Call {
    number: u64,
    pub failovers: u64,
    pub message: Message,
}

enum Slot {
    Free,
    Claiming {
        notice: Notice,
        first_sent: Time,
    },
    /// The grant was slow, and a renewal must confirm it.
    Doubting,
    Working {
        until: Time,
    },
    /// For more allowance, or for leave to write.
    Asking,
    /// The write is sent, and the re-read comes then.
    Writing {
        until: Time,
    },
    Delivering,
}

pub struct Worker {
    key: WorkerKey,
    /// From the latest renewal.
    directions: Directions,
    pub paused_until: Time,
    pub cut_off_until: Time,
    leases: Leases,
    slot: Slot,
    task: Option<Rc<Task>>,
    allowance: Amount,
    used: Spend,
    calls: u64,
    /// The slot's call, which is sent again until it is answered.
    open: Option<(Call, Time)>,
    renewal: Option<(u64, Renewal, Time)>,
    step_at: Time,
}

impl World {
    pub fn add_worker(&mut self) {
        let key = WorkerKey(Digest::of(&self.dice.below(u64::MAX).to_be_bytes()).0);
        let mut equipment = Equipment::random(&mut self.dice);
        // With only older workers, a family's nodes would rightly wait for an upgrade for ever.
        equipment.declares |= self.has_family;
        self.equipment.insert(key, equipment);
        let worker = Worker {
            key,
            directions: Directions::default(),
            paused_until: Time(0),
            cut_off_until: Time(0),
            leases: Leases::new(LEASE, millis(self.now.0)),
            slot: Slot::Free,
            task: None,
            allowance: Amount::default(),
            used: Spend::default(),
            calls: 0,
            open: None,
            renewal: None,
            step_at: Time(0),
        };
        self.workers.insert(key, worker);
        self.plan(0, Happening::Step(key));
    }

    pub fn work(
        &mut self,
        key: WorkerKey,
        first: impl FnOnce(&mut Worker, &mut World) -> Result<(), Broken>,
    ) -> Result<(), Broken> {
        let Some(mut worker) = self.workers.remove(&key) else { return Ok(()) };
        first(&mut worker, self)?;
        worker.step(self)?;
        // A paused worker's sandbox ends by itself, when its guest hears nothing.
        let others = self.workers.values().filter(|other| other.paused_until < self.now).filter_map(Worker::executing);
        let others = others.filter(|_| self.leader.locks_unchecked_until <= self.now);
        for (ours, theirs) in others.filter_map(|theirs| Some((worker.executing()?, theirs))) {
            if let Some(lock) = ours.manifest.locks.iter().find(|lock| theirs.manifest.locks.contains(lock)) {
                return Err(Broken(format!("{} and {} share the lock {lock}, and overlap", ours.id, theirs.id)));
            }
        }
        self.workers.insert(key, worker);
        Ok(())
    }
}

impl Worker {
    fn executing(&self) -> Option<&Task> {
        self.task.as_deref().filter(|_| matches!(self.slot, Slot::Working { .. } | Slot::Asking | Slot::Writing { .. }))
    }

    fn send(&mut self, world: &mut World, message: Message) -> Call {
        self.calls += 1;
        let call = Call { number: self.calls, failovers: world.leader.database.failovers, message };
        if self.cut_off_until <= world.now {
            world.send(self.key, Happening::Request(self.key, call.clone()));
        }
        call
    }

    fn insist(&mut self, world: &mut World, slot: Slot, message: Message) {
        (self.slot, self.open) = (slot, Some((self.send(world, message), world.now.after(millis(PATIENCE)))));
    }

    pub fn nudged(&mut self, world: &mut World) -> Result<(), Broken> {
        self.leases.renew_now(millis(world.now.0));
        Ok(())
    }

    fn step(&mut self, world: &mut World) -> Result<(), Broken> {
        let (now, moment) = (world.now, millis(world.now.0));
        let orders = self.leases.lapse(moment);
        self.obey(world, orders)?;
        if self.renewal.take_if(|(.., patience)| *patience <= now).is_some() {
            self.leases.unanswered(moment);
        }
        if self.renewal.is_none() && self.leases.renew_at() <= moment {
            let renewal = self.leases.renew(moment);
            let call =
                self.send(world, Message::Request(Request::Renew { attempts: renewal.attempts.clone(), status: None }));
            self.renewal = Some((call.number, renewal, now.after(millis(PATIENCE))));
        }
        if let Some((call, _)) = self.open.take_if(|(_, patience)| *patience <= now) {
            self.open = Some((self.send(world, call.message), now.after(millis(PATIENCE))));
        }
        match (&self.slot, self.task.clone()) {
            (Slot::Free, _) if self.cut_off_until <= now => self.take(world),
            (Slot::Working { until }, Some(task)) if *until <= now => self.go_on(world, &task),
            (Slot::Writing { until }, Some(task)) if *until <= now => self.re_read(world, &task),
            _ => {}
        }
        let ends = match self.slot {
            Slot::Working { until } | Slot::Writing { until } => Some(until),
            _ => None,
        };
        let renews = self.renewal.as_ref().map_or(Time(0).after(self.leases.renew_at()), |(.., patience)| *patience);
        let timers = [
            ends,
            self.open.as_ref().map(|(_, patience)| *patience),
            self.leases.lapse_at().map(|at| Time(0).after(at)),
        ];
        let next = timers.into_iter().flatten().fold(renews, Time::min);
        if next < self.step_at || self.step_at <= now {
            self.step_at = next;
            world.plan(next.0.saturating_sub(now.0), Happening::Step(self.key));
        }
        Ok(())
    }

    fn take(&mut self, world: &mut World) {
        let Directions { offers, skip_queues } = &mut self.directions;
        let queued = || {
            // Another worker's pull may be ahead of this one's. Without that, the same worker would get every notice.
            if world.queue.is_empty() || world.dice.one_in(8) {
                return None;
            }
            let mut queue = world.queue.iter_mut();
            let (_, notice, due) = queue.find(|(pool, _, due)| *due <= world.now && !skip_queues.contains(pool))?;
            *due = world.now.after(millis(5000));
            Some(notice.clone())
        };
        let Some(notice) = offers.pop().or_else(queued) else { return };
        let nonce = Nonce(u128::from(self.calls).to_be_bytes());
        self.insist(
            world,
            Slot::Claiming { notice: notice.clone(), first_sent: world.now },
            Message::Request(Request::Claim { notice, nonce }),
        );
    }

    fn obey(&mut self, world: &mut World, orders: LeaseActions) -> Result<(), Broken> {
        for (id, order) in orders {
            let Some(task) = self.task.clone().filter(|task| task.id == id) else { continue };
            match order {
                LeaseAction::Start => {
                    world.checks.starts(&task)?;
                    let longest = if world.dice.one_in(5) { 60_000 } else { 6000 };
                    self.slot = Slot::Working { until: world.now.after(millis(world.dice.below(longest))) };
                }
                LeaseAction::Stop(Halt::Fenced) => self.release(),
                LeaseAction::Stop(_) if matches!(self.slot, Slot::Delivering) => {}
                LeaseAction::Stop(why) => self.deliver(world, task, plans::failure(why.into())),
            }
        }
        Ok(())
    }

    fn go_on(&mut self, world: &mut World, task: &Rc<Task>) {
        let attempt = task.id.clone();
        match task.manifest.step.as_deref() {
            _ if !world.equipment[&self.key].can_run(&task.node) => {
                self.deliver(world, task.clone(), plans::failure(Failure::new(Code::NotGranted, "it is missing")));
            }
            Some(Step::Write(_)) => {
                self.insist(world, Slot::Asking, Message::Request(Request::Intend { attempt, intent: Intent::Write }))
            }
            Some(Step::Settle(_)) => {
                if world.bug == Some(Bug::SettlingWrites) && !world.checks.is_written(&attempt) {
                    world.plan(0, Happening::Lands(attempt));
                }
                self.re_read(world, task);
            }
            _ if task.node.agent().is_some() && !world.dice.one_in(3) => {
                self.used = self.used.plus(REQUEST);
                self.slot = Slot::Working { until: world.now.after(millis(500)) };
                let used = self.used;
                if self.allowance.is_used_up(used) {
                    self.insist(world, Slot::Asking, Message::Request(Request::Extend { attempt, used }));
                }
            }
            _ => {
                let outcome = plans::outcome(task, &mut world.dice);
                self.deliver(world, task.clone(), outcome);
            }
        }
    }

    fn re_read(&mut self, world: &mut World, task: &Rc<Task>) {
        let report = match world.checks.is_written(&task.id) {
            true => EffectReport::Verified { observed: Blob::of(b""), url: None },
            false => EffectReport::Unknown { observed: None, reason: "it is not there".into() },
        };
        self.deliver(world, task.clone(), WorkOutcome::Effect(Box::new(report)).into());
    }

    fn deliver(&mut self, world: &mut World, task: Rc<Task>, outcome: Outcome) {
        let Spend { tokens, micro_usd } = self.used;
        let usage = (tokens > 0).then(|| Usage { input_tokens: tokens, micro_usd, ..Usage::default() });
        let outcome = StoredOutcome { usage, ..outcome.into() }.try_into().unwrap();
        self.insist(world, Slot::Delivering, Message::Finish(task, Box::new(outcome)));
    }

    fn release(&mut self) {
        self.task.take().into_iter().for_each(|task| self.leases.release(&task.id));
        (self.slot, self.open, self.used) = (Slot::Free, None, Spend::default());
    }

    pub fn answered(&mut self, world: &mut World, call: Call, reply: Reply) -> Result<(), Broken> {
        if self.cut_off_until > world.now {
            return Ok(());
        }
        if reply == Reply::NotEnrolled {
            let name = self.key.to_string();
            let pools = vec![Pool::default(), "other".parse().unwrap()];
            self.send(world, Message::Enrol(WorkerInfo { name, version: "1".into(), pools, slots: 1 }));
            return Ok(());
        }
        if let Reply::Renewed { stop, directions } = reply {
            let Some((_, renewal, _)) = self.renewal.take_if(|(number, ..)| *number == call.number) else {
                return Ok(());
            };
            self.directions = directions.unwrap_or_default();
            let orders = self.leases.renewed(renewal, LEASE, stop);
            return self.obey(world, orders);
        }
        if reply == Reply::Later || self.open.take_if(|(open, _)| open.number == call.number).is_none() {
            return Ok(());
        }
        if let Slot::Claiming { notice, .. } = &self.slot
            && let Some(index) = world.queue.iter().position(|(_, queued, due)| queued == notice && *due > world.now)
            && !world.by_chance(20)
        {
            world.queue.remove(index);
        }
        match (std::mem::replace(&mut self.slot, Slot::Doubting), reply, self.task.clone()) {
            (Slot::Claiming { first_sent, .. }, Reply::Granted { task, allowance, .. }, _) => {
                let orders = self.leases.granted(
                    task.id.clone(),
                    !task.manifest.locks.is_empty(),
                    millis(first_sent.0),
                    millis(world.now.0),
                );
                (self.task, self.allowance) = (Some(Rc::new(*task)), allowance);
                return self.obey(world, orders);
            }
            (Slot::Asking, Reply::Allowance(allowance), _) => {
                (self.allowance, self.slot) = (allowance, Slot::Working { until: world.now })
            }
            (Slot::Asking, Reply::Accepted, Some(task)) => {
                let delay = if world.by_chance(3) { world.dice.below(90_000) } else { 10 };
                world.plan(delay, Happening::Lands(task.id.clone()));
                self.slot = Slot::Writing { until: world.now.after(millis(delay + 1)) };
            }
            (Slot::Asking, _, Some(task)) => {
                self.deliver(world, task, plans::failure(Failure::new(Code::Refused, "no")))
            }
            (Slot::Delivering, Reply::Accepted, Some(task)) => {
                world.checks.accepted(&task.id)?;
                self.release();
            }
            _ => self.release(),
        }
        Ok(())
    }
}
