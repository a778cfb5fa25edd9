//! Workers of unequal abilities, workers that fault, and workers of the release that declared nothing.

use baton_proto::{
    abilities::Abilities,
    api::Awaited,
    message::{Directions, Rest, WorkerStatus},
};

use super::*;

const SECRET: &str = "nodes: {a: {run: x, secrets: [KEY]}}";
const MINUTE: Duration = Duration::from_secs(60);

fn plain() -> Abilities {
    Abilities { host_commands: true, ..Abilities::none() }
}

fn keyed() -> Abilities {
    Abilities { secrets: ["key".into()].into(), ..plain() }
}

/// Workers 1, 2 and so on, with one slot each, under a leader that has just begun.
fn starting(workers: &[Option<Abilities>]) -> Rig {
    let mut rig = Rig { engine: Engine::new(LEASE, Blob::of(b""), Time(0)), now: Time(0) };
    (1..).zip(workers).for_each(|(worker, abilities)| rig.declare(worker, "default", abilities.clone()));
    rig
}

/// The same, once the leader has stopped waiting for workers to enrol.
fn settled(workers: &[Option<Abilities>]) -> Rig {
    let mut rig = starting(workers);
    rig.pass(MINUTE);
    rig.engine.take_batch();
    rig
}

fn fault() -> Outcome {
    Outcome { error: Some(Failure::new(Code::WorkerFault, "broken")), ..Outcome::default() }
}

impl Rig {
    fn submit_as(&mut self, version: Version, id: &str, plan: &str) {
        let submission = Submission {
            run: id.parse().unwrap(),
            by: "admin".into(),
            labels: BTreeMap::new(),
            source: Source::EMPTY,
            rerun: None,
            plan: submitted(id, plan, self.now).0.plan().clone(),
            parent: None,
            trigger: None,
        };
        let (state, line) = RunState::submit_as(version, submission, self.now).unwrap();
        self.engine.submit(state, line, None, Reusable::new());
    }

    fn submit(&mut self, id: &str, plan: &str) {
        self.submit_as(Version::V2, id, plan);
    }

    fn say(&mut self, worker: u8, status: WorkerStatus) {
        self.ask(worker, Request::Renew { attempts: Vec::new(), status: Some(status) });
    }

    fn directions(&mut self, worker: u8) -> Option<Directions> {
        match self.ask(worker, Request::Renew { attempts: Vec::new(), status: None }) {
            Reply::Renewed { directions, .. } => directions,
            other => panic!("{other:?}"),
        }
    }

    /// Ends the batch, and gives its notices as `queue RUN/NODE` and every open offer as `WORKER RUN/NODE`.
    fn dispatched(&mut self) -> Vec<String> {
        let mut all: Vec<_> = self.notices().iter().map(|notice| format!("queue {notice}")).collect();
        for worker in 1..=3 {
            let offers = self.engine.schedule.offers_to(signer(worker).key());
            let offers = offers.filter_map(|node| self.engine.runs.notice(node));
            all.extend(offers.map(|offer| format!("w{worker} {}/{}", offer.run, offer.node)));
        }
        all
    }

    fn error(&mut self, run: &str) -> Option<Failure> {
        self.engine.take_batch();
        let state = self.state(run);
        state.view(state.nodes()).nodes[0].error.clone()
    }

    fn awaited(&mut self, run: &str) -> Option<Awaited> {
        self.engine.take_batch();
        let Cause::Queued { awaited, .. } = self.why(run, "a") else { panic!("the node is not queued") };
        awaited
    }

    fn sentence(&self, run: &str) -> String {
        let state = self.state(run);
        state.detail(state.find(&"a".parse().unwrap()).unwrap(), self.why(run, "a")).why.message
    }
}

