//! One conformance suite, on both databases.

mod family;
mod triggers;
mod upgrade;

use baton_proto::{
    Digest, Time,
    api::RunStatus,
    log::{Checkpoint, Event, LogSigner, Merkle},
};
use baton_test_services::{Postgres, require};
use sqlx::Connection as _;
use tokio_util::sync::CancellationToken;

pub use self::family::member;
use self::{family::a_family_is_listed_anchored_and_removed_by_its_root, triggers::*, upgrade::*};
use super::*;
use crate::engine::{Idempotency, LogLine, tests::submitted};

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
    a_log_longer_than_the_read_ahead_replays_with_lines_of_any_length,
    a_batch_is_stored_whole_or_not_at_all,
    a_deposed_leader_can_write_nothing,
    a_commit_must_extend_what_is_stored,
    a_commit_notices_events_that_are_gone_or_dropped,
    the_line_that_the_database_refuses_is_found,
    runs_are_listed_newest_first_in_pages,
    a_label_is_found_behind_any_number_of_newer_runs,
    a_family_is_listed_anchored_and_removed_by_its_root,
    a_pushed_commit_outlives_gc_and_rotation_and_cannot_be_made_by_hand,
    a_trigger_outlives_rotation_and_does_not_run_once_it_is_changed,
    failures_count_from_the_last_success_and_outlive_their_runs,
    a_common_reason_does_not_push_out_a_rare_one,
    a_delivery_is_due_until_it_is_finished_and_known_until_it_is_forgotten,
    a_changed_or_missing_event_is_caught,
    a_newer_schema_or_another_key_is_refused,
    a_migration_keeps_the_runs_and_fences_the_last_release,
    a_reader_or_a_wrong_key_leaves_the_last_release_leading,
    a_reader_creates_an_empty_database,
    a_newer_log_is_unsupported_only_as_it_was_signed,
    long_lines_keep_their_places_in_a_page,
    pages_are_bounded_in_bytes_and_a_longer_line_comes_in_slices,
);

pub fn signer() -> LogSigner {
    LogSigner::generate([1; 32]).parse().unwrap()
}

async fn open(url: &str) -> Result<Store, StoreError> {
    let store = Store::connect(url, signer().into()).await?;
    store.check_usable().await?;
    store.prepare_to_write().await?;
    Ok(store)
}

pub async fn lead(url: &str) -> (Store, LeaderRow) {
    let store = open(url).await.unwrap();
    let row = store.take_over(store.leader_row().await.unwrap()).await.unwrap().unwrap();
    (store, row)
}

/// A new run, which has ended if its time is even.
pub fn write(id: &str, at: u64) -> RunWrite {
    let (mut state, first) = submitted(id, "nodes: {é: {run: x}}", Time(at));
    let mut lines = vec![first];
    if at.is_multiple_of(2) {
        for event in [Event::Cancelled { by: "a\0b'".into() }, Event::Ended { status: RunStatus::Cancelled }] {
            lines.push(state.apply(event, Time(at)).unwrap());
        }
    }
    let lines =
        (0..).zip(lines).map(|(seq, text)| LogLine { seq, text, seal: (seq == 1).then(|| "seal".into()) }).collect();
    let idempotency =
        (at < 50).then(|| Idempotency { key: format!("key {id}"), fingerprint: Digest::of(id.as_bytes()) });
    RunWrite {
        base: None,
        cached: Vec::new(),
        pushed: Vec::new(),
        needs_whole_log: false,
        listed_at: Time(at),
        lines,
        summary: state.summary(),
        checkpoint: signer().sign(&state.checkpoint()),
        idempotency,
        call: None,
    }
}

async fn a_run_replays_as_it_was_committed(url: &str) {
    let (store, mut row) = lead(url).await;
    let mut ended = write("r", 2);
    let id = "r".parse().unwrap();
    let (opened, _) = submitted("r", "nodes: {é: {run: x}}", Time(2));
    let checkpoint = signer().sign(&opened.checkpoint());
    ended.base = Some(opened.checkpoint());
    let begun = RunWrite {
        base: None,
        cached: Vec::new(),
        pushed: Vec::new(),
        needs_whole_log: false,
        listed_at: Time(2),
        lines: vec![ended.lines.remove(0)],
        summary: opened.summary(),
        checkpoint,
        idempotency: ended.idempotency.take(),
        call: None,
    };
    store.commit(&mut row, &[begun]).await.unwrap();
    assert_eq!(store.unfinished().await.unwrap(), std::slice::from_ref(&id));
    store.commit(&mut row, std::slice::from_ref(&ended)).await.unwrap();

    let store = open(url).await.unwrap();
    let state = store.load(&id).await.unwrap().unwrap();
    assert_eq!((state.summary(), store.unfinished().await.unwrap()), (ended.summary, vec![]));
    assert_eq!(store.seals(&id, 0..state.size()).await.unwrap(), ["seal"]);
    assert_eq!(store.by_key("key r").await.unwrap(), Some((id, Digest::of(b"r"))));
    assert!(store.load(&"other".parse().unwrap()).await.unwrap().is_none());
}

