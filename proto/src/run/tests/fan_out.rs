//! `for_each`, merges and reruns.

use std::collections::BTreeSet;

use super::*;
use crate::{
    log::{LogSigner, Prover, Rerun, Reuse},
    merge::{Conflict, MergeReport},
    plan::{ForEach, Items, Merge, Need, Product},
};

fn id(name: &str) -> NodeId {
    name.parse().unwrap()
}

/// `each` fans out over the list, `all` merges it with `side`, and `sum` needs its patches.
pub(crate) fn job(items: Items, max_parallel: Option<u32>, max_failures: u32) -> Submission {
    let plan = "nodes: {first: {run: x}, each: {run: x, base: first}, side: {run: x}, all: {run: x}, sum: {run: x, needs: {p: each.patch}}}";
    let mut submission = submission(plan, Source::EMPTY);
    submission.plan.nodes[1].for_each =
        Some(Arc::new(ForEach { items, records: None, max_parallel, max_failures, min_items: 0, require_done: false }));
    submission.plan.nodes[3].work =
        Work::Merge(Box::new(Merge { nodes: vec![id("each"), id("side")], ..Merge::default() }));
    submission
}

fn strings(items: &[&str]) -> Vec<String> {
    items.iter().map(|item| (*item).to_owned()).collect()
}

fn expansion(items: &[&str]) -> Event {
    Event::Expanded { node: id("each"), from: None, items: strings(items), records: Vec::new() }
}

fn expanded(items: &[&str], max_parallel: Option<u32>, max_failures: u32) -> Script {
    let mut run = Script::of(job(Items::List(strings(items)), max_parallel, max_failures));
    refused(run.apply(expansion(items)), "ready to be expanded");
    run.succeed("first");
    run.succeed("side");
    refused(run.start("each"), "only its instances");
    refused(run.apply(expansion(&["other"])), "not from the list");
    run.apply(expansion(items)).unwrap();
    refused(run.apply(expansion(items)), "ready to be expanded");
    run
}

#[test]
fn instances_keep_to_their_width_and_tolerated_failures_are_named_downstream() {
    let mut run = expanded(&["a", "b/c", "d"], Some(2), 1);
    assert_eq!([run.at("each"), run.at("each[b/c]"), run.at("each[d]")], ["running", "ready", "pending"]);
    refused(run.start("each[d]"), "before its dependencies");
    run.fail("each[a]", Code::Exit);
    run.succeed("each[d]");
    assert_eq!(run.at("sum"), "pending");
    run.succeed("each[b/c]");
    let manifest = run.start_event("sum").manifest;
    assert_eq!(manifest.inputs.keys().map(RelPath::as_str).collect::<Vec<_>>(), ["p/b/c", "p/d"]);
    assert_eq!([manifest.left_out, run.view("each").left_out], [[id("each[a]")], [id("each[a]")]]);

    let lineage = run.start_event("all").manifest.merge.unwrap();
    let trees: Vec<_> = lineage.trees.iter().map(|tree| (tree.node.as_str(), tree.parents.as_slice())).collect();
    assert_eq!(trees, [("first", &[][..]), ("each[b/c]", &[0]), ("each[d]", &[0]), ("side", &[])]);
    assert_eq!(lineage.heads, [1, 2, 3]);
    run.succeed("sum");
    run.succeed("all");
    assert_eq!(run.state.due_end(), Some(RunStatus::Succeeded));
}

#[test]
fn one_failure_too_many_stops_new_starts_and_fails_the_node() {
    let mut run = expanded(&["a", "b", "c", "d"], Some(3), 0);
    run.start("each[b]").unwrap();
    run.fail("each[a]", Code::Exit);
    assert_eq!(
        [run.at("each"), run.at("each[c]"), run.at("each[d]")],
        ["running", "skipped items_failed", "skipped items_failed"]
    );
    run.lose("each[b]");
    assert_eq!([run.at("each"), run.at("sum")], ["failed items_failed", "skipped dependency_failed"]);
    assert!(run.view("each").error.unwrap().message.ends_with("each[a]"));
}

#[test]
fn no_items_is_done_and_a_cancel_ends_every_instance() {
    assert_eq!(expanded(&[], None, 0).at("sum"), "ready");
    let mut run = expanded(&["a", "b"], Some(1), 0);
    run.start("each[a]").unwrap();
    run.cancel();
    run.finish("each[a]", run.success("each[a]")).unwrap();
    assert_eq!((run.at("each"), run.state.due_end()), ("cancelled cancelled".into(), Some(RunStatus::Cancelled)));
}

