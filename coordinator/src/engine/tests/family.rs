//! Children: their start, their places, cancels, and a change of leader.

use baton_proto::{
    log::{Rerun, Ruling},
    plan::{Action, ChildPlan, Command, Effect, Plan, PlanFile, Work},
};

use super::*;

const WRITER: &str = "nodes: {w: {run: write}}";

pub(super) fn id(run: &str) -> RunId {
    run.parse().unwrap()
}

/// The plans of a family, from the root's down.
pub(super) struct Plans(pub Vec<Plan>);

impl Plans {
    /// In each text, `run: child` starts the next plan, and `run: write` is an effect.
    pub fn new(texts: &[&str]) -> Self {
        let file = PlanFile::File(File { blob: Blob::of(b""), executable: false });
        let read = |text: &&str| {
            let mut plan = submitted("r", text, Time(0)).0.plan().clone();
            plan.files.insert("child".into(), file.clone());
            for node in plan.nodes.values_mut() {
                node.work = match &node.work {
                    Work::Run(Command::Script(script)) if script == "child" => {
                        let attached = [(script.clone(), script.clone())].into();
                        Work::Plan(Box::new(ChildPlan { path: script.clone(), attached, ..ChildPlan::default() }))
                    }
                    Work::Run(Command::Script(script)) if script == "write" => {
                        let action = Action::Append { target: "t".into(), task: "".into() };
                        Work::Effect(Box::new(Effect::new("c".into(), action)))
                    }
                    work => work.clone(),
                };
            }
            plan
        };
        Self(texts.iter().map(read).collect())
    }

    fn root(&self, run: &str) -> Submission {
        Submission { run: id(run), plan: self.0[0].clone(), ..submitted("r", ONE, Time(0)).0.submission().clone() }
    }

    /// The root is `r`. The children that there is room for have started.
    pub fn start(&self) -> Rig {
        let mut rig = Rig::new(&[]);
        rig.submit_root(self.root("r"));
        rig.start_children(self);
        rig
    }
}

pub(super) fn each(count: usize, keys: &str) -> String {
    let items: Vec<_> = (0..count).map(|item| format!("i{item}")).collect();
    format!("nodes: {{each: {{run: child, for_each: [{}], {keys}}}}}", items.join(", "))
}

impl Rig {
    fn submit_root(&mut self, submission: Submission) {
        let (state, line) = RunState::submit(submission, self.now).unwrap();
        self.engine.submit(state, line, None, Reusable::new());
    }

    fn prepare(&mut self, plans: &Plans, ChildRequest { node, terms }: ChildRequest) {
        let child = terms.submission(plans.0[terms.run.depth()].clone());
        self.engine.start_child(&terms.parent.run, node, Ok((child, Reusable::new())));
    }

    /// Gives the first batch that asks for no child.
    fn start_children(&mut self, plans: &Plans) -> Batch {
        loop {
            let mut batch = self.engine.take_batch();
            if batch.child_requests.is_empty() {
                return batch;
            }
            batch.child_requests.drain(..).for_each(|request| self.prepare(plans, request));
        }
    }

    /// As [`Rig::finish`], without the cost of a signature.
    pub(super) fn deliver(&mut self, task: &Task, outcome: Outcome) {
        let seal = Seal { signer: signer(1).key(), id: task.id.clone(), manifest: task.manifest.clone(), outcome };
        assert_eq!(self.engine.finish(seal, String::new()), Reply::Accepted);
    }

    fn propose(&mut self, run: &str) {
        let task = self.claim(1, &format!("{run}/w"), 1).unwrap();
        let offer = Offer {
            change: None,
            contract: Blob::of(b""),
            target: run.into(),
            requires_approval: true,
            valid_for_ms: 20_000,
            commit: None,
            committed_tree: None,
            uncommitted: None,
            steps: Vec::new(),
            proof: false,
        };
        self.deliver(&task, WorkOutcome::Effect(Box::new(EffectReport::Proposed(offer))).into());
    }

    fn approve(&mut self, run: &str) {
        let digest = Some(Blob::of(b"").digest);
        let node = "w".parse().unwrap();
        let ruling =
            Ruling { node, verb: Verb::Approve, by: "ops".into(), proof: None, message: None, digest, family: None };
        self.engine.decide(&id(run), ruling).unwrap();
    }

    fn begin_write(&mut self, run: &str) -> Task {
        let task = self.claim(1, &format!("{run}/w"), 2).unwrap();
        assert_eq!(self.ask(1, Request::Intend { attempt: task.id.clone(), intent: Intent::Write }), Reply::Accepted);
        task
    }