async fn a_log_of_many_pages_replays_in_order_and_misses_no_damage(url: &str) {
    let (store, mut row) = lead(url).await;
    let names: Vec<_> = (0..4500).map(|number| format!("n{number}")).collect();
    let nodes: String = names.iter().map(|name| format!("\n  {name}: {{run: x, for_each: [a]}}")).collect();
    let (mut state, first) = submitted("r", &format!("nodes:{nodes}"), Time(1));
    let expand = |name: &String| Event::Expanded {
        node: name.parse().unwrap(),
        from: None,
        items: vec!["a".into()],
        records: Vec::new(),
    };
    let texts = [first].into_iter().chain(names.iter().map(|name| state.apply(expand(name), Time(1)).unwrap()));
    let lines = (0..).zip(texts).map(|(seq, text)| LogLine { seq, text, seal: None }).collect();
    let checkpoint = signer().sign(&state.checkpoint());
    store.commit(&mut row, &[RunWrite { lines, summary: state.summary(), checkpoint, ..write("r", 1) }]).await.unwrap();
    let load = async || store.load(state.id()).await;
    assert_eq!(load().await.unwrap().unwrap().summary(), state.summary());
    for (sql, said) in [
        ("DELETE FROM events WHERE seq = 4400", "of lines 4353 to"),
        ("UPDATE events SET line = '{}' WHERE seq = 3100", "line 3101"),
        ("UPDATE events SET line = '' WHERE seq = 2100", "line 2101: it is not an event"),
        (
            "UPDATE events SET line = (SELECT line FROM events WHERE seq = 0) WHERE seq = 1100",
            "line 1101: only the first",
        ),
        ("UPDATE events SET line = replace(line, 'admin', 'other') WHERE seq = 0", "line 2: it does not follow"),
    ] {
        sqlx::query(sql).execute(&store.pool).await.unwrap();
        let error = load().await.unwrap_err().to_string();
        assert!(error.contains(said), "{error}");
    }
}

async fn a_log_longer_than_the_read_ahead_replays_with_lines_of_any_length(url: &str) {
    let (store, mut row) = lead(url).await;
    let nodes: String = (0..600).map(|number| format!("\n  n{number}: {{run: x, for_each: [a]}}")).collect();
    let (mut state, first) = submitted("r", &format!("nodes:{nodes}"), Time(1));
    // Each full page is longer than the read-ahead, and some of its lines are too long to be joined.
    let fail = |number: usize| Event::Unexpanded {
        node: format!("n{number}").parse().unwrap(),
        reason: "x".repeat(if number % 100 == 99 { read::MAX_JOINED_LINE_BYTES as usize } else { 13_000 }),
    };
    let texts = [first].into_iter().chain((0..600).map(|number| state.apply(fail(number), Time(1)).unwrap()));
    let lines = (0..).zip(texts).map(|(seq, text)| LogLine { seq, text, seal: None }).collect();
    let checkpoint = signer().sign(&state.checkpoint());
    store.commit(&mut row, &[RunWrite { lines, summary: state.summary(), checkpoint, ..write("r", 1) }]).await.unwrap();
    assert_eq!(store.load(state.id()).await.unwrap().unwrap().checkpoint(), state.checkpoint());
    let change = "UPDATE events SET line = replace(line, 'xx', 'xy') WHERE seq = 600";
    sqlx::query(change).execute(&store.pool).await.unwrap();
    let error = store.load(state.id()).await.unwrap_err().to_string();
    assert!(error.contains(read::ROOT_MISMATCH), "{error}");
}

async fn a_batch_is_stored_whole_or_not_at_all(url: &str) {
    let (store, mut row) = lead(url).await;
    let clash = RunWrite { idempotency: write("a", 1).idempotency, ..write("b", 1) };
    assert!(store.commit(&mut row, &[write("a", 1), clash]).await.is_err());
    assert!(store.unfinished().await.unwrap().is_empty());
    store.commit(&mut row, &[write("a", 1)]).await.unwrap();
}

