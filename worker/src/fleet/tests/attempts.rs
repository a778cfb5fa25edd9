//! An attempt from its grant to its seal, and stopping the worker.

use super::*;

#[tokio::test]
async fn a_live_log_is_given_only_to_the_coordinator() {
    let (rig, _worker, _) = fleet(None).await;
    let (task, key) = (begin(&rig, task("a", "wait")).await, rig.worker_key());
    let ask = signer("other").ask(key, Nonce([0; 16]), &Ask::Log { attempt: task.id.clone(), offset: 0 });
    assert!(rig.bus.call_worker(key, ask, Duration::from_secs(1)).await.is_err());
    assert!(matches!(rig.read_log(&task, 0).await, LogChunk::Bytes { .. }));
}

#[tokio::test]
async fn a_cancel_is_sealed_with_its_log_and_a_fence_reports_nothing() {
    let (rig, worker, actor) = fleet(None).await;
    let (cancelled, fenced) = (begin(&rig, task("a", "wait")).await, begin(&rig, task("b", "wait")).await);
    rig.order(&fenced, Stop::Fenced).await;
    until(|| worker.running() == 1).await;
    rig.order(&cancelled, Stop::Cancelled).await;
    let outcome = rig.outcome(&cancelled).await;
    assert_eq!(outcome.error.unwrap().code, Code::Cancelled);
    assert_eq!(rig.text(outcome.log.blob).await, "begun\n[baton] cancelled: the run was cancelled\n");
    assert_eq!(*lock(&actor.stopped), [Code::WorkerLost, Code::Cancelled]);
    assert_eq!(rig.heard(seals).len(), 1);
}

#[tokio::test]
async fn with_no_coordinator_only_the_attempt_with_a_lock_is_stopped() {
    for silent in [false, true] {
        let (rig, _worker, actor) = fleet(SHORT).await;
        let (free, locked) = (begin(&rig, task("a", "wait")).await, begin(&rig, locked(task("b", "wait"))).await);
        if silent {
            rig.twist(|_, _| None)
        } else {
            rig.go_down().await
        }
        until(|| !lock(&actor.stopped).is_empty()).await;
        if silent {
            rig.twist(|_, reply| Some(reply))
        } else {
            rig.come_up().await
        }
        actor.turns.add_permits(1);
        assert_eq!((code(&rig, &free).await, code(&rig, &locked).await), (None, Some(Code::WorkerFault)));
    }
}

#[tokio::test]
async fn one_seal_is_sent_until_it_is_answered_and_its_lease_is_renewed_meanwhile() {
    for answer in [Reply::Accepted, Reply::Refused { reason: "fenced".into() }] {
        let (rig, worker, _) = fleet(SHORT).await;
        rig.twist(|request, reply| Some(seals(request).map_or(reply, |_| Reply::Later)));
        let task = task("a", "");
        rig.offer(&task).await;
        let sent = rig.hear(3, seals).await;
        assert!(sent.iter().all(|seal| *seal == sent[0]));
        assert_eq!(settle(&rig).await, [task.id]);

        rig.twist(move |request, reply| Some(seals(request).map_or(reply, |_| answer.clone())));
        until(|| worker.running() == 0).await;
        assert_eq!(settle(&rig).await, []);
    }
}

#[tokio::test]
async fn a_panic_or_a_seal_too_large_fails_the_attempt_and_not_the_worker() {
    let (rig, _worker, _) = fleet(None).await;
    let fault = Some(Code::WorkerFault);
    for (name, script, wanted) in
        [("a", "panic", fault), ("b", "panic", fault), ("c", "huge", Some(Code::CaptureFailed)), ("d", "", None)]
    {
        rig.offer(&task(name, script)).await;
        let outcome = rig.outcome(&task(name, script)).await;
        assert_eq!((outcome.gate(), outcome.error.map(|error| error.code)), (None, wanted));
    }
}

#[tokio::test]
async fn an_attempt_with_no_bytes_needs_no_store_and_one_whose_log_is_lost_fails() {
    let (rig, _worker, actor) = fleet(None).await;
    let store = rig.folder.path().join("blobs");
    std::fs::remove_dir_all(&store).unwrap();
    std::fs::write(&store, "not a folder").unwrap();
    actor.turns.add_permits(1);
    for (task, wanted) in [(task("a", ""), None), (task("b", "wait"), Some(Code::WorkerFault))] {
        rig.offer(&task).await;
        assert_eq!(code(&rig, &task).await, wanted);
    }
}

