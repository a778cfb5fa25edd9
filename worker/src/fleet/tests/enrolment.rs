//! Enrolling, and what a worker says of itself.

use super::*;

#[tokio::test]
async fn a_worker_waits_for_its_coordinator_and_has_a_new_key_each_start() {
    let rig = Rig::new().await;
    rig.go_down().await;
    let start = || Worker::start_hollow(rig.config(), rig.bus.clone(), rig.blobs.clone());
    let mut starting = std::pin::pin!(start());
    assert!(timeout(Duration::from_millis(100), &mut starting).await.is_err());
    rig.come_up().await;
    starting.await.unwrap().stop().await;
    let first = rig.worker_key();
    let _worker = start().await.unwrap();
    assert_ne!(rig.worker_key(), first);
}

#[tokio::test]
async fn a_wrong_token_or_another_blob_store_is_fatal() {
    let rig = Rig::new().await;
    let config = WorkerConfig { token: "wrong".to_owned().into(), ..rig.config() };
    let error = Worker::start_hollow(config, rig.bus.clone(), rig.blobs.clone()).await.err().unwrap();
    assert!(error.to_string().contains("worker.token") && !error.is_unreachable(), "{error}");

    let other = Blobs::directory(rig.folder.path().join("other")).await.unwrap();
    let error = Worker::start_hollow(rig.config(), rig.bus.clone(), other).await.err().unwrap();
    assert!(error.to_string().contains("the same blob store") && !error.is_unreachable(), "{error}");
    assert_eq!(rig.heard(|request| Some(request.clone())).last(), Some(&Request::Leave));
}

#[tokio::test]
async fn an_idle_worker_renews_and_enrols_again_when_forgotten() {
    let (rig, _worker, _) = fleet(SHORT).await;
    assert_eq!(settle(&rig).await, []);
    rig.script().enrolled.clear();
    rig.hear(2, enrolments).await;
    let task = task("a", "");
    rig.offer(&task).await;
    assert_eq!(code(&rig, &task).await, None);
}

#[tokio::test]
async fn a_token_that_is_refused_later_fails_the_worker() {
    let (rig, worker, _) = fleet(SHORT).await;
    let refused = |()| Reply::Refused { reason: "revoked".into() };
    rig.twist(move |request, _| Some(enrolments(request).map_or(Reply::NotEnrolled, refused)));
    assert!(matches!(timeout(PATIENCE, worker.failed()).await, Ok(Error::Refused(_))));
    rig.offer(&task("a", "")).await;
    settle(&rig).await;
    assert_eq!(rig.heard(claims), []);
}

fn statuses(request: &Request) -> Option<WorkerStatus> {
    if let Request::Renew { status, .. } = request { status.clone() } else { None }
}

#[tokio::test]
async fn a_worker_declares_names_and_never_values() {
    let rig = Rig::new().await;
    let mut config = rig.config();
    config.allow_host_run = true;
    config.settings.secrets.insert("npm_token".into(), "made-up-value".to_owned().into());
    config.settings.gateway.read_environment(|name| match name {
        "ANTHROPIC_API_KEY" | "OPENAI_API_KEY" => Some("made-up-key".into()),
        "OPENAI_BASE_URL" => Some("not a URL".into()),
        _ => None,
    });
    let _worker = Worker::start(config, rig.bus.clone(), rig.blobs.clone()).await.unwrap();
    let enrolment = rig.heard(|request| Some(request.clone())).remove(0);
    assert!(!baton_proto::to_json(&enrolment).contains("made-up"));
    let Request::Enrol { abilities: Some(declared), .. } = enrolment else { panic!("{enrolment:?}") };
    assert_eq!((declared.engine, declared.host_commands, declared.host_agents), (false, true, false));
    assert_eq!((declared.secrets, declared.models), (["npm_token".into()].into(), ["anthropic".into()].into()));
    assert!(declared.faults["container engine"].contains("absent.sock"), "{:?}", declared.faults);
    assert!(declared.faults["openai key"].contains("OPENAI_BASE_URL"), "{:?}", declared.faults);
}

#[tokio::test]
async fn a_declaration_that_is_too_large_stops_the_worker_at_its_start() {
    let rig = Rig::new().await;
    let mut config = rig.config();
    config.settings.secrets.extend((0..300).map(|n| (format!("{n:01000}"), "value".to_owned().into())));
    let error = Worker::start(config, rig.bus.clone(), rig.blobs.clone()).await.err().unwrap();
    assert!(error.to_string().contains("the limit is 262144"), "{error}");
}

#[tokio::test]
async fn a_worker_that_keeps_faulting_says_that_it_rests_and_then_goes_on() {
    let (rig, worker, _) = fleet(None).await;
    for name in ["a", "b"] {
        let task = task(name, "fault");
        rig.offer(&task).await;
        assert_eq!(code(&rig, &task).await, Some(Code::WorkerFault));
    }
    let sound = task("c", "");
    rig.offer(&sound).await;
    assert_eq!(code(&rig, &sound).await, None);
    let said = rig.hear(2, statuses).await;
    let rest = said[0].resting.as_ref().unwrap();
    assert_eq!((rest.faults, rest.error.as_str(), &said[1].resting), (2, "the disk is broken", &None));

    worker.drain().await;
    rig.hear(1, |request| statuses(request).filter(|status| status.draining)).await;
}
