//! Workers that freeze, fill their disk, or are killed by their own node.

use std::fs;

use super::{
    hosts::{Host, apart},
    remote::Remote,
};
use crate::harness::*;

#[test]
fn a_paused_workers_sandboxes_end_before_their_locks_pass_on() {
    require!(minio, nats, postgres);
    let mut fleet = Fleet::start(1);
    // It fails at once if an earlier attempt still runs.
    let alone = |name: &str| format!("flock -n {} sh -c '{}'", fleet.outside(name), fleet.hold("gate"));
    let plan = json!({"nodes": {
        "work": {"run": alone("work"), "locks": ["a"]},
        "check": {"run": "ls", "verify": alone("check"), "locks": ["b"]},
    }});
    let run = fleet.start(&plan.to_string());
    run.wait_until_held("work");
    run.wait_until_held("check");

    fleet.workers[0].pause();
    fleet.add_worker(Setup::new());
    for node in ["work", "check"] {
        run.wait_until("the lock to pass on", |view| view["nodes"][node]["worker"] == "worker-1");
        run.wait_until_held(node);
    }
    fleet.workers[0].resume();
    fleet.release("gate");
    run.succeeds();
    assert_eq!(run.bundle().events("lost").len(), 2);
    fleet.assert_clean();
}

#[test]
fn a_node_that_kills_every_worker_it_lands_on_fails_after_six_attempts() {
    require!(minio, nats, postgres);
    let mut fleet = Fleet::services();
    fleet.add_coordinator(Setup::new().set("coordinator.lease", "4s"));
    fleet.add_worker(Setup::new());
    let file = fleet.outside("worker.pid");
    let kill =
        format!("until test -s {file}; do sleep 0.1; done; pid=$(cat {file}); rm {file}; kill -9 $pid; sleep 600");
    fs::write(&file, fleet.workers[0].pid().to_string()).unwrap();
    let mut run = fleet
        .start(&json!({"nodes": {"poison": {"run": kill}, "after": {"run": "ls", "needs": ["poison"]}}}).to_string());
    wait_until("the run to end", || {
        let worker = &mut fleet.workers[0];
        if !worker.is_running() {
            worker.restart();
            fs::write(&file, worker.pid().to_string()).unwrap();
        }
        !run.process().is_running()
    });

    let nodes = &run.process().wait().exits(1).says("gave up after 6 attempts").json()["nodes"];
    assert_eq!([&nodes["poison"]["error"]["code"], &nodes["after"]["status"]], ["worker_lost", "skipped"]);
    fleet.run("nodes: {a: {run: ls}}").succeeds();
    run.verify();
    fleet.assert_clean();
}

#[test]
fn a_full_disk_is_the_workers_fault_and_the_worker_slows_down() {
    require!(minio, namespaces, nats, postgres);
    apart("chaos::workers::a_full_disk_is_the_workers_fault_and_the_worker_slows_down", || {
        let fleet = Fleet::start(0);
        let mut host = Host::start(&fleet, 0, Setup::new().set("worker.slots", 1));
        let script = format!("{}; head -c 100000 /dev/zero > outputs/zeros", fleet.hold("gate"));
        let run = fleet.start(&json!({"nodes": {"a": {"run": script}}}).to_string());
        run.wait_until_held("a");
        host.fill_disk();
        fleet.release("gate");
        // The first attempt fails in its command, and the second before it.
        host.worker.wait_for_log("this worker rests");
        host.free_disk();

        run.succeeds();
        let errors: Vec<_> =
            run.bundle().events("finished").iter().map(|end| end["outcome"]["error"].clone()).collect();
        assert_has(text(&errors[0]["message"]), "the worker's disk is full");
        assert_eq!([&errors[0]["code"], &errors[1]["code"]], ["worker_fault"; 2]);
        fleet.assert_clean();
        host.remove();
    });
}

#[test]
fn a_push_whose_git_dies_on_the_worker_is_tried_again() {
    let user = Local::new();
    let remote = Remote::create(&user, ":");
    // The first connection kills the git that makes it, and later ones reach the remote.
    user.write("ssh", "if mkdir \"$0.died\"; then kill -9 $PPID; else exec sh -c \"$2\"; fi");
    let [url, ssh] = ["remote.git", "ssh"].map(|name| user.path(name).display().to_string());
    let settings = format!(
        "[connectors.origin]\nkind = 'git'\nurl = 'ssh://nowhere.invalid{url}'\nallow_mutations = true\ntargets = ['*']\n\
         require_approval = false\nenv = {{GIT_SSH_VARIANT = 'simple', GIT_SSH_COMMAND = 'exec sh {ssh}'}}"
    );
    fs::write(user.outside("home/.config/baton/baton.toml"), settings).unwrap();
    let run = user.run(&Remote::plan().to_string());
    run.succeeds();
    assert_eq!(run.bundle().events("finished")[1]["outcome"]["error"]["code"], "worker_fault");
    assert_eq!(remote.arrivals(), [run.id]);
}
