//! Contracts, evidence and records of version 1 stay readable. The files are from the two examples; never replace them.

use baton_proto::effect::{ContinuityRecord, Contract, Evidence};

use crate::harness::*;

fn golden(name: &str) -> String {
    repository(&format!("tests/effects/golden/{name}")).display().to_string()
}

#[test]
fn the_first_versions_contracts_evidence_and_records_are_still_read() {
    let (user, key) = (Local::new(), golden("key.pub"));
    let commit =
        Bundle::read(&golden("push.tar")).events("finished")[1]["outcome"]["effect"]["proposed"]["commit"].take();
    let report = user.json(&["verify", &golden("push.tar"), "--key", &key, "--commit", text(&commit)]);
    assert_eq!(report["checks"]["commit"]["ok"], true);
    assert_eq!(user.json(&["verify", &golden("note.tar"), "--key", &key])["status"], "succeeded");

    let mut bundle = Bundle::read(&golden("note.tar"));
    let evidence = bundle.outcome("facts")["evidence"].take();
    assert!(Evidence::parse(bundle.blob(&evidence)).unwrap().items.contains_key("entity"));
    let mandate = bundle.events("started").pop().unwrap()["manifest"]["step"]["write"].take();
    let contract = Contract::parse(bundle.blob(&mandate["contract"])).unwrap();
    let observed = bundle.outcome("write")["effect"]["verified"]["observed"].take();
    let observed = String::from_utf8(bundle.blob(&observed).clone()).unwrap();
    let record = ContinuityRecord::find(&observed, &contract.run).unwrap().remove(0);
    assert!(record.is_in(&observed) && json!(record.record.log_root) == mandate["log_root"]);
    assert_eq!(contract.with_approval(&serde_json::from_value(mandate).unwrap()).steps[0].expected, observed);
}
