//! Commits a batch to PostgreSQL as one statement, and so in one round trip, on a connection of its own.

use baton_proto::{log::Keyring, to_json};
use sqlx::{Connection as _, Executor as _, PgConnection, postgres::PgConnectOptions};
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

use super::{
    batch::{RunWrite, cached, labels, lines},
    connection::{CONNECT_TIMEOUT, ping_if_idle},
    error::{StoreError, int},
    firings::firings,
    leadership::LeaderRow,
    pushed::pushed_rows,
};

/// Every insert joins `lead`, which is empty unless the leader's row and every log are as the leader left them.
/// If a trigger drops an event, the last line divides by zero, which undoes the rest.
macro_rules! commit_with {
    ($more_inserts:literal) => {
        concat!(
            "
    WITH lead AS (
        UPDATE leadership SET beat = beat + 1 WHERE epoch = $1 AND beat = $13 AND NOT EXISTS (
            SELECT 1 FROM unnest($6, $14, $15, $16) base (run_id, note, first_seq, size) WHERE base.note IS DISTINCT FROM
                (SELECT split_part(checkpoint, chr(10) || chr(10), 1) FROM runs WHERE runs.id = base.run_id)
            OR base.size <> (
                SELECT count(*) FROM events
                WHERE events.run_id = base.run_id AND seq >= base.first_seq AND seq < base.first_seq + base.size
            )
        ) RETURNING epoch
    ),
    new_events AS (
        INSERT INTO events (run_id, seq, line, seal) SELECT it.* FROM lead, unnest($2, $3, $4, $5) it RETURNING 1
    ),
    new_runs AS (
        INSERT INTO runs (id, submitted_at, status, summary, checkpoint, idempotency_key, fingerprint)
        SELECT it.* FROM lead, unnest($6, $7, $8, $9, $10, $11, $12) it
        ON CONFLICT (id) DO UPDATE
        SET status = excluded.status, summary = excluded.summary, checkpoint = excluded.checkpoint
    )",
            $more_inserts,
            "
    SELECT epoch / ((SELECT count(*) FROM new_events) = cardinality($2))::int FROM lead"
        )
    };
}

/// Most batches write nothing else, and the server spends as long on an insert of no rows as on one of a few.
const COMMIT_LOGS: &str = commit_with!("");
const COMMIT_ALL: &str = commit_with!(
    ",
    new_calls AS (
        INSERT INTO webhook_calls (id, news, made_at, due_at) SELECT it.* FROM lead, unnest($17, $18, $19, $19) it
    ),
    new_labels AS (INSERT INTO run_labels (run_id, label) SELECT it.* FROM lead, unnest($20, $21) it),
    new_results AS (
        INSERT INTO cached_results (run_id, cache_key, tree, finished_at)
        SELECT it.* FROM lead, unnest($22, $23, $24, $25) it ON CONFLICT DO NOTHING
    ),
    new_pushes AS (
        INSERT INTO pushed_commits (commit_id, connector, repo, branch, pushed_at, about, signature)
        SELECT it.* FROM lead, unnest($26, $27, $28, $29, $30, $31, $32) it ON CONFLICT DO NOTHING
    ),
    new_firings AS (
        INSERT INTO firings (trigger_name, occasion, event, fired_at, status, run_id)
        SELECT it.* FROM lead, unnest($33, $34, $35, $36, $37, $38) it
        ON CONFLICT (trigger_name, occasion) DO UPDATE SET status = excluded.status, run_id = excluded.run_id, error = NULL
    )"
);

pub(super) struct PostgresWriter {
    options: PgConnectOptions,
    /// The connection and the time of its last use. A commit takes it out, so a failed or cancelled commit closes it.
    connection: Mutex<Option<(PgConnection, Instant)>>,
}

fn column<'a, R, T>(rows: &'a [R], cell: impl Fn(&'a R) -> T) -> Vec<T> {
    rows.iter().map(cell).collect()
}

impl PostgresWriter {
    pub fn new(url: &str) -> Result<Self, StoreError> {
        Ok(Self { options: url.parse()?, connection: Mutex::default() })
    }

