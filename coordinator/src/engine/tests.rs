//! The engine on a virtual clock.

mod cache;
mod family;
mod grants;
mod lists;
mod routing;
mod shortcuts;

use std::collections::{BTreeMap, VecDeque};

use baton_proto::{
    abilities::Abilities,
    api::{Cause, RunStatus},
    log::Submission,
    message::{Notice, Reply, Request, Stop, WorkerInfo},
    seal::{Seal, WorkerSigner},
    *,
};

use super::*;

pub const LEASE: Duration = Duration::from_secs(30);

pub fn submitted(id: &str, plan: &str, at: Time) -> (RunState, String) {
    let plan = baton_plan::parse(plan.as_bytes(), &baton_plan::Options { name: "test".into(), ..Default::default() })
        .unwrap()
        .plan;
    let labels = BTreeMap::from([("id".to_owned(), id.to_owned())]);
    let commit = plan.nodes.values().find_map(|node| node.pushes()).map(|_| "1".repeat(40).parse().unwrap());
    let source = Source { commit, commit_tree: commit.map(|_| Source::EMPTY.tree), ..Source::EMPTY };
    RunState::submit(
        Submission {
            run: id.parse().unwrap(),
            by: "admin".into(),
            labels,
            source,
            rerun: None,
            plan,
            parent: None,
            trigger: None,
        },
        at,
    )
    .unwrap()
}

pub fn success() -> Outcome {
    let (tree, patch) = (Some(Source::EMPTY.as_tree()), Some(Blob::of(b"")));
    let workspace =
        WorkspaceOutcome { sandbox: Some(Isolation::None), exit: Some(0), tree, patch, ..Default::default() };
    WorkOutcome::Run(workspace.into()).into()
}

fn signer(worker: u8) -> WorkerSigner {
    WorkerSigner::from_seed([worker; 32])
}

struct Rig {
    engine: Engine,
    now: Time,
}

impl Rig {
    /// With workers 1 and 2 in the default pool, one slot each.
    fn new(runs: &[(&str, &str)]) -> Self {
        let mut rig = Self { engine: Engine::new(LEASE, Blob::of(b""), Time(0)), now: Time(0) };
        rig.enrol(1, "default");
        rig.enrol(2, "default");
        for (id, plan) in runs {
            let (state, line) = submitted(id, plan, Time(0));
            rig.engine.submit(state, line, None, Reusable::new());
        }
        rig
    }

    /// A worker that declares nothing.
    fn enrol(&mut self, worker: u8, pool: &str) {
        self.declare(worker, pool, None);
    }

    fn declare(&mut self, worker: u8, pool: &str, abilities: Option<Abilities>) {
        let info = WorkerInfo {
            name: format!("w{worker}"),
            version: "1".into(),
            pools: vec![pool.parse().unwrap()],
            slots: 1,
        };
        assert!(matches!(self.engine.enrol(signer(worker).key(), info, abilities), Reply::Enrolled { .. }));
    }

    fn notices(&mut self) -> Vec<String> {
        self.engine.take_batch().notices.iter().map(|(_, notice)| format!("{}/{}", notice.run, notice.node)).collect()
    }

    fn ask(&mut self, worker: u8, request: Request) -> Reply {
        self.engine.request(signer(worker).key(), request)
    }

    fn claim(&mut self, worker: u8, path: &str, nonce: u8) -> Option<Task> {
        let (run, node) = path.split_once('/').unwrap();
        let notice = Notice { run: run.parse().unwrap(), node: node.parse().unwrap() };
        match self.ask(worker, Request::Claim { notice, nonce: Nonce([nonce; 16]) }) {
            Reply::Granted { task, .. } => Some(*task),
            Reply::Refused { .. } => None,
            other => panic!("{other:?}"),
        }
    }

    fn finish(&mut self, worker: u8, task: &Task, outcome: &Outcome) -> bool {
        let text = signer(worker).seal(&task.id, &task.manifest, outcome);
        self.engine.finish(Seal::open(text.as_bytes()).unwrap(), text) == Reply::Accepted
    }

    fn renew(&mut self, worker: u8, task: &Task) -> Option<Stop> {
        match self.ask(worker, Request::Renew { attempts: vec![task.id.clone()], status: None }) {
            Reply::Renewed { stop, .. } => stop.first().map(|(_, why)| *why),
            other => panic!("{other:?}"),
        }
    }

    /// Lets time pass as it does for a process that is awake. The workers stay in touch, but renew nothing.
    fn pass(&mut self, span: Duration) {
        let end = self.now.after(span);
        while self.now < end {
            self.now = self.engine.next_deadline().min(end);
            (1..=3).for_each(|worker| drop(self.ask(worker, Request::Renew { attempts: vec![], status: None })));
            self.engine.tick(self.now);
        }
    }

    fn state(&self, run: &str) -> &RunState {
        self.engine.run(&run.parse().unwrap()).unwrap()
    }

    fn why(&self, run: &str, node: &str) -> Cause {
        self.engine.held_back(self.state(run), self.state(run).find(&node.parse().unwrap()).unwrap())
    }
}

