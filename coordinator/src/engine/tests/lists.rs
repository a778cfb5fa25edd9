//! Manifests with lists that are too long to repeat, or to fit one message.

use baton_proto::message::LISTS_PAGE;

use super::*;

/// Worker 1 is of level 1 and worker 2 of level 2. `b` is ready, and needs that many outputs with long names.
fn needing(outputs: usize) -> Rig {
    let mut rig = Rig::new(&[("r", "nodes: {a: {run: x}, b: {run: x, needs: {d: a.outputs/d}}}")]);
    let task = rig.claim(1, "r/a", 1).unwrap();
    let file = File { blob: Blob::of(b""), executable: false };
    let mut outcome = success();
    let WorkOutcome::Run(workspace) = &mut outcome.work else { panic!("not a run") };
    workspace.outputs = (0..outputs).map(|n| (format!("d/{n:0250}").parse().unwrap(), file)).collect();
    assert!(rig.finish(1, &task, &outcome));
    rig.declare(2, "default", Some(Abilities { host_commands: true, ..Abilities::none() }));
    rig
}

#[test]
fn only_the_attempts_worker_gets_its_lists_and_in_pages() {
    let mut rig = needing(3000);
    rig.declare(1, "default", Some(Abilities { host_commands: true, ..Abilities::none() }));
    let task = rig.claim(2, "r/b", 1).unwrap();
    let named = task.manifest.lists.unwrap();
    let mut page = |worker, offset| rig.ask(worker, Request::Lists { attempt: task.id.clone(), offset });
    let (Reply::Lists(first), Reply::Lists(last)) = (page(2, 0), page(2, LISTS_PAGE)) else { panic!("no pages") };
    assert_eq!(first.len(), LISTS_PAGE);
    assert_eq!(ManifestLists::open(named, &[first, last].concat()).unwrap().inputs.len(), 3000);
    for (worker, offset) in [(1, 0), (2, named.size as usize), (2, usize::MAX)] {
        assert!(matches!(page(worker, offset), Reply::Refused { .. }));
    }
    assert!(rig.finish(2, &task, &success()));
}

#[test]
fn a_worker_of_level_one_gets_and_seals_the_lists_in_full() {
    let mut rig = needing(100);
    let task = rig.claim(1, "r/b", 2).unwrap();
    assert_eq!((task.version, task.manifest.lists, task.manifest.inputs.len()), (Version::V1, None, 100));
    assert!(rig.finish(1, &task, &success()));
}

#[test]
fn lists_that_might_not_fit_a_message_need_level_two() {
    let plan = "nodes: {list: {run: x}, a: {run: x, for_each: list.log, max_failures: 100000}, \
                b: {run: x, depends_on: [a]}}";
    let mut rig = Rig::new(&[("r", plan)]);
    let task = rig.claim(1, "r/list", 1).unwrap();
    rig.finish(1, &task, &success());
    let mut state = rig.state("r").clone();
    let (a, b): (NodeId, NodeId) = ("a".parse().unwrap(), "b".parse().unwrap());
    let items: Vec<String> = (0..33_000).map(|n| format!("{n:0510}")).collect();
    let instance = |item: &str| format!("a[{item}]").parse::<NodeId>().unwrap();
    let from = state.item_file(state.find(&a).unwrap()).unwrap();
    state
        .apply(log::Event::Expanded { node: a.clone(), from, items: items.clone(), records: Vec::new() }, Time(0))
        .unwrap();
    assert_eq!(state.least_level(state.find(&instance(&items[0])).unwrap()), Level::RELEASED);
    for item in &items {
        let error = Failure::new(Code::Refused, "");
        state.apply(log::Event::Unrunnable { node: instance(item), error }, Time(0)).unwrap();
    }
    assert_eq!(state.least_level(state.find(&b).unwrap()), Level::CURRENT);
}
