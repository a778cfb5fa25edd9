//! Commits a batch: events, checkpoints and projections, all or nothing.

use std::collections::BTreeMap;

use baton_proto::{RunId, log::Keyring, to_json};
use sqlx::{Any, AnyConnection, AssertSqlSafe, any::AnyArguments, query::Query};

use super::{
    batch::{RunWrite, WebhookCall, cached, labels, lines},
    database::Store,
    error::{StoreError, bounded, int},
    firings::firings,
    leadership::LeaderRow,
    pushed::pushed_rows,
};
use crate::engine::LogLine;

/// Each row count is a prepared statement of its own, and a connection keeps 100 of them.
const ROWS_PER_INSERT: usize = 32;

const HEARTBEAT: &str = "UPDATE leadership SET beat = beat + 1 WHERE epoch = $1 AND beat = $2";
/// It also locks the row, so that no takeover can come before the commit. `$3` maps each run to its base's text,
/// and the events that it expects.
const BEGIN_ON_SQLITE: &str = "
    UPDATE leadership SET beat = beat + 1 WHERE epoch = $1 AND beat = $2 AND NOT EXISTS (
        SELECT 1 FROM json_each($3) AS base WHERE base.value ->> 0 IS NOT
            (SELECT substr(checkpoint, 1, instr(checkpoint, char(10, 10)) - 1) FROM runs WHERE runs.id = base.key)
        OR base.value ->> '$[1][1]' <> (
            SELECT count(*) FROM events WHERE run_id = base.key
            AND seq >= base.value ->> '$[1][0]' AND seq < (base.value ->> '$[1][0]') + (base.value ->> '$[1][1]')
        )
    )";

impl Store {
    /// Writes only if the leader's row is as `lead` says, and each run's log is the one that its write extends. Then it
    /// moves `lead` on. A commit with no writes is a heartbeat.
    ///
    /// After an error of the connection, or if the call is dropped, the batch may or may not be stored.
    #[tracing::instrument(level = "debug", skip_all, fields(runs = writes.len()))]
    pub async fn commit(&self, lead: &mut LeaderRow, writes: &[RunWrite]) -> Result<(), StoreError> {
        if !bounded(self.try_commit(*lead, writes)).await? {
            return Err(self.why_not_committed(*lead).await);
        }
        lead.beat += 1;
        Ok(())
    }

    async fn try_commit(&self, lead: LeaderRow, writes: &[RunWrite]) -> Result<bool, StoreError> {
        let fenced = |sql: &'static str| sqlx::query(sql).bind(lead.epoch.0).bind(lead.beat);
        if writes.is_empty() {
            return Ok(fenced(HEARTBEAT).execute(&self.pool).await?.rows_affected() == 1);
        }
        let keys = self.keys().current();
        if let Some(writer) = &self.postgres {
            return writer.commit(lead, writes, &keys).await;
        }
        let bases: BTreeMap<_, _> =
            writes.iter().map(|run| (&run.summary.id, (run.base_text(), run.expected_events()))).collect();
        let mut tx = self.pool.begin().await?;
        if fenced(BEGIN_ON_SQLITE).bind(to_json(&bases)).execute(&mut *tx).await?.rows_affected() == 0 {
            return Ok(false);
        }
        write(&mut tx, writes, &keys).await?;
        tx.commit().await?;
        Ok(true)
    }
}

pub(super) async fn write_lines(
    connection: &mut AnyConnection,
    lines: &[(&RunId, &LogLine)],
) -> Result<(), StoreError> {
    for chunk in lines.chunks(ROWS_PER_INSERT) {
        let mut insert = rows("events (run_id, seq, line, seal)", chunk.len(), "");
        for (run, line) in chunk {
            insert = insert.bind(run.as_str()).bind(int(line.seq)).bind(line.text.as_str()).bind(line.seal.as_deref());
        }
        if insert.execute(&mut *connection).await?.rows_affected() != chunk.len() as u64 {
            return Err(StoreError::EventDropped);
        }
    }
    Ok(())
}