async fn a_deposed_leader_can_write_nothing(url: &str) {
    let (store, mut first) = lead(url).await;
    let seen = store.leader_row().await.unwrap();
    store.commit(&mut first, &[]).await.unwrap();
    assert_eq!(store.take_over(seen).await.unwrap(), None, "the leader has written since");
    let (_, mut second) = lead(url).await;
    let call = Some(WebhookCall { id: "call".into(), payload: "{}".into(), made_at: Time(1) });
    let writes = [RunWrite { call, ..write("a", 1) }];
    assert!(matches!(store.commit(&mut first, &writes).await, Err(StoreError::Deposed)));
    let rows = async || {
        let all = "SELECT (SELECT count(*) FROM events) + (SELECT count(*) FROM runs) \
                   + (SELECT count(*) FROM run_labels) + (SELECT count(*) FROM webhook_calls)";
        sqlx::query_scalar::<_, i64>(all).fetch_one(&store.pool).await.unwrap()
    };
    assert_eq!(rows().await, 0);
    store.commit(&mut second, &writes).await.unwrap();
    assert_eq!(rows().await, 4);
    store.resign(first.epoch).await.unwrap();
    assert!(!store.leader_row().await.unwrap().is_vacant());
    store.resign(second.epoch).await.unwrap();
    assert!(store.leader_row().await.unwrap().is_vacant());
}

async fn a_commit_must_extend_what_is_stored(url: &str) {
    let (store, mut row) = lead(url).await;
    store.commit(&mut row, &[write("a", 1)]).await.unwrap();
    let stored = store.checkpoint(&"a".parse().unwrap()).await.unwrap().unwrap().1;
    let next =
        |id: &str, base: Option<Checkpoint>| RunWrite { base, lines: write(id, 2).lines.split_off(1), ..write(id, 2) };
    for wrong in [
        next("a", None),
        next("a", Some(Checkpoint { size: 2, ..stored.clone() })),
        next("a", Some(Checkpoint { root: Digest::of(b"another history"), ..stored.clone() })),
        next("gone", Some(stored.clone())),
    ] {
        assert!(matches!(store.commit(&mut row, &[write("b", 1), wrong]).await, Err(StoreError::Diverged)));
    }
    sqlx::query("UPDATE leadership SET beat = beat - 1").execute(&store.pool).await.unwrap();
    for writes in [&[][..], &[next("a", Some(stored))]] {
        assert!(matches!(store.commit(&mut row, writes).await, Err(StoreError::LostCommits)));
    }
    assert_eq!(sqlx::query_scalar::<_, i64>("SELECT count(*) FROM events").fetch_one(&store.pool).await.unwrap(), 1);
}

async fn a_commit_notices_events_that_are_gone_or_dropped(url: &str) {
    let (store, mut row) = lead(url).await;
    store.commit(&mut row, &[write("a", 2)]).await.unwrap();
    let base = store.checkpoint(&"a".parse().unwrap()).await.unwrap().map(|(_, stored)| stored);
    let next = |needs_whole_log| RunWrite { base: base.clone(), needs_whole_log, lines: Vec::new(), ..write("a", 2) };
    store.commit(&mut row, &[next(true)]).await.unwrap();
    for (gone, needs_whole_log, is_noticed) in [(1_i64, false, false), (1, true, true), (2, false, true)] {
        sqlx::query("DELETE FROM events WHERE seq = $1").bind(gone).execute(&store.pool).await.unwrap();
        let result = store.commit(&mut row, &[next(needs_whole_log)]).await;
        assert_eq!(matches!(result, Err(StoreError::Diverged)), is_noticed, "{gone} {result:?}");
    }
    assert!(!store.holds(&base.unwrap()).await.unwrap());

    let drop_events = match store.postgres {
        Some(_) => {
            "CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
             CREATE TRIGGER skip BEFORE INSERT ON events FOR EACH ROW WHEN (NEW.seq = 1) EXECUTE FUNCTION skip()"
        }
        None => "CREATE TRIGGER skip BEFORE INSERT ON events WHEN NEW.seq = 1 BEGIN SELECT RAISE(IGNORE); END",
    };
    sqlx::raw_sql(drop_events).execute(&store.pool).await.unwrap();
    let writes = [write("b", 2)];
    assert!(store.commit(&mut row, &writes).await.unwrap_err().refusal().is_some());
    let refused = store.find_refused(&writes).await.unwrap();
    assert!(refused.len() == 1 && refused[0].line.seq == 1 && refused[0].cause.contains("did not store"));
    assert!(!store.has(&"b".parse().unwrap()).await.unwrap());
}

