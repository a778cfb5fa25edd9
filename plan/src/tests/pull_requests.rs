//! The keys of a pull request and of a comment.

use super::*;

/// The effect is on line 6.
fn with_effect(keys: &str) -> String {
    format!(
        "version: 2\nsource: {{connector: hub, repo: acme/app}}\nagents: {{bot: {{kind: codex}}}}\nnodes:
  edit: {{agent: bot, role: fix, prompt: p, verify: t, image: i}}
  out: {{effect: {{connector: hub, {keys}}}}}\n  each: {{run: x, for_each: [a]}}"
    )
}

const PUSH: &str = "push: edit, branch: b, message: m";

#[test]
fn a_quoted_product_is_a_need_and_the_repository_is_the_sources() {
    let pull_request = format!("{PUSH}, pull_request: {{title: t, body: {{from: edit.handoff, text: 'Closes #1'}}}}");
    for keys in [&pull_request[..], "comment: edit.handoff, issue: 12"] {
        let node = resolved(&plan(&with_effect(keys)), "out");
        assert_eq!(node["needs"]["quoted"], serde_json::json!({"from": "edit", "select": {"kind": "handoff"}}));
        assert_eq!(node["work"]["effect"]["repo"], "acme/app");
    }
}

#[test]
fn mistakes_are_named() {
    for (keys, words) in [
        ("comment: edit.handoff".to_owned(), "`comment` needs `issue`"),
        ("comment: edit.handoff, issue: '#12'".to_owned(), "not valid as an issue's number"),
        ("comment: edit.handoff, issue: '012'".to_owned(), "not valid as an issue's number"),
        ("comment: edit.handoff, issue: 1, update: true".to_owned(), "`update` means nothing with `comment`"),
        ("comment: each.log, issue: 1".to_owned(), "no one product"),
        ("comment: edit.evidence, issue: 1".to_owned(), "has no evidence"),
        (format!("{PUSH}, comment: edit.handoff"), "exactly one of"),
        (format!("{PUSH}, pull_request: {{draft: true}}"), "lacks the key `title`"),
        (format!("{PUSH}, pull_request: {{title: ' '}}"), "not valid as a title"),
        (format!("{PUSH}, pull_request: {{title: t, base: '-x'}}"), "not valid as a branch"),
        (format!("{PUSH}, pull_request: {{title: t, body: edit.handoff}}"), "{from: NODE.handoff}"),
        (format!("{PUSH}, pull_request: {{title: t, body: {}}}", "x".repeat(9000)), "limit of 8192 bytes"),
    ] {
        assert_refused(with_effect(&keys), &Options::default(), 6, words);
    }
    let own_branch = warnings(&with_effect("push: edit, branch: 'b/{{ run.id }}', message: m, update: true"));
    assert!(own_branch.iter().any(|it| it.to_string().contains("nothing to replace")), "{own_branch:?}");
}
