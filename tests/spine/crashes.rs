//! `kill -9` of a worker, of the coordinator and of a local run.

use crate::harness::*;

/// `first`, then `held`, which blocks, then `last`.
fn chain(site: &Site) -> String {
    format!(
        "nodes:
           first: {{run: echo 1 > outputs/n}}
           held:
             needs: {{n: first.outputs/n}}
             run: {}; cp inputs/n outputs/n
           last: {{needs: {{n: held.outputs/n}}, run: grep 1 inputs/n}}",
        site.hold("gate")
    )
}

fn attempts(view: &Value) -> [&Value; 3] {
    ["first", "held", "last"].map(|node| &view["nodes"][node]["attempts"])
}

#[test]
fn a_killed_workers_container_goes_and_its_node_reruns_elsewhere() {
    require!(docker, minio, nats, postgres);
    let mut fleet = Fleet::start(2);
    let mut run = fleet.start_with(&chain(&fleet), &["--image", &busybox_image()]);
    run.wait_until_held("held");

    let victim = fleet.worker_of(&run, "held");
    let name = victim.name.clone();
    assert!(!victim.site.own_containers().is_empty());
    victim.kill();
    wait_until("the dead worker's container to go", || victim.site.own_containers().is_empty());

    run.wait_until("a second attempt", |view| view["nodes"]["held"]["attempts"] == 2);
    run.wait_until_held("held");
    fleet.release("gate");
    let view = run.process().wait().ok().json();
    assert_eq!(attempts(&view), [1, 2, 1]);
    assert_ne!(view["nodes"]["held"]["worker"], name);
    assert_eq!(run.bundle().events("lost").len(), 1);
    run.verify();
    // A container that it was still preparing waits for its next start.
    fleet.workers.iter_mut().filter(|worker| worker.name == name).for_each(|worker| worker.restart());
    fleet.assert_clean();
}

#[test]
fn a_killed_coordinator_restarts_no_running_node() {
    require!(docker, minio, nats, postgres);
    let mut fleet = Fleet::start_with(1, Setup::new().set("worker.prepared", 0));
    let mut run = fleet.start_with(&chain(&fleet), &["--image", &busybox_image()]);
    run.wait_until_held("held");
    wait_until("the first node's container to go", || fleet.containers().len() == 1);
    let containers = fleet.containers();

    fleet.coordinators[0].restart();
    fleet.wait_for_leader();
    run.wait_until_held("held");
    assert_eq!(fleet.containers(), containers);

    // The node also ends while there is no coordinator to tell.
    fleet.coordinators[0].kill();
    fleet.release("gate");
    wait_until("the node to end", || fleet.containers().is_empty());
    fleet.coordinators[0].restart();

    assert_eq!(attempts(&run.process().wait().ok().json()), [1, 1, 1]);
    run.verify();
}

#[test]
fn resuming_a_killed_local_run_repeats_no_finished_node() {
    let local = Local::new();
    let mut run = local.start(&chain(&local));
    run.wait_until_held("held");
    assert!(!local.node_processes().is_empty() && !local.scratch().is_empty());
    run.process().kill();
    local.assert_clean();

    run.baton("status", &[]).ok().says(&format!("baton resume {}", run.id));
    assert_eq!(run.verify()["complete"], false);
    local.baton(&["verify", &run.export()]).ok().says("INCOMPLETE");

    local.release("gate");
    assert_eq!(attempts(&run.baton("resume", &["--json"]).ok().json()), [1, 2, 1]);
    assert_eq!(run.verify()["complete"], true);
    local.assert_clean();
}
