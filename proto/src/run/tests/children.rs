//! A `plan` node and its child: the start, the waits and the end.

use super::{gates::plan, *};
use crate::{
    api::ChildRow,
    family::{Ending, Overview},
    log::Rerun,
    plan::{ChildFile, ChildPlan, Need, Plan, PlanFile, Product},
};

const TEXT: &str = "child.yaml";

/// A run in which each node with `run: child` is a `plan` node.
pub(super) fn parent(nodes: &str) -> Script {
    parent_with(nodes, |_| {})
}

pub(super) fn parent_with(nodes: &str, change: impl FnOnce(&mut Submission)) -> Script {
    let mut submission = plan(2, nodes).submission;
    submission.plan.files.insert(TEXT.into(), PlanFile::File(File { blob: blob("plan"), executable: false }));
    for node in submission.plan.nodes.values_mut() {
        if node.work == Work::Run(plan::Command::Script("child".into())) {
            node.work = Work::Plan(Box::new(ChildPlan { path: TEXT.into(), ..ChildPlan::default() }));
        }
    }
    change(&mut submission);
    Script::of(submission)
}

pub(super) fn child_plan(nodes: &str, result: Option<&str>) -> Plan {
    Plan { result: result.map(|name| name.parse().unwrap()), ..plan(2, nodes).submission.plan }
}

pub(super) fn one_node() -> Plan {
    child_plan("  a: {run: x}", Some("a"))
}

fn id(name: &str) -> NodeId {
    name.parse().unwrap()
}

impl Script {
    pub(super) fn child_submission(&self, name: &str, plan: Plan) -> Submission {
        self.state.child_terms(self.node(name)).unwrap().submission(plan)
    }

    pub(super) fn offer_child(&mut self, name: &str, child: Submission) -> Result<(), String> {
        self.apply(Event::ChildStarted { node: id(name), child: Box::new(child) })
    }

    pub(super) fn delegate(&mut self, name: &str, plan: Plan) -> Script {
        let child = self.child_submission(name, plan);
        self.offer_child(name, child.clone()).unwrap();
        Script::of(child)
    }

    pub(super) fn close(&mut self) -> Ending {
        self.apply(Event::Ended { status: self.state.due_end().unwrap() }).unwrap();
        self.state.ending().unwrap()
    }

    pub(super) fn report(&mut self, name: &str, ending: Ending) -> Result<(), String> {
        self.apply(Event::ChildEnded { node: id(name), ending: Box::new(ending) })
    }

    /// Starts the node's child, lets `work` drive it, and ends it.
    pub(super) fn run_child(&mut self, name: &str, plan: Plan, work: impl FnOnce(&mut Script)) {
        let mut child = self.delegate(name, plan);
        work(&mut child);
        self.report(name, child.close()).unwrap();
    }

    fn child_waits(&mut self, name: &str) -> Result<(), String> {
        self.apply(Event::ChildWaits { node: id(name), reason: WaitReason::Approval, overview: Default::default() })
    }

    fn child_resumes(&mut self, name: &str) -> Result<(), String> {
        self.apply(Event::ChildResumed { node: id(name) })
    }

    fn to_cancel(&self) -> Vec<&str> {
        self.state.nodes().filter_map(|node| self.state.child_to_cancel(node)).map(RunId::as_str).collect()
    }
}

fn fan_out(keys: &str) -> Script {
    let mut run = parent(&format!("  each: {{run: child, for_each: [a, b, c], {keys}}}"));
    run.expand("each", &["a", "b", "c"]);
    run
}

fn cancelled(mut child: Script) -> Ending {
    child.cancel();
    child.close()
}

#[test]
fn a_childs_row_has_the_page_of_its_own_pull_request() {
    let mut run = fan_out("max_failures: 0");
    for name in ["each[c]", "each[a]"] {
        run.delegate(name, one_node());
    }
    let overview = Overview { url: Some("https://forge.example/pulls/7".into()), ..Overview::default() };
    let url = overview.url.clone();
    run.apply(Event::ChildWaits { node: id("each[c]"), reason: WaitReason::Approval, overview }).unwrap();
    let url_of = |name: &str| ChildRow::of(&id(name), &run.view(name)).unwrap().url;
    assert_eq!(["each[a]", "each[b]", "each[c]"].map(url_of), [None, None, url]);
    assert_eq!(Vec::from_iter(run.state.children().map(|(_, child)| child.run.as_str())), ["r1_1-1", "r1_1-3"]);
}

