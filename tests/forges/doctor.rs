//! What `baton doctor` finds out about a forge.

use super::rig::*;
use crate::harness::*;

on_both_forges!(doctor_tells_reading_from_writing_and_writes_nothing);

/// How many checks of the connector fail the command, and what it says of the connector.
fn doctor(setup: Setup) -> (usize, Value) {
    let ran = Local::with(setup.set("worker.allow_host", true)).baton(&["doctor", "--json"]);
    let mut report = ran.json();
    let checks = report["checks"].as_array().unwrap().iter().filter(|check| text(&check["name"]).starts_with("hub "));
    let failures = checks.filter(|check| check["ok"] == false && check["needed"] == true).count();
    assert!(failures == 0 || ran.code != 0, "{ran}");
    (failures, report["connectors"]["hub"].take())
}

#[track_caller]
pub fn assert_found(setup: Setup, ready: [bool; 2], words: &str) {
    let (_, found) = doctor(setup);
    assert_eq!([&found["read_ready"], &found["write_ready"]], ready.map(Value::Bool).each_ref(), "{found:#}");
    assert_has(&format!("{} {}", text(&found["read"]), text(&found["write"])), words);
}

fn doctor_tells_reading_from_writing_and_writes_nothing(forge: Forge) {
    let repo = forge.create_repo("acme/app", &[]);
    let setup = |more: &str| forge.setup(&format!("repos = [\"acme/app\", \"tools/*\"]\n{more}"));
    assert_found(setup(""), [true, true], "signed in as baton-bot; these answer: acme/app; not tried: tools/*");
    assert_found(setup("allow_mutations = false"), [true, false], "`allow_mutations` is off");
    assert_found(setup("").env("HUB_TOKEN", "not-a-token"), [false, false], "401");
    assert_found(setup("").env("HUB_TOKEN", ""), [false, false], "needs the secret HUB_TOKEN");
    assert_found(forge.setup("repos = [\"acme/ap\"]"), [false, false], "acme/ap got 404");
    let other = if forge.is_gitea() { "kind = \"github\"" } else { "kind = \"gitea\"" };
    assert_found(setup(other), [false, false], "check `url` and `kind`");
    let (failures, untried) = doctor(forge.setup(""));
    assert!(failures == 0 && untried["untried"] == true, "{untried:#}");

    let reader = |more: &str| setup(more).env("HUB_TOKEN", forge.token(MALLORY));
    assert_found(reader(""), [true, false], "mallory may not push to acme/app");
    assert_found(reader("targets = []"), [true, true], "it only comments");
    let read_only = setup("").env("HUB_TOKEN", forge.read_only_token());
    assert_found(read_only, [true, false], "the token's scopes allow no push to acme/app");
    repo.api(OWNER, "PATCH", "", json!({"archived": true}));
    assert_found(setup(""), [true, false], "acme/app is archived");
    let only_reads = |it: &super::proxy::Request| it.method == "GET" || it.target.ends_with("/git-upload-pack");
    assert!(forge.proxy.requests().iter().all(only_reads));
}
