//! A forge's read tools, and what the connector does with pages, errors and secrets.

use super::rig::*;
use crate::harness::*;

on_both_forges!(
    an_issue_a_pull_request_and_all_said_of_them_become_evidence,
    long_lists_are_read_to_their_end,
    a_call_outside_the_bounds_is_refused_before_any_is_made,
    a_read_is_tried_again_and_a_bad_reply_is_named,
);

/// Runs one `read` node, named `facts`.
pub fn read(user: &Site, calls: Value) -> Run {
    user.run(&json!({"nodes": {"facts": {"read": {"connector": "hub", "calls": calls}}}}).to_string())
}

pub fn call(tool: &str, number: u64) -> Value {
    json!({"tool": tool, "args": {"repo": "acme/app", "number": number}})
}

pub fn items(run: &Run) -> Value {
    run.succeeds();
    serde_json::from_str::<Value>(&run.get("facts", "evidence")).unwrap()["items"].take()
}

#[track_caller]
pub fn fails_with(run: &Run, code: &str, words: &str) -> String {
    let error = run.fails()["nodes"]["facts"]["error"].take();
    assert_eq!(error["code"], code, "{error}");
    assert_has(text(&error["message"]), words);
    text(&error["message"]).to_owned()
}

fn column<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|entry| text(&entry[field])).collect()
}

fn an_issue_a_pull_request_and_all_said_of_them_become_evidence(forge: Forge) {
    let repo = forge.create_repo("acme/app", &[("a.txt", "a\n")]);
    let issue = repo.open_issue(MALLORY, "It breaks", "One\r\nTwo");
    repo.label(ALICE, issue, "bug");
    repo.comment(ALICE, issue, &format!("The token is {}", forge.token(BOT)));
    let commit = repo.push(ALICE, "fix/it", &[("b.txt", "b\n")]);
    let pull = repo.open_pull_request(ALICE, "fix/it", "Mend it");
    repo.review(MALLORY, pull, "Nearly", "b.txt", "Why b?");
    repo.set_status(&commit, "ci", "pending", "Running");
    repo.set_status(&commit, "ci", "failure", "2 tests failed");
    repo.set_status(&commit, "lint", "success", "");
    repo.fork(MALLORY).push(MALLORY, "fix/it", &[("c.txt", "c\n")]);
    let forked = repo.open_pull_request(MALLORY, "mallory:fix/it", "Mine");
    let merged = repo.merge(pull, "squash");
    assert_eq!((repo.file("main", "b.txt").as_str(), merged != commit), ("b\n", true));

    let run = read(
        &Local::with(forge.setup("")),
        json!({
            "issue": {"tool": "issue", "args": {"repo": "acme/app", "number": issue.to_string()}},
            "said": call("comments", issue),
            "pull": call("pull_request", pull),
            "forked": call("pull_request", forked),
            "reviewed": call("comments", pull),
            "checks": call("checks", pull),
            "same": {"tool": "checks", "args": {"repo": "acme/app", "commit": commit}},
        }),
    );
    let items = items(&run);
    let fields =
        |id: &str, names: &str| names.split(' ').map(|name| items[id]["reply"][name].clone()).collect::<Value>();
    assert_eq!(
        fields("issue", "author title body state labels is_pull_request"),
        json!([MALLORY, "It breaks", "One\nTwo", "open", ["bug"], false])
    );
    assert_eq!(
        fields("pull", "author title state base branch commit is_fork draft"),
        json!([ALICE, "Mend it", "merged", "main", "fix/it", commit, false, false])
    );
    assert_eq!(fields("forked", "state branch is_fork"), json!(["open", "fix/it", true]));
    assert_eq!(column(&items["said"]["reply"]["comments"], "body"), ["The token is [secret removed]"]);
    assert_eq!(items["said"]["gaps"], json!(["a secret was removed from the reply"]));
    let reviewed = &items["reviewed"]["reply"];
    assert_eq!(["body", "state"].map(|field| column(&reviewed["reviews"], field)), [["Nearly"], ["commented"]]);
    assert_eq!(["body", "path"].map(|field| column(&reviewed["review_comments"], field)), [["Why b?"], ["b.txt"]]);
    let checks = &items["checks"]["reply"]["checks"];
    assert_eq!(["name", "state"].map(|field| column(checks, field)), [["ci", "lint"], ["failure", "success"]]);
    assert_eq!((&items["checks"]["reply"], &items["checks"]["gaps"]), (&items["same"]["reply"], &json!([])));
    assert!(forge.proxy.requests().iter().all(|request| request.method == "GET"));
    run.verify();
}

