//! Commits a batch: events, checkpoints and projections, all or nothing.

use baton_proto::to_json;
use sqlx::{Any, AnyConnection, AssertSqlSafe, any::AnyArguments, query::Query};

use super::{
    batch::{Epoch, RunWrite, WebhookCall, labels, lines},
    database::Store,
    error::{StoreError, bounded, int},
    leadership::heartbeat,
};

/// Each row count is a prepared statement of its own, and a connection keeps 100 of them.
const ROWS_PER_INSERT: usize = 32;

impl Store {
    /// A commit with no writes is a heartbeat. After any error but `Deposed`, the batch may or may not be stored.
    #[tracing::instrument(level = "debug", skip_all, fields(runs = writes.len()))]
    pub async fn commit(&self, epoch: Epoch, writes: &[RunWrite]) -> Result<(), StoreError> {
        bounded(async {
            if writes.is_empty() {
                return heartbeat(&mut *self.pool.acquire().await?, epoch).await;
            }
            if let Some(writer) = &self.postgres {
                return writer.commit(epoch, writes).await;
            }
            let mut tx = self.pool.begin().await?;
            heartbeat(&mut tx, epoch).await?;
            write(&mut tx, writes).await?;
            Ok(tx.commit().await?)
        })
        .await
    }
}

pub(super) async fn write(connection: &mut AnyConnection, writes: &[RunWrite]) -> Result<(), StoreError> {
    for chunk in lines(writes).chunks(ROWS_PER_INSERT) {
        let mut insert = rows("events (run_id, seq, line, seal)", chunk.len(), "");
        for (run, line) in chunk {
            insert = insert.bind(run.as_str()).bind(int(line.seq)).bind(line.text.as_str()).bind(line.seal.as_deref());
        }
        insert.execute(&mut *connection).await?;
    }
    for chunk in writes.chunks(ROWS_PER_INSERT) {
        let mut upsert = rows(
            "runs (id, submitted_at, status, summary, checkpoint, idempotency_key, fingerprint)",
            chunk.len(),
            "ON CONFLICT (id) DO UPDATE SET status = excluded.status, summary = excluded.summary, checkpoint = excluded.checkpoint",
        );
        for RunWrite { summary, checkpoint, idempotency, .. } in chunk {
            upsert =
                upsert.bind(summary.id.as_str()).bind(int(summary.submitted_at.0)).bind(summary.status.to_string());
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