    fn verify(&mut self, task: &Task) {
        self.deliver(
            task,
            WorkOutcome::Effect(Box::new(EffectReport::Verified { observed: Blob::of(b""), url: None })).into(),
        );
    }

    pub(super) fn status(&self, run: &str) -> RunStatus {
        self.state(run).status()
    }

    /// A new leader, which finds these runs in this order.
    fn adopting(&self, runs: &[&str]) -> Self {
        let mut rig = Self::new(&[]);
        runs.iter().for_each(|run| rig.engine.adopt(self.state(run).clone(), Reusable::new()));
        rig
    }

    fn find_no_marks(&mut self) {
        for lookup in self.engine.take_batch().mark_lookups {
            self.engine.on_marks_read(lookup, Vec::new());
        }
    }
}

/// Each child has proposed its write, and waits.
fn waiting(count: usize, keys: &str) -> Rig {
    let plans = Plans::new(&[&each(count, keys), WRITER]);
    let mut rig = plans.start();
    for item in 1..=count {
        rig.propose(&format!("r_1-{item}"));
        rig.start_children(&plans);
    }
    assert_eq!(rig.status("r"), RunStatus::Waiting);
    rig
}

fn changed(batch: &Batch) -> Vec<&str> {
    batch.runs.keys().map(RunId::as_str).collect()
}

#[test]
fn a_childs_start_and_end_each_share_a_batch_with_its_parents_and_it_starts_once() {
    let plans = Plans::new(&["nodes: {p: {run: child}}", "nodes: {a: {run: x}}"]);
    let mut rig = Rig::new(&[]);
    rig.submit_root(plans.root("r"));
    let request = rig.engine.take_batch().child_requests.pop().unwrap();
    assert!(rig.engine.take_batch().child_requests.is_empty());
    assert_eq!(rig.claim(1, "r/p", 1), None);
    rig.prepare(&plans, request.clone());
    assert_eq!(changed(&rig.engine.take_batch()), ["r", "r_1"]);
    rig.prepare(&plans, request);
    assert!(rig.engine.take_batch().runs.is_empty());

    let task = rig.claim(1, "r_1/a", 1).unwrap();
    assert_eq!(changed(&rig.engine.take_batch()), ["r_1"]);
    rig.deliver(&task, success());
    assert_eq!(changed(&rig.engine.take_batch()), ["r", "r_1"]);
    assert_eq!(rig.status("r"), RunStatus::Succeeded);
}

#[test]
fn a_child_that_is_late_or_breaks_the_rules_does_not_start() {
    let plans = Plans::new(&[&each(2, "max_failures: 1"), ONE]);
    let mut rig = Rig::new(&[]);
    rig.submit_root(plans.root("r"));
    let [mut unbound, late] = rig.engine.take_batch().child_requests.try_into().unwrap();
    unbound.terms.by = "other".into();
    rig.prepare(&plans, unbound.clone());
    assert!(rig.state("r").error(unbound.node).unwrap().message.contains("its run cannot start"));
    rig.engine.cancel(&id("r"), "ops".into());
    rig.prepare(&plans, late);
    assert_eq!((rig.engine.runs().count(), rig.status("r")), (1, RunStatus::Cancelled));
}

#[test]
fn only_a_window_of_children_is_under_way_and_a_small_run_waits_behind_few_of_their_nodes() {
    let plans = Plans::new(&[&each(70, ""), WRITER]);
    let mut rig = Rig::new(&[("small", ONE)]);
    rig.notices();
    rig.submit_root(plans.root("r"));
    let notices = rig.start_children(&plans).notices;
    assert_eq!((rig.engine.runs().count(), notices.len()), (2 + 64, 4));
    rig.propose("r_1-1");
    rig.start_children(&plans);
    assert_eq!(rig.engine.runs().count(), 2 + 65, "a child that waits for a person does not count");
    let task = rig.claim(2, "small/a", 1).unwrap();
    rig.finish(2, &task, &success());
    assert_eq!(rig.notices(), ["small/b"]);
}

