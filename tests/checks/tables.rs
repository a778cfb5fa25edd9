//! Runs the tables of cut corners and honest changes, each as one plan on a real pytest and Node project.

use std::{collections::BTreeMap, fs};

use baton_test_services::runners_image;
use config::Format as _;
use serde::{Deserialize, de::DeserializeOwned};

use super::{agent, assert_endings, run_long, scripted, with};
use crate::harness::{Local, Value, json, repository, require};

#[derive(Deserialize)]
struct Project {
    checks: Value,
    files: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Row {
    /// One of the project's checks. The default is `pytest`.
    check: Option<String>,
    /// More keys of the node.
    #[serde(default)]
    node: Value,
    /// More keys of its check.
    #[serde(default)]
    verify: Value,
    /// What the agent does.
    script: String,
    /// The code of the node's error, or `done` and its caveats.
    ends: String,
    /// A part of its fix prompt.
    #[serde(default)]
    told: String,
    /// How it ends in a plan of version 1, whose check is the bare command.
    #[serde(default)]
    version_1: String,
}

fn read<T: DeserializeOwned>(name: &str) -> T {
    let text = fs::read_to_string(repository(&format!("tests/checks/{name}.toml"))).unwrap();
    config::Value::from(config::FileFormat::Toml.parse(None, &text).unwrap()).try_deserialize().unwrap()
}

fn run_table(table: &str, version: u32, at_least: usize) {
    let project: Project = read("project");
    let rows: BTreeMap<String, Row> = read(table);
    assert!(rows.len() >= at_least);
    let local = Local::new();
    project.files.iter().for_each(|(path, content)| local.write(&format!("app/{path}"), content));
    let node = |row: &Row| {
        let check = &project.checks[row.check.as_deref().unwrap_or("pytest")];
        let verify = if version == 1 { check["run"].clone() } else { with(check.clone(), &row.verify) };
        with(agent(&row.script, verify), &row.node)
    };
    let nodes: Value = rows.iter().map(|(name, row)| (name.clone(), node(row))).collect();
    let plan = json!({"version": version, "source": "app", "defaults": {"image": runners_image()}, "nodes": nodes});
    let run = run_long(&local, &scripted(plan));
    let expected = rows.iter().map(|(name, row)| match version {
        1 => (name.as_str(), row.version_1.as_str(), ""),
        _ => (name.as_str(), row.ends.as_str(), row.told.as_str()),
    });
    assert_endings(&run, &expected.collect::<Vec<_>>());
    run.verify();
}

#[test]
fn every_cut_corner_fails_for_its_own_reason() {
    require!(docker, runners);
    assert!(read::<BTreeMap<String, Row>>("corners").values().all(|row| !row.ends.starts_with("done")));
    run_table("corners", 2, 30);
}

#[test]
fn under_version_1_a_cut_corner_ends_as_it_did_or_with_a_caveat() {
    require!(docker, runners);
    run_table("corners", 1, 30);
}

#[test]
fn honest_changes_pass() {
    require!(docker, runners);
    run_table("honest", 2, 10);
}

#[test]
fn what_the_docs_say_gets_through_does() {
    require!(docker, runners);
    run_table("unnoticed", 2, 1);
}
