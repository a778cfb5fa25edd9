//! Tests of `on`, and of where an event's texts may go.

use baton_proto::{
    Blob, File, Version,
    forge::inert,
    plan::{Action, PlanFile, Values},
};

use crate::{Options, ParsedPlan, Stage, limits::MAX_COMMIT_MESSAGE_BYTES, parse};

const COMMENT: &str = "comment: {connector: hub, repos: [acme/*], command: /baton, actors: [ana]}";
const NIGHTLY: &str = "schedule: {cron: '0 3 * * *'}";

fn plan(on: &str, rest: &str) -> String {
    format!("version: 2\nname: it\non: {{{on}}}\n{rest}")
}

fn given(params: &[(&str, &str)]) -> Options {
    let params = params.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    Options { params, ..Options::default() }
}

fn as_trigger(params: &[(&str, &str)]) -> Options {
    Options { is_trigger: true, ..given(params) }
}

fn with_child(child: &str, options: Options) -> Options {
    let blob = Blob::of(child.as_bytes());
    let files = [("child.yaml".to_owned(), PlanFile::File(File { blob, executable: false }))];
    Options { files: Some(files.into()), texts: Some([(blob, child.into())].into()), ..options }
}

#[track_caller]
fn accepted(text: &str, options: &Options) -> ParsedPlan {
    parse(text.as_bytes(), options).unwrap_or_else(|errors| panic!("{errors}\n{text}"))
}

#[track_caller]
fn assert_refused(text: &str, options: &Options, words: &str) {
    let errors = parse(text.as_bytes(), options).err().map(|errors| errors.0).unwrap_or_default();
    assert!(matches!(&errors[..], [only] if only.to_string().contains(words)), "{words:?}: {errors:?}\n{text}");
}

fn commit_message(parsed: &ParsedPlan) -> String {
    let effect = parsed.plan.nodes.values().find_map(|node| node.effect()).unwrap();
    let Action::Push { message, .. } = &effect.action else { panic!("it is no push") };
    let run = "r".parse().unwrap();
    message.fill(Values { version: Version::CURRENT, run: &run, params: &parsed.plan.params, item: None, fields: None })
}

fn pushing(effect: &str) -> String {
    format!(
        "source: {{connector: hub, repo: acme/app}}\nnodes:\n  a: {{run: x}}\n  \
         b: {{effect: {{connector: hub, push: a, unchecked: true, {effect}}}}}"
    )
}

#[test]
fn a_mistake_in_on_is_named() {
    let comment = |from: &str, to: &str| COMMENT.replace(from, to);
    for (on, words) in [
        (String::new(), "`on` is empty"),
        ("shedule: {}".into(), "did you mean `schedule`?"),
        ("schedule: {cron: '0 3 * *'}".into(), "is not a cron expression"),
        ("schedule: {cron: '* * * * * *'}".into(), "is not a cron expression"),
        ("schedule: {cron: '0 25 * * *'}".into(), "is not a cron expression"),
        ("schedule: {cron: '@reboot'}".into(), "is not a cron expression"),
        ("schedule: {cron: '0 0 30 2 *'}".into(), "never ticks"),
        ("schedule: {cron: '0 3 * * *', timezone: Paris}".into(), "is not a time zone"),
        ("schedule: {cron: '0 3 * * *', timezone: ../../etc/passwd}".into(), "is not a time zone"),
        (comment(", actors: [ana]", ""), "lacks the key `actors`"),
        (comment("[ana]", "[]"), "`actors` is empty"),
        (comment("[ana]", "['*']"), "is not a login"),
        (comment("[ana]", "['@ana']"), "is not a login"),
        (comment("acme/*", "app"), "is not a repository's name"),
        (comment("/baton", "/baton go"), "is not a command"),
        ("label: {connector: hub, repos: [a/b], name: agent}".into(), "lacks the key `actors`"),
        ("checks_failed: {connector: hub, repos: [a/b], max_rounds: 0}".into(), "no run ever starts"),
    ] {
        assert_refused(&plan(&on, "nodes: {a: {run: x}}"), &Options::default(), words);
    }
}

#[test]
fn a_trigger_needs_an_on_a_fresh_source_and_a_value_from_each_event() {
    let needs = |param: &str| format!("params: {{{param}: null}}\nnodes: {{a: {{run: x}}}}");
    let both = format!("{COMMENT}, {NIGHTLY}");
    assert_refused("version: 2\nnodes: {a: {run: x}}", &as_trigger(&[]), "has no `on`");
    assert_refused(&plan(NIGHTLY, "source: .\nnodes: {a: {run: x}}"), &as_trigger(&[]), "cannot read a folder");
    assert_refused(&plan(&both, &needs("repo")), &as_trigger(&[]), "`schedule` does not fill it");
    assert_refused(&plan(COMMENT, &needs("model")), &as_trigger(&[]), "`comment` does not fill it");
    assert_refused(&plan(COMMENT, &needs("repo")), &Options::default(), "pass --param repo=VALUE");
    assert!(accepted(&plan(&both, &needs("repo")), &as_trigger(&[("repo", "a/b")])).unset_params.is_empty());
    assert!(accepted(&plan(COMMENT, &needs("rev")), &as_trigger(&[])).unset_params.contains("rev"));
}

