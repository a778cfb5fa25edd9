//! Dependencies, bindings, retries and the end of a run.

use super::*;

type Change<T> = fn(&mut T);

const DIAMOND: &str = "
nodes:
  a: {run: x, keep: [deps]}
  b: {run: x, needs: {patch: a.patch}, restore: [a]}
  c: {run: x, base: a}
  d: {run: x, depends_on: [b, c]}
";

#[test]
fn a_node_starts_only_after_its_dependencies_and_only_once() {
    let mut run = Script::new(DIAMOND);
    refused(run.start("b"), "before its dependencies");
    run.start("a").unwrap();
    refused(run.start("a"), "while it is running");
    run.finish("a", run.success("a")).unwrap();
    refused(run.finish("a", run.success("a")), "is not running");
    run.succeed("b");
    assert_eq!([run.at("c"), run.at("d")], ["ready", "pending"]);
    refused(run.apply(Event::Ended { status: RunStatus::Succeeded }), "do not bear out");
    run.succeed("c");
    run.succeed("d");
    run.apply(Event::Ended { status: RunStatus::Succeeded }).unwrap();
    refused(run.apply(Event::Cancelled { by: "ops".into() }), "has ended");
}

#[test]
fn a_start_must_bring_the_very_products_that_the_plan_binds() {
    let mut run = Script::new(DIAMOND);
    run.succeed("a");
    let changes: [(&str, Change<Manifest>, &str); 6] = [
        ("b", |manifest| manifest.inputs.values_mut().for_each(|file| file.blob = blob("other")), "input patch is"),
        ("b", |manifest| manifest.inputs.clear(), "input patch is nothing"),
        ("b", |manifest| manifest.restore.clear(), "what it restores"),
        ("c", |manifest| manifest.start.id = TreeId::EMPTY, "start tree"),
        ("c", |manifest| manifest.secrets.push("KEY".into()), "secrets"),
        ("c", |manifest| manifest.plan = Digest::of(b""), "another plan"),
    ];
    for (node, change, why) in changes {
        let mut start = run.start_event(node);
        change(&mut start.manifest);
        refused(run.apply(Event::Started(Box::new(start))), why);
    }
    assert_eq!(run.start_event("b").manifest.inputs.values().next().unwrap().blob, blob("a"));
    assert_eq!(Some(run.start_event("c").manifest.start.id), run.view("a").tree);
}

#[test]
fn a_failure_skips_what_depends_on_it_and_nothing_else() {
    let mut run = Script::new(&format!("{DIAMOND}  e: {{run: x, depends_on: [d]}}"));
    run.succeed("a");
    run.fail("b", Code::Exit);
    assert_eq!(
        [run.at("c"), run.at("d"), run.at("e")],
        ["ready", "skipped dependency_failed", "skipped dependency_failed"]
    );
    assert_eq!(run.view("e").error.unwrap().message, "node b failed");
    run.succeed("c");
    assert_eq!(run.state.due_end(), Some(RunStatus::Failed));
}

#[test]
fn an_output_binds_as_a_file_or_a_folder_and_a_missing_one_fails_the_node() {
    let mut run = Script::new(
        "nodes: {a: {run: x}, b: {run: x, needs: {in: a.outputs/out}}, c: {run: x, needs: {in: a.outputs/ou}}, d: {run: x, needs: [c]}}",
    );
    run.start("a").unwrap();
    let file = |path: &str| (path.parse().unwrap(), File { blob: blob(path), executable: false });
    let outputs = ["out.txt", "out/x", "out/y/z", "outer"].map(file).into();
    run.finish("a", StoredOutcome { outputs, ..run.success("a") }).unwrap();
    assert_eq!(
        run.start_event("b").manifest.inputs.keys().map(RelPath::as_str).collect::<Vec<_>>(),
        ["in/x", "in/y/z"]
    );
    assert_eq!([run.at("c"), run.at("d")], ["failed missing_input", "skipped dependency_failed"]);
}

