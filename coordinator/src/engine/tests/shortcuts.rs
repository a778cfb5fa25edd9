//! Expansions and reused results, which take no worker.

use baton_proto::log::{LogSigner, Prover, Record, Rerun, Reuse};

use super::*;
use crate::engine::batch::LogLine;

const LISTED: &str = "nodes: {list: {run: x}, each: {run: x, for_each: list.log, max_parallel: 2}}";

fn items(names: &[&str]) -> Result<Vec<String>, &'static str> {
    Ok(names.iter().map(|name| (*name).to_owned()).collect())
}

/// The run is ready to be expanded, and has asked for its file.
fn asking() -> (Rig, ItemFile) {
    let mut rig = Rig::new(&[("r", LISTED)]);
    let task = rig.claim(1, "r/list", 1).unwrap();
    rig.finish(1, &task, &success());
    let [file] = rig.engine.take_batch().item_files.try_into().unwrap();
    (rig, file)
}

#[test]
fn a_new_leader_asks_for_the_items_again_and_only_one_answer_counts() {
    let (old, file) = asking();
    let mut rig = Rig::new(&[]);
    rig.engine.adopt(old.state("r").clone(), Reusable::new());
    assert_eq!(rig.engine.take_batch().item_files, std::slice::from_ref(&file));
    assert_eq!(rig.claim(1, "r/each", 1), None);
    for names in [["a", "b", "c"], ["x", "y", "z"]] {
        rig.engine.expand(&file.run, file.node, Some(file.blob), items(&names));
    }
    assert_eq!(rig.notices(), ["r/each[a]", "r/each[b]"]);
    assert_eq!(rig.claim(1, "r/each[c]", 1), None);

    let mut next = Rig::new(&[]);
    next.engine.adopt(rig.state("r").clone(), Reusable::new());
    assert_eq!((next.notices().len(), next.state("r").nodes().count()), (2, 5));
}

#[test]
fn a_bad_list_fails_the_node_and_a_late_one_leaves_a_cancelled_run_alone() {
    for list in [Err("it is not text"), items(&["a", "a"])] {
        let (mut rig, file) = asking();
        rig.engine.expand(&file.run, file.node, Some(file.blob), list);
        assert_eq!(rig.state("r").view([file.node]).nodes[0].error.as_ref().unwrap().code, Code::BadItems);
    }
    let (mut rig, file) = asking();
    rig.engine.cancel(&file.run, "ops".into());
    rig.engine.expand(&file.run, file.node, Some(file.blob), items(&["a"]));
    assert_eq!((rig.state("r").status(), rig.state("r").nodes().count()), (RunStatus::Cancelled, 2));
}

fn wide(count: usize) -> String {
    format!("nodes: {{each: {{run: x, for_each: {:?}}}}}", Vec::from_iter(0..count))
}

#[test]
fn a_small_run_starts_within_two_turnovers_of_the_slots_behind_ten_thousand_items() {
    let mut rig = Rig::new(&[("large", &wide(10_000))]);
    let (mut bus, mut ahead) = (VecDeque::from(rig.notices()), 0);
    let (state, line) = submitted("small", ONE, Time(0));
    rig.engine.submit(state, line, None, Reusable::new());
    loop {
        bus.extend(rig.notices());
        let next = bus.pop_front().unwrap();
        if next == "small/a" {
            break;
        }
        let task = rig.claim(1, &next, 1).unwrap();
        rig.finish(1, &task, &success());
        ahead += 1;
    }
    assert_eq!(ahead, 4);
}

/// Runs the plan to its end as `first`, and gives the proof of each result.
fn results_of(plan: &str) -> Reusable {
    let (mut rig, mut lines) = (Rig::new(&[("first", plan)]), Vec::new());
    loop {
        let Batch { runs, notices, .. } = rig.engine.take_batch();
        lines.extend(runs.into_values().flat_map(|change| change.lines));
        if notices.is_empty() {
            break;
        }
        for (_, Notice { node, .. }) in notices {
            let task = rig.claim(1, &format!("first/{node}"), 1).unwrap();
            rig.finish(1, &task, &success());
        }
    }
    let (mut prover, checkpoint) = (
        Prover::default(),
        LogSigner::generate([9; 32]).parse::<LogSigner>().unwrap().sign(&rig.state("first").checkpoint()),
    );
    lines.iter().for_each(|line| prover.push(line.text.as_bytes()));
    let offer = |pair: &[LogLine]| {
        let Event::Finished { node, .. } = Record::parse(pair[1].text.as_bytes()).unwrap().event else { return None };
        let [started, finished] = [&pair[0], &pair[1]].map(|line| prover.prove(line.seq, line.text.clone()).unwrap());
        Some((
            node.clone(),
            (
                Reuse { node, checkpoint: checkpoint.clone(), started, finished, folders: Vec::new() },
                pair[1].seal.clone()?,
            ),
        ))
    };
    lines.windows(2).filter_map(offer).collect()
}

fn rerun(plan: &str, from: &[&str], reusable: Reusable) -> Rig {
    let from = from.iter().map(|node| node.parse().unwrap()).collect();
    let rerun = Rerun { from, ..Rerun::of("first".parse().unwrap()) };
    let (run, plan) = ("r".parse().unwrap(), submitted("r", plan, Time(0)).0.plan().clone());
    let submission = Submission {
        run,
        by: "admin".into(),
        labels: BTreeMap::new(),
        source: Source::EMPTY,
        rerun: Some(rerun),
        plan,
        parent: None,
        trigger: None,
    };
    let ((state, line), mut rig) = (RunState::submit(submission, Time(0)).unwrap(), Rig::new(&[]));
    rig.engine.submit(state, line, None, reusable);
    rig
}

#[test]
fn a_result_that_no_longer_holds_goes_to_a_worker() {
    let results = results_of(ONE);
    let edited = ONE.replace("x, needs", "y, needs");
    for (plan, from, first) in [(ONE, &[][..], None), (ONE, &["a"], Some("r/a")), (&edited, &[], Some("r/b"))] {
        assert_eq!(rerun(plan, from, results.clone()).notices(), Vec::from_iter(first));
    }
}

#[test]
fn many_reused_results_are_spread_over_batches_with_no_wait_between() {
    let mut rig = rerun(&wide(1100), &["each[1099]"], results_of(&wide(1100)));
    rig.engine.tick(rig.now);
    assert_eq!((rig.notices().len(), rig.engine.next_deadline()), (0, rig.now));
    assert_eq!(rig.notices(), ["r/each[1099]"]);
    assert!(rig.engine.next_deadline() > rig.now);
}
