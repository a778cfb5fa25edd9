//! The answers to workers: who gets a node, more budget or permission to write, and whose result counts.

use baton_proto::{
    AttemptId, Blob, Intent, Nonce, Spend, WorkerKey,
    abilities::Abilities,
    log::{Event, Start},
    message::{Information, Inquiry, LISTS_PAGE, Notice, Reply, Request, WorkerInfo},
    run::Phase,
    seal::Seal,
};

use super::{Engine, cache::LookupStage, node_key::NodeKey, routing::NodeRoute};

const MOST_POOLS: usize = 1000;

fn refused(reason: impl ToString) -> Reply {
    Reply::Refused { reason: reason.to_string() }
}

const FENCED: &str = "the attempt is not this worker's any more";
const HELD: &str = "the node is held back, and will be published again";

impl Engine {
    /// The caller has checked the worker's token.
    pub fn enrol(&mut self, key: WorkerKey, worker: WorkerInfo, abilities: Option<Abilities>) -> Reply {
        let plain = |text: &str| (1..=200).contains(&text.len()) && !text.chars().any(char::is_control);
        if !plain(&worker.name) || !plain(&worker.version) || worker.pools.len() > MOST_POOLS {
            return refused(
                "a worker needs a name of 1 to 200 bytes with no control character, and at most 1000 pools",
            );
        }
        if let Some(Err(error)) = abilities.as_ref().map(Abilities::check_size) {
            return refused(error);
        }
        tracing::info!(worker = worker.name, pools = ?worker.pools, slots = worker.slots, "worker enrolled");
        self.batch.pools.extend(worker.pools.iter().cloned());
        self.workers.on_enrol(key, worker, abilities, self.now);
        Reply::Enrolled { lease_ms: u64::try_from(self.lease.as_millis()).unwrap_or(u64::MAX), probe: self.probe }
    }

    /// Any request but those that the caller must check first: see [`Self::enrol`] and [`Self::finish`].
    pub fn request(&mut self, worker: WorkerKey, request: Request) -> Reply {
        // A worker that leaves as its first act could not start, as with another blob store. No node waits for it.
        if matches!(request, Request::Leave) && self.workers.get(worker).is_some_and(|it| it.has_only_enrolled) {
            self.workers.remove(worker);
            return Reply::Accepted;
        }
        if !self.workers.on_contact(worker, self.now) {
            return Reply::NotEnrolled;
        }
        match request {
            Request::Claim { notice, nonce } => self.claim(worker, &notice, nonce),
            Request::Renew { attempts, status } => {
                status.into_iter().for_each(|status| self.workers.on_status(worker, status));
                self.renew(worker, attempts)
            }
            Request::Extend { attempt, used } => self.extend(worker, &attempt, used),
            Request::Intend { attempt, intent } => self.intend(worker, &attempt, intent),
            Request::Lists { attempt, offset } => self.lists(worker, &attempt, offset),
            Request::Inquire { attempt, about } => self.inquire(worker, &attempt, &about),
            Request::Leave => {
                self.workers.on_leave(worker);
                Reply::Accepted
            }
            Request::Enrol { .. } | Request::Finish { .. } | Request::Several(_) => {
                refused("that request was not checked")
            }
        }
    }

    fn claim(&mut self, key: WorkerKey, notice: &Notice, nonce: Nonce) -> Reply {
        self.update_routes();
        let found = self.run(&notice.run).and_then(|state| Some((state, state.find(&notice.node)?)));
        let (Some((state, node)), Some(worker)) = (found, self.workers.get(key)) else {
            return refused("the run is not live");
        };
        let at = (notice.run.clone(), node);
        match state.phase(node) {
            Phase::Running(live) if (live.start.key, live.start.nonce) == (key, nonce) => return self.granted(&at),
            Phase::Ready { not_before } if self.held_until(&at, *not_before).is_none() => {}
            Phase::Ready { .. } => {
                self.place(&at);
                return refused(HELD);
            }
            other => return refused(format!("the node is {}, and cannot start now", other.status())),
        }
        if self.awaits_marks(&at) {
            return Reply::Later;
        }
        let Some((demand, route)) = self.schedule.route(&at) else { return refused("the node may need no worker") };
        if !worker.info.pools.contains(&state.spec(node).pool) {
            return refused("the node is for another pool");
        }
        let may_take = match route {
            // The route leaves out a worker that drains, whose last claim may still have been on its way.
            NodeRoute::Queue => !worker.draining || demand.is_met_by(worker.abilities.as_ref()),
            NodeRoute::Offer(takers) => takers.contains(&key),
            NodeRoute::Wait(_) | NodeRoute::Fail(_) => false,
        };
        if !may_take {
            return refused("the node is for another worker");
        }
        if self.runs.lookup_stage(&at) == Some(LookupStage::AwaitsWorker) {
            self.resume_cache_search(&at);
            return refused(HELD);
        }
        if self.is_out_of_budget(&at, Spend::default()) {
            self.record(&at.0, Event::Exhausted { node: notice.node.clone() });
            return refused("the budget is used up");
        }
        let manifest = match state.manifest_for(node, worker.level()) {
            Ok(manifest) => manifest,
            Err(failure) => return refused(failure),
        };
        if let Some((lock, _)) = self.schedule.lock_holder(&manifest.locks) {
            self.schedule.hold_for_lock(&at, lock.clone());
            return refused(HELD);
        }
        let Some(allowance) = self.next_allowance(&at, Spend::default()) else {
            self.schedule.hold_for_budget(&at);
            return refused(HELD);
        };
        let start = Start {
            node: notice.node.clone(),
            attempt: state.attempts(node) + 1,
            worker: worker.info.name.clone(),
            key,
            nonce,
            deadline: self.runs.clock(&at.0).to_other(self.now).after(self.lease),
            allowance,
            manifest,
        };
        tracing::debug!(run = %at.0, node = %start.node, attempt = start.attempt, worker = start.worker, "attempt started");
        self.fund(&at, allowance);
        match self.append(&at.0, Event::Started(Box::new(start)), None) {
            Ok(()) => self.granted(&at),
            Err(violation) => refused(violation),
        }
    }

