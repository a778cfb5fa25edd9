//! Pushed commits, triggers, their firings and the inbox.

use baton_proto::{
    CommitId,
    api::{PassReason, PassedOver},
    forge::Pushed,
    log::Keyring,
    trigger::{EventKind, On, Triggered},
};

use super::*;

const PLAN: &str = r#"{"plan": "p"}"#;

fn record(name: &str) -> TriggerRecord {
    TriggerRecord {
        name: name.into(),
        owner: "ana".into(),
        owner_key: None,
        on: On::default(),
        event_params: [].into(),
        required_params: [].into(),
        paused_by: None,
        submission: Digest::of(PLAN.as_bytes()),
    }
}

/// A run of the trigger `t`, whose occasion is its id.
fn fired(id: &str, at: u64, status: RunStatus) -> RunWrite {
    let mut run = write(id, at);
    let (name, owner) = ("t".into(), "ana".into());
    run.summary.trigger =
        Some(Triggered { name, owner, event: EventKind::Schedule, actor: None, occasion: id.into(), round: None });
    run.summary.status = status;
    run
}

async fn execute(store: &Store, sql: &'static str) {
    assert!(sqlx::raw_sql(sql).execute(&store.pool).await.unwrap().rows_affected() > 0, "{sql}");
}

async fn rotated(url: &str) -> Store {
    let text = Keyring::from(signer()).rotated([2; 32]).unwrap();
    let ring = || text.parse::<Keyring>().unwrap();
    Rotation::begin(url, signer().into()).await.unwrap().finish(&ring()).await.unwrap();
    Store::connect(url, crate::Keys::new(ring(), || None)).await.unwrap()
}

pub async fn a_pushed_commit_outlives_gc_and_rotation_and_cannot_be_made_by_hand(url: &str) {
    let (store, mut row) = lead(url).await;
    let commits = [CommitId([0x11; 20]), CommitId([0x22; 20])];
    let pushed =
        Pushed { connector: "hub".into(), repo: Some("Acme/app".into()), branch: "b".into(), commit: commits[0] };
    let run = |id| RunWrite { pushed: vec![("n".parse().unwrap(), pushed.clone())], ..write(id, 2) };
    store.commit(&mut row, &[run("r"), run("again")]).await.unwrap();
    store.remove(row.epoch, &"r".parse().unwrap()).await.unwrap();
    let forge = "INSERT INTO pushed_commits SELECT replace(commit_id, '1', '2'), connector, repo, branch, pushed_at, \
                 replace(about, '1111', '2222'), signature FROM pushed_commits; \
                 INSERT INTO pushed_commits SELECT commit_id, connector, repo, 'main', pushed_at, about, signature \
                 FROM pushed_commits";
    execute(&store, forge).await;
    assert_eq!(store.pushed_among("hub", Some("acme/app"), "b", &commits).await.unwrap(), commits[..1]);

    let store = rotated(url).await;
    assert_eq!(store.pushed_among("hub", Some("Acme/app"), "b", &commits).await.unwrap(), commits[..1]);
    for (connector, repo, branch) in
        [("hub", Some("acme/app"), "main"), ("hub", None, "b"), ("git", Some("acme/app"), "b")]
    {
        assert_eq!(store.pushed_among(connector, repo, branch, &commits).await.unwrap(), [], "{connector} {branch}");
    }
    let since_reset = async || store.pushes_since_reset("hub", "acme/app", "b").await.unwrap();
    let at = since_reset().await[0].at;
    store.reset_branch("hub", "ACME/app", "b", at).await.unwrap();
    store.reset_branch("hub", "acme/app", "b", Time(1)).await.unwrap();
    assert_eq!(since_reset().await, []);
}