async fn the_line_that_the_database_refuses_is_found(url: &str) {
    let (store, mut row) = lead(url).await;
    let clash = "INSERT INTO events (run_id, seq, line) VALUES ('b', 1, '')";
    sqlx::query(clash).execute(&store.pool).await.unwrap();
    let writes = [write("a", 2), write("b", 2)];
    assert!(store.commit(&mut row, &writes).await.unwrap_err().refusal().is_some());
    let refused = store.find_refused(&writes).await.unwrap();
    assert_eq!(refused.iter().map(|it| (it.run.as_str(), it.line.seq)).collect::<Vec<_>>(), [("b", 1)]);
    assert!(!store.has(&"a".parse().unwrap()).await.unwrap());
    store.commit(&mut row, &writes[..1]).await.unwrap();
}

async fn runs_are_listed_newest_first_in_pages(url: &str) {
    let (store, mut row) = lead(url).await;
    store.commit(&mut row, &(0..100).map(|at| write(&format!("r{at}"), at)).collect::<Vec<_>>()).await.unwrap();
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
    let (store, mut row) = lead(url).await;
    let newest = list::MAX_WALKED_RUNS + 20;
    let sample = write("r", 0);
    let listed = |at: u64| {
        let mut run = sample.clone();
        run.summary.id = format!("r{at}").parse().unwrap();
        run.summary.submitted_at = Time(at);
        run.listed_at = Time(at);
        run.summary.status = if at == 9 { RunStatus::Failed } else { RunStatus::Cancelled };
        run.summary.labels = [("rare".into(), (at < 11 || at == newest).to_string())].into();
        RunWrite { idempotency: None, ..run }
    };
    store.commit(&mut row, &(0..=newest).map(listed).collect::<Vec<_>>()).await.unwrap();
    let list = async |filter: RunFilter| {
        let runs = store.list(&RunFilter { limit: 3, labels: vec!["rare=true".into()], ..filter }).await.unwrap();
        runs.iter().map(|run| run.submitted_at.0).collect::<Vec<_>>()
    };
    assert_eq!(list(RunFilter::default()).await, [newest, 10, 9]);
    let before = format!("r{newest}").parse().ok();
    let status = Some(RunStatus::Cancelled);
    assert_eq!(list(RunFilter { before, status, ..RunFilter::default() }).await, [10, 8, 7]);
}

async fn a_changed_or_missing_event_is_caught(url: &str) {
    let (store, mut row) = lead(url).await;
    store.commit(&mut row, &[write("a", 1), write("b", 2), write("c", 2)]).await.unwrap();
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
    let other: LogSigner = LogSigner::generate([2; 32]).parse().unwrap();
    let other = Store::connect(url, other.into()).await.unwrap();
    assert!(matches!(other.check_usable().await, Err(StoreError::OtherKey(_))));
    assert!(matches!(other.prepare_to_write().await, Err(StoreError::OtherKey(_))));
    sqlx::query("UPDATE schema_version SET version = 999").execute(&store.pool).await.unwrap();
    assert!(matches!(open(url).await, Err(StoreError::NewerSchema(999))));
    assert!(matches!(store.prepare_to_read().await, Err(StoreError::NewerSchema(999))));
    assert!(matches!(store.leader_row().await, Err(StoreError::NewerSchema(999))), "a standby cannot take the lead");
}

async fn a_reader_creates_an_empty_database(url: &str) {
    let reader = Store::connect(url, signer().into()).await.unwrap();
    reader.prepare_to_read().await.unwrap();
    assert!(reader.leader_row().await.unwrap().is_vacant());
}

/// An ended run as a Baton with a log of version 99 would have written and signed it.
pub fn newer_run(id: &str) -> RunWrite {
    let mut run = write(id, 2);
    run.lines[0].text = r#"{"version":99,"seq":0,"anything":"new"}"#.to_owned();
    let mut tree = Merkle::default();
    for line in &run.lines {
        tree.push(line.text.as_bytes());
    }
    let signed = Checkpoint::open(run.checkpoint.as_bytes(), signer().key()).unwrap();
    RunWrite { checkpoint: signer().sign(&Checkpoint { root: tree.root(), ..signed }), ..run }
}

async fn a_newer_log_is_unsupported_only_as_it_was_signed(url: &str) {
    let (store, mut row) = lead(url).await;
    let claimed = RunWrite { lines: newer_run("claimed").lines, ..write("claimed", 2) };
    let mut changed = newer_run("changed");
    changed.lines[2].text.push(' ');
    store.commit(&mut row, &[newer_run("newer"), claimed, changed]).await.unwrap();
    let errors = async |run: &str| {
        let run = run.parse().unwrap();
        [store.load(&run).await.unwrap_err(), store.scan(&run, drop).await.unwrap_err()]
    };
    for error in errors("newer").await {
        assert!(matches!(error, StoreError::Unsupported { .. }) && error.to_string().contains("version 99"), "{error}");
    }
    for error in errors("claimed").await.into_iter().chain(errors("changed").await) {
        assert!(matches!(error, StoreError::Damaged { .. }) && error.to_string().contains("do not hash"), "{error}");
    }
}

