//! Tests of plans, from their bytes.

mod accepted;
mod agents;
mod checks;
mod children;
mod conditions;
mod fan_out;
mod files;
mod limits;
mod mistakes;
mod pull_requests;
mod pushes;
mod records;
mod refused;
mod sandboxes;
mod sources;
mod versions;
mod writes;

use baton_proto::{Blob, File, plan::*};

use super::*;

fn plan(text: &str) -> Plan {
    parse(text.as_bytes(), &Options::default()).unwrap_or_else(|errors| panic!("{errors}\n{text}")).plan
}

fn node<'a>(plan: &'a Plan, name: &str) -> &'a Node {
    &plan.nodes[&name.parse::<baton_proto::NodeId>().unwrap()]
}

fn with_params(params: &[(&str, &str)]) -> Options {
    let params = params.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    Options { params, ..Options::default() }
}

/// Options that bring each text as one file, under its key.
fn with_texts(contents: &[(&str, &str)]) -> Options {
    let file = |text: &str| PlanFile::File(File { blob: Blob::of(text.as_bytes()), executable: false });
    Options {
        files: Some(contents.iter().map(|(key, text)| (key.to_string(), file(text))).collect()),
        texts: Some(contents.iter().map(|(_, text)| (Blob::of(text.as_bytes()), text.as_bytes().to_vec())).collect()),
        ..Options::default()
    }
}

fn parsed(text: &str, options: &Options) -> ParsedPlan {
    parse(text.as_bytes(), options).unwrap_or_else(|errors| panic!("{errors}\n{text}"))
}

/// What is amiss, unless there is exactly one finding, on that line and with those words.
fn mismatch(findings: &[Diagnostic], line: usize, words: &str) -> Option<String> {
    let matches = matches!(findings, [only] if only.line == line && only.to_string().contains(words));
    (!matches).then(|| format!("wanted {words:?} on line {line}, got [{}]", Diagnostics(findings.to_vec())))
}

fn errors(text: impl AsRef<[u8]>, options: &Options) -> Vec<Diagnostic> {
    parse(text.as_ref(), options).err().map(|errors| errors.0).unwrap_or_default()
}

fn warnings(text: &str) -> Vec<Diagnostic> {
    parse(text.as_bytes(), &Options::default()).unwrap_or_else(|errors| panic!("{errors}\n{text}")).warnings
}

fn resolved(plan: &Plan, name: &str) -> serde_json::Value {
    serde_json::to_value(node(plan, name)).unwrap()
}

#[track_caller]
fn assert_refused(text: impl AsRef<[u8]>, options: &Options, line: usize, words: &str) {
    assert_eq!(mismatch(&errors(text, options), line, words), None);
}

/// Each case is a plan, the line of its one error, and words of that error.
#[track_caller]
fn assert_all_refused<T: AsRef<str>>(cases: impl IntoIterator<Item = (T, usize, &'static str)>) {
    let wrong = cases
        .into_iter()
        .filter_map(|(text, line, words)| mismatch(&errors(text.as_ref(), &Options::default()), line, words));
    let wrong: Vec<_> = wrong.collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn the_published_schema_is_the_generated_one() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/plan.schema.json");
    let generated = format!("{:#}\n", schema());
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        std::fs::write(path, &generated).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == generated, "run this test with UPDATE_SCHEMA=1");
}

#[test]
fn the_manual_names_every_key_and_its_plans_are_valid() {
    let manual = include_str!("../../../docs/plans.md");
    let schema = schema();
    for mapping in schema["definitions"].as_object().unwrap().values().chain([&schema]) {
        for (key, about) in mapping["properties"].as_object().unwrap() {
            assert!(manual.contains(&format!("`{key}`")), "{key}");
            assert!(about["description"].as_str().is_some_and(|text| text.ends_with('.')), "{key}");
        }
    }
    assert!(HARNESS.iter().all(|glob| manual.contains(&format!("`{glob}`"))), "a harness file is not listed");
    let examples: Vec<_> = manual.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    assert!(examples.len() >= 3);
    for example in examples {
        let parsed = parse(example.as_bytes(), &Options { allow_missing_params: true, ..Options::default() });
        assert_eq!(parsed.map(|parsed| parsed.warnings), Ok(Vec::new()), "{example}");
    }
}