#[test]
fn items_come_only_from_the_bound_file_and_never_twice() {
    let mut run = Script::of(job(Items::Product(Need { from: id("first"), select: Product::Patch }), None, 0));
    run.succeed("first");
    let from = |file, items: &[&str]| Event::Expanded {
        node: id("each"),
        from: Some(blob(file)),
        items: strings(items),
        records: Vec::new(),
    };
    refused(run.apply(from("other", &["a"])), "not from the list or product");
    refused(run.apply(from("first", &["a", "a"])), "repeats");
    run.apply(from("first", &["a"])).unwrap();
}

#[test]
fn a_merge_with_a_conflict_is_never_done() {
    let conflicted = |run: &Script| {
        let conflicts = vec![Conflict { path: "f".into(), node: id("side"), against: vec![id("each[a]")] }];
        let merge = Some(MergeReport { conflicts, ..MergeReport::default() });
        StoredOutcome {
            merge,
            gate: Some(Gate::Conflict),
            fix_prompt: Some(FixPrompt::Inline("f".into())),
            ..run.success("all")
        }
    };
    let mut run = expanded(&["a"], None, 0);
    run.succeed("each[a]");
    run.start("all").unwrap();
    refused(run.finish("all", conflicted(&run)), "it has a conflict");
    refused(run.finish("all", StoredOutcome { gate: None, ..conflicted(&run) }), "its gate is not");

    let mut submission = submission(
        "agents: {bot: {kind: codex}}\nnodes: {a: {run: x}, all: {agent: bot, prompt: p, role: fix, fix: 1, verify: t}}",
        Source::EMPTY,
    );
    let fix = submission.plan.nodes[1].agent().cloned();
    submission.plan.nodes[1].work = Work::Merge(Box::new(Merge { nodes: vec![id("a")], fix, ..Merge::default() }));
    let mut run = Script::of(submission);
    run.succeed("a");
    run.start("all").unwrap();
    run.finish("all", conflicted(&run)).unwrap();
    let Some(Step::Round(round)) = run.start_event("all").manifest.step.map(|step| *step) else { panic!("no round") };
    assert_eq!(round.conflicts.len(), 1);
    run.start("all").unwrap();
    refused(run.finish("all", run.success("all")), "an agent runs in a merge's fix rounds");
    run.finish("all", run.round("all", Some(""), Some(0), |_| {})).unwrap();
    assert_eq!(run.at("all"), "done");
}

