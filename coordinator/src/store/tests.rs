//! One conformance suite, on both databases.

use baton_proto::{
    Digest, Time,
    api::RunStatus,
    log::{Event, LogSigner},
};
use baton_test_services::{Postgres, require};

use super::*;
use crate::engine::{Idempotency, Line, tests::submitted};

macro_rules! conformance {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            use super::*;

            #[tokio::test]
            async fn sqlite() {
                let folder = tempfile::Builder::new().prefix("é 100%?#").tempdir().unwrap();
                let file = folder.path().join("baton.db");
                $case(&format!("sqlite://{}", file.display())).await;
                assert!(file.exists());
            }

            #[tokio::test]
            async fn postgres() {
                require!(postgres);
                let server = Postgres::start();
                $case(&server.url()).await;
            }
        }
    )*};
}

conformance!(
    a_run_replays_as_it_was_committed,
    a_log_of_many_pages_replays_in_order_and_misses_no_damage,
    a_batch_is_stored_whole_or_not_at_all,
    a_deposed_leader_can_write_nothing,
    runs_are_listed_newest_first_in_pages,
    a_label_is_found_behind_any_number_of_newer_runs,
    a_changed_or_missing_event_is_caught,
    a_newer_schema_or_another_key_is_refused,
);

fn signer() -> LogSigner {
    LogSigner::generate([1; 32]).parse().unwrap()
}

async fn open(url: &str) -> Result<Store, StoreError> {
    Store::open(url, signer().key()).await
}

async fn lead(url: &str) -> (Store, Epoch) {
    let store = open(url).await.unwrap();
    let epoch = store.take_over(store.pulse().await.unwrap()).await.unwrap().unwrap();
    (store, epoch)
}

/// A new run, which has ended if its time is even.
fn write(id: &str, at: u64) -> RunWrite {
    let (mut state, first) = submitted(id, "nodes: {é: {run: x}}", Time(at));
    let mut lines = vec![first];
    if at.is_multiple_of(2) {
        for event in [Event::Cancelled { by: "a\0b'".into() }, Event::Ended { status: RunStatus::Cancelled }] {
            lines.push(state.apply(event, Time(at)).unwrap());
        }
    }
    let lines =
        (0..).zip(lines).map(|(seq, text)| Line { seq, text, seal: (seq == 1).then(|| "seal".into()) }).collect();
    let idempotency =
        (at < 50).then(|| Idempotency { key: format!("key {id}"), fingerprint: Digest::of(id.as_bytes()) });
    RunWrite {
        lines,
        summary: state.summary(),
        checkpoint: signer().sign(&state.checkpoint()),
        idempotency,
        call: None,
    }
}

async fn a_run_replays_as_it_was_committed(url: &str) {
    let (store, epoch) = lead(url).await;
    let (mut ended, id) = (write("r", 2), "r".parse().unwrap());
    let (opened, _) = submitted("r", "nodes: {é: {run: x}}", Time(2));
    let checkpoint = signer().sign(&opened.checkpoint());
    let begun = RunWrite {
        lines: vec![ended.lines.remove(0)],
        summary: opened.summary(),
        checkpoint,
        idempotency: ended.idempotency.take(),
        call: None,
    };
    store.commit(epoch, &[begun]).await.unwrap();
    assert_eq!(store.unfinished().await.unwrap(), std::slice::from_ref(&id));
    store.commit(epoch, std::slice::from_ref(&ended)).await.unwrap();

    let store = open(url).await.unwrap();
    let state = store.load(&id).await.unwrap().unwrap();
    assert_eq!((state.summary(), store.unfinished().await.unwrap()), (ended.summary, vec![]));
    assert_eq!(store.seals(&state.checkpoint()).next().await.unwrap().unwrap(), ["seal"]);
    assert_eq!(store.by_key("key r").await.unwrap(), Some((id, Digest::of(b"r"))));
    assert!(store.load(&"other".parse().unwrap()).await.unwrap().is_none());
}

