//! When the cache is searched for a node.

use super::*;

const PLAN: &str = "nodes: {a: {run: x, image: i, cache: {paths: [lock]}}}";

fn with_engine() -> Option<Abilities> {
    Some(Abilities { engine: true, ..Abilities::none() })
}

/// Worker 1 could run the node, and worker 2 could not.
fn searching() -> (Rig, CacheLookup) {
    let mut rig = Rig::new(&[("r", PLAN)]);
    rig.declare(1, "default", with_engine());
    rig.declare(2, "default", Some(Abilities::none()));
    let mut batch = rig.engine.take_batch();
    assert!(batch.notices.is_empty());
    (rig, batch.cache_lookups.pop().unwrap())
}

#[test]
fn a_node_starts_only_after_a_miss_and_is_searched_for_once() {
    let (mut rig, lookup) = searching();
    assert_eq!(lookup.workers, [signer(1).key()]);
    assert_eq!(rig.claim(1, "r/a", 1), None);
    rig.engine.on_cache_searched(&lookup.run, lookup.node, None);
    assert!(rig.engine.take_batch().cache_lookups.is_empty());
    assert!(rig.claim(1, "r/a", 2).is_some());
}

#[test]
fn a_new_leader_searches_again_and_a_late_answer_leaves_a_cancelled_run_alone() {
    let (mut old, lookup) = searching();
    let mut rig = Rig::new(&[]);
    rig.declare(1, "default", with_engine());
    rig.engine.adopt(old.state("r").clone(), Reusable::new());
    assert_eq!(rig.engine.take_batch().cache_lookups.len(), 1);

    old.engine.cancel(&lookup.run, "ops".into());
    old.engine.on_cache_searched(&lookup.run, lookup.node, None);
    assert_eq!((old.notices().len(), old.state("r").status()), (0, RunStatus::Cancelled));
}

#[test]
fn with_no_worker_the_node_is_a_backlog_and_the_first_claim_starts_the_search() {
    let mut rig = Rig::new(&[("r", &PLAN.replace("image: i", "image: i, pool: new"))]);
    assert!(rig.engine.take_batch().cache_lookups.is_empty());
    assert_eq!(rig.engine.pools().iter().map(|pool| pool.backlog).sum::<u64>(), 1);
    rig.declare(3, "new", with_engine());
    assert_eq!(rig.claim(3, "r/a", 1), None);
    let lookup = rig.engine.take_batch().cache_lookups.pop().unwrap();
    rig.engine.on_cache_searched(&lookup.run, lookup.node, None);
    assert_eq!(rig.notices(), ["r/a"]);
    assert!(rig.claim(3, "r/a", 2).is_some());
}
