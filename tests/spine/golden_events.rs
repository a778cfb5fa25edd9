//! The golden bundles of version 2 hold every kind of event, and both verifiers pass them.

use std::{collections::BTreeSet, fs};

use baton_proto::log::Event;

use crate::harness::*;

/// Serde names every variant when it meets an unknown one, so a new event needs no list to be extended.
fn every_kind() -> BTreeSet<String> {
    let error = serde_json::from_value::<Event>(json!({"?": {}})).unwrap_err().to_string();
    let (_, expected) = error.split_once("expected one of").unwrap();
    expected.split('`').skip(1).step_by(2).map(str::to_owned).collect()
}

#[test]
fn the_bundles_of_version_2_verify_and_hold_every_kind_of_event() {
    require!(python);
    let local = Local::new();
    let folder = repository("tests/golden/v2/events");
    let key = fs::read_to_string(folder.join("key.pub")).unwrap();
    let second_verifier = repository("tests/verify_bundle.py").display().to_string();
    let mut held = BTreeSet::new();
    let files = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path().display().to_string());
    for path in files.filter(|path| path.ends_with(".tar")) {
        assert_eq!(local.json(&["verify", &path, "--key", key.trim()])["intact"], true, "{path}");
        local.program(python(), &[&second_verifier, &path, key.trim()]).run().ok();
        let bundle = Bundle::read(&path);
        for log in bundle.children.iter().map(|(_, child)| child).chain([&bundle]) {
            assert_eq!(log.record(0)["version"], 2, "{path}");
            for index in 0..log.lines.len() {
                held.extend(log.record(index)["event"].as_object().unwrap().keys().cloned());
            }
        }
    }
    assert_eq!(held, every_kind(), "tests/golden/README.md says how to add a bundle for a new event");
}