#[test]
fn a_result_that_lacks_its_proof_cannot_count() {
    let mut run = Script::new("nodes: {a: {run: x, verify: y, keep: [deps]}}");
    run.start("a").unwrap();
    let changes: [(Change<StoredOutcome>, &str); 9] = [
        (|outcome| outcome.exit = Some(1), "did not exit with 0"),
        (|outcome| outcome.patch = None, "lacks a tree"),
        (|outcome| outcome.kept = None, "kept paths"),
        (|outcome| (outcome.check, outcome.gate) = (None, None), "did not pass"),
        (|outcome| outcome.check.as_mut().unwrap().exit = Some(1), "its gate is not"),
        (|outcome| outcome.check.as_mut().unwrap().tree = TreeId::EMPTY, "another tree"),
        (
            |outcome| outcome.check.as_mut().unwrap().command = plan::Command::Script("true".into()),
            "not the one that the plan names",
        ),
        (|outcome| outcome.error = failed(Code::Exit).error, "claims a closed gate"),
        (|outcome| *outcome = failed(Code::Cancelled), "nobody cancelled"),
    ];
    for (change, why) in changes {
        let mut outcome = run.success("a");
        change(&mut outcome);
        refused(run.finish("a", outcome), why);
    }
    let mut run = Script::new("nodes: {a: {run: x, image: i}}");
    run.start("a").unwrap();
    refused(run.finish("a", run.success("a")), "ran on the host");
}

#[test]
fn retries_wait_out_a_doubling_backoff_and_then_run_out() {
    let mut run = Script::new("nodes: {a: {run: x, retries: {count: 2, backoff: 1s}}}");
    for wait in [1000, 2000] {
        run.fail("a", Code::Exit);
        run.now.0 += wait - 1;
        refused(run.start("a"), "backoff");
        run.now.0 += 1;
    }
    run.fail("a", Code::Timeout);
    assert_eq!((run.at("a"), run.view("a").attempts), ("failed timeout".into(), 3));
}

#[test]
fn lost_workers_and_rate_limits_cost_no_retry_but_have_a_bound() {
    let mut run = Script::new("nodes: {a: {run: x}, b: {run: x}}");
    for _ in 0..6 {
        run.start("a").unwrap();
        run.lose("a");
    }
    assert_eq!(run.at("a"), "failed worker_lost");
    refused(run.finish("a", run.success("a")), "is not running");

    run.start("b").unwrap();
    run.finish("b", StoredOutcome { retry_after_ms: Some(90_000), ..failed(Code::RateLimited) }).unwrap();
    assert_eq!(*run.state.phase(run.node("b")), Phase::Ready { not_before: Time(91_000) });
    for _ in 0..8 {
        run.now.0 += 90_000;
        run.fail("b", Code::RateLimited);
    }
    assert_eq!(run.at("b"), "failed rate_limited");
}

#[test]
fn a_cancel_waits_for_running_nodes_and_retries_nothing() {
    let mut run = Script::new("nodes: {a: {run: x, retries: 3}, b: {run: x}, c: {run: x}, d: {run: x, needs: [b]}}");
    run.start("a").unwrap();
    run.start("b").unwrap();
    run.cancel();
    assert_eq!((run.at("c"), run.state.due_end()), ("cancelled cancelled".into(), None));
    run.finish("a", failed(Code::Exit)).unwrap();
    run.finish("b", run.success("b")).unwrap();
    assert_eq!([run.at("a"), run.at("b"), run.at("d")], ["cancelled cancelled", "done", "cancelled cancelled"]);
    assert_eq!(run.state.due_end(), Some(RunStatus::Cancelled));
}

#[test]
fn a_log_cannot_begin_with_a_cycle_or_an_unknown_node() {
    for (other, why) in [("b", "cycle"), ("z", "does not have")] {
        let mut submission = submission("nodes: {a: {run: x}, b: {run: x, needs: [a]}}", Source::EMPTY);
        submission.plan.nodes[0].depends_on.push(other.parse().unwrap());
        refused(RunState::submit(submission, Time(0)).map(drop).map_err(|error| error.to_string()), why);
    }
}