#[test]
fn a_node_goes_on_the_queue_only_if_every_worker_can_run_it() {
    let mut rig = settled(&[Some(plain()), Some(keyed())]);
    rig.submit("r", "nodes: {a: {run: x, secrets: [KEY]}, b: {run: x, secrets: [KEY]}, c: {run: x}}");
    let batch = rig.engine.take_batch();
    assert_eq!((batch.notices.len(), batch.nudges), (1, [signer(2).key()].into()));
    assert_eq!(rig.directions(2).unwrap().offers, [Notice { run: "r".parse().unwrap(), node: "a".parse().unwrap() }]);
    assert_eq!(rig.directions(1), Some(Directions::default()));
    assert!(rig.sentence("r").contains("the 1 slot ") && rig.sentence("r").contains("w1: no secret KEY"));

    assert_eq!(rig.claim(1, "r/a", 1), None);
    let task = rig.claim(2, "r/a", 1).unwrap();
    assert_eq!(rig.dispatched(), [""; 0], "the one worker that can run b is busy");
    rig.finish(2, &task, &success());
    assert_eq!(rig.dispatched(), ["w2 r/b"]);
}

#[test]
fn runs_take_turns_at_a_worker_that_only_they_can_use() {
    let mut rig = settled(&[Some(plain()), Some(keyed())]);
    rig.submit("large", "nodes: {a: {run: x, secrets: [KEY], for_each: [1, 2, 3]}}");
    assert_eq!(rig.dispatched(), ["w2 large/a[1]"]);
    rig.submit("small", SECRET);
    for (node, next) in [("large/a[1]", "w2 large/a[2]"), ("large/a[2]", "w2 small/a"), ("small/a", "w2 large/a[3]")] {
        let task = rig.claim(2, node, 1).unwrap();
        rig.finish(2, &task, &success());
        assert_eq!(rig.dispatched(), [next]);
    }
}

#[test]
fn an_offer_that_is_not_claimed_goes_to_another_worker() {
    let mut rig = settled(&[Some(keyed()), Some(keyed()), Some(plain())]);
    rig.submit("r", SECRET);
    let first = rig.dispatched();
    rig.engine.tick(rig.now.after(Duration::from_secs(5)));
    let mut both = [first, rig.dispatched()].concat();
    both.sort();
    assert_eq!(both, ["w1 r/a", "w2 r/a"]);
}

#[test]
fn a_node_that_nobody_can_run_fails_and_says_what_each_worker_lacks() {
    let mut rig = settled(&[Some(plain()), Some(Abilities::none())]);
    rig.submit("r", SECRET);
    let Failure { code, message } = rig.error("r").unwrap();
    assert_eq!((code, rig.state("r").status()), (Code::NotGranted, RunStatus::Failed));
    for part in ["w1: no secret KEY", "w2: no worker.allow_host", "add it to worker.secrets, and set KEY"] {
        assert!(message.contains(part), "{message}");
    }
    rig.submit("elsewhere", "nodes: {a: {run: x, secrets: [KEY], pool: gpu}}");
    assert_eq!(rig.dispatched(), ["queue elsewhere/a"], "a pool with no worker waits");
}

#[test]
fn in_a_version_1_log_and_in_local_mode_a_worker_gets_the_node_to_refuse() {
    let mut rig = settled(&[Some(plain()), Some(plain())]);
    rig.submit_as(Version::V1, "r", SECRET);
    assert_eq!(rig.dispatched(), ["queue r/a"]);
    assert!(rig.claim(1, "r/a", 1).is_some());

    let mut rig = starting(&[Some(plain()), Some(keyed())]);
    rig.ask(2, Request::Leave);
    rig.submit("r", SECRET);
    assert_eq!(rig.dispatched(), [""; 0]);
    rig.engine.set_local();
    assert_eq!(rig.dispatched(), ["queue r/a"]);
}

#[test]
fn a_new_leader_and_one_that_lost_the_bus_fail_nothing_before_workers_could_enrol() {
    let mut rig = starting(&[Some(plain())]);
    rig.submit("r", SECRET);
    assert_eq!(rig.awaited("r"), Some(Awaited::Enrolment { until: Time(0).after(LEASE) }));
    rig.engine.bus_changed(false);
    rig.pass(10 * MINUTE);
    rig.engine.bus_changed(true);
    rig.pass(LEASE - Duration::from_secs(1));
    assert_eq!(rig.error("r"), None);
    rig.pass(LEASE);
    assert_eq!(rig.error("r").unwrap().code, Code::NotGranted);
}