#[tokio::test]
async fn a_live_log_is_read_by_offset_until_the_attempt_is_gone() {
    let (rig, worker, actor) = fleet(None).await;
    assert_eq!(rig.read_log(&task("a", ""), 0).await, LogChunk::Gone);
    let task = begin(&rig, task("a", "wait")).await;
    assert_eq!(rig.read_log(&task, 2).await, LogChunk::Bytes { offset: 2, bytes: b"gun\n".into() });
    assert_eq!(rig.read_log(&task, 6).await, LogChunk::Bytes { offset: 6, bytes: Vec::new() });
    actor.turns.add_permits(1);
    until(|| worker.running() == 0).await;
    assert_eq!(rig.read_log(&task, 0).await, LogChunk::Gone);
}

#[tokio::test]
async fn an_intent_and_an_extension_are_asked_for_until_they_are_answered() {
    let (rig, _worker, _) = fleet(None).await;
    let more = Reply::Allowance(Amount { tokens: Some(7), micro_usd: None });
    let mut replies = [None, Some(Reply::Accepted), Some(Reply::Later), Some(more)].into_iter();
    rig.twist(move |request, reply| match request {
        Request::Intend { .. } | Request::Extend { .. } => replies.next().unwrap_or(Some(reply)),
        _ => Some(reply),
    });
    let (allowed, refused) = (task("a", "spend"), task("b", "spend"));
    rig.offer(&allowed).await;
    let log = rig.text(rig.outcome(&allowed).await.log.blob).await;
    assert_eq!(log, "[baton] Some(7)\n[baton] budget: the budget is used up\n");

    let no = Reply::Refused { reason: "it is spent".into() };
    rig.twist(move |request, reply| Some(if matches!(request, Request::Intend { .. }) { no.clone() } else { reply }));
    rig.offer(&refused).await;
    assert_eq!(code(&rig, &refused).await, Some(Code::Refused));
}

#[tokio::test]
async fn a_drain_takes_no_more_work_and_lets_running_attempts_finish() {
    let (rig, worker, actor) = fleet(SHORT).await;
    let running = begin(&rig, task("a", "wait")).await;
    assert!(worker.drain().now_or_never().is_none());
    rig.offer(&task("b", "")).await;
    worker.drain().await;
    assert_eq!(settle(&rig).await, std::slice::from_ref(&running.id), "the deadline ends the wait, not the attempt");
    actor.turns.add_permits(1);
    assert_eq!(code(&rig, &running).await, None);
    assert_eq!((settle(&rig).await.contains(&task("b", "").id), rig.heard(claims).len()), (false, 1));
}

#[tokio::test]
async fn a_stop_hands_attempts_back_with_their_logs_and_then_leaves() {
    let (rig, worker, _) = fleet(None).await;
    let task = begin(&rig, task("a", "wait")).await;
    worker.stop().await;
    let outcome = rig.outcome(&task).await;
    assert_eq!(outcome.error.unwrap().code, Code::Interrupted);
    assert!(rig.text(outcome.log.blob).await.starts_with("begun\n[baton] interrupted"));
    assert_eq!(rig.heard(|request| Some(request.clone())).last(), Some(&Request::Leave));
}

#[tokio::test]
async fn an_attempt_that_does_not_heed_a_stop_is_dropped_and_sealed() {
    let (rig, _worker, _) = fleet(None).await;
    let task = begin(&rig, task("a", "deaf")).await;
    rig.order(&task, Stop::Cancelled).await;
    assert_eq!(code(&rig, &task).await, Some(Code::Cancelled));
}

#[tokio::test]
async fn a_stop_ends_with_no_coordinator() {
    let (rig, worker, _) = fleet(None).await;
    begin(&rig, task("a", "wait")).await;
    rig.go_down().await;
    rig.offer(&task("b", "")).await;
    timeout(PATIENCE, worker.stop()).await.unwrap();
    assert_eq!((worker.running(), backlog(&rig).await), (0, 1));
}

#[tokio::test]
async fn a_worker_that_runs_nothing_seals_only_fixtures() {
    let rig = Rig::new().await;
    let worker = Worker::start_hollow(rig.config(), rig.bus.clone(), rig.blobs.clone()).await.unwrap();
    let task = task("a", "exit 1");
    rig.offer(&task).await;
    let outcome = rig.outcome(&task).await;
    assert_eq!((outcome.error, outcome.fixture), (None, true));
    worker.stop().await;
}
