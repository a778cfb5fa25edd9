//! The loop around the real engine. It can die on either side of a commit.

use std::collections::BTreeMap;

use baton_proto::{
    api::{Verb, WaitReason},
    log::{Event, LogSigner, Record, Rerun, Ruling, Submission},
    message::{Reply, Request},
    run::{Phase, RunState},
    seal::Seal,
    *,
};

use super::{
    Bug,
    checks::{Broken, must},
    database::Database,
    family_plans, plans,
    worker::{Call, Message},
    world::{Happening, World, millis},
};
use crate::engine::{
    Engine, Load, Reusable,
    batch::{LogLine, RunChange},
    report::{Gauge, GaugeChanges},
    reusable::ResultCollector,
    schedule::Placement,
    tests::LEASE,
};

#[derive(Default)]
pub struct Leader {
    engine: Option<Engine>,
    down_until: Time,
    pub paused_until: Time,
    wake_at: Time,
    pub database: Database,
    /// How far the leader's wall clock is ahead of the world's.
    pub skew: u64,
    term: u64,
    /// The next term knows that commits were lost.
    knows_of_loss: bool,
    /// It has died before the commit that it is to make next.
    is_repeating: bool,
    /// Until then an attempt whose start was lost may still hold a lock.
    lost_locks_until: Time,
    /// No leader knew of that, so two holders of a lock may overlap until then.
    pub locks_unchecked_until: Time,
    /// The sums of what this engine has reported.
    gauges: GaugeChanges,
    /// When each worker last enrolled with this engine.
    enrolments: BTreeMap<WorkerKey, Time>,
}

pub fn replay(lines: &[LogLine]) -> Result<RunState, Broken> {
    let mut state = RunState::open(lines[0].text.as_bytes()).map_err(Broken::of)?;
    lines[1..]
        .iter()
        .try_for_each(|line| state.replay(line.text.as_bytes()))
        .map_err(|error| Broken(format!("a log does not replay: {error}")))?;
    Ok(state)
}

impl Leader {
    pub fn unfinished_nodes(&self) -> String {
        let Some(engine) = &self.engine else { return "there is no leader".to_owned() };
        let describe = |state: &RunState, node| {
            let placement = engine.schedule.placement(&(state.id().clone(), node));
            format!("{}/{} is {} at {placement:?}; ", state.id(), state.name(node), state.phase(node).status())
        };
        let nodes = engine.runs().flat_map(|state| state.nodes().map(move |node| (state, node)));
        let open = nodes.filter(|(state, node)| !state.phase(*node).status().has_ended());
        open.map(|(state, node)| describe(state, node)).collect()
    }

    /// The gauges, which only ever hear of moves, must agree with a count of everything.
    fn check_gauges(&mut self, engine: &Engine, moves: GaugeChanges) -> Result<(), Broken> {
        moves.0.into_iter().for_each(|(gauge, by)| self.gauges.add(gauge, by));
        let mut error = GaugeChanges::default();
        for (gauge, sum) in self.gauges.0.clone() {
            match gauge {
                Gauge::Pool(pool, Load::HeldByLock | Load::HeldByBudget | Load::HeldByBackoff) => {
                    error.add(Gauge::Pool(pool, Load::Backlog), sum);
                }
                gauge => error.add(gauge, sum),
            }
        }
        for (_, worker) in engine.workers() {
            error.add(Gauge::Workers, -1);
            worker
                .pools
                .into_iter()
                .for_each(|pool| error.add(Gauge::Pool(pool, Load::Slots), -i64::from(worker.slots)));
        }
        for state in engine.runs() {
            error.add(Gauge::Runs, -1);
            for node in state.nodes() {
                let load = |load| Gauge::Pool(state.spec(node).pool.clone(), load);
                match state.phase(node) {
                    _ if state.spec(node).child().is_some() => {}
                    Phase::Ready { .. } if engine.held_by_parent(state.id()).is_some() => {}
                    Phase::Ready { .. }
                        if matches!(
                            engine.schedule.placement(&(state.id().clone(), node)),
                            Some(Placement::Shortcut)
                        ) => {}
                    Phase::Ready { .. } => error.add(load(Load::Backlog), -1),
                    Phase::Running(_) => error.add(load(Load::Running), -1),
                    Phase::Waiting(reason) => error.add(Gauge::Waiting(*reason), -1),
                    _ => {}
                }
            }
        }
        error
            .0
            .iter()
            .find(|(_, by)| **by != 0)
            .map_or(Ok(()), |(gauge, by)| Err(Broken(format!("{gauge:?} is off by {by}"))))
    }