const ONE: &str = "nodes: {a: {run: x}, b: {run: x, needs: [a]}}";

#[test]
fn the_same_nonce_gets_the_same_answer_and_any_other_claim_is_refused() {
    let mut rig = Rig::new(&[("r", ONE)]);
    assert_eq!(rig.notices(), ["r/a"]);
    assert_eq!(rig.ask(3, Request::Renew { attempts: vec![], status: None }), Reply::NotEnrolled);
    rig.enrol(3, "gpu");
    assert_eq!([rig.claim(3, "r/a", 1), rig.claim(1, "r/b", 1), rig.claim(1, "q/a", 1)], [None, None, None]);
    let task = rig.claim(1, "r/a", 1).unwrap();
    assert_eq!(
        [rig.claim(1, "r/a", 1), rig.claim(1, "r/a", 2), rig.claim(2, "r/a", 1)],
        [Some(task.clone()), None, None]
    );
    assert!(!rig.finish(2, &task, &success()), "another worker's seal");
    assert!(rig.finish(1, &task, &success()) && rig.finish(1, &task, &success()));
    assert_eq!((rig.state("r").size(), rig.notices()), (3, vec!["r/b".into()]));
}

#[test]
fn a_lease_lasts_while_it_is_renewed_and_a_fenced_result_does_not_count() {
    let mut rig = Rig::new(&[("r", ONE)]);
    let task = rig.claim(1, "r/a", 1).unwrap();
    for _ in 0..3 {
        rig.pass(LEASE - Duration::from_millis(1));
        assert_eq!((rig.renew(2, &task), rig.renew(1, &task)), (Some(Stop::Fenced), None));
    }
    rig.pass(LEASE);
    assert_eq!((rig.renew(1, &task), rig.notices()), (Some(Stop::Fenced), vec!["r/a".into()]));
    let second = rig.claim(2, "r/a", 1).unwrap();
    assert!(!rig.finish(1, &task, &success()));
    assert!(rig.finish(2, &second, &success()));
}

#[test]
fn no_lease_ends_for_a_pause_of_the_coordinator_or_a_loss_of_the_bus() {
    let mut rig = Rig::new(&[("r", ONE)]);
    let task = rig.claim(1, "r/a", 1).unwrap();
    rig.now = rig.now.after(LEASE * 5);
    rig.engine.tick(rig.now);
    rig.engine.bus_changed(false);
    rig.pass(LEASE * 5 - Duration::from_secs(1));
    rig.engine.bus_changed(true);
    rig.pass(LEASE - Duration::from_millis(1));
    assert_eq!(rig.renew(1, &task), None);
}

#[test]
fn a_result_that_breaks_the_rules_fences_its_attempt() {
    let mut rig = Rig::new(&[("r", ONE)]);
    let task = rig.claim(1, "r/a", 1).unwrap();
    let mut outcome = success();
    outcome.work.workspace_mut().unwrap().exit = Some(1);
    assert!(!rig.finish(1, &task, &outcome));
    let mut task = rig.claim(1, "r/a", 2).unwrap();
    task.manifest.secrets.push("KEY".into());
    assert!(!rig.finish(1, &task, &success()));
    assert_eq!(rig.claim(1, "r/a", 3).unwrap().id.number, 3);
}

#[test]
fn a_lock_holds_across_runs_and_its_waiters_are_published_one_by_one() {
    let plan = "nodes: {a: {run: x, locks: [db]}}";
    let mut rig = Rig::new(&[("p", plan), ("q", plan), ("r", plan), ("s", plan)]);
    rig.notices();
    let task = rig.claim(1, "p/a", 1).unwrap();
    assert_eq!(["q/a", "r/a", "s/a"].map(|node| rig.claim(2, node, 1)), [None, None, None]);
    assert_eq!(
        rig.why("r", "a"),
        Cause::Lock { lock: "db".into(), run: task.id.run.clone(), node: task.id.node.clone() }
    );
    assert!(rig.notices().is_empty());
    rig.finish(1, &task, &success());
    assert_eq!(rig.notices(), ["q/a"]);
    rig.engine.cancel(&"q".parse().unwrap(), "ops".into());
    assert_eq!(rig.notices(), ["r/a"], "the turn passes on when the woken node will not take it");
}

#[test]
fn a_lock_holder_whose_write_has_a_mark_is_told_to_stop_a_lease_before_the_log_lets_it_go() {
    let effect = "{locks: [db], effect: {connector: c, push: a, branch: b, message: m}}";
    let mut rig = Rig::new(&[("p", &format!("source: .\nnodes: {{a: {{run: x}}, ship: {effect}}}"))]);
    let first = rig.claim(1, "p/a", 1).unwrap();
    assert!(rig.finish(1, &first, &success()));
    let task = rig.claim(1, "p/ship", 2).unwrap();
    let intents = vec![(task.id.node.clone(), baton_proto::Intent::Write)];
    rig.engine.on_marks_read(MarkLookup { run: task.id.run.clone(), intents: intents.clone() }, intents);
    assert_eq!(rig.renew(1, &task), Some(Stop::Fenced));
    let is_live = |rig: &Rig| rig.engine.held_by(signer(1).key(), &task.id).is_some();
    rig.pass(LEASE * 2 / 3);
    assert!(is_live(&rig));
    rig.pass(LEASE);
    assert!(!is_live(&rig));
    assert_eq!(rig.state("p").written().collect::<Vec<_>>(), [&task.id.node]);
}

