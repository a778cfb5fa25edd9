use std::path::Path;

use serde_json::{Value, json};

use super::{
    read::says_more,
    session::{ListEntries, content, hidden_error},
    *,
};

fn connector(settings: Value) -> Result<Connector, String> {
    let settings = serde_json::from_value(json!({"c": settings})).map_err(|error| error.to_string())?;
    let connectors = Connectors::new(settings, Path::new("/base"), Path::new("/state"));
    Ok(connectors.map_err(|error| error.to_string())?.get("c").unwrap().clone())
}

fn forge(more: Value) -> Value {
    let mut settings = json!({"kind": "github", "url": "https://github.com", "secrets": ["T"], "repos": ["acme/*"]});
    settings.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    settings
}

#[test]
fn a_forge_may_comment_without_targets_and_reaches_only_its_repos() {
    use baton_proto::effect::WriteKind;
    let more = json!({"allow_mutations": true, "require_approval": ["push"], "publish_proof": true});
    let hub = connector(forge(more)).unwrap();
    let policy = hub.policy();
    assert!(policy.allows_comments("c").is_ok() && policy.allows("c", "main").is_err() && policy.publish_proof);
    assert!(policy.require_approval.covers(WriteKind::Push) && !policy.require_approval.covers(WriteKind::Comment));
    assert_eq!(hub.remote("push", Some("acme/app")).unwrap().endpoint(), "https://github.com/acme/app.git");
    for repo in [None, Some("other/app"), Some("acme/app/issues"), Some("acme/..")] {
        assert!(hub.forge("comment", repo).is_err() && hub.remote("push", repo).is_err(), "{repo:?}");
    }
}

#[test]
fn a_connector_writes_nothing_and_asks_a_person_unless_told_otherwise() {
    let git = connector(json!({"kind": "git", "url": "./app.git"})).unwrap();
    assert!(
        !git.policy().allow_mutations
            && git.policy().require_approval == true.into()
            && git.policy().targets.is_empty()
    );
    assert_eq!(git.endpoint(), "/base/app.git");
    assert_eq!(connector(json!({"kind": "git", "url": "git@host:a/b"})).unwrap().endpoint(), "git@host:a/b");
}