    pub fn reusable(&self, rerun: Option<&Rerun>) -> Result<Reusable, Broken> {
        let Some(lines) = rerun.map(|rerun| &self.database.logs[&rerun.of]) else { return Ok(Reusable::new()) };
        let mut results = ResultCollector::default();
        lines.iter().for_each(|line| results.push(line.text.clone()));
        let note = LogSigner::generate([1; 32]).parse::<LogSigner>().unwrap().sign(&replay(lines)?.checkpoint());
        Ok(results.finish(&note, lines.iter().filter_map(|line| line.seal.clone()).collect()))
    }
}

impl World {
    pub fn crash_leader(&mut self) {
        self.leader.locks_unchecked_until = self.leader.lost_locks_until;
        let down = self.dice.below(if self.crashes_at_every_commit() { 100 } else { 40_000 });
        (self.leader.engine, self.leader.down_until) = (None, self.now.after(millis(down)));
        self.plan(down, Happening::Wake);
    }

    /// The leader dies too, or it would store the lost commits again.
    pub fn fail_over(&mut self) -> Result<(), Broken> {
        self.crash_leader();
        self.leader.database.fail_over(1 + self.dice.below(12) as usize);
        self.leader.lost_locks_until = self.now.after(LEASE);
        self.leader.knows_of_loss = self.dice.one_in(2);
        if !self.leader.knows_of_loss {
            self.leader.locks_unchecked_until = self.leader.lost_locks_until;
        }
        if self.has_family {
            self.family_checks.rewind(&self.leader.database.logs)?;
        }
        self.checks.rewind(&self.leader.database.logs)
    }

    fn wall_clock(&self) -> Time {
        self.now.after(millis(self.leader.skew))
    }

    fn restart(&mut self) -> Result<Engine, Broken> {
        let mut engine = Engine::new(LEASE, Blob::of(b""), self.now);
        engine.set_wall_clock(self.wall_clock());
        self.leader.term += 1;
        if std::mem::take(&mut self.leader.knows_of_loss) && self.bug != Some(Bug::LostLocksIgnored) {
            engine.on_lost_commits();
        }
        self.leader.gauges = GaugeChanges::default();
        self.leader.enrolments.clear();
        for (_, lines) in self.leader.database.logs.iter().filter(|(id, _)| !self.checks.has_ended(id)) {
            let state = replay(lines)?;
            let reusable = self.leader.reusable(state.rerun())?;
            engine.adopt(state, reusable);
        }
        match self.bug {
            Some(Bug::LocksForgotten) => engine.schedule.forget_locks(),
            Some(Bug::LeasesForgotten) => engine.timers = Default::default(),
            _ => {}
        }
        Ok(engine)
    }