    fn granted(&self, (id, node): &NodeKey) -> Reply {
        let grant = self.run(id).and_then(|state| {
            let live = state.live(*node)?;
            Some((state.task(*node, self.workers.get(live.start.key)?.level())?, live.allowance))
        });
        grant.map_or_else(
            || refused(FENCED),
            |(task, allowance)| Reply::Granted { task: Box::new(task), allowance, traceparent: None },
        )
    }

    /// `Accepted` says that the worker may ask, and that the answer is not in the engine.
    fn inquire(&self, worker: WorkerKey, attempt: &AttemptId, about: &Inquiry) -> Reply {
        let held = self.held_by(worker, attempt).and_then(|(id, node)| Some((self.run(&id)?, node)));
        let Some((state, node)) = held else { return refused(FENCED) };
        match (about, state.spec(node).effect()) {
            (Inquiry::Account, Some(_)) => Reply::Informed(Information::Account(state.account(node))),
            (Inquiry::OwnCommits(_), Some(effect)) if effect.action.updates() => Reply::Accepted,
            (Inquiry::Proof, _) if state.mandate(node).and(state.offer(node)).is_some_and(|it| it.proof) => {
                Reply::Accepted
            }
            _ => refused("the node has no need of that"),
        }
    }

    fn lists(&self, worker: WorkerKey, attempt: &AttemptId, offset: usize) -> Reply {
        let held = self.held_by(worker, attempt).and_then(|(id, node)| self.run(&id)?.manifest_lists(node).ok());
        let Some(bound) = held else { return refused(FENCED) };
        match bound.text().as_bytes().get(offset..) {
            None | Some([]) => refused("the lists end before that offset"),
            Some(rest) => Reply::Lists(rest[..rest.len().min(LISTS_PAGE)].to_vec()),
        }
    }

    /// `seal` is what `text` opened to. The log itself names the key that may sign it.
    pub fn finish(&mut self, seal: Seal, text: String) -> Reply {
        let Seal { signer, id, manifest, outcome } = seal;
        self.workers.on_contact(signer, self.now);
        let Some(at) = self.held_by(signer, &id) else {
            let attempt = self
                .run(&id.run)
                .and_then(|state| state.history(state.find(&id.node)?).get((id.number as usize).checked_sub(1)?));
            return match attempt {
                Some(attempt) if attempt.log == Some(outcome.log) => Reply::Accepted,
                Some(_) => refused(FENCED),
                None => refused("the run has ended: this result was recorded already, or came too late"),
            };
        };
        let same = self.runs.live(&at).is_some_and(|live| live.start.manifest == manifest);
        let event = Event::Finished {
            node: id.node,
            attempt: id.number,
            seal: Blob::of(text.as_bytes()),
            outcome: Box::new(outcome),
        };
        let fault = match same.then(|| self.append(&id.run, event, Some(text))) {
            Some(Ok(())) => return Reply::Accepted,
            Some(Err(violation)) => violation.to_string(),
            None => "its seal covers another manifest".to_owned(),
        };
        self.lose(&at, &format!("the worker's result was refused: {fault}"));
        refused(fault)
    }

    fn extend(&mut self, worker: WorkerKey, attempt: &AttemptId, used: Spend) -> Reply {
        let held = self.held_by(worker, attempt).and_then(|key| Some((self.runs.get(&key.0)?, key)));
        let Some((state, key)) = held else { return refused(FENCED) };
        if let Some(live) = state.live(key.1).filter(|live| !live.allowance.is_used_up(used)) {
            return Reply::Allowance(live.allowance);
        }
        let Some(allowance) = self.next_allowance(&key, used) else {
            // Once every holder has used all that it holds, nothing will be given back.
            let all_are_starved = self.schedule.on_starved(&key, &self.starved_run(&key, used));
            let hopeless = all_are_starved || self.is_out_of_budget(&key, used);
            return if hopeless { refused("the budget is used up") } else { Reply::Later };
        };
        self.schedule.on_funded(&key);
        self.fund(&key, allowance);
        let event = Event::Extended { node: attempt.node.clone(), attempt: attempt.number, used, allowance };
        self.append(&attempt.run, event, None).map_or_else(refused, |()| Reply::Allowance(allowance))
    }

    fn intend(&mut self, worker: WorkerKey, attempt: &AttemptId, intent: Intent) -> Reply {
        let Some((id, node)) = self.held_by(worker, attempt) else { return refused(FENCED) };
        if self.run(&id).and_then(|state| state.intent_spent_by(node, intent)) == Some(attempt.number) {
            return Reply::Accepted;
        }
        if self.awaits_marks(&(id.clone(), node)) {
            return Reply::Later;
        }
        let event = Event::Intended { node: attempt.node.clone(), attempt: attempt.number, intent };
        self.append(&id, event, None).map_or_else(refused, |()| Reply::Accepted)
    }
}
