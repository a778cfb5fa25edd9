//! Drives a run by hand, event by event.

mod agents;
mod cache;
mod caveats;
mod checks;
mod child_results;
mod children;
mod conditions;
mod effects;
pub(crate) mod fan_out;
mod forges;
mod gates;
mod grants;
mod graph;
mod lists;
mod versions;

use std::{collections::BTreeMap, sync::Arc};

use super::*;
use crate::{
    api::NodeView,
    log::{Event, Ruling, Start, Submission},
    plan::Work,
    seal::WorkerSigner,
    *,
};

pub(crate) struct Script {
    pub submission: Submission,
    pub state: RunState,
    pub lines: Vec<String>,
    pub seals: Vec<String>,
    pub now: Time,
    pub worker: WorkerSigner,
}

pub(crate) fn blob(text: &str) -> Blob {
    Blob::of(text.as_bytes())
}

pub(crate) fn typed(outcome: StoredOutcome) -> Outcome {
    outcome.try_into().unwrap()
}

pub(crate) fn failed(code: Code) -> StoredOutcome {
    StoredOutcome { error: Some(Failure::new(code, "it went wrong")), ..StoredOutcome::default() }
}

pub(crate) fn submission(plan: &str, source: Source) -> Submission {
    let options = baton_plan::Options { name: "test".into(), ..Default::default() };
    let plan =
        serde_json::from_str(&crate::to_json(&baton_plan::parse(plan.as_bytes(), &options).unwrap().plan)).unwrap();
    Submission {
        run: "r1".parse().unwrap(),
        by: "admin".into(),
        labels: BTreeMap::new(),
        source,
        rerun: None,
        plan,
        parent: None,
        trigger: None,
    }
}

impl Script {
    pub fn new(plan: &str) -> Self {
        Self::of(submission(plan, Source::EMPTY))
    }

    pub fn of(submission: Submission) -> Self {
        Self::of_version(Version::CURRENT, submission)
    }

    pub fn of_version(version: Version, submission: Submission) -> Self {
        let (state, line) = RunState::submit_as(version, submission.clone(), Time(1000)).unwrap();
        Self {
            submission,
            state,
            lines: vec![line],
            seals: vec![],
            now: Time(1000),
            worker: WorkerSigner::from_seed([7; 32]),
        }
    }

    pub fn node(&self, name: &str) -> NodeIx {
        self.state.find(&name.parse().unwrap()).unwrap()
    }

    pub fn view(&self, name: &str) -> NodeView {
        self.state.view([self.node(name)]).nodes.pop().unwrap().1
    }

    /// The status, with the reason for a wait or the code of an end.
    pub fn at(&self, name: &str) -> String {
        match self.view(name) {
            NodeView { waiting: Some(waiting), .. } => format!("waiting {}", waiting.reason),
            NodeView { status, error: Some(error), .. } if status.has_ended() => format!("{status} {}", error.code),
            view => view.status.to_string(),
        }
    }

    /// Also shows, for every event of every test, that a refusal changes nothing and that the log replays.
    pub fn apply(&mut self, event: Event) -> Result<(), String> {
        let before = format!("{:?}", self.state);
        match self.state.apply(event, self.now) {
            Ok(line) => self.lines.push(line),
            Err(violation) => {
                assert_eq!(format!("{:?}", self.state), before);
                return Err(violation.to_string());
            }
        }
        let mut replayed = RunState::open(self.lines[0].as_bytes()).unwrap();
        self.lines[1..].iter().for_each(|line| replayed.replay(line.as_bytes()).unwrap());
        assert_eq!(format!("{replayed:?}"), format!("{:?}", self.state));
        Ok(())
    }

    pub fn start_event(&self, name: &str) -> Start {
        let node = self.node(name);
        let any = || self.state.manifest(NodeIx(0)).unwrap();
        Start {
            node: name.parse().unwrap(),
            attempt: self.state.attempts(node) + 1,
            worker: "w".into(),
            key: self.worker.key(),
            nonce: Nonce([0; 16]),
            deadline: self.now,
            allowance: self.state.next_allowance(node, Spend::default()).unwrap_or_default(),
            manifest: self.state.manifest(node).unwrap_or_else(|_| any()),
        }
    }

