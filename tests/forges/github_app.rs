//! The connector as a GitHub App.

use super::{doctor::assert_found, reading::*, rig::*, writing::ship};
use crate::harness::*;

#[test]
fn an_app_fetches_pushes_and_opens_with_one_token_until_that_nears_its_end() {
    require!(python);
    let forge = Forge::github();
    let repo = forge.create_repo("acme/app", &[]);
    let user = Local::with(forge.app_setup("require_approval = false"));
    let issued = |settings| forge.stand_in(settings)["tokens_issued"].as_u64().unwrap();
    let _serve = user.serve();
    ship(&user, "a", json!({"title": "A"})).succeeds();
    assert_eq!(repo.pull_requests()[0]["user"]["login"], "baton-app[bot]");
    assert_eq!(issued(json!({"revoke_tokens": true, "token_seconds": 600})), 1);

    let read_it = || items(&read(&user, json!({"it": call("issue", 1)})));
    read_it();
    assert_eq!(issued(json!({"token_seconds": 3600})), 2);
    read_it();
    read_it();
    assert_eq!(issued(json!({})), 3);

    let sent = forge.proxy.requests().into_iter().last().unwrap();
    let token = sent.header("authorization").unwrap().strip_prefix("Bearer ").unwrap();
    repo.comment(ALICE, 1, token);
    let said = items(&read(&user, json!({"it": call("comments", 1)})));
    assert_eq!(said["it"]["reply"]["comments"][0]["body"], "[secret removed]");
}

#[test]
fn doctor_names_what_an_app_lacks() {
    require!(python);
    let forge = Forge::github();
    forge.create_repo("acme/app", &[]);
    let setup = || forge.app_setup("repos = [\"acme/app\"]");
    assert_found(setup(), [true, true], "signed in as baton-app[bot]");
    let with_key = |command: &str| {
        let key = forge.server.folder().join("app.pem");
        setup().env("HUB_TOKEN", Local::new().sh(&format!("< '{}' {command}", key.display())))
    };
    for saved in ["openssl pkey", r"sed 's/$/\r/'", r"tr '\n' ' '", r"sed -z 's/\n/\\n/g'"] {
        assert_found(with_key(saved), [true, true], "signed in");
    }
    assert_found(with_key("openssl genrsa 2048"), [false, false], "401");
    assert_found(with_key("head -n 9"), [false, false], "HUB_TOKEN must hold the App's private key");
    assert_found(forge.app_setup("repos = [\"alice/app\"]"), [false, false], "not installed on alice/app");
    forge.stand_in(json!({"app_permissions": {"contents": "read", "issues": "write", "pull_requests": "write"}}));
    assert_found(setup(), [true, false], "the App may not write contents, statuses in acme/app");
}
