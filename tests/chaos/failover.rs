//! A standby takes over from a leader that is killed or paused.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use crate::harness::*;

/// Two coordinators, and a run whose first node is held. The run's user knows both.
fn running() -> (Fleet, Run) {
    let mut fleet = Fleet::start(1);
    let standby = fleet.add_coordinator(Setup::new());
    let both = Setup::new().env("BATON_SERVER", format!("{standby},{}", fleet.url)).env("BATON_TOKEN", Fleet::TOKEN);
    let plan = format!("nodes: {{a: {{run: '{}'}}, b: {{run: ls, needs: [a]}}}}", fleet.hold("gate"));
    fleet.write("plan.yaml", plan);
    let submitted = fleet.json(&["run", "plan.yaml", "--detach"]);
    fleet.attach(text(&submitted["id"])).wait_until_held("a");
    let run = fleet.beside("user-of-both", both).attach(text(&submitted["id"]));
    (fleet, run)
}

fn assert_each_node_runs_once(fleet: &Fleet, run: &Run) {
    fleet.release("gate");
    run.succeeds();
    assert_eq!(run.bundle().events("started").len(), 2);
    run.verify();
    fleet.assert_clean();
}

#[test]
fn a_standby_takes_over_from_a_killed_leader_and_restarts_no_node() {
    require!(minio, nats, postgres);
    let (mut fleet, run) = running();
    fleet.coordinators[0].kill();
    fleet.coordinators[1].wait_for_log("leading");
    assert_each_node_runs_once(&fleet, &run);
}

#[test]
fn a_standby_drops_the_runs_that_it_loaded_if_the_leader_writes_again() {
    require!(minio, nats, postgres);
    let (mut fleet, run) = running();
    fleet.coordinators[0].pause();
    fleet.coordinators[1].wait_for_log("the leader is silent");
    fleet.coordinators[1].pause();
    fleet.coordinators[0].resume();
    fleet.wait_for_leader();
    fleet.release("gate");
    fleet.attach(&run.id).succeeds();
    fleet.write("plan.yaml", format!("nodes: {{a: {{run: '{}'}}}}", fleet.hold("later")));
    let later = fleet.json(&["run", "plan.yaml", "--detach"]);
    fleet.attach(text(&later["id"])).wait_until_held("a");

    fleet.coordinators[0].kill();
    fleet.coordinators[1].resume();
    fleet.release("later");
    let status = format!("select status from runs where id = '{}'", text(&later["id"]));
    wait_until("the standby to carry the later run on", || fleet.postgres.query(&status) == "succeeded");
    assert_each_node_runs_once(&fleet, &run);
}

#[test]
fn a_leader_that_was_paused_past_the_takeover_writes_nothing_and_stands_by() {
    require!(minio, nats, postgres);
    let (mut fleet, run) = running();
    fleet.coordinators[0].pause();
    fleet.coordinators[1].wait_for_log("leading");
    let stored = "select (select epoch from leadership), (select count(*) from events)";
    let before = fleet.postgres.query(stored);

    // The kernel keeps this for the old leader, which wakes with the run in memory and an order to change it.
    let mut socket = TcpStream::connect(fleet.url.trim_start_matches("http://")).unwrap();
    let headers = format!("host: 127.0.0.1\r\nauthorization: Bearer {}\r\nconnection: close", Fleet::TOKEN);
    write!(socket, "POST /v1/runs/{}/cancel HTTP/1.1\r\n{headers}\r\ncontent-length: 0\r\n\r\n", run.id).unwrap();
    fleet.coordinators[0].resume();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).unwrap();

    assert_has(&answer, "HTTP/1.1 503");
    fleet.coordinators[0].wait_for_log("standing by");
    assert_eq!(fleet.postgres.query(stored), before);
    assert_each_node_runs_once(&fleet, &run);
}