#[test]
fn settings_that_cannot_be_meant_are_refused_without_showing_a_credential() {
    for (settings, words) in [
        (json!({"kind": "git"}), "set `url`"),
        (json!({"kind": "git", "url": "-oProxy"}), "not a URL"),
        (json!({"kind": "git", "url": "https://u:hunter2@h/r"}), "holds a password"),
        (json!({"kind": "git", "url": "r", "author": "A\n <b>"}), "NAME <EMAIL>"),
        (json!({"kind": "git", "url": "r", "allow_mutations": true}), "needs `targets`"),
        (json!({"kind": "git", "url": "r", "valid_for": "0s"}), "valid_for"),
        (json!({"kind": "git", "url": "r", "ambiguous_terms": ["x"]}), "does not apply"),
        (json!({"kind": "git", "url": "r", "target": ["x"]}), "unknown field"),
        (json!({"kind": "mcp", "command": ["x"], "allow_mutations": true}), "does not apply"),
        (json!({"kind": "git", "url": "https://h/{repo}"}), "needs `repos`"),
        (json!({"kind": "git", "url": "https://h/{repo}", "repos": []}), "needs `repos`"),
        (json!({"kind": "git", "url": "https://h/r", "repos": ["*"]}), "needs {repo}"),
        (json!({"kind": "git", "url": "https://{repo}.h/r", "repos": ["*"]}), "once, in its path"),
        (json!({"kind": "git", "url": "https://h{repo}", "repos": ["*"]}), "once, in its path"),
        (json!({"kind": "git", "url": "https://h/r?a={repo}", "repos": ["*"]}), "once, in its path"),
        (json!({"kind": "git", "url": "git@{repo}:r", "repos": ["*"]}), "once, in its path"),
        (json!({"kind": "git", "url": "{repo}/{repo}", "repos": ["*"]}), "once, in its path"),
        (json!({"kind": "git", "url": "https://u:hunter2@h/{repo}", "repos": ["*"]}), "holds a password"),
        (json!({"kind": "git", "url": "{repo}", "repos": ["acme/[ab]"]}), "stands for any text"),
        (json!({"kind": "mcp", "command": ["x"], "repos": ["*"]}), "does not apply"),
        (json!({"kind": "mcp"}), "one of `command` and `url`"),
        (json!({"kind": "mcp", "command": ["x"], "url": "http://h"}), "one of `command` and `url`"),
        (json!({"kind": "mcp", "url": "ftp://h"}), "http://"),
        (json!({"kind": "mcp", "url": "http://h", "env": {"A": "b"}}), "needs `command`"),
        (json!({"kind": "mcp", "url": "http://h", "secrets": ["A", "B"]}), "bearer token"),
        (json!({"kind": "mcp", "url": "http://h", "secrets": ["hunter2.x"]}), "names of environment"),
        (json!({"kind": "datahub", "command": ["x"], "ambiguous_terms": ["-"]}), "hold a word"),
        (
            json!({"kind": "datahub", "command": ["x"], "env": {"DESCRIPTION_LENGTH_LIMIT": "9"}, "description_limit": 8}),
            "differ",
        ),
        (json!({"kind": "datahub", "command": ["x"], "env": {"DESCRIPTION_LENGTH_LIMIT": "hunter2"}}), "whole number"),
        (json!({"kind": "datahub", "command": ["x"], "description_limit": 3}), "at least 4"),
        (json!({"kind": "git", "url": "r", "require_approval": ["comment"]}), r#"from ["push"]"#),
        (json!({"kind": "git", "url": "r", "require_approval": "hunter2"}), "true, false or a list"),
        (json!({"kind": "fixture", "data": "d", "publish_proof": true}), "does not apply"),
        (forge(json!({"require_approval": ["pull_request"]})), r#"from ["push", "comment"]"#),
        (forge(json!({"url": null})), "front page"),
        (forge(json!({"url": "github.com"})), "https://"),
        (forge(json!({"url": "https://api.github.com"})), "front page"),
        (forge(json!({"url": "https://github.com/acme/app"})), "front page"),
        (forge(json!({"url": "https://hunter2@github.com"})), "front page"),
        (forge(json!({"kind": "gitea", "url": "https://h/{repo}"})), "front page"),
        (forge(json!({"kind": "gitea", "url": "https://h/api/v1/"})), "front page"),
        (forge(json!({"kind": "gitea", "app_id": "7"})), "does not apply"),
        (forge(json!({"app_id": "-----BEGIN hunter2"})), "client id"),
        (forge(json!({"repos": null})), "OWNER/NAME"),
        (forge(json!({"repos": ["app"]})), "OWNER/NAME"),
        (forge(json!({"repos": ["acme/app/x"]})), "OWNER/NAME"),
        (forge(json!({"secrets": []})), "one variable"),
        (json!({"kind": "fixture"}), "set `data`"),
        (json!({"kind": "fixture", "data": "d", "secrets": ["A"]}), "does not apply"),
    ] {
        let error = connector(settings).unwrap_err();
        assert!(error.contains(words) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn credentials_in_the_settings_are_scrubbed_and_a_missing_secret_is_named() {
    let env = json!({"DATAHUB_GMS_URL": "http://user:p4ssword@gms:8080/", "API_TOKEN": "t0ken-value"});
    let inline = connector(json!({"kind": "datahub", "command": ["x"], "env": env})).unwrap();
    assert_eq!(inline.endpoint(), "http://gms:8080");
    assert!(!format!("{inline:?}").contains("t0ken"));
    let mut reply = json!({"t0ken-value": ["a p4ssword b"], "fine": 1});
    assert!(inline.credentials.load().ok().unwrap().scrub_value(&mut reply));
    assert_eq!(reply, json!({"[secret removed]": ["a [secret removed] b"], "fine": 1}));
    let lacking = connector(json!({"kind": "mcp", "command": ["x"], "secrets": ["BATON_NO_SUCH_SECRET"]})).unwrap();
    assert!(lacking.credentials.load().err().unwrap().message.contains("BATON_NO_SUCH_SECRET"));
}

#[test]
fn a_reply_loses_nothing_but_its_repetition() {
    let reply = |text: &str, rest: Value| {
        let mut result = rest;
        result["content"] = json!([{"type": "text", "text": text}]);
        content(serde_json::from_value(result).unwrap()).map_err(|error| error.to_string())
    };
    assert_eq!(reply("[1]", json!({"structuredContent": {"result": [1]}})), Ok(json!([1])));
    assert_eq!(reply(r#"{"a":1}"#, json!({"structuredContent": {"a": 1}})), Ok(json!({"a": 1})));
    assert_eq!(reply("007", json!({})), Ok(json!("007")));
    let both = json!({"structuredContent": {"a": 1}, "content": "partial"});
    assert_eq!(reply("partial", json!({"structuredContent": {"a": 1}})), Ok(both));
    assert_eq!(reply("denied", json!({"isError": true})), Err("denied".into()));
}

#[test]
fn an_error_inside_a_successful_reply_is_found() {
    for reply in [json!({"success": false}), json!({"error": "gone"}), json!([{"urn": "a"}, {"error": "gone"}])] {
        assert!(hidden_error(&reply, ListEntries::MayFail).is_some(), "{reply}");
    }
    for reply in [json!({"success": true, "error": null}), json!("error"), json!([{"error": "a logged one"}])] {
        assert!(hidden_error(&reply, ListEntries::AreData).is_none(), "{reply}");
    }
    assert!(says_more(&json!({"next_cursor": "x"})).is_some() && says_more(&json!({"hasMore": false})).is_none());
}

#[test]
fn each_kind_has_only_its_own_capabilities() {
    for (settings, expected) in [
        (json!({"kind": "datahub", "command": ["x"]}), [true, true, false]),
        (json!({"kind": "fixture", "data": "d"}), [true, true, false]),
        (json!({"kind": "mcp", "command": ["x"]}), [true, false, false]),
        (json!({"kind": "git", "url": "r"}), [false, false, true]),
    ] {
        let connector = connector(settings).unwrap();
        assert_eq!(
            [connector.tools().is_ok(), connector.catalogue().is_ok(), connector.remote("push", None).is_ok()],
            expected
        );
    }
    let refusal = connector(json!({"kind": "mcp", "command": ["x"]})).unwrap().remote("push", None).err().unwrap();
    assert_eq!(refusal.message, r#"`push` needs a connector of kind "git", and c is "mcp""#);
}

#[test]
fn a_fixture_is_read_in_the_encoding_that_it_was_saved_in() {
    let folder = tempfile::tempdir().unwrap();
    let data = folder.path().join("catalogue.json");
    let open = |bytes: &[u8]| {
        std::fs::write(&data, bytes).unwrap();
        fixture::Fixture::open(&data, folder.path())
    };
    let marked = "\u{feff}{\"urn:li:tag:a\": {\"name\": \"café\"}}";
    let lookup = serde_json::from_value(json!({"urns": "urn:li:tag:a"})).unwrap();
    for bytes in [marked.as_bytes().to_vec(), marked.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        assert_eq!(open(&bytes).unwrap().call("get_entities", &lookup).unwrap()["properties"]["name"], "café");
    }
    assert!(open(b"{\"caf\xe9\": 1}").err().unwrap().to_string().contains("save the file as UTF-8"));
}
