//! One pull request and one comment, never two, whoever is killed at whichever step and whichever reply is lost.

use super::*;
use crate::forges::rig::{ALICE, Fault, Trap, on_both_forges};

on_both_forges!(
    a_worker_killed_at_each_step,
    a_coordinator_killed_at_each_step,
    a_lost_reply_is_found_again_and_a_lost_request_is_never_sent_again,
    a_rerun_makes_only_the_steps_that_are_left,
);

/// How the path of each write ends, after the repository's name.
const WRITES: [&str; 4] = [".git/git-receive-pack", "/pulls", "/statuses/*", "/issues/1/comments"];

struct Case<'a> {
    repo: Repo<'a>,
    trap: Trap,
    /// The server has not got the write.
    is_unsent: bool,
    run: Run,
}

fn worker(forge: &Forge) -> Setup {
    forge.setup("require_approval = false\npublish_proof = true").set("worker.slots", 2 * WRITES.len())
}

fn hold_at_each_step<'a>(forge: &'a Forge, fleet: &Fleet) -> Vec<Case<'a>> {
    let faults = WRITES.into_iter().flat_map(|write| [(write, Fault::HoldRequest), (write, Fault::HoldReply)]);
    let case = |(number, (write, fault)): (usize, (&str, Fault))| {
        let repo = app(forge, &format!("acme/r{number}"));
        repo.open_issue(ALICE, "It is broken", "");
        let is_unsent = matches!(fault, Fault::HoldRequest);
        (forge.proxy.once("POST", &format!("{}{write}", repo.name), fault), repo, is_unsent)
    };
    let prepared: Vec<_> = faults.enumerate().map(case).collect();
    let start = |(trap, repo, is_unsent): (Trap, Repo<'a>, bool)| {
        let run = fleet.start_with(&format!("{PLAN}{REPLY}"), &["--param", &format!("repo={}", repo.name)]);
        Case { repo, trap, is_unsent, run }
    };
    let cases: Vec<_> = prepared.into_iter().map(start).collect();
    cases.iter().for_each(|case| case.trap.wait());
    cases
}

/// The node that waits to be resolved, once nothing more can happen without a person.
fn unknown_node(run: &Run) -> Option<&'static str> {
    let view = run.wait_until("the run to settle", |view| view["status"] != "running");
    ["ship", "reply"].into_iter().find(|node| view["nodes"][node]["waiting"]["reason"] == "unknown")
}

/// Branches, pull requests, statuses and comments.
fn written(repo: &Repo) -> [usize; 4] {
    let tip = repo.tip("baton/mend");
    let statuses = tip.as_ref().map_or(0, |tip| repo.statuses(tip).len());
    [tip.iter().count(), repo.pull_requests().len(), statuses, repo.comments(1).len()]
}

fn assert_sent_once(repo: &Repo, run: &Run) {
    run.succeeds();
    assert_eq!(written(repo), [1; 4], "{}", repo.name);
    let sent = WRITES.map(|write| repo.forge.proxy.count("POST", &format!("{}{write}", repo.name)));
    assert_eq!(sent, [1; 4], "{}", repo.name);
}

fn a_worker_killed_at_each_step(forge: Forge) {
    require!(python, nats, minio, postgres);
    let mut fleet = Fleet::start_with(1, worker(&forge));
    let cases = hold_at_each_step(&forge, &fleet);
    fleet.workers[0].kill();
    fleet.add_worker(worker(&forge));
    for (number, Case { repo, trap, is_unsent, run }) in cases.iter().enumerate() {
        let unknown = unknown_node(run);
        assert_eq!(unknown.is_some(), *is_unsent, "{}: {:#}", repo.name, run.view());
        // The dead worker's request arrives late.
        trap.release();
        wait_until("the held write to be made", || written(repo)[number / 2] == 1);
        unknown.into_iter().for_each(|node| drop(run.baton("resolve", &[node]).ok()));
    }
    cases.iter().for_each(|case| assert_sent_once(&case.repo, &case.run));
    assert_sound(&fleet, &cases[2].run);
}