#[test]
fn a_plan_node_starts_one_child_and_only_the_one_that_its_log_binds() {
    let mut run = parent_with("  first: {run: x}\n  p: {run: child, depends_on: [first]}", |it| {
        let Work::Plan(child) = &mut it.plan.nodes[1].work else { unreachable!() };
        child.params.insert("id".into(), "{{ run.id }}".into());
        child.files.insert("diff".into(), ChildFile::Product(Need { from: id("first"), select: Product::Patch }));
    });
    refused(run.apply(Event::ChildRefused { node: id("p"), error: Failure::new(Code::ChildFailed, "no") }), "is ready");
    run.succeed("first");
    refused(run.start("p"), "only its child may run");
    refused(run.apply(Event::Unrunnable { node: id("p"), error: Failure::new(Code::Refused, "no") }), "for a worker");
    let terms = run.state.child_terms(run.node("p")).unwrap();
    assert_eq!((terms.run.as_str(), terms.params["id"].as_str()), ("r1_2", "r1"));
    assert_eq!(terms.files["files:diff"].blobs(), [blob("first")]);
    let child = terms.submission(Plan { params: terms.params.clone(), files: terms.files.clone(), ..one_node() });
    type Row = (fn(&mut Submission), &'static str);
    let rows: [Row; 8] = [
        (|it| it.run = "r1_1".parse().unwrap(), "another id"),
        (|it| it.by = "other".into(), "another id"),
        (|it| it.labels = [("a".into(), "b".into())].into(), "another id"),
        (|it| it.parent.as_mut().unwrap().grant.tokens = Some(1), "another id"),
        (|it| it.rerun = Some(Rerun::of("r0_2".parse().unwrap())), "not a rerun of"),
        (|it| it.plan.params.clear(), "params, files or source"),
        (|it| it.plan.files = [("more".into(), PlanFile::Folder(BTreeMap::new()))].into(), "params, files or source"),
        (|it| it.source = Source::EMPTY, "params, files or source"),
    ];
    for (change, why) in rows {
        let mut other = child.clone();
        change(&mut other);
        refused(run.offer_child("p", other), why);
    }
    run.offer_child("p", child.clone()).unwrap();
    refused(run.offer_child("p", child), "is ready");
    refused(run.tell("p", Verb::Reject, None, None), "decide on a node of that run");
}

#[test]
fn a_plan_node_takes_nothing_that_its_child_would_ignore() {
    let changes: [fn(&mut plan::Node); 4] = [
        |node| node.base = Some(id("first")),
        |node| node.restore = vec![id("first")],
        |node| node.locks = vec!["db".into()],
        |node| node.retries = Some(plan::Retries { count: 1, backoff_ms: 0, max_backoff_ms: 0 }),
    ];
    for change in changes {
        let mut submission = parent("  first: {run: x}\n  p: {run: child}").submission;
        change(&mut submission.plan.nodes[1]);
        refused(RunState::submit(submission, Time(1)).map(drop).map_err(|error| error.to_string()), "takes no");
    }
}

#[test]
fn nesting_stops_at_three() {
    let mut run = parent("  p: {run: child}");
    let Work::Plan(work) = &mut run.submission.plan.nodes[0].work else { unreachable!() };
    work.attached.insert(TEXT.into(), TEXT.into());
    let plan = run.submission.plan.clone();
    let mut run = Script::of(run.submission);
    for _ in 0..3 {
        run = run.delegate("p", plan.clone());
    }
    assert_eq!(run.state.id().as_str(), "r1_1_1_1");
    assert!(run.state.child_terms(run.node("p")).unwrap_err().message.contains("at most 3 deep"));
}

#[test]
fn a_plan_node_ends_as_its_child_does_and_once() {
    let nodes = "  p: {run: child}\n  triage: {run: x, when: {failed: p}}";
    type Row = (fn(&mut Script), [&'static str; 2]);
    let rows: [Row; 3] = [
        (|child| child.succeed("a"), ["done", "skipped"]),
        (|child| child.fail("a", Code::Exit), ["failed child_failed", "ready"]),
        (Script::cancel, ["failed cancelled", "ready"]),
    ];
    for (work, expected) in rows {
        let mut run = parent(nodes);
        let mut child = run.delegate("p", one_node());
        work(&mut child);
        assert_eq!(child.state.ending(), None);
        let ending = child.close();
        let flipped = ending.error.is_none().then(|| Failure::new(Code::ChildFailed, "no"));
        refused(run.report("p", Ending { error: flipped, ..ending.clone() }), "disagree");
        refused(run.report("p", Ending { status: RunStatus::Running, ..ending.clone() }), "has not ended");
        run.report("p", ending.clone()).unwrap();
        refused(run.report("p", ending), "no child under way");
        assert_eq!([run.at("p"), run.at("triage")], expected);
    }
}

#[test]
fn a_waiting_child_gives_up_its_place_and_queues_for_it_again() {
    let mut run = fan_out("max_parallel: 1");
    refused(run.child_waits("each[a]"), "no child under way");
    run.delegate("each[a]", one_node());
    refused(run.child_resumes("each[a]"), "does not wait");
    run.child_waits("each[a]").unwrap();
    let mut second = run.delegate("each[b]", one_node());
    run.child_resumes("each[a]").unwrap();
    // One of its contracts ran out meanwhile, and another still waits.
    run.child_waits("each[a]").unwrap();
    run.child_resumes("each[a]").unwrap();
    let phases = |run: &Script| ["each[a]", "each[b]", "each[c]"].map(|name| run.at(name));
    assert_eq!(phases(&run), ["pending", "running", "pending"]);
    second.succeed("a");
    run.report("each[b]", second.close()).unwrap();
    assert_eq!(phases(&run), ["running", "done", "pending"]);
    run.child_waits("each[a]").unwrap();
    run.run_child("each[c]", one_node(), |child| child.succeed("a"));
    assert_eq!(run.state.waits_for(), Some(WaitReason::Approval));
}

#[test]
fn one_failure_too_many_gives_up_the_idle_children_even_one_that_gets_the_free_place() {
    let mut run = fan_out("max_parallel: 1");
    let [waiting, queued] = ["each[a]", "each[b]"].map(|name| {
        let child = run.delegate(name, one_node());
        run.child_waits(name).unwrap();
        child
    });
    run.run_child("each[c]", one_node(), |child| child.fail("a", Code::Exit));
    assert_eq!(run.to_cancel(), ["r1_1-1", "r1_1-2"]);
    run.child_resumes("each[b]").unwrap();
    assert_eq!((run.at("each[b]"), run.to_cancel().len()), ("running".into(), 2));
    run.report("each[a]", cancelled(waiting)).unwrap();
    run.report("each[b]", cancelled(queued)).unwrap();
    assert_eq!([run.at("each[b]"), run.at("each")], ["skipped items_failed", "failed items_failed"]);
}

#[test]
fn a_cancelled_parent_ends_only_after_its_children() {
    let mut run = fan_out("max_parallel: 2");
    let child = run.delegate("each[a]", one_node());
    run.child_waits("each[a]").unwrap();
    let late = run.child_submission("each[b]", one_node());
    run.cancel();
    refused(run.offer_child("each[b]", late), "is ready");
    assert_eq!((run.to_cancel(), run.state.due_end()), (vec!["r1_1-1"], None));
    run.report("each[a]", cancelled(child)).unwrap();
    assert_eq!(run.state.due_end(), Some(RunStatus::Cancelled));
}

#[test]
fn a_rejected_item_is_left_out_unless_something_else_failed_or_none_is_done() {
    let plan = || child_plan("  ask: {agent: bot, prompt: p}\n  side: {run: x}", None);
    fn reject(child: &mut Script) {
        child.work("ask", Some(r#", "question": "?""#), None);
        child.tell("ask", Verb::Reject, None, None).unwrap();
    }
    let rejected = |child: &mut Script| {
        reject(child);
        child.succeed("side");
    };
    let mut run = fan_out("max_failures: 0");
    run.run_child("each[a]", plan(), rejected);
    run.run_child("each[b]", plan(), rejected);
    run.run_child("each[c]", one_node(), |child| child.succeed("a"));
    assert_eq!([run.at("each[a]"), run.at("each")], ["skipped rejected", "done"]);
    assert!(run.has_caveat("left_out each"));

    let mut run = fan_out("max_failures: 0");
    ["each[a]", "each[b]", "each[c]"].into_iter().for_each(|name| run.run_child(name, plan(), rejected));
    assert_eq!(run.at("each"), "failed items_failed");

    let mut run = fan_out("max_failures: 0");
    run.run_child("each[a]", plan(), |child| {
        reject(child);
        child.fail("side", Code::Exit);
    });
    assert_eq!(run.at("each[a]"), "failed child_failed");
}

#[test]
fn a_child_that_may_have_written_is_followed_only_by_its_own_rerun() {
    let rejection = || Event::ChildRefused { node: id("p"), error: Failure::new(Code::Rejected, "as before") };
    let mut first = parent("  p: {run: child}");
    refused(first.apply(rejection()), "no earlier run had its child");
    first.delegate("p", one_node());
    first.apply(Event::ChildLost { node: id("p"), reason: "its log is damaged".into() }).unwrap();
    assert_eq!(first.at("p"), "failed child_failed");

    let rerun = Rerun {
        written: first.state.written().cloned().collect(),
        children: first.state.latest_children(),
        ..Rerun::of(first.state.id().clone())
    };
    let mut run = Script::of(Submission { run: "r2".parse().unwrap(), rerun: Some(rerun), ..first.submission });
    let child = run.child_submission("p", one_node());
    let following = |of: &str| Submission { rerun: Some(Rerun::of(of.parse().unwrap())), ..child.clone() };
    refused(run.offer_child("p", child.clone()), "not a rerun of");
    refused(run.offer_child("p", following("r1_2")), "not a rerun of");
    assert_eq!(run.state.latest_children()[&id("p")].as_str(), "r1_1");
    run.offer_child("p", following("r1_1")).unwrap();
    assert_eq!(run.state.latest_children()[&id("p")].as_str(), "r2_1");
    assert!(run.state.written().any(|node| *node == id("p")));
}