async fn long_lines_keep_their_places_in_a_page(url: &str) {
    let (store, mut row) = lead(url).await;
    let limit = read::MAX_JOINED_LINE_BYTES as usize;
    let texts = ["a".repeat(limit + 1), "b".into(), "é".repeat(limit), "d".repeat(limit), "e".repeat(limit + 1)];
    let lines = (0..).zip(texts.clone()).map(|(seq, text)| LogLine { seq, text, seal: None }).collect();
    store.commit(&mut row, &[RunWrite { lines, ..write("r", 1) }]).await.unwrap();
    let run = "r".parse().unwrap();
    for page in [0..5, 1..4, 4..5] {
        assert!(store.lines(&run, page.clone()).await.unwrap() == texts[page.start as usize..page.end as usize]);
    }
}

async fn pages_are_bounded_in_bytes_and_a_longer_line_comes_in_slices(url: &str) {
    let (store, mut row) = lead(url).await;
    let half = pages::PAGE_BYTES as usize / 2;
    let longest = "é".repeat(pages::SLICE_CHARACTERS as usize) + "end";
    let line = |seq| match seq {
        1001 | 1002 => LogLine { seq, text: "a".repeat(half), seal: None },
        1004 => LogLine { seq, text: "b".into(), seal: Some("s".repeat(half)) },
        1006 => LogLine { seq, text: longest.clone(), seal: None },
        _ => LogLine { seq, text: "c".into(), seal: None },
    };
    store.commit(&mut row, &[RunWrite { lines: (0..2010).map(line).collect(), ..write("r", 1) }]).await.unwrap();
    let checkpoint = Checkpoint { run: "r".parse().unwrap(), size: 2009, root: Digest::of(b"") };
    let pages = store.pages(&checkpoint).await.unwrap();
    assert_eq!(pages, [0..1000, 1000..1004, 1004..1006, 1006..1007, 1007..2007, 2007..2009]);
    let bytes = (0..2009).map(|seq| line(seq).text.len() as u64 + 1).sum::<u64>();
    assert_eq!(store.log_bytes(&checkpoint).await.unwrap(), bytes);
    let slices = |seq| futures::TryStreamExt::try_collect::<Vec<_>>(store.line_slices(&checkpoint.run, seq));
    let found = slices(1006).await.unwrap();
    assert!(found.len() == 2 && found.concat() == longest);
    assert!(matches!(slices(2010).await, Err(StoreError::Damaged { .. })));
}

/// A URL of `server` through a proxy, and a token that makes the proxy silently drop the connections that it has then.
async fn behind_a_firewall(server: &Postgres) -> (String, CancellationToken) {
    let port = server.url().parse::<sqlx::postgres::PgConnectOptions>().unwrap().get_port();
    let firewall = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = server.url().replace(&format!(":{port}"), &format!(":{}", firewall.local_addr().unwrap().port()));
    let forget = CancellationToken::new();
    let forgotten = forget.clone();
    tokio::spawn(async move {
        loop {
            let (mut client, _) = firewall.accept().await.unwrap();
            let mut server = tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            let forgotten = if forgotten.is_cancelled() { CancellationToken::new() } else { forgotten.clone() };
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    () = forgotten.cancelled() => std::future::pending().await,
                    _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
                }
            });
        }
    });
    (url, forget)
}

#[tokio::test]
async fn a_commit_and_a_heartbeat_get_past_connections_that_a_firewall_has_forgotten() {
    require!(postgres);
    let server = Postgres::start();
    let (url, forget) = behind_a_firewall(&server).await;
    let (store, mut row) = lead(&url).await;
    store.commit(&mut row, &[write("a", 1)]).await.unwrap();
    // The pool takes a connection back in a task of its own.
    while store.pool.num_idle() < store.pool.size() as usize {
        tokio::task::yield_now().await;
    }
    forget.cancel();
    tokio::time::sleep(connection::PING_AFTER_IDLE).await;
    store.commit(&mut row, &[write("b", 3)]).await.unwrap();
    store.commit(&mut row, &[]).await.unwrap();
    assert_eq!(store.unfinished().await.unwrap().len(), 2);
}