    /// Says whether it wrote.
    pub async fn commit(&self, lead: LeaderRow, writes: &[RunWrite], keys: &Keyring) -> Result<bool, StoreError> {
        let lines = lines(writes);
        let labels = labels(writes);
        let cached = cached(writes);
        let pushed = pushed_rows(writes, keys);
        let firings = firings(writes);
        let calls: Vec<_> = writes.iter().filter_map(|run| run.call.as_ref()).collect();
        let has_more = calls.len() + labels.len() + cached.len() + pushed.len() + firings.len() > 0;
        let mut statement = sqlx::query(if has_more { COMMIT_ALL } else { COMMIT_LOGS })
            .bind(lead.epoch.0)
            .bind(column(&lines, |(run, _)| run.as_str()))
            .bind(column(&lines, |(_, line)| int(line.seq)))
            .bind(column(&lines, |(_, line)| line.text.as_str()))
            .bind(column(&lines, |(_, line)| line.seal.as_deref()))
            .bind(column(writes, |run| run.summary.id.as_str()))
            .bind(column(writes, |run| int(run.listed_at.0)))
            .bind(column(writes, |run| run.summary.status.to_string()))
            .bind(column(writes, |run| to_json(&run.summary)))
            .bind(column(writes, |run| run.checkpoint.as_str()))
            .bind(column(writes, |run| run.idempotency.as_ref().map(|once| once.key.as_str())))
            .bind(column(writes, |run| run.idempotency.as_ref().map(|once| once.fingerprint.to_string())))
            .bind(lead.beat)
            .bind(column(writes, RunWrite::base_text))
            .bind(column(writes, |run| run.expected_events().0))
            .bind(column(writes, |run| run.expected_events().1));
        if has_more {
            statement = statement
                .bind(column(&calls, |call| call.id.as_str()))
                .bind(column(&calls, |call| call.payload.as_str()))
                .bind(column(&calls, |call| int(call.made_at.0)))
                .bind(column(&labels, |(run, _)| run.as_str()))
                .bind(column(&labels, |(_, label)| label.as_str()))
                .bind(column(&cached, |(run, _)| run.as_str()))
                .bind(column(&cached, |(_, entry)| entry.key.to_string()))
                .bind(column(&cached, |(_, entry)| entry.tree.to_string()))
                .bind(column(&cached, |(_, entry)| int(entry.finished_at.0)))
                .bind(column(&pushed, |row| row.commit.as_str()))
                .bind(column(&pushed, |row| row.connector.as_str()))
                .bind(column(&pushed, |row| row.repo.as_str()))
                .bind(column(&pushed, |row| row.branch.as_str()))
                .bind(column(&pushed, |row| row.at))
                .bind(column(&pushed, |row| row.about.as_str()))
                .bind(column(&pushed, |row| row.signature.as_str()))
                .bind(column(&firings, |(_, trigger)| trigger.name.as_str()))
                .bind(column(&firings, |(_, trigger)| trigger.occasion.as_str()))
                .bind(column(&firings, |(_, trigger)| trigger.event.to_string()))
                .bind(column(&firings, |(run, _)| int(run.submitted_at.0)))
                .bind(column(&firings, |(run, _)| run.status.to_string()))
                .bind(column(&firings, |(run, _)| run.id.as_str()));
        }
        let mut held = self.connection.lock().await;
        let mut connection = self.open(held.take()).await?;
        // `execute` reads on to the server's "ready", which comes only after the commit. A row comes before it.
        let wrote = statement.execute(&mut connection).await?.rows_affected() == 1;
        connection.shrink_buffers();
        *held = Some((connection, Instant::now()));
        Ok(wrote)
    }

    async fn open(&self, last: Option<(PgConnection, Instant)>) -> Result<PgConnection, sqlx::Error> {
        if let Some((mut connection, used)) = last
            && ping_if_idle(&mut connection, used.elapsed()).await.is_ok()
        {
            return Ok(connection);
        }
        let connected = timeout(CONNECT_TIMEOUT, PgConnection::connect_with(&self.options)).await;
        let mut connection = connected.map_err(|_| sqlx::Error::PoolTimedOut)??;
        // Otherwise the statement is planned anew for each length of its arrays. A pooler may lose this, at a cost in time.
        connection.execute("SET plan_cache_mode = force_generic_plan").await?;
        Ok(connection)
    }

    pub async fn close(&self) {
        if let Some((connection, _)) = self.connection.lock().await.take() {
            let _ = connection.close().await;
        }
    }
}
