//! A database of the last release, and its coordinators beside this one.

use super::*;

/// The statements by which a coordinator of schema 3 stands by and leads, as it was released.
mod released {
    pub const PULSE: &str = "SELECT epoch, beat FROM leader";
    pub const TAKE_OVER: &str = "UPDATE leader SET epoch = epoch + 1, beat = 0 WHERE epoch = $1 AND beat = $2";
    pub const BEAT: &str = "UPDATE leader SET beat = beat + 1 WHERE epoch = $1";
    pub const RESIGN: &str = "UPDATE leader SET epoch = epoch + 1, beat = -1 WHERE epoch = $1";
    /// On PostgreSQL. On SQLite a commit begins with `BEAT`.
    pub const COMMIT: &str = "
    WITH lead AS (UPDATE leader SET beat = beat + 1 WHERE epoch = $1 RETURNING epoch),
    new_events AS (
        INSERT INTO events (run_id, seq, line, seal) SELECT it.* FROM lead, unnest($2, $3, $4, $5) it
    ),
    new_runs AS (
        INSERT INTO runs (id, submitted_at, status, summary, checkpoint, idempotency_key, fingerprint)
        SELECT it.* FROM lead, unnest($6, $7, $8, $9, $10, $11, $12) it
        ON CONFLICT (id) DO UPDATE
        SET status = excluded.status, summary = excluded.summary, checkpoint = excluded.checkpoint
    ),
    new_calls AS (
        INSERT INTO webhook_calls (id, news, made_at, due_at) SELECT it.* FROM lead, unnest($13, $14, $15, $15) it
    ),
    new_labels AS (INSERT INTO run_labels (run_id, label) SELECT it.* FROM lead, unnest($16, $17) it)
    SELECT epoch FROM lead";
}

/// A database of schema 3 with the run `r`, whose leader has the epoch 1 and has not resigned.
async fn released_database(url: &str) -> Store {
    let store = Store::connect(url, signer().into()).await.unwrap();
    let schema = concat!(
        include_str!("../../../migrations/1-runs.sql"),
        include_str!("../../../migrations/2-tokens-and-anchors.sql"),
        include_str!("../../../migrations/3-webhooks.sql"),
        "CREATE TABLE schema_version (version BIGINT NOT NULL); INSERT INTO schema_version (version) VALUES (3)"
    );
    sqlx::raw_sql(schema).execute(&store.pool).await.unwrap();
    sqlx::query("UPDATE leader SET log_key = $1").bind(signer().key().to_string()).execute(&store.pool).await.unwrap();
    sqlx::query(released::TAKE_OVER).bind(0_i64).bind(-1_i64).execute(&store.pool).await.unwrap();
    write::write(&mut store.pool.acquire().await.unwrap(), &[write("r", 1)], &store.keys().current()).await.unwrap();
    store
}

async fn released_write(store: &Store, sql: &'static str, epoch: i64) -> Result<u64, sqlx::Error> {
    Ok(sqlx::query(sql).bind(epoch).execute(&store.pool).await?.rows_affected())
}

/// Commits one event.
async fn released_commit(connection: &mut sqlx::PgConnection, seq: i64) -> Result<u64, sqlx::Error> {
    let event = sqlx::query(released::COMMIT).bind(1_i64).bind(["other"]).bind([seq]).bind(["line"]).bind(["seal"]);
    let no_rows = |query: sqlx::query::Query<'static, sqlx::Postgres, _>, parameter| match parameter {
        7 | 15 => query.bind(Vec::<i64>::new()),
        _ => query.bind(Vec::<String>::new()),
    };
    Ok((6..=17).fold(event, no_rows).execute(connection).await?.rows_affected())
}

#[track_caller]
fn assert_told_to_upgrade<T: std::fmt::Debug>(result: Result<T, sqlx::Error>) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains("a newer Baton has migrated this database"), "{error}");
}

pub async fn a_migration_keeps_the_runs_and_fences_the_last_release(url: &str) {
    let old = released_database(url).await;
    assert_eq!(released_write(&old, released::BEAT, 1).await.unwrap(), 1);
    let mut committer = None;
    if old.postgres.is_some() {
        let connection = committer.insert(sqlx::PgConnection::connect(url).await.unwrap());
        assert_eq!(released_commit(connection, 0).await.unwrap(), 1);
    }

    let new = open(url).await.unwrap();
    assert!(new.load(&"r".parse().unwrap()).await.unwrap().is_some());
    assert_eq!(new.by_key("key r").await.unwrap().unwrap().1, Digest::of(b"r"));
    let migrated = new.leader_row().await.unwrap();
    assert!(!migrated.is_vacant(), "the old leader may answer until its next heartbeat");
    assert!(
        matches!(new.commit(&mut LeaderRow::at(1, 1), &[]).await, Err(StoreError::Deposed)),
        "every migration fences the leader"
    );

    for sql in [released::BEAT, released::RESIGN] {
        assert!(!matches!(released_write(&old, sql, 1).await, Ok(1..)));
        assert_told_to_upgrade(released_write(&old, sql, 2).await);
    }
    if let Some(connection) = &mut committer {
        assert_told_to_upgrade(released_commit(connection, 1).await);
    }
    let stand_by = async {
        let (epoch, beat): (i64, i64) = sqlx::query_as(released::PULSE).fetch_one(&old.pool).await?;
        sqlx::query(released::TAKE_OVER).bind(epoch).bind(beat).execute(&old.pool).await
    };
    assert_told_to_upgrade(stand_by.await);

    open(url).await.unwrap();
    let mut row = new.take_over(migrated).await.unwrap().expect("nothing has changed the row since the migration");
    new.commit(&mut row, &[write("s", 3)]).await.unwrap();
}

pub async fn a_reader_or_a_wrong_key_leaves_the_last_release_leading(url: &str) {
    let old = released_database(url).await;
    let reader = Store::connect(url, signer().into()).await.unwrap();
    reader.prepare_to_read().await.unwrap();
    assert!(reader.load(&"r".parse().unwrap()).await.unwrap().is_some());
    assert_eq!(reader.list(&RunFilter { limit: 2, ..RunFilter::default() }).await.unwrap().len(), 1);
    let other: LogSigner = LogSigner::generate([2; 32]).parse().unwrap();
    let other = Store::connect(url, other.into()).await.unwrap();
    assert!(matches!(other.check_usable().await, Err(StoreError::OtherKey(_))));
    assert_eq!(released_write(&old, released::BEAT, 1).await.unwrap(), 1);
}