#[test]
fn an_approved_child_waits_for_its_place_also_under_a_new_leader() {
    let mut rig = waiting(2, "max_parallel: 1");
    rig.approve("r_1-1");
    rig.approve("r_1-2");
    assert_eq!(rig.notices(), ["r_1-1/w"]);
    for order in [["r", "r_1-1", "r_1-2"], ["r_1-2", "r_1-1", "r"]] {
        let mut rig = rig.adopting(&order);
        rig.find_no_marks();
        assert_eq!((rig.claim(1, "r_1-2/w", 2), rig.why("r_1-2", "w")), (None, Cause::Parent { run: id("r") }));
        for run in ["r_1-1", "r_1-2"] {
            let task = rig.begin_write(run);
            rig.verify(&task);
        }
        assert_eq!(rig.status("r"), RunStatus::Succeeded);
    }
}

#[test]
fn a_place_in_the_root_holds_back_a_grandchild() {
    let plans = Plans::new(&[&each(2, "max_parallel: 1"), "nodes: {p: {run: child}}", WRITER]);
    let mut rig = plans.start();
    rig.propose("r_1-1_1");
    rig.start_children(&plans);
    rig.approve("r_1-1_1");
    assert_eq!((rig.claim(1, "r_1-1_1/w", 2), rig.why("r_1-1_1", "w")), (None, Cause::Parent { run: id("r") }));
    rig.propose("r_1-2_1");
    assert!(rig.claim(1, "r_1-1_1/w", 2).is_some());
}

#[test]
fn a_child_can_be_cancelled_or_expire_while_it_waits_for_a_place() {
    let mut rig = waiting(3, "max_parallel: 1, max_failures: 2");
    ["r_1-1", "r_1-2", "r_1-3"].into_iter().for_each(|run| rig.approve(run));
    let task = rig.begin_write("r_1-1");
    rig.engine.cancel(&id("r_1-2"), "ops".into());
    rig.pass(Duration::from_secs(21));
    assert_eq!([rig.status("r_1-2"), rig.status("r_1-3")], [RunStatus::Cancelled, RunStatus::Failed]);
    rig.verify(&task);
    assert_eq!(rig.status("r"), RunStatus::Succeeded);
}

/// The first child is about to fail, the second has queued for its place, and the third waits for a person.
fn about_to_fail() -> (Rig, Task) {
    let mut rig = waiting(3, "max_parallel: 1");
    rig.approve("r_1-1");
    rig.approve("r_1-2");
    let task = rig.claim(1, "r_1-1/w", 2).unwrap();
    (rig, task)
}

#[test]
fn one_failure_too_many_cancels_the_children_that_wait_or_queue() {
    let (mut rig, task) = about_to_fail();
    rig.deliver(&task, Failure::new(Code::Refused, "no").into());
    assert_eq!(["r_1-2", "r_1-3"].map(|run| rig.status(run)), [RunStatus::Cancelled; 2]);
    assert_eq!(rig.status("r"), RunStatus::Failed);
}

#[test]
fn a_child_that_was_given_up_before_its_adoption_is_cancelled() {
    let (old, task) = about_to_fail();
    let mut rig = old.adopting(&["r", "r_1-1"]);
    rig.deliver(&task, Failure::new(Code::Refused, "no").into());
    ["r_1-2", "r_1-3"].into_iter().for_each(|run| rig.engine.adopt(old.state(run).clone(), Reusable::new()));
    assert_eq!(rig.status("r"), RunStatus::Failed);
}

#[test]
fn a_cancel_of_many_queued_children_needs_no_deep_stack() {
    const COUNT: usize = 300;
    let mut rig = waiting(COUNT, "max_parallel: 1");
    (1..=COUNT).for_each(|item| rig.approve(&format!("r_1-{item}")));
    let cancel = || rig.engine.cancel(&id("r"), "ops".into());
    std::thread::scope(|scope| std::thread::Builder::new().stack_size(256 << 10).spawn_scoped(scope, cancel).map(drop))
        .unwrap();
    assert!(
        rig.engine.runs().all(|state| state.status() == RunStatus::Cancelled && state.cancelled_by() == Some("ops"))
    );
}

#[test]
fn a_child_whose_parent_is_lost_still_sees_its_write_through() {
    let plans = Plans::new(&["nodes: {p: {run: child}}", "nodes: {p: {run: child}}", WRITER]);
    let mut old = plans.start();
    old.propose("r_1_1");
    old.approve("r_1_1");
    let task = old.begin_write("r_1_1");
    old.engine.fence(&task.id, "its worker is gone");
    let mut rig = old.adopting(&["r", "r_1_1"]);
    rig.find_no_marks();
    rig.engine.lose_child(&id("r_1"), "its log is damaged".into());
    assert_eq!((rig.status("r"), rig.claim(1, "r_1_1/w", 3)), (RunStatus::Failed, None));
    rig.engine.cancel(&id("r_1_1"), "baton".into());
    let task = rig.claim(1, "r_1_1/w", 3).unwrap();
    rig.verify(&task);
    assert!(rig.status("r_1_1").has_ended());
}