    pub fn lead(&mut self, happening: Happening) -> Result<(), Broken> {
        match happening {
            Happening::Rounds => self.plan(7000, Happening::Rounds),
            Happening::Submit if self.submissions_left > 0 => self.plan(15_000, Happening::Submit),
            _ => {}
        }
        let mut engine = match self.leader.engine.take() {
            Some(engine) => engine,
            None if self.now < self.leader.down_until => return Ok(()),
            None => self.restart()?,
        };
        if self.bug == Some(Bug::SilentWorkersForgotten) {
            let silent = engine.workers.all().filter(|(_, worker)| worker.last_contact < self.now.before(LEASE / 2));
            silent.map(|(key, _)| key).collect::<Vec<_>>().into_iter().for_each(|key| engine.workers.remove(key));
        }
        engine.tick(self.now);
        engine.set_wall_clock(self.wall_clock());
        if self.bug == Some(Bug::ClockFollowedBack) {
            engine.runs.forget_clocks();
        }
        let mut reply = None;
        let mut marks = Vec::new();
        match happening {
            Happening::Submit if self.submissions_left > 0 => self.submit(&mut engine)?,
            Happening::Rounds => self.do_rounds(&mut engine),
            Happening::ItemsRead(file) => {
                let items = if self.by_chance(8) { Err("unreadable") } else { Ok(plans::items()) };
                engine.expand(&file.run, file.node, Some(file.blob), items);
            }
            Happening::MarksRead(term, lookup) if term == self.leader.term => {
                let is_marked = |(node, intent): &&(NodeId, Intent)| {
                    *intent == Intent::Write && self.leader.database.marks.contains(&(lookup.run.clone(), node.clone()))
                };
                let marked = lookup.intents.iter().filter(is_marked).filter(|_| self.bug != Some(Bug::MarksIgnored));
                engine.on_marks_read(lookup.clone(), marked.cloned().collect());
            }
            Happening::TallyStored(term, tally) if term == self.leader.term => {
                engine.on_tally_stored(&tally.run, tally.node, Blob::of(tally.text.as_bytes()));
            }
            Happening::ChildPrepared(term, request) if term == self.leader.term => {
                self.start_child(&mut engine, *request)?
            }
            // A request from before a failover has a ticket that no later term takes.
            Happening::Request(key, call) if call.failovers == self.leader.database.failovers => {
                let answer = self.answer(&mut engine, key, &call);
                if let (Message::Request(Request::Intend { attempt, .. }), Reply::Accepted) = (&call.message, &answer) {
                    let runs = engine.earlier_id(&attempt.run).into_iter().chain([attempt.run.clone()]);
                    marks.extend(runs.map(|run| (run, attempt.node.clone())));
                }
                reply = Some((key, Happening::Reply(key, call, answer)));
            }
            _ => {}
        }
        let mut batch = engine.take_batch();
        if let Some((key, early)) = reply.take_if(|_| self.bug == Some(Bug::ReplyBeforeCommit)) {
            self.send(key, early);
        }
        let changes = !batch.runs.is_empty();
        if changes && !self.commit(&mut engine, std::mem::take(&mut batch.runs))? {
            self.crash_leader();
            return Ok(());
        }
        self.leader.database.marks.extend(marks);
        for lookup in batch.mark_lookups {
            let took = if self.by_chance(5) { self.dice.below(60_000) } else { 20 };
            self.plan(took, Happening::MarksRead(self.leader.term, lookup));
        }
        for tally in batch.tallies {
            self.plan(500, Happening::TallyStored(self.leader.term, tally));
        }
        for request in batch.child_requests {
            let took = if self.by_chance(5) { self.dice.below(30_000) } else { 20 };
            self.plan(took, Happening::ChildPrepared(self.leader.term, Box::new(request)));
        }
        if !batch.report.changes.0.is_empty() || changes {
            self.leader.check_gauges(&engine, batch.report.changes)?;
        }
        reply.into_iter().for_each(|(key, reply)| self.send(key, reply));
        batch.nudges.into_iter().for_each(|key| self.send(key, Happening::Nudge(key)));
        batch.item_files.into_iter().for_each(|file| self.plan(500, Happening::ItemsRead(file)));
        for (pool, notice) in batch.notices {
            let copies = if self.by_chance(10) { self.dice.below(3) } else { 1 };
            (0..copies).for_each(|_| self.queue.push_back((pool.clone(), notice.clone(), self.now)));
        }
        let deadline = engine.next_deadline();
        if deadline < self.leader.wake_at || self.leader.wake_at <= self.now {
            self.leader.wake_at = deadline;
            self.plan(deadline.0.saturating_sub(self.now.0), Happening::Wake);
        }
        self.leader.engine = Some(engine);
        Ok(())
    }

