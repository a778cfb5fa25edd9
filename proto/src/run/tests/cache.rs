//! When a result of another run may stand for a node with `cache`.

use sha1::{Digest as _, Sha1};

use super::*;
use crate::cache::Folder;

const PLAN: &str = r#"
params: {mirror: one, mirror-key: two, task: three, channel: four}
defaults: {image: i}
nodes:
  list: {run: x}
  deps:
    run: install $BATON_PARAM_MIRROR_KEY
    env: {CHANNEL: "{{ params.channel }}"}
    needs: {list: list.patch}
    cache: {paths: [lock], for: 1h}
  next: {run: x, base: deps}
"#;
const HOUR: u64 = 3_600_000;

/// A tree of files, each with its content in one byte.
fn folder(files: &[(&str, u8)]) -> (TreeId, Folder) {
    let entry = |(name, content): &(&str, u8)| [format!("100644 {name}\0").as_bytes(), &[*content; 20]].concat();
    let body: Vec<u8> = files.iter().flat_map(entry).collect();
    (
        TreeId(Sha1::new().chain_update(format!("tree {}\0", body.len())).chain_update(&body).finalize().into()),
        Folder(body),
    )
}

fn boxed(run: &Script, name: &str) -> StoredOutcome {
    StoredOutcome { sandbox: Some(Isolation::container("id")), ..run.success(name) }
}

fn installed(run: &Script) -> StoredOutcome {
    let tree = Some(Tree { id: folder(&[("lock", 1)]).0, pack: None });
    StoredOutcome { tree, patch: Some(blob("")), ..boxed(run, "deps") }
}

/// A run in which `deps` is ready.
fn ready(id: &str, plan: &str, files: &[(&str, u8)], change: impl FnOnce(&mut Submission)) -> Script {
    let source = Source { tree: folder(files).0, pack: Some(blob(id)), ..Source::EMPTY };
    let mut submission = Submission { run: id.parse().unwrap(), ..submission(plan, source) };
    change(&mut submission);
    let mut run = Script::of(submission);
    run.start("list").unwrap();
    run.finish("list", boxed(&run, "list")).unwrap();
    run
}

fn first(plan: &str) -> Script {
    let mut run = ready("r1", plan, &[("code", 1), ("lock", 1)], |_| {});
    run.start("deps").unwrap();
    run.finish("deps", installed(&run)).unwrap();
    run
}

fn hit(first: &Script, files: &[(&str, u8)]) -> Event {
    let Event::Reused(mut reuse) = first.offer("deps", 9) else { panic!("an offer is a reuse") };
    reuse.folders = vec![folder(files).1];
    Event::Reused(reuse)
}

const LATER: &[(&str, u8)] = &[("code", 2), ("lock", 1)];

#[test]
fn a_run_of_another_source_reuses_the_result_and_keeps_its_own_tree() {
    let first = first(PLAN);
    assert_eq!(first.start_event("next").manifest.start, first.state.source().as_tree());
    let mut later = ready("r2", &PLAN.replace("three", "another task").replace("one", "unnamed"), LATER, |_| {});
    later.now = Time(1000 + HOUR - 1);
    later.apply(hit(&first, LATER)).unwrap();
    assert!(later.view("deps").cached && !first.view("deps").cached);
    assert_eq!(later.start_event("next").manifest.start.id, folder(LATER).0);
    // So `for` counts from the first finish, in whichever run the result is found.
    let entry = |run: &Script| run.state.cache_entry(run.node("deps")).unwrap();
    assert_eq!(entry(&later), entry(&first));
}

#[test]
fn a_hit_is_refused_if_any_part_of_the_key_differs() {
    let first = first(PLAN);
    for (from, to) in [
        ("install", "update"),
        ("two", "2"),
        ("four", "4"),
        ("    needs", "    pool: other\n    needs"),
        ("list.patch", "list.log"),
    ] {
        refused(ready("r2", &PLAN.replace(from, to), LATER, |_| {}).apply(hit(&first, LATER)), "another definition");
    }
    let mut other_input = Script::of(ready("r2", PLAN, LATER, |_| {}).submission);
    other_input.start("list").unwrap();
    other_input.finish("list", StoredOutcome { patch: Some(blob("other")), ..boxed(&other_input, "list") }).unwrap();
    refused(other_input.apply(hit(&first, LATER)), "another definition");

    refused(ready("r2", PLAN, LATER, |it| it.by = "eve".into()).apply(hit(&first, LATER)), "another submitter's");
    for files in [&[("code", 2), ("lock", 2)][..], &[("code", 2)]] {
        for shown in [files, LATER] {
            refused(ready("r2", PLAN, files, |_| {}).apply(hit(&first, shown)), "not shown to be of the files");
        }
    }
    let mut late = ready("r2", PLAN, LATER, |_| {});
    late.now = Time(1000 + HOUR);
    refused(late.apply(hit(&first, LATER)), "older than");
}

#[test]
fn a_rerun_takes_over_the_result_unless_it_starts_from_there_or_before() {
    let first = first(PLAN);
    let files = [("code", 1), ("lock", 1)];
    let rerun = |from: &[&str]| {
        let rerun = first.rerun(from, |_| {}).submission.rerun;
        ready("r2", PLAN, &files, |it| *it = Submission { by: "eve".into(), rerun, ..it.clone() })
            .apply(hit(&first, &files))
    };
    rerun(&["next"]).unwrap();
    refused(rerun(&["deps"]), "must run again");
    refused(rerun(&["list"]), "must run again");
}

#[test]
fn a_node_that_uses_its_runs_id_has_no_key() {
    let plan = PLAN.replace("install", "install $BATON_RUN_ID");
    let first = first(&plan);
    assert_eq!(first.state.cache_entry(first.node("deps")), None);
    refused(ready("r2", &plan, LATER, |_| {}).apply(hit(&first, LATER)), "another definition");
}

#[test]
fn an_attempt_gets_its_own_key_and_only_the_parameters_in_it_and_changes_nothing() {
    let mut run = ready("r1", PLAN, LATER, |_| {});
    let mut start = run.start_event("deps");
    start.manifest.cache.as_mut().unwrap().by = "eve".into();
    refused(run.apply(Event::Started(Box::new(start))), "its cache key");
    run.start("deps").unwrap();
    let task = run.state.task(run.node("deps"), Level::CURRENT).unwrap();
    assert_eq!(Vec::from_iter(task.params.keys()), ["channel", "mirror-key"]);
    refused(run.finish("deps", boxed(&run, "deps")), "changed the tree");

    let mut with_secret = run.submission.clone();
    with_secret.plan.nodes[1].secrets.push("KEY".into());
    refused(RunState::submit(with_secret, Time(0)).map(drop).map_err(|why| why.to_string()), "no secrets");
}