#[test]
fn no_node_waits_for_a_worker_that_enrolled_and_could_not_start() {
    let mut rig = settled(&[Some(plain())]);
    rig.declare(2, "default", Some(keyed()));
    rig.ask(2, Request::Leave);
    rig.submit("r", SECRET);
    rig.dispatched();
    assert_eq!(rig.error("r").unwrap().code, Code::NotGranted);
}

#[test]
fn a_node_waits_ten_leases_for_a_worker_that_left_and_holds_no_other_node_back() {
    for returns in [true, false] {
        let mut rig = settled(&[Some(plain()), Some(keyed())]);
        rig.say(2, WorkerStatus { draining: true, ..WorkerStatus::default() });
        rig.submit("r", "nodes: {a: {run: x, secrets: [KEY]}, b: {run: x, secrets: [KEY]}, c: {run: x, secrets: [KEY]}, d: {run: x}}");
        assert_eq!(rig.dispatched(), ["queue r/d"]);
        assert_eq!(rig.awaited("r"), Some(Awaited::Worker { name: "w2".into(), until: None }));
        rig.ask(2, Request::Leave);
        let until = Some(rig.now.after(10 * LEASE));
        assert_eq!(rig.awaited("r"), Some(Awaited::Worker { name: "w2".into(), until }));
        rig.pass(9 * LEASE);
        assert_eq!(rig.error("r"), None);
        if returns {
            rig.declare(3, "default", Some(keyed()));
            assert_eq!(rig.dispatched(), ["w3 r/a"]);
        }
        rig.pass(2 * LEASE);
        assert_eq!(rig.error("r").is_none(), returns);
    }
}

#[test]
fn an_engine_that_goes_and_comes_back_moves_the_nodes_that_need_it() {
    let mut rig = settled(&[Some(Abilities { engine: true, ..plain() })]);
    rig.say(1, WorkerStatus { engine_fault: Some("Docker is down".into()), ..WorkerStatus::default() });
    rig.submit("r", "nodes: {a: {run: x, image: i}}");
    assert!(matches!(rig.awaited("r"), Some(Awaited::Worker { until: Some(_), .. })));
    rig.say(1, WorkerStatus::default());
    assert_eq!(rig.dispatched(), ["queue r/a"]);
    rig.say(1, WorkerStatus { engine_fault: Some("Docker is down".into()), ..WorkerStatus::default() });
    assert_eq!(rig.claim(1, "r/a", 1), None);
    rig.pass(11 * LEASE);
    let error = rig.error("r").unwrap();
    assert!(error.code == Code::SandboxUnavailable && error.message.contains("Docker is down"), "{error}");
}

#[test]
fn a_waiter_that_nobody_can_run_now_does_not_keep_a_lock_from_others() {
    let mut rig = settled(&[Some(plain()), Some(keyed())]);
    rig.submit("holder", "nodes: {a: {run: x, locks: [db]}}");
    rig.submit("first", "nodes: {a: {run: x, locks: [db], secrets: [KEY]}}");
    rig.submit("second", "nodes: {a: {run: x, locks: [db]}}");
    let task = rig.claim(1, "holder/a", 1).unwrap();
    assert_eq!([rig.claim(2, "first/a", 1), rig.claim(2, "second/a", 1)], [None, None]);
    rig.ask(2, Request::Leave);
    rig.finish(1, &task, &success());
    assert_eq!(rig.dispatched(), ["queue second/a"]);
}