    /// Says whether the leader lives on. It can die on either side of the commit.
    fn commit(&mut self, engine: &mut Engine, mut runs: BTreeMap<RunId, RunChange>) -> Result<bool, Broken> {
        self.leader.is_repeating = self.crashes_at_every_commit() && !self.leader.is_repeating;
        if self.leader.is_repeating || self.by_chance(60) {
            return Ok(false);
        }
        let is_new_child = |id: &RunId, change: &RunChange| change.base.is_none() && id.depth() > 0;
        let is_torn = matches!(self.bug, Some(Bug::ChildStoredLate | Bug::ChildStoredEarly))
            && runs.iter().any(|(id, change)| is_new_child(id, change))
            && self.by_chance(10);
        if is_torn {
            runs.retain(|id, change| is_new_child(id, change) == (self.bug == Some(Bug::ChildStoredEarly)));
        }
        if self.has_family {
            self.family_checks.commit(&runs)?;
        }
        self.leader.database.commit(&runs)?;
        for (id, change) in runs {
            self.submissions_left -= u64::from(change.base.is_none() && id.depth() == 0);
            change.lines.iter().try_for_each(|line| self.checks.committed(&id, line))?;
            change.lines.iter().try_for_each(|line| self.check_routing(engine, &id, line))?;
            let Some(ended) = engine.retire(&id) else { continue };
            let replayed = replay(&self.leader.database.logs[&id])?;
            if (replayed.checkpoint(), replayed.view(replayed.nodes()))
                != (ended.checkpoint(), ended.view(ended.nodes()))
            {
                return Err(Broken(format!("run {id} replays to another state than the engine had")));
            }
            self.checks.ended(&ended)?;
            if self.has_family {
                self.family_checks.ended(&replayed)?;
            }
        }
        Ok(!(is_torn || self.crashes_at_every_commit() || self.by_chance(60)))
    }

    /// A node starts only on a worker that can run it, and fails for want of one only if there is none.
    fn check_routing(&self, engine: &Engine, id: &RunId, line: &LogLine) -> Result<(), Broken> {
        let state = engine.run(id).ok_or_else(|| Broken::of("a line of no run"))?;
        let may_try = |key: &WorkerKey, node: &NodeId| {
            let equipment = self.equipment[key];
            !equipment.declares || equipment.can_run(&state.plan().nodes[&node.plan_node()])
        };
        let is_awaited = |node: &NodeId| {
            let mut lately = self.leader.enrolments.iter().filter(|(_, at)| self.now < at.after(10 * LEASE));
            lately.any(|(key, _)| may_try(key, node)) || engine.workers().any(|(key, _)| may_try(&key, node))
        };
        match Record::parse(line.text.as_bytes()).map_err(Broken::of)?.event {
            Event::Started(start) => {
                // A log of version 1 can fail a node only by a worker's refusal.
                let is_refusal = state.version() == Version::V1 && !is_awaited(&start.node);
                must(may_try(&start.key, &start.node) || is_refusal, || {
                    format!("{id}/{} starts on a worker that cannot run it", start.node)
                })
            }
            Event::Unrunnable { node, .. } => {
                must(!is_awaited(&node), || format!("{id}/{node} fails, and a worker could run it lately"))
            }
            _ => Ok(()),
        }
    }

