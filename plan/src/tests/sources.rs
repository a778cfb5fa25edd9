//! Sources that a worker fetches, and the keys that params fill.

use baton_proto::{HistoryDepth, abilities::Abilities};

use super::*;

const FETCHING: &str = r#"version: 2
params: {hub: hub, repo: acme/app, rev: main, model: m1}
source: {connector: "{{ params.hub }}", repo: "{{ params.repo }}", rev: "{{ params.rev }}", path: ./api/, history: 3}
defaults: {pool: near}
agents: {bot: {kind: codex, model: "{{ params.model }}"}}
nodes:
  source: {agent: bot, prompt: p, verify: t}
  ship: {effect: {connector: hub, push: source, branch: b, message: m}}
  fork: {effect: {connector: hub, repo: me/app, push: source, branch: b, message: m}}
  mirror: {effect: {connector: other, push: source, branch: b, message: m}}
"#;

#[test]
fn a_fetch_is_the_first_node_and_a_push_goes_back_to_its_repository() {
    let ParsedPlan { plan, source, warnings, .. } = parsed(FETCHING, &Options::default());
    let fetch = Fetch {
        connector: "hub".into(),
        repo: Some("acme/app".into()),
        rev: Some("main".into()),
        folder: Some("api".parse().unwrap()),
        history: Some(HistoryDepth::Commits(3)),
    };
    assert_eq!((plan.fetch(), source, warnings), (Some(&fetch), None, Vec::new()));
    assert_eq!(resolved(&plan, "source-2")["pool"], "near");
    assert_eq!(node(&plan, "source").agent().unwrap().agent.model.as_deref(), Some("m1"));
    let repos = ["ship", "fork", "mirror"].map(|name| resolved(&plan, name)["work"]["effect"]["repo"].take());
    assert_eq!(serde_json::json!(repos), serde_json::json!(["acme/app", "me/app", null]));
}

#[test]
fn a_filled_value_is_checked_as_a_written_one_is() {
    for (param, value, line) in [("hub", "a b", 3), ("repo", "a/../b", 3), ("rev", "--all", 3), ("model", "-m", 5)] {
        assert_refused(FETCHING, &with_params(&[(param, value)]), line, "once filled");
    }
    let git = "params: {url: null}\nsource: {git: '{{ params.url }}'}\nnodes: {a: {run: x}}";
    assert_refused(git, &with_params(&[("url", "--upload-pack=x")]), 2, "does not start with `-`");
}

#[test]
fn a_source_takes_params_and_keeps_other_braces() {
    for (written, folder) in
        [("'in/{{ params.dir }}'", "in/app"), ("{path: '{{ params.dir }}'}", "app"), ("'{{x}}'", "{{x}}")]
    {
        let text = format!("params: {{dir: app}}\nsource: {written}\nnodes: {{a: {{run: x}}}}");
        assert_eq!(parsed(&text, &Options::default()).source.unwrap().spec, SourceSpec::Folder(folder.into()));
    }
}

#[test]
fn keys_of_two_kinds_of_source_are_refused() {
    let cases = [
        ("{connector: c, git: g}", "both `git` and `connector`"),
        ("{git: g, repo: r}", "`repo` means nothing without `connector`"),
        ("{path: ., pool: p}", "`pool` means nothing without `connector`"),
        ("{connector: c, path: ../up}", "inside the repository"),
        ("{connector: c, rev: '{{ run.id }}'}", "takes params only"),
    ];
    assert_all_refused(cases.map(|(source, words)| (format!("source: {source}\nnodes: {{a: {{run: x}}}}"), 1, words)));
}

#[test]
fn the_preflight_holds_a_fetch_against_the_connectors_repositories() {
    let mut abilities = Abilities::none();
    abilities.connectors.insert("hub".into());
    abilities.repos.insert("hub".into(), vec!["acme/*".into()]);
    let text =
        "version: 2\nparams: {repo: null}\nsource: {connector: hub, repo: '{{ params.repo }}'}\nnodes: {a: {run: x}}";
    let preflight = |options: &Options| parsed(text, options).preflight(&"r".parse().unwrap(), |_| vec![&abilities]);
    assert_eq!(preflight(&with_params(&[("repo", "acme/app")])), Ok(Vec::new()));
    assert_eq!(preflight(&Options { allow_missing_params: true, ..Options::default() }), Ok(Vec::new()));
    assert_eq!(mismatch(&preflight(&with_params(&[("repo", "other/app")])).unwrap_err().0, 3, "outside"), None);
}
