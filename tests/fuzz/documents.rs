//! Handoffs, item files and plans.

use std::fs;

use baton_proto::{handoff::Handoff, items, to_json};

use crate::{
    fuzz,
    mutate::{self, pick},
};

pub fn documents(name: &str, cases: usize, seeds: &[impl AsRef<[u8]>], parse: impl Fn(&[u8]) -> bool) {
    assert!(seeds.iter().all(|seed| parse(seed.as_ref())), "a seed of {name} is not valid");
    let make = |dice: &mut _| {
        let seed = pick(dice, seeds);
        mutate::document(dice, seed.as_ref())
    };
    fuzz(name, cases, make, parse);
}

#[test]
fn handoffs() {
    let seeds = [
        r#"{"version": 1, "summary": "done", "artifacts": [{"path": "src/a.rs", "rev": "abc1234", "note": "é"}],
            "verify": {"command": "make", "exit_code": 0, "summary": "12 passed"}, "verdict": "pass"}"#,
        r#"{"version": 1, "summary": "read", "proposal": {"text": "a note", "cites": ["entity"]}}"#,
        r#"{"version": 1, "summary": "stuck", "question": "which one?"}"#,
    ];
    documents("handoffs", 5000, &seeds, |input| {
        Handoff::parse(input).map(|read| assert_eq!(Handoff::parse(to_json(&read).as_bytes()), Ok(read))).is_ok()
    });
}

#[test]
fn item_files() {
    documents("items", 5000, &["a.rs\nsrc/b.rs\r\n\n[slug].tsx", r#"["a", 2, "é/c", 1.5]"#], |input| {
        items::parse(baton_proto::Version::CURRENT, input)
            .map(|read| assert_eq!(items::parse(baton_proto::Version::CURRENT, to_json(&read).as_bytes()), Ok(read)))
            .is_ok()
    });
}

#[test]
fn plans() {
    let examples = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples")).unwrap().flatten();
    let mut seeds: Vec<_> = examples.filter_map(|example| fs::read(example.path().join("plan.yaml")).ok()).collect();
    seeds.sort();
    let options = baton_plan::Options { allow_missing_params: true, ..Default::default() };
    documents("plans", 1000, &seeds, |input| baton_plan::parse(input, &options).is_ok());
}