#[test]
fn the_lock_of_a_dismissed_worker_passes_on_only_after_a_lease() {
    let plan = "nodes: {a: {run: x, locks: [db]}}";
    let mut rig = Rig::new(&[("p", plan), ("q", plan)]);
    rig.claim(1, "p/a", 1).unwrap();
    rig.engine.dismiss(&[signer(1).key()].into(), "its token was revoked");
    assert_eq!(rig.claim(2, "q/a", 1), None);
    rig.pass(LEASE);
    assert!(rig.claim(2, "q/a", 2).is_some());
}

#[test]
fn a_small_run_waits_behind_only_a_window_of_a_large_one() {
    let large = format!("nodes:\n{}", (0..500).map(|n| format!("  n{n}: {{run: x}}\n")).collect::<String>());
    let mut rig = Rig::new(&[("large", &large), ("small", ONE)]);
    assert_eq!(rig.notices(), ["large/n0", "large/n1", "large/n2", "large/n3", "small/a"]);
    rig.claim(1, "large/n0", 1).unwrap();
    assert_eq!(rig.notices(), ["large/n4"]);
}

#[test]
fn notices_go_out_again_only_when_the_bus_has_fewer_than_it_should() {
    let mut rig = Rig::new(&[("r", "nodes: {a: {run: x, pool: gpu}}")]);
    let gpu: Pool = "gpu".parse().unwrap();
    assert_eq!((rig.notices().len(), rig.why("r", "a")), (1, Cause::NoWorker { pool: gpu.clone() }));
    rig.pass(LEASE);
    for (backlog, again) in [(1, 0), (0, 1), (0, 0)] {
        rig.engine.reconcile(&gpu, backlog, Time(1));
        assert_eq!(rig.notices().len(), again);
    }
}

#[test]
fn a_cancel_nudges_the_worker_and_ends_the_run_when_it_has_stopped() {
    let mut rig = Rig::new(&[("r", ONE)]);
    let task = rig.claim(1, "r/a", 1).unwrap();
    rig.engine.cancel(&task.id.run, "ops".into());
    assert_eq!(rig.engine.take_batch().nudges, [signer(1).key()].into());
    assert_eq!(rig.renew(1, &task), Some(Stop::Cancelled));
    assert!(rig.engine.retire(&task.id.run).is_none());
    rig.finish(1, &task, &Outcome { error: Some(Failure::new(Code::Cancelled, "stopped")), ..Outcome::default() });
    assert_eq!(rig.engine.retire(&task.id.run).unwrap().status(), RunStatus::Cancelled);
    assert!(rig.engine.timers.next().is_none());
}

#[test]
fn a_retry_is_published_when_its_backoff_ends() {
    let mut rig = Rig::new(&[("r", "nodes: {a: {run: x, retries: {count: 1, backoff: 5s}}}")]);
    let task = rig.claim(1, "r/a", 1).unwrap();
    rig.finish(1, &task, &Outcome { error: Some(Failure::new(Code::Exit, "1")), ..Outcome::default() });
    rig.pass(Duration::from_millis(4999));
    assert_eq!(
        (rig.notices().len(), rig.claim(1, "r/a", 2), rig.why("r", "a")),
        (0, None, Cause::Backoff { until: Time(5000) })
    );
    rig.pass(Duration::from_millis(1));
    assert_eq!(rig.notices(), ["r/a"]);
}

#[test]
fn attempts_wait_for_budget_only_while_another_may_give_some_back() {
    let agents = "{a: {agent: bot, prompt: p}, b: {agent: bot, prompt: p}, c: {agent: bot, prompt: p}}";
    let mut rig =
        Rig::new(&[("r", &format!("budget: {{tokens: 2}}\nagents: {{bot: {{kind: codex}}}}\nnodes: {agents}"))]);
    let [a, b] = ["r/a", "r/b"].map(|node| rig.claim(1, node, 1).unwrap());
    assert_eq!((rig.claim(1, "r/c", 1), rig.why("r", "c")), (None, Cause::Budget));
    let extend = |task: &Task| Request::Extend { attempt: task.id.clone(), used: Spend { tokens: 1, micro_usd: 0 } };
    assert_eq!(rig.ask(1, extend(&a)), Reply::Later);
    assert!(matches!(rig.ask(1, extend(&b)), Reply::Refused { .. }));
    rig.notices();
    let usage = Some(Usage { input_tokens: 2, ..Usage::default() });
    let mut outcome = Outcome::from(Failure::new(Code::Budget, "spent"));
    outcome.work.begin_agent().usage = usage;
    rig.finish(1, &b, &outcome);
    assert_eq!((rig.notices(), rig.claim(1, "r/c", 2)), (vec!["r/c".into()], None));
    assert_eq!(rig.state("r").view(rig.state("r").nodes()).nodes[2].error.as_ref().unwrap().code, Code::Budget);
}
