//! Workers of every release must write and read the same contracts.

use baton_proto::effect::Contract;

use super::rig::*;
use crate::harness::*;

/// The contract in a bundle that the first release exported.
fn released(bundle: &str, node: &str) -> String {
    let mut bundle = Bundle::read(&repository(&format!("tests/effects/golden/{bundle}")).display().to_string());
    let finished = bundle.record(bundle.find("finished", node));
    let blob = &finished["event"]["finished"]["outcome"]["effect"]["proposed"]["contract"];
    String::from_utf8(bundle.blob(blob).clone()).unwrap()
}

fn example(name: &str) -> String {
    repository(&format!("examples/catalogue-note/{name}")).display().to_string()
}

#[test]
fn a_released_contract_turns_into_steps_and_back_into_the_same_bytes() {
    for stored in [released("note.tar", "write"), released("push.tar", "ship")] {
        let again = Contract::parse(stored.as_bytes()).unwrap().to_bytes().unwrap();
        assert_eq!(String::from_utf8(again).unwrap(), stored);
    }
}

#[test]
fn a_worker_drafts_the_contract_that_the_first_release_drafted() {
    let user = Local::with(Setup::new().env("BATON_CONFIG", example("fixture.toml")));
    let mut run = user.run_file(&example("plan.yaml"), &[]);
    run.process().wait().exits(3);
    let stored = released("note.tar", "write");
    let released_run = Contract::parse(stored.as_bytes()).unwrap().run;
    assert_eq!(run.get("write", "contract"), stored.replace(released_run.as_str(), &run.id).replace("1day", "1 day"));
}

#[test]
fn a_contract_that_cites_a_call_with_a_tiny_number_is_written_and_verifies() {
    let user = Local::with(Setup::new().env("BATON_CONFIG", example("fixture.toml")));
    let plan = std::fs::read_to_string(example("plan.yaml")).unwrap();
    let run = user.run(&plan.replace("upstream: true}", "upstream: true, min_score: 1e-30}"));
    run.reaches("waiting");
    assert_eq!(product(&run, "write", "contract")["evidence"][1]["args"]["min_score"], 1e-30);
    approve(&run).ok();
    run.succeeds();
    run.verify();
}
