//! What a person sees and decides, and what the verifier makes of it.

use std::thread;

use baton_proto::Digest;

use super::rig::*;
use crate::harness::*;

/// Runs a command on a terminal, and types an answer once it asks.
pub const TYPIST: &str = r#"
import os, pty, sys
pid, terminal = pty.fork()
if pid == 0:
    os.execv(sys.argv[2], sys.argv[2:])
seen, answered = b"", False
try:
    while chunk := os.read(terminal, 4096):
        seen += chunk
        if b"Approve" in seen and seen.endswith(b"] ") and not answered:
            answered = os.write(terminal, sys.argv[1].encode() + b"\n")
except OSError:
    pass
sys.stdout.buffer.write(seen)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
"#;

#[test]
fn approve_shows_the_contract_and_asks_on_a_terminal_and_elsewhere_needs_the_digest() {
    require!(python);
    let hub = Hub::shared();
    let (target, user) = (hub.dataset(), hub.user(Records::Documents));
    let run = target.propose(&user);
    let shown = run.baton("approve", &["write"]).exits(2).says(&format!("--digest {}", digest(&run)));
    for part in
        [&target.urn, "update_description", &format!(" {BEFORE}"), &format!("+{NOTE}"), "get_entities", "save_document"]
    {
        assert_has(&shown.stderr, part);
    }
    run.baton("approve", &["write", "--digest", &Digest::of(b"another").to_string()]).exits(2).says("not the digest");
    let unequipped = user.launch(&["approve", &run.id, "write", "--digest", &digest(&run), "--config", "/dev/null"]);
    unequipped.run().exits(2).says("no connector");
    let typed = |answer| {
        user.program(python(), &["-c", TYPIST, answer, BATON, "approve", &run.id, "write", "-m", "Checked."]).run()
    };
    typed("").exits(3).says(NOTE);
    assert_eq!((target.writes(), run.node("write")["status"].clone()), ((0, 0), json!("waiting")));

    let approved = digest(&run);
    typed("y").ok();
    assert_eq!(target.writes(), (1, 1));
    let ruling = run.bundle().events("decided").remove(0);
    assert_eq!([&ruling["verb"], &ruling["message"], &ruling["digest"]], ["approve", "Checked.", &approved]);
    assert_has(text(&ruling["by"]), "tester");
    run.baton("approve", &["write", "--digest", &approved]).exits(2).says("not waiting");
    assert_eq!(target.writes(), (1, 1));
}

#[test]
fn a_rejection_fails_the_node_and_skips_its_dependents() {
    require!(python);
    let hub = Hub::shared();
    let (target, user) = (hub.dataset(), hub.user(Records::Documents));
    let run = target.propose(&user);
    let waiting = digest(&run);
    run.baton("reject", &["write", "-m", "Not so."]).exits(1);
    assert_failed(&run, "write", "rejected", "Not so.");
    assert_eq!(run.node("after")["status"], "skipped");
    run.baton("approve", &["write", "--digest", &waiting]).exits(2);
    assert_eq!(target.writes(), (0, 0));
    run.verify();
}

#[test]
fn a_contract_expires() {
    require!(python);
    let hub = Hub::shared();
    let (target, user) =
        (hub.dataset(), Local::with(hub.over_http(Records::Documents, &format!("{MAY_WRITE}\nvalid_for = \"1s\""))));
    let run = target.run(&user, PLAN, "Note it.", NOTE, &["entity"]);
    let (waiting, seen) = (Digest::of(run.get("write", "contract").as_bytes()), std::time::Instant::now());
    wait_until("the contract to run out", || seen.elapsed().as_secs() >= 1);
    run.baton("approve", &["write", "--digest", &waiting.to_string()]).exits(2);
    run.baton("resume", &[]).exits(1);
    assert_failed(&run, "write", "expired", "nothing was written");
    assert_eq!(target.writes(), (0, 0));
}

#[test]
fn twenty_approvals_at_once_make_one_write_in_a_pool_of_its_own() {
    require!(python, nats, minio, postgres);
    let hub = Hub::shared();
    let (target, mut fleet) = (hub.dataset(), Fleet::start(1));
    let recover = |fleet: &Fleet, run: &str| {
        fleet.api("POST", "/v1/recover", Some(&json!({"run": run, "connector": "catalogue", "target": target.urn})))
    };
    assert_eq!(recover(&fleet, "none").0, 409);
    for _ in 0..2 {
        fleet.add_worker(hub.over_http(Records::Documents, MAY_WRITE).set("worker.pools", "connectors"));
    }
    let plan = PLAN
        .replace("    read:", "    pool: connectors\n    read:")
        .replace("    effect:", "    pool: connectors\n    effect:");
    let run = target.run(&fleet, &plan, "Note it.", NOTE, &["entity"]);
    let node = format!("/v1/runs/{}/nodes/write", run.id);
    let (status, contract) = fleet.api("GET", &format!("{node}/contract"), None);
    assert_eq!((status, Digest::of(contract.as_bytes()).to_string()), (200, digest(&run)));
    assert_eq!(fleet.api("GET", &node.replace("write", "facts/contract"), None).0, 404);
    assert_eq!(fleet.api("POST", &format!("{node}/approve"), Some(&json!({}))).0, 409);

    let (user, url, decision): (&Site, _, _) =
        (&fleet, format!("{}{node}/approve", fleet.url), json!({"digest": digest(&run)}));
    let mut answers: Vec<u16> = thread::scope(|scope| {
        let approve = || user.http("POST", &url, Some(Fleet::TOKEN), Some(&decision)).0;
        [(); 20].map(|()| scope.spawn(approve)).map(|approver| approver.join().unwrap()).into()
    });
    answers.sort_unstable();
    assert_eq!(answers, [&[200][..], &[409; 19]].concat());
    run.succeeds();
    assert_eq!((target.writes(), run.bundle().events("decided").len()), ((1, 1), 1));

    assert_eq!(target.recover(&fleet, &run.id).ok().json()["records"][0]["text"], NOTE);
    assert_eq!(recover(&fleet, "none").0, 404);
}

#[test]
fn the_rules_check_rejects_a_write_that_lacks_its_approval_even_if_the_keys_holder_signs_it() {
    require!(python);
    let hub = Hub::shared();
    let (target, user) = (hub.dataset(), hub.user(Records::Inline));
    let run = target.propose(&user);
    approve(&run).ok();
    let forged = |change: &dyn Fn(&mut Bundle)| {
        let mut bundle = run.bundle();
        change(&mut bundle);
        bundle.sign(&user.signer());
        bundle
    };
    assert_eq!(forged(&|_| ()).verify(&user)["intact"], true);
    let unapproved = forged(&|bundle| drop(bundle.lines.remove(bundle.find("decided", "write"))));
    assert_has(&unapproved.fails(&user, "rules"), "waits for a person (approval)");

    let other = forged(&|bundle| {
        bundle
            .edit(bundle.find("decided", "write"), |line| line["event"]["decided"]["digest"] = json!(Digest::of(b"")));
    });
    assert_has(&other.fails(&user, "rules"), "not the digest");

    // The log says that no approval is needed, and the contract says that one is.
    let waived = forged(&|bundle| {
        let at = bundle.find("finished", "write");
        bundle.edit(at, |line| {
            line["event"]["finished"]["outcome"]["effect"]["proposed"]["requires_approval"] = json!(false)
        });
        bundle.lines.truncate(at + 1);
    });
    assert_has(&waived.fails(&user, "rules"), "need of approval");
}
