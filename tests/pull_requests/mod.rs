//! Pull requests, comments and `update`.

mod faults;
mod opening;
mod updating;

use crate::{
    forges::rig::{Forge, Repo},
    harness::*,
};

/// The agent writes the parameter `content` into a file, and gives `summary` in its handoff.
const PLAN: &str = r#"
version: 2
params: {repo: acme/app, rev: main, content: new, summary: Mended it., title: Mend it}
source: {connector: hub, repo: "{{ params.repo }}", rev: "{{ params.rev }}"}
agents:
  coder:
    kind: command
    run: |
      echo "$BATON_PARAM_CONTENT" > a.txt
      printf '{"version": 1, "summary": "%s"}' "$BATON_PARAM_SUMMARY" > "$BATON_HANDOFF"
nodes:
  change: {agent: coder, role: implement, prompt: Mend it., verify: test -s a.txt}
  ship:
    effect:
      connector: hub
      push: change
      branch: baton/mend
      message: "{{ params.title }}"
      pull_request: {title: "{{ params.title }}", body: {from: change.handoff, text: "For #1: {{ params.title }}"}}
"#;

const REPLY: &str = "  reply: {depends_on: [ship], effect: {connector: hub, comment: change.handoff, issue: 1}}\n";

fn app<'a>(forge: &'a Forge, name: &str) -> Repo<'a> {
    forge.create_repo(name, &[("a.txt", "old\n")])
}

fn user(forge: &Forge, more: &str) -> Local {
    Local::with(forge.setup(more).set("worker.allow_host", true))
}

/// Each of `params` is `NAME=VALUE`.
#[track_caller]
fn run(site: &Site, plan: &str, params: &[&str]) -> Run {
    site.run_with(plan, &params.iter().flat_map(|param| ["--param", param]).collect::<Vec<_>>())
}

#[track_caller]
fn approve(run: &Run) -> Ran {
    let waiting = run.reaches("waiting")["nodes"]["ship"]["waiting"].take();
    run.baton("approve", &["ship", "--digest", text(&waiting["digest"])])
}

#[track_caller]
fn assert_fails(run: &Run, node: &str, code: &str, words: &str) {
    let error = run.fails()["nodes"][node]["error"].take();
    assert!(error["code"] == code && text(&error["message"]).contains(words), "not {code} with {words:?}: {error:#}");
}

/// Both verifiers accept the run's bundle, and its audit finds no problem but perhaps that it did not succeed.
#[track_caller]
fn assert_sound(site: &Site, run: &Run) {
    let bundle = run.export();
    let audit = site.baton(&["audit", &bundle, "--key", &site.key(), "--json"]).json();
    assert!(audit["problems"].as_array().unwrap().iter().all(|it| it["code"] == "not_succeeded"), "{audit:#}");
    site.program(python(), &[&repository("tests/verify_bundle.py").display().to_string(), &bundle, &site.key()])
        .run()
        .ok();
}
