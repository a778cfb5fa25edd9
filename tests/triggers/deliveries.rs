//! Deliveries that no honest forge would send, and those that meet a standby. The test writes and signs them itself.

use super::*;
use crate::secure::{holder, serve};

const ECHO: &str = r#"params: {repo: null, rev: null, branch: develop, number: null, title: null, body: null, actor: null}
nodes:
  a:
    env: {WORDS: "{{ params.body }}"}
    run: printf '%s|' "$BATON_PARAM_REPO" "$BATON_PARAM_REV" "$BATON_PARAM_BRANCH" "$BATON_PARAM_ACTOR" "$WORDS""#;

fn served() -> (Process, Local, String) {
    let local = Local::with(Setup::new().set("coordinator.delivery_secret", SECRET));
    let (process, url) = serve(&local);
    add(&local, &plan("echo", ON_COMMENT, ECHO), &[]);
    (process, local, url)
}

#[test]
fn an_unsigned_oversized_or_malformed_delivery_is_refused() {
    let (_serve, local, url) = served();
    let good = comment("acme/app", "ana", "/baton").to_string();
    let send = |secret, body: &str| post(&local, &url, secret, "issue_comment", body.as_bytes());
    for secret in [None, Some("another-made-up-secret-of-this-test")] {
        assert_eq!(send(secret, &good).0, 401);
    }
    let (status, answer) = send(Some(SECRET), &(good.clone() + &" ".repeat(2 << 20)));
    assert!(status == 413 && answer.contains("at most 2 MiB"), "{status} {answer}");
    for (body, cause) in [(&good[1..], "not a JSON object"), (&good.replace("\"number\"", "\"id\""), "`issue.number`")]
    {
        let (status, answer) = send(Some(SECRET), body);
        assert!(status == 400 && answer.contains(cause), "{status} {answer}");
    }
    assert_eq!(deliver(&local, &url, "ping", &json!({"zen": "hello"})), 200);
    local.baton(&["trigger", "list"]).ok().says("lacks a valid `issue.number`").says("event ping at hub");

    assert_eq!(send(Some(SECRET), &good).0, 202);
    nth_run(&local, "echo", 1).succeeds();
}

#[test]
fn a_coordinator_with_no_secret_takes_no_delivery_and_says_so() {
    let local = Local::new();
    let (_serve, url) = serve(&local);
    local.write("plan.yaml", plan("echo", ON_COMMENT, ECHO));
    local.baton(&["trigger", "add"]).ok().says("no event of a forge reaches it").says("no worker has a forge");
    local.baton(&["trigger", "list"]).ok().says("comment /baton at hub");
    assert_eq!(deliver(&local, &url, "issue_comment", &comment("acme/app", "ana", "/baton")), 404);
    let short = local.launch(&["runs"]).env("BATON_COORDINATOR__DELIVERY_SECRET", "hunter2").run();
    assert!(!short.exits(2).says("at least 20 bytes").stderr.contains("hunter2"));
}

#[test]
fn a_body_starts_one_run_even_after_gc_and_its_words_stay_words() {
    let (_serve, local, url) = served();
    let mut body = comment("acme/app", "Ana", "/baton");
    body["issue"]["body"] = "$(touch x) {{ params.repo }} \0".into();
    assert_eq!(deliver(&local, &url, "issue_comment", &body), 202);
    let run = nth_run(&local, "echo", 1);
    assert_eq!(run.succeeds()["trigger"]["actor"], "Ana");
    assert_eq!(run.log("a"), "acme/app|main|develop|Ana|$(touch x) {{ params.repo }} \u{fffd}|");

    assert_eq!(local.json(&["gc", "--older-than", "0s"])["runs"], json!([run.id]));
    assert_eq!(deliver(&local, &url, "issue_comment", &body), 200);
    body["repository"]["default_branch"] = "--upload-pack=x".into();
    assert_eq!(deliver(&local, &url, "issue_comment", &body), 202);
    passed_over(&local, "echo", "unsafe_value");
    assert_eq!(deliver(&local, &url, "issue_comment", &comment("evil/app", "ana", "/baton")), 202);
    passed_over(&local, "echo", "other_repo");
    for action in ["edited", "deleted"] {
        let mut changed = comment("acme/app", "ana", "/baton");
        changed["action"] = action.into();
        assert_eq!(deliver(&local, &url, "issue_comment", &changed), 202);
    }
    wait_for_trigger(&local, "echo", "both notes", |it| it["passed_over"].to_string().matches("not_new").count() == 2);
    assert!(local.runs().is_empty());
    local.baton(&["trigger", "list"]).ok().says("this very body has come before").says("removed by gc");
}

#[test]
fn a_standby_keeps_a_delivery_for_the_next_leader_and_a_changed_one_does_not_run() {
    require!(minio, nats, postgres);
    let mut fleet = Fleet::services();
    let setup = Setup::new().set("coordinator.delivery_secret", SECRET);
    let urls = [fleet.add_coordinator(setup.clone()), fleet.add_coordinator(setup)];
    let user = holder(&fleet, &urls.join(","), "both", Fleet::TOKEN);
    add(&user, &plan("echo", ON_COMMENT, ECHO), &[]);
    let send = |url: &str, words| deliver(&user, url, "issue_comment", &comment("acme/app", "ana", words));
    assert_eq!([send(&urls[1], "/baton one"), send(&urls[0], "/baton one")], [202, 200]);
    nth_run(&user, "echo", 1);

    // No worker can say whether this pull request is a fork's, so its delivery stays in the inbox.
    let mut waiting = comment("acme/app", "ana", "/baton");
    waiting["issue"]["pull_request"] = json!({});
    assert_eq!(deliver(&user, &urls[0], "issue_comment", &waiting), 202);
    assert_has(text(&passed_over(&user, "echo", "delayed")["why"]), "no worker has a forge connector");
    fleet.coordinators[0].kill();
    fleet.postgres.query(r#"UPDATE deliveries SET pending = replace(pending, 'request":true', 'request":false')"#);
    assert_eq!(send(&urls[1], "/baton two"), 202);
    nth_run(&user, "echo", 2);
    wait_until("the changed row to be noted", || user.baton(&["trigger", "list"]).stdout.contains("is not signed"));
    assert_eq!(runs_of(&user, "echo").len(), 2);
}
