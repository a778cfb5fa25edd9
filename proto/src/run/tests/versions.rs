//! What differs between the versions of the log, and what must not.

use super::*;
use crate::{
    log::{Record, RecordError},
    seal::Seal,
};

const VERSIONS: [Version; 2] = [Version::V1, Version::V2];
const AGENT: &str =
    "agents: {bot: {kind: codex}}\nnodes: {a: {agent: bot, prompt: p, role: implement, verify: t, fix: 2}}";

fn script(version: Version, plan: &str) -> Script {
    Script::of_version(version, submission(plan, Source::EMPTY))
}

fn read_with(number: &str) -> String {
    format!("nodes: {{a: {{read: {{connector: c, calls: {{e: {{tool: t, args: {{min_score: {number}}}}}}}}}}}}}")
}

#[test]
fn a_log_keeps_its_version_and_a_newer_one_is_unsupported() {
    assert_eq!(Script::new("nodes: {a: {run: x}}").state.version(), Version::V2);
    let line = script(Version::V1, "nodes: {a: {run: x}}").lines.remove(0);
    let with = |version: &str| line.replacen(r#""version":1"#, &format!(r#""version":{version}"#), 1);
    assert_eq!(RunState::open(line.as_bytes()).unwrap().version(), Version::V1);
    for newer in [with("3"), with(r#"3,"unheard_of":true"#)] {
        assert!(matches!(Record::parse(newer.as_bytes()), Err(RecordError::Unsupported(3))));
    }
    assert!(matches!(Record::parse(with("0").as_bytes()), Err(RecordError::Malformed(_))));
}

#[test]
fn the_definition_is_the_hash_that_the_format_states() {
    let plan = "params: {p: x}\nnodes: {a: {run: x, pool: big, retries: 2}}";
    let node = r#"{"work":{"run":"x"},"timeout_ms":3600000,"pool":"default"}"#;
    let rest = format!(r#"{{"p":"x"}},"{}",null,null]"#, TreeId::EMPTY);
    let texts = [format!(r#"["a",{},{rest}"#, to_json(node)), format!(r#"[2,"a",{node},{rest}"#)];
    for (version, text) in VERSIONS.into_iter().zip(texts) {
        assert_eq!(script(version, plan).start_event("a").manifest.definition, Digest::of(text.as_bytes()));
    }
}

#[test]
fn the_definition_follows_the_stored_bytes_and_not_what_they_parse_to() {
    let line = script(Version::V2, &read_with("0.5")).lines.remove(0);
    let definition = |line: &str| RunState::open(line.as_bytes()).unwrap().manifest(NodeIx(0)).unwrap().definition;
    assert_ne!(definition(&line), definition(&line.replace("0.5", "0.50")));
}

#[test]
fn any_number_in_a_node_replays_and_is_reused() {
    for version in VERSIONS {
        for number in ["1e-30", "-1e-30", "0.30000000000000004", "1.2345678901234567e300", "5e-324", "1e23"] {
            let mut first = script(version, &read_with(number));
            first.succeed("a");
            let Work::Read(read) = &RunState::open(first.lines[0].as_bytes()).unwrap().plan().nodes[0].work.clone()
            else {
                panic!("not a read")
            };
            assert_eq!(read.calls[0].args["min_score"].as_f64(), number.parse().ok());
            first.rerun(&[], |_| {}).apply(first.offer("a", 1)).unwrap();
        }
    }
}

#[test]
fn only_version_1_also_takes_the_definition_of_a_number_that_was_read_inexactly() {
    for (version, number, legal) in [
        (Version::V1, "9.999999999999999e-31", true),
        (Version::V1, "9.999999999999998e-31", false),
        (Version::V2, "9.999999999999999e-31", false),
    ] {
        let mut run = script(version, &read_with("1e-30"));
        let mut start = run.start_event("a");
        start.manifest.definition = script(version, &read_with(number)).start_event("a").manifest.definition;
        assert_eq!(run.apply(Event::Started(Box::new(start))).is_ok(), legal, "{version} {number}");
    }
}

#[test]
fn only_work_that_uses_the_runs_id_is_kept_from_reuse() {
    // Whether a result of version 1, and one of version 2, is reused.
    for (keys, reused) in [
        ("run: x", [true, true]),
        ("run: 'print(run.id, dry_run.idle)'", [false, true]),
        ("run: x, env: {FIELD: run.id}", [false, true]),
        ("run: echo $MY_BATON_RUN_IDS", [false, true]),
        ("run: x, env: {RUN: '{{run.id}}'}", [false, false]),
        ("run: x, locks: ['{{ run.id }}']", [false, false]),
        ("run: 'echo ${BATON_RUN_ID}'", [false, false]),
        ("run: x, setup: [printenv, BATON_RUN_ID]", [false, false]),
        ("read: {connector: c, calls: {e: {tool: t, args: {a: [{b: '{{ run.id }}'}]}}}}", [false, false]),
    ] {
        for (version, reused) in VERSIONS.into_iter().zip(reused) {
            let mut first = script(version, &format!("nodes: {{a: {{{keys}}}}}"));
            first.succeed("a");
            assert_eq!(first.rerun(&[], |_| {}).apply(first.offer("a", 1)).is_ok(), reused, "{version} {keys}");
        }
    }
}

#[test]
fn a_version_1_log_cannot_reuse_a_version_2_result() {
    let mut first = Script::new("nodes: {a: {run: x}}");
    first.succeed("a");
    let mut rerun = Script::of_version(Version::V1, first.rerun(&[], |_| {}).submission);
    refused(rerun.apply(first.offer("a", 1)), "another definition");
}

#[test]
fn only_version_2_keeps_a_fix_prompt_in_a_blob_and_then_needs_a_worker_of_level_2() {
    let stored = Some(FixPrompt::Stored(blob("mend it")));
    let [mut first, mut second] = VERSIONS.map(|version| script(version, AGENT));
    let finish = |run: &mut Script| {
        run.start("a").unwrap();
        run.finish("a", StoredOutcome { fix_prompt: stored.clone(), ..run.round("a", Some(""), Some(1), |_| {}) })
    };
    refused(finish(&mut first), "it needs version 2");
    assert_eq!(second.state.least_level(NodeIx(0)), Level::RELEASED);
    finish(&mut second).unwrap();
    assert_eq!(second.state.least_level(NodeIx(0)), Level::CURRENT);
    assert_eq!((second.view("a").fix_prompt, second.view("a").fix_prompt_blob), (None, Some(blob("mend it"))));
    let outcome = Seal::open(second.seals[0].as_bytes()).unwrap().outcome;
    assert!(outcome.products().contains(&("fix_prompt".into(), blob("mend it"))));
}

#[test]
fn a_task_has_the_highest_version_that_both_the_run_and_the_worker_know() {
    for (version, level, named) in [
        (Version::V1, Level::CURRENT, false),
        (Version::V2, Level::RELEASED, false),
        (Version::V2, Level::CURRENT, true),
    ] {
        let mut run = script(version, AGENT);
        run.start("a").unwrap();
        assert_eq!(to_json(&run.state.task(NodeIx(0), level).unwrap()).contains(r#""version""#), named);
    }
}

#[test]
fn only_version_2_fails_a_ready_node_that_no_worker_can_run() {
    let event = |node: &str, code| Event::Unrunnable { node: node.parse().unwrap(), error: Failure::new(code, "no") };
    let [mut first, mut second] =
        VERSIONS.map(|version| script(version, "nodes: {a: {run: x, retries: 3}, b: {run: x, needs: [a]}}"));
    refused(first.apply(event("a", Code::NotGranted)), "has no event `unrunnable`");
    refused(second.apply(event("b", Code::NotGranted)), "not ready");
    refused(second.apply(event("a", Code::Exit)), "not something that a worker can lack");
    second.apply(event("a", Code::NotGranted)).unwrap();
    assert_eq!([second.at("a"), second.at("b")], ["failed not_granted", "skipped dependency_failed"]);
}

#[test]
fn both_versions_wait_and_give_up_as_the_format_states() {
    let faults = [1, 2, 4, 8, 16, 32, 60, 60].map(|seconds| seconds * 1000);
    for (version, images) in VERSIONS.into_iter().zip([&[][..], &[0; 15]]) {
        for (code, expected) in [
            (Code::WorkerFault, &faults[..]),
            (Code::WorkerLost, &[0; 5]),
            (Code::ImageMissing, images),
            (Code::ModelAuth, &[]),
        ] {
            let mut run = script(version, "nodes: {a: {run: x, retries: 1}}");
            let mut waits = Vec::new();
            run.fail("a", code);
            while let Phase::Ready { not_before } = *run.state.phase(NodeIx(0)) {
                waits.push(not_before.0 - run.now.0);
                run.now = not_before;
                run.fail("a", code);
            }
            assert_eq!(waits, expected, "{version} {code}");
        }
    }
}

#[test]
fn work_is_not_done_again_for_want_of_its_checks_image() {
    let mut run = Script::new("nodes: {a: {run: x, verify: {run: t, image: tool}}}");
    run.start("a").unwrap();
    run.finish("a", StoredOutcome { sandbox: Some(Isolation::None), ..failed(Code::ImageMissing) }).unwrap();
    assert_eq!(run.at("a"), "failed image_missing");
}