#[test]
fn a_default_that_every_event_replaces_is_not_checked() {
    let rest = "params: {repo: ''}\nsource: {connector: hub, repo: '{{ params.repo }}'}\nnodes: {a: {run: x}}";
    accepted(&plan(COMMENT, rest), &as_trigger(&[]));
    assert_refused(&plan(&format!("{COMMENT}, {NIGHTLY}"), rest), &as_trigger(&[]), "once filled");
}

#[test]
fn an_events_text_names_no_target_branch_repository_or_image() {
    let node = |keys: &str| format!("nodes: {{a: {{{keys}}}}}");
    let places = [
        "source: {connector: hub, repo: TEXT}\nnodes: {a: {run: x}}".to_owned(),
        "source: {connector: hub, rev: TEXT}\nnodes: {a: {run: x}}".to_owned(),
        "agents: {c: {kind: codex, model: TEXT}}\nnodes: {a: {agent: c, role: explore}}".to_owned(),
        node("run: x, image: TEXT"),
        node("run: x, image: i, workdir: TEXT"),
        node("run: x, writes: [TEXT]"),
        node("run: x, locks: [TEXT]"),
        node("run: x, verify: {run: x, report: TEXT}"),
        node("read: {connector: hub, calls: {c: {tool: t, args: {repo: TEXT}}}}"),
        "nodes: {a: {run: x}, b: {effect: {connector: hub, comment: a.log, issue: TEXT}}}".to_owned(),
        pushing("message: m, branch: TEXT"),
        pushing("message: m, branch: b, repo: TEXT"),
        pushing("message: m, branch: b, pull_request: {title: t, base: TEXT}"),
    ];
    for (place, param) in places.iter().flat_map(|place| ["title", "body", "comment"].map(|param| (place, param))) {
        let rest =
            format!("params: {{{param}: '1'}}\n{}", place.replace("TEXT", &format!("'{{{{ params.{param} }}}}'")));
        assert_refused(&plan(COMMENT, &rest), &Options::default(), "holds an event's text");
    }
    accepted(
        "version: 2\nparams: {title: a}\nnodes: {a: {run: x, locks: ['{{ params.title }}']}}",
        &Options::default(),
    );
}

#[test]
fn an_events_text_may_fill_prompts_env_and_messages_at_any_length() {
    let words = "'{{ params.title }}: {{ params.body }}'";
    let effect = pushing(&format!("branch: b, message: {words}, pull_request: {{title: {words}, body: {words}}}"));
    let agent = format!("  c: {{agent: c, role: explore, prompt: {words}, env: {{WORDS: {words}}}}}");
    let text = plan(
        COMMENT,
        &format!("params: {{title: null, body: null}}\nagents: {{c: {{kind: codex}}}}\n{effect}\n{agent}"),
    );
    accepted(&text, &as_trigger(&[]));
    let message = commit_message(&accepted(&text, &given(&[("title", "t"), ("body", &"é@a {{".repeat(9000))])));
    assert!(message.len() <= MAX_COMMIT_MESSAGE_BYTES && message.starts_with("t: é") && message.ends_with(" [cut]"));
}

#[test]
fn a_commit_message_neither_fills_nor_obeys_an_events_text() {
    let effect = pushing("branch: b, message: '{{ params.title }}{{ params.body }}{{ run.id }}'");
    let text = plan(COMMENT, &format!("params: {{title: null, body: null, private: p}}\n{effect}"));
    let title = "Fixes #1 for @ana {{ params.private }} \u{1b}\nBaton-Run: x {";
    let message = commit_message(&accepted(&text, &given(&[("title", title), ("body", "{ params.private }} {")])));
    assert_eq!(message, format!("{} {{ params.private }}}} {{ r", inert(title)));
    assert!(["#1", "@ana", "\u{1b}", "Baton-Run:"].iter().all(|acts| !message.contains(acts)));
}

#[test]
fn an_events_text_stays_data_in_a_child() {
    let node = "nodes: {c: {plan: child.yaml, params: {task: 'Do {{ params.body }}', name: n}}}";
    let text = plan(COMMENT, &format!("params: {{body: null}}\n{node}"));
    let child = |rest: &str| format!("version: 2\nparams: {{task: null, name: null}}\n{rest}");
    let bad = child(&pushing("message: m, branch: '{{ params.task }}'"));
    assert_refused(&text, &with_child(&bad, as_trigger(&[])), "`task` holds an event's text");

    let good = child(&pushing("message: '{{ params.task }}', branch: '{{ params.name }}'"));
    let parent = accepted(&text, &with_child(&good, given(&[("body", "#1")])));
    let text_params = parent.plan.nodes[0].child().unwrap().text_params.clone();
    let start = Options { text_params, stage: Stage::ChildStart, ..given(&[("task", "Do #1"), ("name", "n")]) };
    assert_eq!(commit_message(&accepted(&good, &start)), inert("Do #1"));
}

#[test]
fn the_plans_in_the_manual_can_be_added() {
    let manual = include_str!("../../../docs/triggers.md");
    let examples: Vec<_> = manual.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    assert!(!examples.is_empty());
    for example in examples {
        assert_eq!(accepted(example, &as_trigger(&[])).warnings, [], "{example}");
    }
}