#[test]
fn a_worker_that_declares_nothing_may_try_anything_and_has_the_queue_to_itself() {
    let mut rig = settled(&[Some(plain())]);
    rig.declare(2, "default", None);
    assert_eq!(rig.engine.take_batch().nudges, [signer(1).key()].into());
    assert_eq!((rig.directions(1).unwrap().skip_queues, rig.directions(2)), (vec![Pool::default()], None));
    rig.submit("r", "nodes: {a: {run: x, secrets: [KEY]}, b: {run: x}}");
    assert_eq!(rig.dispatched(), ["queue r/a", "w1 r/b", "w2 r/a"]);
    assert!(rig.claim(1, "r/a", 1).is_none() && rig.claim(2, "r/a", 1).is_some());

    rig.ask(2, Request::Leave);
    assert_eq!(rig.dispatched(), ["queue r/b"]);
    assert_eq!(rig.directions(1), Some(Directions::default()));
}

#[test]
fn a_retry_waits_for_a_worker_that_has_not_faulted_on_it_even_under_a_new_leader() {
    let mut rig = settled(&[Some(plain()), Some(plain())]);
    rig.submit("r", "nodes: {a: {run: x}, busy: {run: x}}");
    let [task, busy] = [(1, "r/a"), (2, "r/busy")].map(|(worker, node)| rig.claim(worker, node, 1).unwrap());
    rig.finish(1, &task, &fault());
    rig.pass(Duration::from_secs(2));
    assert_eq!((rig.dispatched(), rig.claim(1, "r/a", 2)), (vec![], None));
    assert!(rig.sentence("r").contains("w1: faulted on this node"), "{}", rig.sentence("r"));

    let mut next = Rig { engine: Engine::new(LEASE, Blob::of(b""), rig.now), now: rig.now };
    next.engine.adopt(rig.state("r").clone(), Reusable::new());
    next.declare(1, "default", Some(plain()));
    assert_eq!((next.dispatched(), next.claim(1, "r/a", 2)), (vec![], None));
    next.declare(2, "default", Some(plain()));
    next.finish(2, &busy, &success());
    assert_eq!(next.dispatched(), ["w2 r/a"]);
}

#[test]
fn a_retry_goes_back_to_a_sole_worker_or_to_any_once_all_have_faulted() {
    for count in [1, 2] {
        let mut rig = settled(&vec![Some(plain()); count.into()]);
        rig.submit("r", "nodes: {a: {run: x}}");
        for worker in 1..=count {
            let task = rig.claim(worker, "r/a", 1).unwrap();
            rig.finish(worker, &task, &fault());
            rig.pass(Duration::from_secs(3));
        }
        assert_eq!(rig.dispatched(), ["queue r/a"]);
    }
}

#[test]
fn a_resting_worker_is_shown_and_gets_no_offer() {
    let mut rig = settled(&[Some(plain()), Some(keyed())]);
    let resting = Some(Rest { faults: 2, seconds: 1, error: "broken".into() });
    rig.say(2, WorkerStatus { resting: resting.clone(), ..WorkerStatus::default() });
    rig.submit("r", SECRET);
    assert_eq!(rig.dispatched(), [""; 0]);
    assert!(rig.sentence("r").contains("w2: resting"));
    assert!(rig.engine.workers().any(|(_, worker)| worker.resting == resting));
    rig.say(2, WorkerStatus::default());
    assert_eq!(rig.dispatched(), ["w2 r/a"]);
}

#[test]
fn a_node_waits_for_an_upgrade_with_no_limit() {
    // The same comparison decides for a fix prompt in a blob, which needs level 2.
    let mut rig = settled(&[Some(Abilities { level: baton_proto::Level(0), ..keyed() }), Some(plain())]);
    rig.submit("r", SECRET);
    rig.pass(60 * MINUTE);
    assert_eq!((rig.awaited("r"), rig.claim(1, "r/a", 1)), (Some(Awaited::Upgrade), None));
    assert!(rig.sentence("r").contains("upgrade"));
    rig.declare(3, "default", Some(keyed()));
    assert_eq!(rig.dispatched(), ["w3 r/a"]);
}

#[test]
fn a_declaration_that_is_too_large_is_refused() {
    let info = WorkerInfo { name: "w".into(), version: "1".into(), pools: vec![Pool::default()], slots: 1 };
    let abilities = Abilities { secrets: ["x".repeat(300_000)].into(), ..plain() };
    assert!(matches!(starting(&[]).engine.enrol(signer(1).key(), info, Some(abilities)), Reply::Refused { .. }));
}

