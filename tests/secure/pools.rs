//! Pool tokens, and what reaching NATS is not enough for.

use std::time::Duration;

use baton_proto::{
    Nonce,
    message::{Notice, Reply, Request},
    seal::WorkerSigner,
    token::Credential,
};

use super::{peer::Peer, *};

#[test]
fn a_worker_enrols_only_for_its_tokens_pools_and_stops_when_that_is_revoked() {
    require!(nats, minio, postgres);
    // So long that only the revocation can end an attempt.
    let mut fleet = Fleet::services();
    fleet.add_coordinator(Setup::new().set("coordinator.lease", "1h"));
    let (gpu, spare) = (create(&fleet, "gpu-1", &["--pool", "gpu"]), create(&fleet, "gpu-2", &["--pool", "gpu"]));
    let api = create(&fleet, "operator", &["--scope", "admin"]);
    let worker = |token: &str, pools| Setup::new().set("worker.token", token).set("worker.pools", pools);
    fleet.spawn_worker(worker(&gpu, "gpu,default")).wait().exits(2).says("not for the pool default");
    for token in [&api, "guessed"] {
        fleet.spawn_worker(worker(token, "gpu")).wait().exits(2).says("worker.token");
    }
    holder(&fleet, &fleet.url, "curious", &gpu).baton(&["runs"]).exits(2).says("no rights in the API");

    let first = fleet.add_worker(worker(&gpu, "gpu")).name.clone();
    let run = fleet.start(&format!("nodes:\n  slow:\n    pool: gpu\n    run: {}\n", fleet.hold("slow")));
    run.wait_until_held("slow");
    fleet.baton(&["token", "revoke", "gpu-1"]).ok();
    let node = run.node("slow");
    assert_eq!((&node["status"], &node["worker"]), (&json!("ready"), &json!(first)));
    assert_has(text(&node["error"]["message"]), "gpu-1, was revoked");
    fleet.worker_of(&run, "slow").wait().exits(2).says("revoked");
    fleet.spawn_worker(worker(&gpu, "gpu")).wait().exits(2).says("revoked");

    let second = fleet.add_worker(worker(&spare, "gpu")).name.clone();
    run.wait_for("slow", "running");
    fleet.coordinators[0].restart();
    fleet.wait_for_leader();
    fleet.release("slow");
    let node = &run.succeeds()["nodes"]["slow"];
    assert_eq!((&node["attempts"], &node["worker"]), (&json!(2), &json!(second)));
}

#[test]
fn reaching_nats_is_not_enough_to_claim_a_node() {
    require!(nats, minio, postgres);
    let mut fleet = Fleet::services();
    fleet.add_coordinator(Setup::new().set("coordinator.lease", "1h"));
    let token = create(&fleet, "workers", &["--pool", "default"]);
    let run = fleet.start(HELLO);
    let peer = Peer::new(&fleet, &token);
    let (key, enrol) = (peer.signer.key(), |proof| peer.enrol(proof));
    let notice = Notice { run: run.id.parse().unwrap(), node: "hello".parse().unwrap() };
    let claim = Request::Claim { notice, nonce: Nonce([1; 16]) };

    let for_another_key = peer.token.enrol(WorkerSigner::from_seed([2; 32]).key());
    let from_the_database = Credential::new(&fleet.postgres.query("SELECT token_key FROM tokens")).enrol(key);
    let not_for_workers = Credential::new(&create(&fleet, "operator", &["--scope", "admin"])).enrol(key);
    for proof in [for_another_key, from_the_database, not_for_workers] {
        assert!(matches!(enrol(proof).0, Reply::Refused { .. }));
        assert_eq!(peer.ask(&claim).0, Reply::NotEnrolled);
    }

    let (reply, nonce, recorded) = enrol(peer.token.enrol(key));
    assert!(matches!(reply, Reply::Enrolled { .. }));
    assert_eq!(peer.ask(&Request::Leave).0, Reply::Accepted);
    assert_eq!(peer.send(nonce, &recorded, Duration::from_secs(1)), None);
    assert_eq!(peer.ask(&claim).0, Reply::NotEnrolled);
    fleet.coordinators[0].restart();
    fleet.wait_for_leader();
    wait_until("the new leader to answer", || matches!(peer.send(nonce, &recorded, PATIENCE), Some((_, Reply::Stale))));
    assert_eq!(run.node("hello")["attempts"], 0);

    enrol(peer.token.enrol(key));
    assert!(matches!(peer.ask(&claim).0, Reply::Granted { .. }));
}
