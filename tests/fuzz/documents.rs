//! Handoffs, item files, records, plans, test reports and lists of tests.

use std::{collections::BTreeSet, fs};

use baton_proto::{
    handoff::Handoff,
    items,
    records::{self, Format, Records},
    report::{ReportReader, TestResults, TestSet},
    to_json,
};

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
fn record_files() {
    let seeds =
        ["id;v;\r\né;\"a\n\"\"b\"\"\";\r\n;;\r\n", "sep=|\nv|id\n1|a", r#"[{"id": 1.0, "v": ["a", {"b": null}]}]"#];
    documents("records", 5000, &seeds, |input| {
        [Format::Csv, Format::Json].into_iter().any(|format| {
            let named = BTreeSet::from(["v".to_owned()]);
            let wanted = Records { key: "id".into(), format, fields: named.clone(), files: named, whole: true };
            let mut lines = Vec::new();
            let Ok(read) = records::read(&wanted, input, |_, bytes| lines.push(bytes)) else { return false };
            // The whole records, one after another, are a file that gives the same.
            let whole = lines.into_iter().skip(1).step_by(2).flatten().collect::<Vec<_>>();
            assert_eq!(records::read(&Records { format: Format::Jsonl, ..wanted }, &whole, |_, _| {}), Ok(read));
            true
        })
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

#[test]
fn test_reports() {
    let seeds = [
        "pytest/report.xml",
        "node20-broken/report.xml",
        "nextest/report.xml",
        "gotestsum-broken/report.xml",
        "surefire/TEST-example.CalcTest.xml",
    ];
    let recorded = concat!(env!("CARGO_MANIFEST_DIR"), "/../proto/src/report/tests/recorded");
    documents("reports", 3000, &seeds.map(|seed| fs::read(format!("{recorded}/{seed}")).unwrap()), |input| {
        let mut reader = ReportReader::default();
        let is_read = reader.read(input).is_ok();
        let results = reader.finish();
        assert!(is_read || results.tests().is_empty(), "a refused report left tests behind");
        assert!(results.tests().is_sorted_by(|a, b| a.id < b.id));
        assert_eq!(serde_json::from_str::<TestResults>(&to_json(&results)).unwrap(), results);
        is_read
    });
}

#[test]
fn lists_of_tests() {
    documents("lists", 5000, &["a/b.py::C::t[x]\r\n\nc::é*", r#"["./a.py::t", "*::b[::]"]"#], |input| {
        TestSet::of_file(input).map(|set| assert!(!set.has("no list::names this test"))).is_ok()
    });
}
