//! Requests that share a message are each checked as they would be alone.

use baton_proto::{
    Blob, Isolation, Nonce, Outcome, Task, WorkOutcome, WorkspaceOutcome,
    message::{MOST_TOGETHER, Notice, Reply, Request, WorkerInfo},
    seal::WorkerSigner,
};

use super::{peer::Peer, *};

/// A run of the nodes `n0` and on, a peer that has not enrolled, and its claim of each node.
fn offered(nodes: u8, defaults: Value) -> (Fleet, Run, Peer, Vec<Request>) {
    let mut fleet = Fleet::services();
    fleet.add_coordinator(Setup::new().set("coordinator.lease", "1h"));
    let planned: Value = (0..nodes).map(|n| (format!("n{n}"), json!({"run": "ls"}))).collect();
    let run = fleet.start(&json!({"defaults": defaults, "nodes": planned}).to_string());
    let notice = |n| Notice { run: run.id.parse().unwrap(), node: format!("n{n}").parse().unwrap() };
    let claims = (0..nodes).map(|n| Request::Claim { notice: notice(n), nonce: Nonce([n; 16]) }).collect();
    let peer = Peer::new(&fleet, Fleet::TOKEN);
    (fleet, run, peer, claims)
}

fn together(peer: &Peer, requests: Vec<Request>) -> Vec<Reply> {
    match peer.ask(&Request::Several(requests)).0 {
        Reply::Several(replies) => replies,
        other => panic!("{other:?}"),
    }
}

fn task(reply: Reply) -> Task {
    let Reply::Granted { task, .. } = reply else { panic!("{reply:?}") };
    *task
}

fn seal(signer: &WorkerSigner, task: &Task) -> String {
    let (tree, patch) = (Some(task.manifest.start), Some(Blob::of(b"")));
    let outcome = WorkspaceOutcome { sandbox: Some(Isolation::None), exit: Some(0), tree, patch, ..Default::default() };
    let outcome = Outcome::from(WorkOutcome::Run(outcome.into()));
    signer.seal(&task.id, &task.manifest, &outcome)
}

#[test]
fn a_bad_request_is_refused_and_those_beside_it_stand() {
    require!(nats, minio, postgres);
    let (_fleet, run, peer, claims) = offered(3, json!({}));
    let proof = peer.token.enrol(peer.signer.key());
    let worker = WorkerInfo { name: "peer".into(), version: "0".into(), pools: vec![Default::default()], slots: 1 };
    let inside = vec![Request::Enrol { worker, proof: proof.clone(), abilities: None }, claims[0].clone()];
    assert_eq!(together(&peer, inside), [Reply::NotEnrolled, Reply::NotEnrolled]);
    peer.enrol(proof);
    let too_many = Request::Several(vec![claims[0].clone(); MOST_TOGETHER + 1]);
    assert!(matches!(peer.ask(&too_many).0, Reply::Refused { .. }));
    assert!(matches!(together(&peer, vec![Request::Several(claims.clone())])[..], [Reply::Refused { .. }]));
    assert_eq!(run.node("n0")["attempts"], 0);

    let tasks: Vec<Task> = together(&peer, claims).into_iter().map(task).collect();
    let stranger = WorkerSigner::from_seed([2; 32]);
    let forged = seal(&stranger, &tasks[2]).replace(&stranger.key().hex(), &peer.signer.key().hex());
    let seals = [seal(&stranger, &tasks[0]), seal(&peer.signer, &tasks[1]), forged];
    let replies = together(&peer, seals.map(|seal| Request::Finish { seal }).into());
    assert!(matches!(replies[..], [Reply::Refused { .. }, Reply::Accepted, Reply::Refused { .. }]), "{replies:?}");
    assert_eq!(["n0", "n1", "n2"].map(|node| run.node(node)["status"].clone()), ["running", "done", "running"]);
}

#[test]
fn grants_that_do_not_fit_in_one_message_are_given_alone() {
    require!(nats, minio, postgres);
    let env: Value = (0..70).map(|n| (format!("V{n}"), json!("x".repeat(99_000)))).collect();
    let (_fleet, run, peer, claims) = offered(5, json!({"env": env}));
    peer.enrol(peer.token.enrol(peer.signer.key()));
    assert_eq!(peer.ask(&Request::Several(claims.clone())).0, Reply::Later);
    assert_eq!(task(peer.ask(&claims[4]).0).id.number, 1);
    assert_eq!(run.node("n4")["attempts"], 1);
}
