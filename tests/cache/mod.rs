//! Nodes with `cache`, in real containers.

mod key;
mod lifetime;
mod proof;
mod view;

use crate::harness::*;

/// Leaves something else each time that it really runs.
const INSTALL: &str = "mkdir modules; cat lock /proc/sys/kernel/random/uuid > modules/stamp";

fn project(site: &Site) {
    site.sh("mkdir app; cd app; echo one > lock; echo one > code");
}

fn plan(nodes: Value) -> String {
    json!({"version": 2, "source": "app", "defaults": {"image": busybox_image()}, "nodes": nodes}).to_string()
}

fn deps() -> Value {
    json!({"run": INSTALL, "keep": ["modules"], "cache": {"paths": ["lock"]}})
}

/// The nodes of a run that succeeded that were cache hits.
#[track_caller]
fn hits(run: &Run) -> Vec<String> {
    let view = run.succeeds();
    let hits = view["nodes"].as_object().unwrap().iter().filter(|(_, node)| node["cached"] == true);
    let mut hits: Vec<_> = hits.inspect(|(_, node)| assert_eq!(node["attempts"], 0)).map(|it| it.0.clone()).collect();
    hits.sort();
    hits
}

/// The run that did the work of `deps`.
#[track_caller]
fn maker(run: &Run) -> String {
    run.succeeds()["nodes"]["deps"]["reused_from"].as_str().unwrap_or(&run.id).to_owned()
}

#[track_caller]
fn rerun(site: &Site, run: &Run, args: &[&str]) -> Run {
    site.attach(text(&site.json(&[&["rerun", &run.id], args].concat())["id"]))
}

fn second_opinion(site: &Site, bundle: &str) -> Ran {
    site.program(python(), &[&repository("tests/verify_bundle.py").display().to_string(), bundle, &site.key()]).run()
}
