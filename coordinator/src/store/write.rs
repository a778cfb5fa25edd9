//! Commits a batch: events, checkpoints and projections, all or nothing.

use baton_proto::{RunId, api::RunSummary, to_json};
use sqlx::{Any, AnyConnection, AssertSqlSafe, any::AnyArguments, query::Query};

use super::{Call, Epoch, Store, StoreError, bounded, int};
use crate::engine::{Idempotency, Line};

/// Each row count is a prepared statement of its own, and a connection keeps 100 of them.
const ROWS: usize = 32;

/// What a batch adds to one run.
#[derive(Debug, Clone)]
pub struct RunWrite {
    pub lines: Vec<Line>,
    pub summary: RunSummary,
    /// The signed note, up to and with the last of `lines`.
    pub checkpoint: String,
    pub idempotency: Option<Idempotency>,
    pub call: Option<Call>,
}

type Statement<'q> = Query<'q, Any, AnyArguments>;

impl Store {
    /// With no writes, it is a heartbeat. After any error but `Deposed`, the batch may or may not be stored.
    #[tracing::instrument(level = "debug", skip_all, fields(runs = writes.len()))]
    pub async fn commit(&self, epoch: Epoch, writes: &[RunWrite]) -> Result<(), StoreError> {
        bounded(async {
            if writes.is_empty() {
                return beat(&mut *self.pool.acquire().await?, epoch).await;
            }
            if let Some(writer) = &self.postgres {
                return writer.commit(epoch, writes).await;
            }
            let mut tx = self.pool.begin().await?;
            beat(&mut tx, epoch).await?;
            write(&mut tx, writes).await?;
            Ok(tx.commit().await?)
        })
        .await
    }
}

/// Also locks the row, so that no takeover can come between this check and the commit.
pub(super) async fn beat(connection: &mut AnyConnection, epoch: Epoch) -> Result<(), StoreError> {
    let beat = sqlx::query("UPDATE leader SET beat = beat + 1 WHERE epoch = $1").bind(epoch.0);
    if beat.execute(connection).await?.rows_affected() == 1 { Ok(()) } else { Err(StoreError::Deposed) }
}

pub(super) fn lines(writes: &[RunWrite]) -> Vec<(&RunId, &Line)> {
    writes.iter().flat_map(|run| run.lines.iter().map(|line| (&run.summary.id, line))).collect()
}

/// Those of the runs that are new.
pub(super) fn labels(writes: &[RunWrite]) -> Vec<(&RunId, String)> {
    let new = writes.iter().filter(|run| run.lines.first().is_some_and(|line| line.seq == 0)).map(|run| &run.summary);
    new.flat_map(|run| run.labels.iter().map(|(key, value)| (&run.id, format!("{key}={value}")))).collect()
}

async fn write(connection: &mut AnyConnection, writes: &[RunWrite]) -> Result<(), StoreError> {
    for chunk in lines(writes).chunks(ROWS) {
        let mut insert = rows("events (run_id, seq, line, seal)", chunk.len(), "");
        for (run, line) in chunk {
            insert = insert.bind(run.as_str()).bind(int(line.seq)).bind(line.text.as_str()).bind(line.seal.as_deref());
        }
        insert.execute(&mut *connection).await?;
    }
    for chunk in writes.chunks(ROWS) {
        let mut upsert = rows(
            "runs (id, submitted_at, status, summary, checkpoint, idempotency_key, fingerprint)",
            chunk.len(),
            "ON CONFLICT (id) DO UPDATE SET status = excluded.status, summary = excluded.summary, checkpoint = excluded.checkpoint",
        );
        for RunWrite { summary, checkpoint, idempotency, .. } in chunk {
            upsert =
                upsert.bind(summary.id.as_str()).bind(int(summary.submitted_at.0)).bind(summary.status.to_string());
            upsert = upsert.bind(to_json(summary)).bind(checkpoint.as_str());
            upsert = upsert.bind(idempotency.as_ref().map(|once| once.key.as_str()));
            upsert = upsert.bind(idempotency.as_ref().map(|once| once.fingerprint.to_string()));
        }
        upsert.execute(&mut *connection).await?;
    }
    for Call { id, news, made_at } in writes.iter().filter_map(|run| run.call.as_ref()) {
        let insert = rows("webhook_calls (id, news, made_at, due_at)", 1, "").bind(id.as_str()).bind(news.as_str());
        insert.bind(int(made_at.0)).bind(int(made_at.0)).execute(&mut *connection).await?;
    }
    for chunk in labels(writes).chunks(ROWS) {
        let mut insert = rows("run_labels (run_id, label)", chunk.len(), "");
        for (run, label) in chunk {
            insert = insert.bind(run.as_str()).bind(label.as_str());
        }
        insert.execute(&mut *connection).await?;
    }
    Ok(())
}

/// An insert of `count` rows into a table that is written with its columns.
fn rows(table: &'static str, count: usize, conflict: &'static str) -> Statement<'static> {
    let width = table.matches(',').count() + 1;
    let row =
        |row: usize| (1..=width).map(|column| format!("${}", row * width + column)).collect::<Vec<_>>().join(", ");
    let values = (0..count).map(row).collect::<Vec<_>>().join("), (");
    sqlx::query(AssertSqlSafe(format!("INSERT INTO {table} VALUES ({values}) {conflict}")))
}
