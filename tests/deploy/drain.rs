//! Workers as an operator sees them: listed, and told to stop.

use super::*;

#[test]
fn on_sigterm_a_worker_claims_nothing_finishes_what_it_can_and_hands_back_the_rest() {
    require!(minio, nats, postgres);
    let mut fleet = Fleet::start_with(1, Setup::new().set("worker.drain", "20s"));
    let (quick, slow) = (fleet.hold("quick"), fleet.hold("slow"));
    let run = fleet.start(&format!(
        "nodes: {{quick: {{run: '{quick}'}}, slow: {{run: '{slow}', retries: 0}}, next: {{run: ls, needs: [quick]}}}}"
    ));
    run.wait_until_held("quick");
    run.wait_until_held("slow");

    fleet.workers[0].terminate();
    fleet.workers[0].wait_for_log("waiting up to 20s for 2 attempts");
    fleet.release("quick");
    fleet.workers[0].wait().ok();
    // It had free slots, and `next` was ready for most of the drain.
    let nodes = run.view()["nodes"].take();
    assert_eq!((&nodes["quick"]["status"], &nodes["quick"]["worker"]), (&json!("done"), &json!("worker-0")));
    assert_eq!((&nodes["next"]["status"], &nodes["next"]["attempts"]), (&json!("ready"), &json!(0)));
    assert_eq!(nodes["slow"]["status"], "ready");
    assert_eq!(fleet.json(&["workers"]), json!([]));
    fleet.assert_clean();

    fleet.release("slow");
    fleet.add_worker(Setup::new());
    let slow = &run.succeeds()["nodes"]["slow"];
    assert_eq!((&slow["attempts"], &slow["worker"]), (&json!(2), &json!("worker-1")));
    // It was handed back with its log, and not left for its lease to end.
    assert!(run.bundle().events("lost").is_empty());
    run.baton("logs", &["slow", "--attempt", "1"]).ok().says("held at slow");
    run.verify();
}

#[test]
fn workers_are_listed_with_pools_slots_versions_and_last_contact() {
    require!(minio, nats, postgres);
    assert_eq!(Local::new().json(&["workers"]), json!([]));
    let mut fleet = Fleet::start(1);
    fleet.add_worker(Setup::new().set("worker.pools", "gpu,large").set("worker.slots", 7));
    let run = fleet.start(&format!("nodes: {{a: {{run: '{}', pool: gpu}}}}", fleet.hold("a")));
    run.wait_until_held("a");

    let mut second = fleet.json(&["workers"])[1].take();
    let (contact, version) = (second["last_contact"].take().as_u64(), env!("CARGO_PKG_VERSION"));
    assert_eq!(second["abilities"].take()["host_commands"], true);
    let rest = json!({"name": "worker-1", "pools": ["gpu", "large"], "slots": 7, "running": 1, "version": version, "last_contact": null,
        "abilities": null, "resting": null, "draining": false});
    assert_eq!(second, rest);
    wait_until("a later contact", || fleet.json(&["workers"])[1]["last_contact"].as_u64() > contact);
    let table = fleet.baton(&["workers"]).ok().says("LAST CONTACT").stdout;
    let row: Vec<_> = table.lines().nth(2).unwrap().split_whitespace().collect();
    assert_eq!(row[..5], ["worker-1", "gpu,large", "7", "1", version]);
    assert!(humantime::parse_rfc3339(row[5]).is_ok());
}
