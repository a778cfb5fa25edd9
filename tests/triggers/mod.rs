//! Runs that a schedule or a forge starts.

mod commands;
mod deliveries;
mod forges;
mod schedules;

use std::time::{SystemTime, UNIX_EPOCH};

use crate::harness::*;

const SECRET: &str = "a-made-up-secret-for-deliveries";
const ON_COMMENT: &str = "comment: {connector: hub, repos: [acme/*], command: /baton, actors: [ana]}";

fn plan(name: &str, on: &str, rest: &str) -> String {
    format!("version: 2\nname: {name}\non: {{{on}}}\n{rest}\n")
}

#[track_caller]
fn add(site: &Site, plan: &str, args: &[&str]) -> Value {
    site.write("trigger.yaml", plan);
    site.json(&[&["trigger", "add", "trigger.yaml"], args].concat())
}

#[track_caller]
fn trigger(site: &Site, name: &str) -> Value {
    let all = site.json(&["trigger", "list"]);
    all.as_array().unwrap().iter().find(|it| it["name"] == name).unwrap_or_else(|| panic!("no {name}: {all}")).clone()
}

/// Waits until the trigger is as wanted, and gives it.
#[track_caller]
fn wait_for_trigger(site: &Site, name: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let mut found = Value::Null;
    wait_until(&format!("{name} to have {what}"), || {
        found = trigger(site, name);
        holds(&found)
    });
    found
}

/// Waits until the trigger has passed something over for this reason, and gives the latest such note.
#[track_caller]
fn passed_over(site: &Site, name: &str, reason: &str) -> Value {
    let find = |trigger: &Value| trigger["passed_over"].as_array()?.iter().find(|it| it["reason"] == reason).cloned();
    find(&wait_for_trigger(site, name, &format!("a note of {reason}"), |it| find(it).is_some())).unwrap()
}

/// Newest first.
fn runs_of(site: &Site, name: &str) -> Vec<Value> {
    site.json(&["runs", "--label", &format!("trigger={name}")]).as_array().unwrap().clone()
}

/// Waits until the trigger has started this many runs and no more, and gives the newest.
#[track_caller]
fn nth_run(site: &Site, name: &str, count: usize) -> Run {
    let mut runs = Vec::new();
    wait_until(&format!("run {count} of {name}"), || {
        runs = runs_of(site, name);
        runs.len() >= count
    });
    assert_eq!(runs.len(), count, "{runs:?}");
    site.attach(text(&runs[0]["id"]))
}

/// Milliseconds since 1970, of a time such as `2027-03-28T01:00`.
fn utc(time: &str) -> u64 {
    let time = humantime::parse_rfc3339(&format!("{time}:00Z")).unwrap();
    time.duration_since(UNIX_EPOCH).unwrap().as_millis() as u64
}

fn set_clock(clock: &WallClock, time: &str) {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    clock.set((utc(time) / 1000) as i64 - now as i64);
}

/// What a forge would send for a new comment on the issue 7.
fn comment(repo: &str, login: &str, words: &str) -> Value {
    json!({
        "action": "created",
        "issue": {"number": 7, "title": "It crashes", "body": "Steps"},
        "comment": {"body": words, "user": {"login": login}},
        "repository": {"full_name": repo, "default_branch": "main"},
        "sender": {"login": login},
    })
}

/// Posts a body to the connector `hub` under a new delivery id, signed with `secret`. Gives the status and the answer.
fn post(site: &Site, url: &str, secret: Option<&str>, event: &str, body: &[u8]) -> (u16, String) {
    site.write("delivery", body);
    let sign = |secret| {
        format!("-H \"X-Hub-Signature-256: sha256=$(openssl dgst -sha256 -hmac {secret} -r delivery | cut -c-64)\"")
    };
    let mut answer = site.sh(&format!(
        "curl -q -s --max-time 60 -w '%{{http_code}}' -H 'Content-Type: application/json' -H 'X-GitHub-Event: {event}' \
         -H \"X-GitHub-Delivery: $$\" {} --data-binary @delivery {}/hooks/hub",
        secret.map(sign).unwrap_or_default(),
        url.trim_end_matches('/')
    ));
    let status = answer.split_off(answer.len() - 3);
    (status.parse().unwrap(), answer)
}

fn deliver(site: &Site, url: &str, event: &str, body: &Value) -> u16 {
    post(site, url, Some(SECRET), event, body.to_string().as_bytes()).0
}
