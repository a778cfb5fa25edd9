//! Taking notices and offers, and claiming them.

use super::*;

#[tokio::test]
async fn a_task_or_leave_to_write_counts_only_from_the_coordinator() {
    let (rig, worker, _) = fleet(None).await;
    let intents = |request: &Request| matches!(request, Request::Intend { .. }).then_some(());
    let extensions = |request: &Request| matches!(request, Request::Extend { .. }).then_some(());
    rig.script().impostor = Some(|request| matches!(request, Request::Claim { .. }));
    rig.offer(&task("a", "spend")).await;
    rig.hear(3, claims).await;
    assert_eq!((worker.running(), rig.heard(intents).len()), (0, 0));

    rig.script().impostor = Some(|request| matches!(request, Request::Intend { .. }));
    rig.hear(3, intents).await;
    assert_eq!(rig.heard(extensions).len(), 0, "the attempt is still waiting for leave");
    rig.script().impostor = None;
    rig.hear(1, extensions).await;
}

#[tokio::test]
async fn no_more_notices_are_taken_than_there_are_free_slots() {
    let (rig, worker, actor) = fleet(SHORT).await;
    let tasks = [begin(&rig, task("a", "wait")).await, begin(&rig, task("b", "wait")).await, task("c", "wait")];
    rig.offer(&tasks[2]).await;
    settle(&rig).await;
    assert_eq!((worker.running(), rig.heard(claims).len(), backlog(&rig).await), (2, 2, 1));
    actor.turns.add_permits(3);
    for task in &tasks {
        assert_eq!(code(&rig, task).await, None);
    }
}

#[tokio::test]
async fn a_claim_repeats_its_nonce_and_the_notice_is_spent_only_by_the_answer() {
    let (rig, _worker, _) = fleet(SHORT).await;
    let _busy = begin(&rig, task("busy", "wait")).await;
    rig.twist(|request, reply| claims(request).is_none().then_some(reply));
    let task = task("a", "wait");
    rig.offer(&task).await;
    rig.hear(2, claims).await;
    assert_eq!(backlog(&rig).await, 1);

    rig.twist(|_, reply| Some(reply));
    rig.await_log(&task, "begun").await;
    let nonces = rig.heard(claims);
    assert!(nonces[0] != nonces[1] && nonces[1] == nonces[2]);
    assert_eq!(backlog(&rig).await, 0);
    assert!(rig.heard(renewals).last().unwrap().contains(&task.id), "so slow a grant is confirmed before it starts");
}

#[tokio::test]
async fn slots_share_messages_unless_the_coordinator_cannot_read_those() {
    for is_old in [false, true] {
        let rig = Rig::new().await;
        rig.script().is_old = is_old;
        let tasks: Vec<Task> = (0..300).map(|n| task(&format!("n{n}"), "")).collect();
        for task in &tasks {
            rig.offer(task).await;
        }
        let mut config = rig.config();
        config.settings.slots = Some(300);
        let worker = Worker::start_hollow(config, rig.bus.clone(), rig.blobs.clone()).await.unwrap();
        let sealed = rig.hear(tasks.len(), seals).await;
        worker.stop().await;
        let sealed: BTreeSet<AttemptId> = sealed.iter().map(|it| Seal::open(it.as_bytes()).unwrap().id).collect();
        assert_eq!(sealed, tasks.into_iter().map(|task| task.id).collect());
        assert_eq!((rig.heard(claims).len(), rig.heard(seals).len()), (300, 300));
        let refused = rig.heard(|request| matches!(request, Request::Several(_)).then_some(())).len();
        assert!(if is_old { refused > 0 } else { (1..60).contains(&rig.script().shared_messages) });
    }
}

#[tokio::test]
async fn a_refused_claim_spends_the_notice_and_frees_the_slot() {
    let (rig, worker, _) = fleet(None).await;
    for name in ["a", "b", "c"] {
        rig.announce(&task(name, "").id).await;
    }
    rig.hear(3, claims).await;
    worker.stop().await;
    assert_eq!((rig.heard(claims).len(), backlog(&rig).await, rig.heard(seals).len()), (3, 0, 0));
}

#[tokio::test]
async fn an_offer_is_claimed_and_a_skipped_queue_is_left_alone_until_the_directions_change() {
    let (rig, _worker, _) = fleet(SHORT).await;
    rig.script().directions.skip_queues = vec![Pool::default()];
    settle(&rig).await;
    let [queued, offered] = ["queued", "offered"].map(|name| task(name, ""));
    rig.offer(&queued).await;
    rig.offer_directly(&offered).await;
    assert_eq!(code(&rig, &offered).await, None);
    settle(&rig).await;
    assert_eq!(backlog(&rig).await, 1);
    rig.script().directions.skip_queues.clear();
    assert_eq!(code(&rig, &queued).await, None);
}