fn long_lists_are_read_to_their_end(forge: Forge) {
    let repo = forge.create_repo("acme/app", &[]);
    let issue = repo.open_issue(ALICE, "Talk", "");
    let commit = repo.tip("main").unwrap();
    let names: Vec<_> = (0..105).map(|index| format!("n{index}")).collect();
    for name in &names {
        repo.comment(ALICE, issue, name);
        repo.set_status(&commit, name, "success", "");
    }
    assert_eq!((repo.comments(issue).len(), repo.statuses(&commit).len()), (105, 105));
    let checks = json!({"tool": "checks", "args": {"repo": "acme/app", "commit": commit}});
    let user = Local::with(forge.setup(""));
    let found = items(&read(&user, json!({"said": call("comments", issue), "checks": checks})));
    assert_eq!(column(&found["said"]["reply"]["comments"], "body"), names);
    assert_eq!(column(&found["checks"]["reply"]["checks"], "name"), names);
    assert!(forge.proxy.count("GET", "/statuses") > 1);

    let link = format!("link: <{}/more/comments>; rel=\"next\"", forge.proxy.url());
    forge.proxy.times(usize::MAX, "GET", "/comments", Fault::Answer(200, vec![link], "[]".into()));
    let endless = items(&read(&user, json!({"said": call("comments", issue)})));
    assert_has(text(&endless["said"]["gaps"][0]), "at most 200 pages");
}

fn a_call_outside_the_bounds_is_refused_before_any_is_made(forge: Forge) {
    let user = Local::with(forge.setup(""));
    for (tool, args, words) in [
        ("issue", json!({"repo": "other/app", "number": 1}), "outside the `repos`"),
        ("issue", json!({"repo": "acme/app/issues", "number": 1}), "OWNER/NAME"),
        ("issue", json!({"repo": "acme/app", "number": "1/comments"}), "not an issue's number"),
        ("issue", json!({"number": 1}), "takes `repo` and `number`"),
        ("checks", json!({"repo": "acme/app"}), "one of `number` and `commit`"),
        ("merge", json!({}), "its read tools are"),
    ] {
        fails_with(&read(&user, json!({"a": call("issue", 1), "b": {"tool": tool, "args": args}})), "refused", words);
    }
    assert!(forge.proxy.requests().is_empty());
}

fn a_read_is_tried_again_and_a_bad_reply_is_named(forge: Forge) {
    let repo = forge.create_repo("acme/app", &[]);
    repo.open_issue(ALICE, "There", "");
    let user = Local::with(forge.setup(""));
    let read_issue = |number| read(&user, json!({"it": call("issue", number)}));
    forge.proxy.once("GET", "/issues/1", Fault::LoseReply);
    forge.proxy.once("GET", "/issues/1", Fault::Answer(502, Vec::new(), "<html>".into()));
    assert_eq!(items(&read_issue(1))["it"]["reply"]["title"], "There");
    assert_eq!(forge.proxy.count("GET", "/issues/1"), 3);

    fails_with(&read_issue(2), "refused", "acme/app has no issue 2");
    let moved = format!("location: {}/elsewhere", forge.proxy.url());
    let echo = json!({"message": format!("bad token {}", forge.token(BOT))}).to_string();
    for (answer, code, words) in [
        (Fault::Answer(301, vec![moved], String::new()), "refused", "follows no redirect"),
        (Fault::Answer(401, Vec::new(), echo), "connector_failed", "bad token [secret removed]"),
        (Fault::Answer(200, Vec::new(), "<html>".into()), "connector_failed", "is not JSON"),
        (Fault::Answer(200, Vec::new(), "{}".into()), "connector_failed", "is not a forge's"),
        (Fault::Answer(200, Vec::new(), " ".repeat(33 << 20)), "connector_failed", "more than 32 MiB"),
        (Fault::Answer(429, vec!["retry-after: 1800".into()], String::new()), "connector_failed", "waits at most 5m"),
    ] {
        forge.proxy.once("GET", "/issues/1", answer);
        fails_with(&read_issue(1), code, words);
    }
    assert_eq!(forge.proxy.count("GET", "/elsewhere"), 0);
}

#[test]
fn the_token_does_not_follow_a_link_to_another_server() {
    require!(python);
    let forge = Forge::github();
    forge.create_repo("acme/app", &[]).open_issue(ALICE, "Talk", "");
    let elsewhere = Proxy::start(forge.server.port());
    let link = format!("link: <{}/api/v3/repos/acme/app/issues/1/comments>; rel=\"next\"", elsewhere.url());
    forge.proxy.once("GET", "/comments", Fault::Answer(200, vec![link], "[]".into()));
    let run = read(&Local::with(forge.setup("")), json!({"it": call("comments", 1)}));
    fails_with(&run, "connector_failed", "is on another server");
    assert!(elsewhere.requests().is_empty());
}