    /// A new plan or, last of all, the rerun of a run that has ended.
    fn submit(&mut self, engine: &mut Engine) -> Result<(), Broken> {
        let mut roots = self.leader.database.logs.iter().filter(|(id, _)| id.depth() == 0);
        let (plan, rerun) = match roots.rfind(|(id, _)| self.submissions_left == 1 && self.checks.has_ended(id)) {
            Some((_, lines)) => {
                let first = replay(lines)?;
                let from = first.plan().nodes.keys().filter(|_| self.dice.one_in(4)).cloned().collect();
                (first.plan().clone(), Some(self.rerun_of(&first, from)))
            }
            None if self.submissions_left == 1 && !self.leader.database.logs.is_empty() => return Ok(()),
            None if self.has_family => (family_plans::family(&mut self.dice, &mut self.child_plans), None),
            None => (plans::plan(&mut self.dice, 2..7), None),
        };
        let run = format!("r{:07}", self.now.0).parse().unwrap();
        let submission = Submission {
            run,
            by: "ops".into(),
            labels: BTreeMap::new(),
            source: Source::EMPTY,
            rerun,
            plan,
            parent: None,
            trigger: None,
        };
        let version = if !self.has_family && self.dice.one_in(3) { Version::V1 } else { Version::V2 };
        self.checks.kinds.push(format!("{version:?}"));
        let (state, line) = RunState::submit_as(version, submission, self.wall_clock()).map_err(Broken::of)?;
        let reusable = self.leader.reusable(state.rerun())?;
        engine.submit(state, line, None, reusable);
        Ok(())
    }

    fn do_rounds(&mut self, engine: &mut Engine) {
        for pool in engine.noticed_pools().into_iter().filter(|_| self.bug != Some(Bug::NoReconciler)) {
            let backlog = self.queue.iter().filter(|(queued, ..)| *queued == pool).count();
            engine.reconcile(&pool, backlog as u64, self.now.before(millis(2000)));
        }
        for id in engine.runs().map(|state| state.id().clone()).collect::<Vec<_>>() {
            if self.by_chance(80) {
                engine.cancel(&id, "ops".into());
            }
            let waiting =
                engine.run(&id).filter(|state| state.summary().counts.contains_key(&api::NodeStatus::Waiting));
            for (node, view) in waiting.map(|state| state.view(state.nodes()).nodes).unwrap_or_default() {
                let Some(waiting) = view.waiting.filter(|_| self.dice.one_in(4)) else { continue };
                let verb = match waiting.reason {
                    WaitReason::Unknown => Verb::Resolve,
                    _ if self.dice.one_in(8) => Verb::Reject,
                    WaitReason::Approval => Verb::Approve,
                    WaitReason::Fix => Verb::Fix,
                    WaitReason::Question => Verb::Answer,
                };
                // Twice, as by two people at once. The rules refuse the second.
                let ruling = Ruling {
                    node,
                    verb,
                    proof: Some(baton_proto::NameProof::NamedToken),
                    by: "ops".into(),
                    message: Some("yes".into()),
                    digest: waiting.digest,
                    family: None,
                };
                let _ = [engine.decide(&id, ruling.clone()), engine.decide(&id, ruling)];
            }
        }
    }

    fn answer(&mut self, engine: &mut Engine, key: WorkerKey, call: &Call) -> Reply {
        match call.message.clone() {
            Message::Request(Request::Extend { attempt, .. })
                if self.bug == Some(Bug::GrantsIgnored) && attempt.run.depth() > 0 =>
            {
                Reply::Allowance(Amount::default())
            }
            Message::Request(request) => engine.request(key, request),
            Message::Enrol(worker) => {
                self.leader.enrolments.insert(key, self.now);
                let abilities = self.equipment[&key].declaration().filter(|_| self.bug != Some(Bug::AbilitiesIgnored));
                engine.enrol(key, worker, abilities)
            }
            Message::Finish(task, outcome) => {
                let text = format!("the seal of {}", task.id);
                engine.finish(
                    Seal { signer: key, id: task.id.clone(), manifest: task.manifest.clone(), outcome: *outcome },
                    text,
                )
            }
        }
    }
}
