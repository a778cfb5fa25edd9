//! How the connector writes: once, within rate limits, and so that the same text reads back.

use super::{reading::*, rig::*};
use crate::harness::*;

on_both_forges!(a_title_reads_back_and_the_push_is_recovered, a_write_is_sent_again_only_after_a_rate_limit);

/// Pushes a file to `baton/NAME`, and opens a pull request.
pub fn ship(user: &Site, name: &str, pull_request: Value) -> Run {
    let branch = format!("baton/{name}");
    let push =
        json!({"connector": "hub", "push": "edit", "branch": branch, "message": "Edit", "pull_request": pull_request});
    let plan = json!({
        "version": 2,
        "source": {"connector": "hub", "repo": "acme/app"},
        "nodes": {"edit": {"run": "echo new > a.txt", "verify": "test -s a.txt"}, "ship": {"effect": push}},
    });
    user.run(&plan.to_string())
}

fn a_title_reads_back_and_the_push_is_recovered(forge: Forge) {
    let repo = forge.create_repo("acme/app", &[]);
    let user = Local::with(forge.setup("require_approval = false"));
    // A fork's branch of the same name is not the connector's.
    repo.fork(MALLORY).push(MALLORY, "baton/ready", &[("b.txt", "b")]);
    repo.open_pull_request(MALLORY, "mallory:baton/ready", "Mine");
    let run = ship(&user, "ready", json!({"title": "WIP: is a word"}));
    run.succeeds();
    ship(&user, "draft", json!({"title": "[wip] is another", "draft": true})).succeeds();
    assert_eq!(repo.pull_requests().iter().map(|pull| &pull["draft"]).collect::<Vec<_>>(), [false, false, true]);

    let args = json!({"run": run.id, "repo": "acme/app", "target": "baton/ready"});
    let earlier = json!({"tool": "baton.recover", "args": args});
    let found = items(&read(&user, json!({"a": call("pull_request", 2), "b": call("pull_request", 3), "c": earlier})));
    assert_eq!([&found["a"]["reply"]["title"], &found["b"]["reply"]["title"]], ["WIP: is a word", "[wip] is another"]);
    assert_eq!(found["c"]["reply"]["commits"][0]["commit"], repo.tip("baton/ready").unwrap());
}

fn a_write_is_sent_again_only_after_a_rate_limit(forge: Forge) {
    let repo = forge.create_repo("acme/app", &[]);
    let user = Local::with(forge.setup("require_approval = [\"push\"]\ntargets = []"));
    let comment_after = |status, header: &str| {
        let number = repo.open_issue(ALICE, "A question", "");
        let path = format!("/issues/{number}/comments");
        forge.proxy.once("POST", &path, Fault::Answer(status, vec![header.into()], "{}".into()));
        let effect = json!({"connector": "hub", "repo": "acme/app", "comment": "say.outputs/a", "issue": number});
        let nodes = json!({"say": {"run": "echo Yes > \"$BATON_OUTPUTS/a\""}, "reply": {"effect": effect}});
        let node = user.run(&json!({"version": 2, "nodes": nodes}).to_string()).node("reply");
        let outcome = node["error"]["code"].as_str().unwrap_or(text(&node["status"])).to_owned();
        (outcome, forge.proxy.count("POST", &path), repo.comments(number).len())
    };
    assert_eq!(comment_after(429, "retry-after: 1"), ("done".into(), 2, 1));
    // This limit also holds back the re-read.
    assert_eq!(comment_after(429, "retry-after: 3000"), ("write_unverified".into(), 1, 0));
    assert_eq!(comment_after(403, "x-ratelimit-remaining: 7"), ("refused".into(), 1, 0));
    let unclear = if forge.is_gitea() { 503 } else { 408 };
    assert_eq!(comment_after(unclear, "retry-after: 1"), ("write_unverified".into(), 1, 0));
}

#[test]
fn githubs_limits_are_waited_out_and_its_writes_are_a_second_apart() {
    require!(python);
    let forge = Forge::github();
    let repo = forge.create_repo("acme/app", &[]);
    let user = Local::with(forge.setup("require_approval = false"));
    forge.stand_in(json!({"limit": {"kind": "secondary", "method": "POST", "seconds": 2}}));
    ship(&user, "a", json!({"title": "A"})).succeeds();
    forge.stand_in(json!({"limit": {"kind": "primary", "method": "GET", "seconds": 2}}));
    assert_eq!(items(&read(&user, json!({"it": call("issue", 1)})))["it"]["reply"]["title"], "A");
    // Each limit was met once, so no request came before its end.
    let counts = forge.stand_in(json!({}));
    assert_eq!([&counts["limited"], &counts["hasty_writes"]], [2, 0]);
    assert_eq!((repo.pull_requests().len(), repo.statuses(&repo.tip("baton/a").unwrap()).len()), (1, 1));
}