#[test]
fn a_node_tries_each_worker_for_its_image_and_then_fails() {
    let docker = || Some(Abilities { engine: true, ..plain() });
    let missing = Outcome::from(Failure::new(Code::ImageMissing, "no image tool"));
    let mut rig = settled(&[docker(), docker()]);
    rig.submit("r", "nodes: {a: {run: x, image: tool}}");
    let task = rig.claim(1, "r/a", 1).unwrap();
    rig.finish(1, &task, &missing);
    assert_eq!(rig.dispatched(), ["w2 r/a"]);
    assert!(rig.sentence("r").contains("w1: does not have the image"), "{}", rig.sentence("r"));
    let task = rig.claim(2, "r/a", 2).unwrap();
    rig.finish(2, &task, &missing);
    assert_eq!((rig.error("r"), rig.state("r").status()), (missing.error, RunStatus::Failed));
}

/// Workers 1, 2 and so on, each with eight slots and four CPUs.
fn with_four_cpus(workers: u8) -> Rig {
    use baton_proto::abilities::{Capacity, Resources};
    let mut rig = starting(&[]);
    let total = Resources { millicpus: 4000, memory_bytes: 1 << 30 };
    let abilities = Abilities { engine: true, capacity: Some(Capacity { total, per_node: total }), ..plain() };
    for worker in 1..=workers {
        let info =
            WorkerInfo { name: format!("w{worker}"), version: "1".into(), pools: vec![Pool::default()], slots: 8 };
        rig.engine.enrol(signer(worker).key(), info, Some(abilities.clone()));
    }
    rig
}

fn exited() -> Outcome {
    Outcome { error: Some(Failure::new(Code::Exit, "1")), ..Outcome::default() }
}

#[test]
fn a_node_that_asks_for_cpus_waits_on_no_worker_and_goes_to_the_first_with_room() {
    let mut rig = with_four_cpus(2);
    rig.submit(
        "r",
        "defaults: {image: i, cpus: 3}\nnodes: {a: {run: x}, b: {run: x}, c: {run: x}, d: {run: x, cpus: null}}",
    );
    let dispatched = rig.dispatched();
    let ["queue r/d", first, second] = dispatched.iter().map(String::as_str).collect::<Vec<_>>()[..] else {
        panic!("{dispatched:?}")
    };
    rig.claim(1, first.strip_prefix("w1 ").unwrap(), 1).unwrap();
    let task = rig.claim(2, second.strip_prefix("w2 ").unwrap(), 1).unwrap();
    assert_eq!(rig.dispatched(), [""; 0]);
    assert!(format!("{:?}", rig.why("r", "c")).contains("other nodes hold too much"));
    assert!(rig.finish(2, &task, &exited()));
    assert_eq!(rig.dispatched(), ["w2 r/c"]);
}

#[test]
fn small_nodes_do_not_starve_a_large_one() {
    let mut rig = with_four_cpus(1);
    let nodes: String = ('a'..='f').map(|name| format!("{name}: {{run: x}}, ")).collect();
    rig.submit("small", &format!("defaults: {{image: i, cpus: 2}}\nnodes: {{{nodes}}}"));
    let mut running = std::collections::VecDeque::new();
    let mut started = Vec::new();
    for turn in 0..7 {
        for offer in rig.dispatched() {
            running.push_back(rig.claim(1, &offer[3..], 1).unwrap());
            started.push(offer[3..].to_owned());
        }
        if turn == 0 {
            rig.submit("large", "nodes: {a: {run: x, image: i, cpus: 4}}");
        }
        assert!(running.iter().map(|task| task.node.millicpus.unwrap()).sum::<u32>() <= 4000);
        assert!(rig.finish(1, &running.pop_front().unwrap(), &exited()));
    }
    assert_eq!(started, ["small/a", "small/b", "small/c", "large/a", "small/d", "small/e", "small/f"]);
}