async fn a_log_of_many_pages_replays_in_order_and_misses_no_damage(url: &str) {
    let (store, epoch) = lead(url).await;
    let names: Vec<_> = (0..4500).map(|number| format!("n{number}")).collect();
    let nodes: String = names.iter().map(|name| format!("\n  {name}: {{run: x, for_each: [a]}}")).collect();
    let (mut state, first) = submitted("r", &format!("nodes:{nodes}"), Time(1));
    let expand = |name: &String| Event::Expanded { node: name.parse().unwrap(), from: None, items: vec!["a".into()] };
    let texts = [first].into_iter().chain(names.iter().map(|name| state.apply(expand(name), Time(1)).unwrap()));
    let lines = (0..).zip(texts).map(|(seq, text)| Line { seq, text, seal: None }).collect();
    let checkpoint = signer().sign(&state.checkpoint());
    store.commit(epoch, &[RunWrite { lines, summary: state.summary(), checkpoint, ..write("r", 1) }]).await.unwrap();
    let load = async || store.load(state.id()).await;
    assert_eq!(load().await.unwrap().unwrap().summary(), state.summary());
    for (sql, said) in [
        ("DELETE FROM events WHERE seq = 4400", "events are missing between 4000"),
        ("UPDATE events SET line = '{}' WHERE seq = 3100", "line 3101"),
    ] {
        sqlx::query(sql).execute(&store.pool).await.unwrap();
        let error = load().await.unwrap_err().to_string();
        assert!(error.contains(said), "{error}");
    }
}

async fn a_batch_is_stored_whole_or_not_at_all(url: &str) {
    let (store, epoch) = lead(url).await;
    let clash = RunWrite { idempotency: write("a", 1).idempotency, ..write("b", 1) };
    assert!(store.commit(epoch, &[write("a", 1), clash]).await.is_err());
    assert!(store.unfinished().await.unwrap().is_empty());
    store.commit(epoch, &[write("a", 1)]).await.unwrap();
}

async fn a_deposed_leader_can_write_nothing(url: &str) {
    let (store, first) = lead(url).await;
    let seen = store.pulse().await.unwrap();
    store.commit(first, &[]).await.unwrap();
    assert_eq!(store.take_over(seen).await.unwrap(), None, "the leader has written since");
    let (_, second) = lead(url).await;
    let call = Some(Call { id: "call".into(), news: "{}".into(), made_at: Time(1) });
    let writes = [RunWrite { call, ..write("a", 1) }];
    assert!(matches!(store.commit(first, &writes).await, Err(StoreError::Deposed)));
    let rows = async || {
        let all = "SELECT (SELECT count(*) FROM events) + (SELECT count(*) FROM runs) \
                   + (SELECT count(*) FROM run_labels) + (SELECT count(*) FROM webhook_calls)";
        sqlx::query_scalar::<_, i64>(all).fetch_one(&store.pool).await.unwrap()
    };
    assert_eq!(rows().await, 0);
    store.commit(second, &writes).await.unwrap();
    assert_eq!(rows().await, 4);
    store.resign(first).await.unwrap();
    assert!(!store.pulse().await.unwrap().is_vacant());
    store.resign(second).await.unwrap();
    assert!(store.pulse().await.unwrap().is_vacant());
}

async fn runs_are_listed_newest_first_in_pages(url: &str) {
    let (store, epoch) = lead(url).await;
    store.commit(epoch, &(0..100).map(|at| write(&format!("r{at}"), at)).collect::<Vec<_>>()).await.unwrap();
    let list = async |filter: RunFilter| {
        let runs = store.list(&RunFilter { limit: 2, ..filter }).await.unwrap();
        runs.iter().map(|run| run.id.to_string()).collect::<Vec<_>>().join(" ")
    };
    let before = Some("r10".parse().unwrap());
    assert_eq!(list(RunFilter::default()).await, "r99 r98");
    assert_eq!(list(RunFilter { before: before.clone(), ..RunFilter::default() }).await, "r9 r8");
    assert_eq!(list(RunFilter { before, status: Some(RunStatus::Cancelled), ..RunFilter::default() }).await, "r8 r6");
    assert_eq!(list(RunFilter { labels: vec!["id=r7".into()], ..RunFilter::default() }).await, "r7");
    assert_eq!(
        list(RunFilter { labels: vec!["id=r7".into(), "id=' OR ''='".into()], ..RunFilter::default() }).await,
        ""
    );
}