pub async fn a_trigger_outlives_rotation_and_does_not_run_once_it_is_changed(url: &str) {
    let (store, _) = lead(url).await;
    for name in ["kept", "owner", "plan", "renamed"] {
        store.put_trigger(&record(name), Some(PLAN), None, Time(1)).await.unwrap();
    }
    execute(&store, "UPDATE triggers SET about = replace(about, 'ana', 'eve') WHERE name = 'owner'").await;
    execute(&store, "UPDATE triggers SET submission = replace(submission, '\"p\"', '\"q\"') WHERE name = 'plan'").await;
    execute(&store, "UPDATE triggers SET name = 'other' WHERE name = 'renamed'").await;
    let runnable = async |store: &Store| {
        let mut names = Vec::new();
        for trigger in store.triggers().await.unwrap() {
            names.extend(store.trigger_to_run(&trigger.name).await.unwrap().unwrap().map(|(record, _)| record.name));
        }
        names
    };
    assert_eq!(runnable(&store).await, ["kept"]);
    assert_eq!(runnable(&rotated(url).await).await, ["kept"]);
    assert!(store.put_trigger(&record("late"), Some(PLAN), None, Time(1)).await.is_err(), "a retired key has signed");
}

pub async fn failures_count_from_the_last_success_and_outlive_their_runs(url: &str) {
    let (store, mut row) = lead(url).await;
    store.put_trigger(&record("t"), Some(PLAN), Some(Time(5)), Time(1)).await.unwrap();
    let runs = [("a", 2, RunStatus::Failed), ("b", 4, RunStatus::Succeeded), ("c", 6, RunStatus::Failed)];
    store.commit(&mut row, &runs.map(|(id, at, status)| fired(id, at, status))).await.unwrap();
    store.add_failed_firing("t", "d", EventKind::Comment, "no plan", Time(7)).await.unwrap();
    store.commit(&mut row, &[fired("e", 9, RunStatus::Running)]).await.unwrap();
    store.remove(row.epoch, &"c".parse().unwrap()).await.unwrap();

    assert_eq!(store.trigger_failures().await.unwrap(), [("t".to_owned(), 2)].into());
    assert_eq!(store.last_firings(None).await.unwrap()["t"].run, Some("e".parse().unwrap()));
    let removed = store.firing("t", "c").await.unwrap().unwrap();
    assert_eq!((removed.status, removed.summary), (RunStatus::Failed, None));
    store.forget_old_ticks("t").await.unwrap();
    assert!(store.firing("t", "a").await.unwrap().is_some());
}

pub async fn a_common_reason_does_not_push_out_a_rare_one(url: &str) {
    let (store, _) = lead(url).await;
    let reasons = [PassReason::Fork].into_iter().chain([PassReason::NoCommand; 20]);
    for (at, reason) in (1..).zip(reasons) {
        let (what, why) = Default::default();
        let note = PassedOver { at: Time(at), trigger: Some("t".into()), delivery: None, what, reason, why };
        store.note_passed_over(&note, &at.to_string()).await.unwrap();
    }
    let kept: Vec<_> = store.passed_over(Some("t")).await.unwrap().iter().map(|note| note.at.0).collect();
    assert_eq!(kept, [21, 20, 19, 18, 17, 1]);
}

pub async fn a_delivery_is_due_until_it_is_finished_and_known_until_it_is_forgotten(url: &str) {
    let (store, _) = lead(url).await;
    let (pending, mac) = Default::default();
    let row = InboxRow { connector: "hub".into(), digest: "d".into(), received_at: Time(5), pending, mac };
    let due = async |at| store.due_deliveries(Time(at), 10).await.unwrap().len();
    assert!(store.add_delivery(&row).await.unwrap() && due(1).await == 1);
    store.postpone_delivery(&row, Time(9)).await.unwrap();
    store.forget_deliveries(Time(100)).await.unwrap();
    assert_eq!((due(8).await, due(9).await), (0, 1));
    store.finish_delivery(&row).await.unwrap();
    assert!(!store.add_delivery(&row).await.unwrap() && due(100).await == 0);
    store.forget_deliveries(Time(6)).await.unwrap();
    assert!(store.add_delivery(&row).await.unwrap());
}