impl Script {
    /// The node's last attempt, proved against this log as `signer` signs it.
    pub(crate) fn offer(&self, name: &str, signer: u8) -> Event {
        let mut prover = Prover::default();
        self.lines.iter().for_each(|line| prover.push(line.as_bytes()));
        let last = |kind: &str| {
            let seq =
                self.lines.iter().rposition(|line| line.contains(&format!(r#"{{"{kind}":{{"node":"{name}""#))).unwrap();
            prover.prove(seq as u64, self.lines[seq].clone()).unwrap()
        };
        let checkpoint = LogSigner::generate([signer; 32]).parse::<LogSigner>().unwrap().sign(&self.state.checkpoint());
        Event::Reused(Box::new(Reuse {
            node: id(name),
            checkpoint,
            started: last("started"),
            finished: last("finished"),
            folders: Vec::new(),
        }))
    }

    pub(crate) fn rerun(&self, from: &[&str], change: impl FnOnce(&mut Submission)) -> Script {
        let (from, written) =
            (from.iter().map(|name| id(name)).collect(), self.state.written().cloned().collect::<BTreeSet<_>>());
        let rerun = Some(Rerun { from, written, ..Rerun::of(self.state.id().clone()) });
        let mut submission = Submission { run: "r2".parse().unwrap(), rerun, ..self.submission.clone() };
        change(&mut submission);
        Script { seals: self.seals.clone(), ..Script::of(submission) }
    }
}

#[test]
fn a_result_is_reused_only_if_it_was_done_is_proved_and_nothing_it_covers_has_changed() {
    let mut first = Script::new(
        "params: {p: x}\nnodes: {a: {run: x}, b: {run: x, base: a}, c: {run: x}, d: {run: echo $BATON_RUN_ID}}",
    );
    ["a", "b", "d"].into_iter().for_each(|node| first.succeed(node));
    first.fail("c", Code::Exit);
    let mut run = first.rerun(&[], |_| {});
    refused(run.apply(first.offer("b", 1)), "not ready");
    refused(run.apply(first.offer("c", 1)), "cannot count");
    refused(run.apply(first.offer("d", 1)), "another definition");
    let Event::Reused(mut forged) = first.offer("a", 1) else { unreachable!() };
    forged.finished.line = forged.finished.line.replace(&blob("a").digest.hex(), &blob("z").digest.hex());
    refused(run.apply(Event::Reused(forged)), "no proof");
    run.apply(first.offer("a", 1)).unwrap();
    run.apply(first.offer("b", 1)).unwrap();
    let view = run.view("b");
    assert_eq!((view.attempts, view.reused_from.unwrap().as_str(), view.tree), (0, "r1", first.view("b").tree));

    let changes: [fn(&mut Submission); 3] = [
        |edited| edited.plan.nodes[0].work = Work::Run(plan::Command::Script("y".into())),
        |edited| drop(edited.plan.params.insert("p".into(), "y".into())),
        |edited| edited.source = Source { tree: TreeId([1; 20]), pack: Some(blob("pack")), ..Source::EMPTY },
    ];
    for change in changes {
        refused(first.rerun(&[], change).apply(first.offer("a", 1)), "another definition");
    }
    let mut run = first.rerun(&["a"], |_| {});
    refused(run.apply(first.offer("a", 1)), "must run again");
    run.succeed("a");
    refused(run.apply(first.offer("b", 1)), "must run again");

    let mut run = first.rerun(&[], |edited| edited.plan.nodes[0].timeout_ms = 1);
    run.start("a").unwrap();
    run.finish("a", StoredOutcome { tree: Some(Source::EMPTY.as_tree()), ..run.success("a") }).unwrap();
    refused(run.apply(first.offer("b", 1)), "start tree or input");
}

#[test]
fn a_result_names_just_its_nodes_services_and_is_reused_only_with_their_images() {
    let mut first = Script::new("nodes: {a: {run: x, image: tool, services: {db: {image: pg}}}}");
    first.start("a").unwrap();
    let mut finish = |names: &[&str]| {
        let mut sandbox = Isolation::container("one");
        if let Isolation::Container { services, .. } = &mut sandbox {
            let image = crate::ServiceImage { image_id: "old".into(), image_content: None };
            services.extend(names.iter().map(|name| (name.to_string(), image.clone())));
        }
        first.finish("a", StoredOutcome { sandbox: Some(sandbox), ..first.success("a") })
    };
    for names in [&[][..], &["cache"], &["cache", "db"]] {
        refused(finish(names), "other services");
    }
    finish(&["db"]).unwrap();
    for (id, reused) in [("old", true), ("new", false)] {
        let mut run = first.rerun(&[], |edited| {
            edited.rerun.as_mut().unwrap().images = [("tool".into(), "one".into()), ("pg".into(), id.into())].into();
        });
        assert_eq!(run.apply(first.offer("a", 1)).is_ok(), reused, "{id}");
    }
}

#[test]
fn a_result_is_reused_only_if_its_image_has_the_same_id_or_the_same_content() {
    let [same, other] = [&b"same"[..], b"other"].map(|content| Some(crate::Digest::of(content)));
    for (content_then, id_now, content_now, reused) in [
        (None, "one", None, true),
        (None, "two", None, false),
        (None, "two", same, false),
        (same, "two", same, true),
        (same, "two", other, false),
        (same, "two", None, false),
    ] {
        let mut first = Script::new("nodes: {a: {run: x, image: tool}}");
        first.start("a").unwrap();
        let sandbox = Some(Isolation::Container {
            project_copy: None,
            image_id: "one".into(),
            image_content: content_then,
            runtime: None,
            unenforced: Default::default(),
            services: Default::default(),
        });
        first.finish("a", StoredOutcome { sandbox, ..first.success("a") }).unwrap();
        let mut run = first.rerun(&[], |edited| {
            let rerun = edited.rerun.as_mut().unwrap();
            rerun.images = [("tool".into(), id_now.into())].into();
            rerun.image_contents.extend(content_now.map(|content| ("tool".into(), content)));
        });
        assert_eq!(run.apply(first.offer("a", 1)).is_ok(), reused, "{content_then:?} {id_now} {content_now:?}");
    }
}