async fn a_label_is_found_behind_any_number_of_newer_runs(url: &str) {
    let (store, epoch) = lead(url).await;
    let (newest, sample) = (list::NEAR + 20, write("r", 0));
    let listed = |at: u64| {
        let mut run = sample.clone();
        (run.summary.id, run.summary.submitted_at) = (format!("r{at}").parse().unwrap(), Time(at));
        run.summary.status = if at == 9 { RunStatus::Failed } else { RunStatus::Cancelled };
        run.summary.labels = [("rare".into(), (at < 11 || at == newest).to_string())].into();
        RunWrite { idempotency: None, ..run }
    };
    store.commit(epoch, &(0..=newest).map(listed).collect::<Vec<_>>()).await.unwrap();
    let list = async |filter: RunFilter| {
        let runs = store.list(&RunFilter { limit: 3, labels: vec!["rare=true".into()], ..filter }).await.unwrap();
        runs.iter().map(|run| run.submitted_at.0).collect::<Vec<_>>()
    };
    assert_eq!(list(RunFilter::default()).await, [newest, 10, 9]);
    let (before, status) = (format!("r{newest}").parse().ok(), Some(RunStatus::Cancelled));
    assert_eq!(list(RunFilter { before, status, ..RunFilter::default() }).await, [10, 8, 7]);
}

async fn a_changed_or_missing_event_is_caught(url: &str) {
    let (store, epoch) = lead(url).await;
    store.commit(epoch, &[write("a", 1), write("b", 2), write("c", 2)]).await.unwrap();
    let damage = [
        ("a", "UPDATE events SET line = replace(line, 'admin', 'other') WHERE run_id = 'a'", "do not hash"),
        ("b", "DELETE FROM events WHERE run_id = 'b' AND seq = 2", "events are missing"),
        (
            "c",
            "UPDATE runs SET checkpoint = (SELECT checkpoint FROM runs WHERE id = 'b') WHERE id = 'c'",
            "another run's",
        ),
    ];
    for (run, sql, fault) in damage {
        sqlx::query(sql).execute(&store.pool).await.unwrap();
        let error = store.load(&run.parse().unwrap()).await.unwrap_err();
        assert!(matches!(error, StoreError::Damaged { .. }) && error.to_string().contains(fault), "{error}");
    }
}

async fn a_newer_schema_or_another_key_is_refused(url: &str) {
    let opened = futures::future::join_all((0..4).map(|_| open(url))).await;
    let store = opened.into_iter().map(Result::unwrap).next_back().unwrap();
    store.bind_key().await.unwrap();
    let other: LogSigner = LogSigner::generate([2; 32]).parse().unwrap();
    assert!(matches!(Store::open(url, other.key()).await.unwrap().bind_key().await, Err(StoreError::OtherKey(_))));
    sqlx::query("UPDATE schema_version SET version = 999").execute(&store.pool).await.unwrap();
    assert!(matches!(open(url).await, Err(StoreError::Newer(999))));
}

#[tokio::test]
async fn a_commit_gets_past_a_connection_that_a_firewall_has_forgotten() {
    require!(postgres);
    let server = Postgres::start();
    let (store, epoch) = lead(&server.url()).await;
    let port = server.url().parse::<sqlx::postgres::PgConnectOptions>().unwrap().get_port();
    let firewall = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = server.url().replace(&format!(":{port}"), &format!(":{}", firewall.local_addr().unwrap().port()));
    let (forget, forgotten) = tokio::sync::oneshot::channel();
    tokio::spawn(async move {
        let link = async || {
            (firewall.accept().await.unwrap().0, tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap())
        };
        let mut first = link().await;
        tokio::select! {
            biased;
            _ = forgotten => {}
            _ = tokio::io::copy_bidirectional(&mut first.0, &mut first.1) => {}
        }
        let mut second = link().await;
        let _ = tokio::io::copy_bidirectional(&mut second.0, &mut second.1).await;
    });
    let writer = postgres::Writer::new(&url).unwrap();
    writer.commit(epoch, &[write("a", 1)]).await.unwrap();
    forget.send(()).unwrap();
    tokio::time::sleep(connect::TRUSTED_IDLE).await;
    bounded(writer.commit(epoch, &[write("b", 3)])).await.unwrap();
    assert_eq!(store.unfinished().await.unwrap().len(), 2);
}