    pub fn start(&mut self, name: &str) -> Result<(), String> {
        self.apply(Event::Started(Box::new(self.start_event(name))))
    }

    /// What a node leaves when all goes well. Each attempt has a tree and a patch of its own.
    pub fn success(&self, name: &str) -> StoredOutcome {
        let (node, attempt) = (self.state.spec(self.node(name)), self.state.attempts(self.node(name)));
        if let Work::Read(_) = node.work {
            return StoredOutcome { evidence: Some(blob("evidence")), ..StoredOutcome::default() };
        }
        let id = TreeId(Digest::of(format!("{name}{attempt}").as_bytes()).0[..20].try_into().unwrap());
        let check = node
            .verify
            .as_ref()
            .and_then(|verify| verify.run.clone())
            .map(|command| Box::new(Check::new(command, Chooser::Plan, id, Isolation::None, Some(0))));
        let mut outcome = StoredOutcome {
            sandbox: Some(Isolation::None),
            exit: Some(0),
            tree: Some(Tree { id, pack: None }),
            patch: Some(blob(name)),
            kept: (!node.keep.is_empty()).then(|| blob("kept")),
            check,
            merge: matches!(node.work, Work::Merge(_)).then(Default::default),
            ..StoredOutcome::default()
        };
        outcome.gate = gate::decide(node, &typed(outcome.clone()));
        outcome
    }

    pub fn finish_event(&mut self, name: &str, outcome: StoredOutcome) -> Event {
        let outcome = typed(outcome);
        let (id, live) = (self.state.attempt_id(self.node(name)), self.state.live(self.node(name)));
        let manifest = live.map_or_else(|| self.start_event(name).manifest, |live| live.start.manifest.clone());
        self.seals.push(self.worker.seal(&id, &manifest, &outcome));
        Event::Finished {
            node: id.node,
            attempt: id.number,
            seal: blob(self.seals.last().unwrap()),
            outcome: Box::new(outcome),
        }
    }

    pub fn finish(&mut self, name: &str, outcome: StoredOutcome) -> Result<(), String> {
        let event = self.finish_event(name, outcome);
        self.apply(event)
    }

    pub fn succeed(&mut self, name: &str) {
        self.start(name).unwrap();
        self.finish(name, self.success(name)).unwrap();
    }

    pub fn fail(&mut self, name: &str, code: Code) {
        self.start(name).unwrap();
        self.finish(name, failed(code)).unwrap();
    }

    pub fn lose(&mut self, name: &str) {
        let id = self.state.attempt_id(self.node(name));
        self.apply(Event::Lost { node: id.node, attempt: id.number, reason: "gone".into() }).unwrap();
    }

    pub fn tell(
        &mut self,
        name: &str,
        verb: Verb,
        message: Option<&str>,
        digest: Option<Digest>,
    ) -> Result<(), String> {
        let ruling = Ruling {
            node: name.parse().unwrap(),
            verb,
            by: "ops".into(),
            proof: None,
            message: message.map(Into::into),
            digest,
            family: None,
        };
        self.apply(Event::Decided(Box::new(ruling)))
    }

    /// Each caveat as `CODE NODE`.
    pub fn caveats(&self) -> Vec<String> {
        let show = |Caveat { code, node, .. }| node.map_or(code.to_string(), |node| format!("{code} {node}"));
        self.state.caveats().into_iter().map(show).collect()
    }

    pub fn cancel(&mut self) {
        self.apply(Event::Cancelled { by: "ops".into() }).unwrap();
    }
}

#[track_caller]
fn refused(result: Result<(), String>, why: &str) {
    let refusal = result.expect_err("the event was let through");
    assert!(refusal.contains(why), "{refusal}");
}