#[test]
fn a_child_that_starts_again_after_lost_commits_does_not_repeat_its_write() {
    let plans = Plans::new(&["nodes: {p: {run: child}}", WRITER]);
    let mut old = Rig::new(&[]);
    old.submit_root(plans.root("r"));
    let mut rig = old.adopting(&["r"]);
    assert!(old.start_children(&plans).mark_lookups.is_empty());
    let lookup = rig.start_children(&plans).mark_lookups.pop().unwrap();
    let claim = Request::Claim { notice: Notice { run: id("r_1"), node: "w".parse().unwrap() }, nonce: Nonce([1; 16]) };
    assert_eq!(rig.ask(1, claim), Reply::Later);
    rig.engine.on_marks_read(lookup, vec![("w".parse().unwrap(), Intent::Write)]);
    assert_eq!((rig.status("r"), rig.state("r").written().count()), (RunStatus::Failed, 1));
}

#[test]
fn each_run_of_a_rerun_has_an_id_in_the_earlier_family_though_it_had_no_run_there() {
    let plans = Plans::new(&["nodes: {p: {run: child}}", &each(2, ""), WRITER]);
    let mut rig = plans.start();
    rig.submit_root(Submission { rerun: Some(Rerun::of(id("q"))), ..plans.root("s") });
    rig.start_children(&plans);
    let earlier = ["r_1", "s", "s_1", "s_1_1-2"].map(|run| rig.engine.earlier_id(&id(run)));
    assert_eq!(earlier, [None, Some(id("q")), Some(id("q_1")), Some(id("q_1_1-2"))]);
}

#[test]
fn results_are_stored_again_by_a_new_leader_and_count_once() {
    let mut old = Rig::new(&[("r", "nodes: {each: {run: x, for_each: [a]}, sum: {run: x, needs: {r: each.results}}}")]);
    old.notices();
    let task = old.claim(1, "r/each[a]", 1).unwrap();
    old.deliver(&task, success());
    let tallies = old.engine.take_batch().tallies;
    let mut rig = old.adopting(&["r"]);
    assert_eq!((tallies.len(), &tallies), (1, &rig.engine.take_batch().tallies));
    let size = rig.state("r").size();
    (0..2).for_each(|_| rig.engine.on_tally_stored(&id("r"), tallies[0].node, Blob::of(tallies[0].text.as_bytes())));
    assert_eq!(rig.state("r").size(), size + 1);
}

#[test]
fn children_search_the_cache_under_one_key() {
    let plans = Plans::new(&[&each(2, ""), "nodes: {a: {run: x, image: i, cache: {paths: [lock]}}}"]);
    let mut rig = Rig::new(&[]);
    rig.declare(1, "default", Some(Abilities { engine: true, ..Abilities::none() }));
    rig.submit_root(plans.root("r"));
    let [first, second] = rig.start_children(&plans).cache_lookups.try_into().unwrap();
    assert_eq!((&first.key, first.key.by.as_str()), (&second.key, "admin"));
    rig.engine.on_cache_searched(&first.run, first.node, None);
    assert_eq!([rig.claim(1, "r_1-1/a", 1).is_some(), rig.claim(1, "r_1-2/a", 1).is_some()], [true, false]);
}

#[test]
fn a_familys_approval_is_one_batch_and_one_expired_contract_stops_all_of_it() {
    let approve = |rig: &mut Rig| {
        let digest = api::Waits::new(rig.engine.waits_within(&id("r"), Vec::new())).digest.unwrap();
        rig.engine.approve_family(&id("r"), digest, &Approver { by: "ops".into(), proof: None }, None)
    };
    let mut rig = waiting(2, "max_parallel: 2");
    approve(&mut rig).unwrap();
    assert_eq!(changed(&rig.engine.take_batch()), ["r", "r_1-1", "r_1-2"]);

    // The contracts have run out, and their timers have not fired yet.
    let mut rig = waiting(2, "max_parallel: 2");
    rig.engine.now = Time(20_000);
    assert!(matches!(approve(&mut rig), Err(approvals::FamilyApprovalError::Expired { .. })));
    assert!(rig.engine.take_batch().runs.is_empty());
}