fn a_coordinator_killed_at_each_step(forge: Forge) {
    require!(python, nats, minio, postgres);
    let mut fleet = Fleet::start_with(1, worker(&forge));
    let cases = hold_at_each_step(&forge, &fleet);
    fleet.coordinators[0].kill();
    cases.iter().for_each(|case| case.trap.release());
    for (number, case) in cases.iter().enumerate() {
        wait_until("the held write to be made", || written(&case.repo)[number / 2] == 1);
        assert_eq!(written(&case.repo).iter().sum::<usize>(), number / 2 + 1, "no later intent can have been given");
    }
    fleet.coordinators[0].restart();
    fleet.wait_for_leader();
    cases.iter().for_each(|case| assert_sent_once(&case.repo, &case.run));
}

fn a_lost_reply_is_found_again_and_a_lost_request_is_never_sent_again(forge: Forge) {
    let user = user(&forge, "require_approval = false");
    let repo = app(&forge, "acme/app");
    repo.open_issue(ALICE, "It is broken", "");
    let traps = WRITES.map(|write| forge.proxy.once("POST", write, Fault::LoseReply));
    assert_sent_once(&repo, &run(&user, &format!("{PLAN}{REPLY}"), &[]));
    assert!(traps.iter().all(Trap::is_sprung));

    let repo = app(&forge, "acme/other");
    let _trap = forge.proxy.once("POST", "/pulls", Fault::DropRequest);
    let lost = run(&user, PLAN, &["repo=acme/other"]);
    assert_eq!(unknown_node(&lost), Some("ship"));
    // Someone else's pull request with the marker is not Baton's.
    let forged = json!({"head": "baton/mend", "base": "main", "title": "Mend it", "body": format!("<!-- Baton-Run: {}/ship -->", lost.id)});
    repo.api(ALICE, "POST", "/pulls", forged);
    lost.baton("resolve", &["ship"]).exits(1);
    assert_fails(&lost, "ship", "write_unverified", "0 pull requests with this node's marker");
    let again = user.attach(text(&lost.baton("rerun", &["--json"]).json()["id"]));
    assert_fails(&again, "ship", "write_unverified", "does not send it again");
    assert_eq!(forge.proxy.count("POST", "other/pulls"), 1);
}

fn a_rerun_makes_only_the_steps_that_are_left(forge: Forge) {
    require!(python);
    let user = user(&forge, "require_approval = [\"push\"]");
    let repo = app(&forge, "acme/app");
    let no = || Fault::Answer(403, Vec::new(), r#"{"message": "the token lacks that right"}"#.into());
    let _traps = [forge.proxy.once("POST", "/pulls", no()), forge.proxy.once("POST", "/statuses/*", no())];
    let rerun = |run: &Run| user.attach(text(&run.baton("rerun", &["--json"]).json()["id"]));

    let first = run(&user, PLAN, &[]);
    approve(&first).exits(1);
    assert_fails(&first, "ship", "refused", "the token lacks that right");
    let tip = repo.tip("baton/mend").unwrap();
    let second = rerun(&first);
    second.baton("approve", &["ship", "--show"]).says(&format!("none, as an earlier run pushed {tip}"));
    approve(&second).exits(1);
    assert_fails(&second, "ship", "refused", "all is verified but the commit's status");
    let third = rerun(&second);
    approve(&third).ok();
    assert!(third.succeeds()["nodes"]["ship"]["url"].is_string());
    assert_eq!((repo.pull_requests().len(), repo.statuses(&tip).len()), (1, 1));
    assert_eq!(WRITES.map(|write| forge.proxy.count("POST", write)), [1, 2, 2, 0]);
    [first, second, third].iter().for_each(|run| assert_sound(&user, run));
}