pub(super) async fn write(
    connection: &mut AnyConnection,
    writes: &[RunWrite],
    keys: &Keyring,
) -> Result<(), StoreError> {
    write_lines(connection, &lines(writes)).await?;
    for chunk in writes.chunks(ROWS_PER_INSERT) {
        let mut upsert = rows(
            "runs (id, submitted_at, status, summary, checkpoint, idempotency_key, fingerprint)",
            chunk.len(),
            "ON CONFLICT (id) DO UPDATE SET status = excluded.status, summary = excluded.summary, checkpoint = excluded.checkpoint",
        );
        for RunWrite { summary, listed_at, checkpoint, idempotency, .. } in chunk {
            upsert = upsert.bind(summary.id.as_str()).bind(int(listed_at.0)).bind(summary.status.to_string());
            upsert = upsert.bind(to_json(summary)).bind(checkpoint.as_str());
            upsert = upsert.bind(idempotency.as_ref().map(|idempotency| idempotency.key.as_str()));
            upsert = upsert.bind(idempotency.as_ref().map(|idempotency| idempotency.fingerprint.to_string()));
        }
        upsert.execute(&mut *connection).await?;
    }
    for WebhookCall { id, payload, made_at } in writes.iter().filter_map(|run| run.call.as_ref()) {
        let insert = rows("webhook_calls (id, news, made_at, due_at)", 1, "").bind(id.as_str()).bind(payload.as_str());
        insert.bind(int(made_at.0)).bind(int(made_at.0)).execute(&mut *connection).await?;
    }
    for chunk in cached(writes).chunks(ROWS_PER_INSERT) {
        let mut insert =
            rows("cached_results (run_id, cache_key, tree, finished_at)", chunk.len(), "ON CONFLICT DO NOTHING");
        for (run, entry) in chunk {
            insert = insert.bind(run.as_str()).bind(entry.key.to_string());
            insert = insert.bind(entry.tree.to_string()).bind(int(entry.finished_at.0));
        }
        insert.execute(&mut *connection).await?;
    }
    for row in pushed_rows(writes, keys) {
        let table = "pushed_commits (commit_id, connector, repo, branch, pushed_at, about, signature)";
        let insert = rows(table, 1, "ON CONFLICT DO NOTHING").bind(row.commit).bind(row.connector).bind(row.repo);
        insert.bind(row.branch).bind(row.at).bind(row.about).bind(row.signature).execute(&mut *connection).await?;
    }
    for (run, trigger) in firings(writes) {
        let upsert = rows(
            "firings (trigger_name, occasion, event, fired_at, status, run_id)",
            1,
            "ON CONFLICT (trigger_name, occasion) DO UPDATE SET status = excluded.status, run_id = excluded.run_id, error = NULL",
        );
        let upsert = upsert.bind(trigger.name.as_str()).bind(trigger.occasion.as_str()).bind(trigger.event.to_string());
        let upsert = upsert.bind(int(run.submitted_at.0)).bind(run.status.to_string()).bind(run.id.as_str());
        upsert.execute(&mut *connection).await?;
    }
    for chunk in labels(writes).chunks(ROWS_PER_INSERT) {
        let mut insert = rows("run_labels (run_id, label)", chunk.len(), "");
        for (run, label) in chunk {
            insert = insert.bind(run.as_str()).bind(label.as_str());
        }
        insert.execute(&mut *connection).await?;
    }
    Ok(())
}

/// An insert of `count` rows into a table that is written with its columns.
fn rows(table: &'static str, count: usize, conflict: &'static str) -> Query<'static, Any, AnyArguments> {
    let width = table.matches(',').count() + 1;
    let row =
        |row: usize| (1..=width).map(|column| format!("${}", row * width + column)).collect::<Vec<_>>().join(", ");
    let values = (0..count).map(row).collect::<Vec<_>>().join("), (");
    sqlx::query(AssertSqlSafe(format!("INSERT INTO {table} VALUES ({values}) {conflict}")))
}
