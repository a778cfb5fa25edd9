//! What each trigger has acted on, and what it has passed over.

use std::collections::BTreeMap;

use baton_proto::{
    Time,
    api::{Firing, PassReason, PassedOver, RunSummary},
    to_json,
    trigger::{EventKind, Triggered},
};
use serde::de::DeserializeOwned;

use super::{
    batch::RunWrite,
    database::Store,
    error::{StoreError, bounded, decode, int},
    triggers::time,
};

/// For each trigger and reason, so that a common reason does not push a rare one out.
const KEPT_NOTES: i64 = 5;
/// A tick cannot come again once later ones have, so only the latest are kept.
const KEPT_TICKS: i64 = 1000;

/// The runs of triggers that this batch starts or ends.
pub(super) fn firings(writes: &[RunWrite]) -> Vec<(&RunSummary, &Triggered)> {
    let changed = writes.iter().filter(|run| run.base.is_none() || run.summary.status.has_ended());
    let first_runs = changed.map(|run| &run.summary).filter(|run| run.parent.is_none() && run.rerun_of.is_none());
    first_runs.filter_map(|run| Some((run, run.trigger.as_ref()?))).collect()
}

type Columns = (String, String, i64, String, Option<String>, Option<String>, Option<String>);

fn word<T: DeserializeOwned>(text: String) -> Result<T, StoreError> {
    decode(serde_json::from_value(text.into()))
}

fn read_firing((name, event, at, status, run, error, summary): Columns) -> Result<(String, Firing), StoreError> {
    let summary: Option<RunSummary> = summary.and_then(|summary| serde_json::from_str(&summary).ok());
    let status = summary.as_ref().map_or_else(|| word(status), |run| Ok(run.status))?;
    let run = run.map(|run| decode(run.parse())).transpose()?;
    Ok((name, Firing { at: time(at), event: word(event)?, status, run, summary, error }))
}

impl Store {
    pub async fn firing(&self, trigger: &str, occasion: &str) -> Result<Option<Firing>, StoreError> {
        let sql = "SELECT trigger_name, event, fired_at, firings.status, run_id, error, summary \
                   FROM firings LEFT JOIN runs ON runs.id = run_id WHERE trigger_name = $1 AND occasion = $2";
        let row = bounded(sqlx::query_as(sql).bind(trigger).bind(occasion).fetch_optional(&self.pool)).await?;
        Ok(row.map(read_firing).transpose()?.map(|(_, firing)| firing))
    }

    /// The latest firing of each trigger, or of the one named.
    pub async fn last_firings(&self, only: Option<&str>) -> Result<BTreeMap<String, Firing>, StoreError> {
        let sql = "SELECT trigger_name, event, fired_at, firings.status, run_id, error, summary FROM triggers \
                   JOIN firings ON trigger_name = name AND fired_at >= added_at AND occasion = ( \
                       SELECT occasion FROM firings WHERE trigger_name = name ORDER BY fired_at DESC LIMIT 1) \
                   LEFT JOIN runs ON runs.id = run_id WHERE $1 = '' OR name = $1";
        let rows = bounded(sqlx::query_as(sql).bind(only.unwrap_or_default()).fetch_all(&self.pool)).await?;
        rows.into_iter().map(read_firing).collect()
    }

    /// For every trigger: how many of its runs have failed, or failed to start, since the last one that succeeded.
    pub async fn trigger_failures(&self) -> Result<BTreeMap<String, u64>, StoreError> {
        if !self.has_triggers_table().await? {
            return Ok(BTreeMap::new());
        }
        let sql = "SELECT name, ( \
                       SELECT count(*) FROM firings WHERE trigger_name = name AND status = 'failed' \
                       AND fired_at >= added_at AND fired_at > coalesce( \
                           (SELECT max(fired_at) FROM firings WHERE trigger_name = name AND status = 'succeeded'), 0) \
                   ) FROM triggers";
        let rows: Vec<(String, i64)> = bounded(sqlx::query_as(sql).fetch_all(&self.pool)).await?;
        Ok(rows.into_iter().map(|(name, failures)| (name, failures.unsigned_abs())).collect())
    }

    /// Records that a run could not start. That uses the occasion up.
    pub async fn add_failed_firing(
        &self,
        trigger: &str,
        occasion: &str,
        event: EventKind,
        error: &str,
        now: Time,
    ) -> Result<(), StoreError> {
        let sql = "INSERT INTO firings (trigger_name, occasion, event, fired_at, status, error) \
                   VALUES ($1, $2, $3, $4, 'failed', $5) ON CONFLICT DO NOTHING";
        let insert = sqlx::query(sql).bind(trigger).bind(occasion).bind(event.to_string()).bind(int(now.0)).bind(error);
        bounded(insert.execute(&self.pool)).await.map(drop)
    }

    pub async fn forget_old_ticks(&self, trigger: &str) -> Result<(), StoreError> {
        let sql = "DELETE FROM firings WHERE trigger_name = $1 AND event = 'schedule' AND fired_at < ( \
                   SELECT fired_at FROM firings WHERE trigger_name = $1 ORDER BY fired_at DESC LIMIT 1 OFFSET $2)";
        bounded(sqlx::query(sql).bind(trigger).bind(KEPT_TICKS).execute(&self.pool)).await.map(drop)
    }

    /// A second note of the same `occasion` and reason replaces the first.
    pub async fn note_passed_over(&self, note: &PassedOver, occasion: &str) -> Result<(), StoreError> {
        let trigger = note.trigger.as_deref().unwrap_or_default();
        let reason = reason_column(note.reason);
        let sql = "INSERT INTO passed_over (trigger_name, reason, occasion, noted_at, about) VALUES ($1, $2, $3, $4, $5) \
                   ON CONFLICT (trigger_name, reason, occasion) \
                   DO UPDATE SET noted_at = excluded.noted_at, about = excluded.about";
        let upsert = sqlx::query(sql).bind(trigger).bind(reason.as_str()).bind(occasion).bind(int(note.at.0));
        bounded(upsert.bind(to_json(note)).execute(&self.pool)).await?;
        let sql = "DELETE FROM passed_over WHERE trigger_name = $1 AND reason = $2 AND occasion NOT IN ( \
                   SELECT occasion FROM passed_over WHERE trigger_name = $1 AND reason = $2 \
                   ORDER BY noted_at DESC LIMIT $3)";
        bounded(sqlx::query(sql).bind(trigger).bind(reason).bind(KEPT_NOTES).execute(&self.pool)).await.map(drop)
    }

    /// Takes back the notes that a delivery is being tried again.
    pub async fn forget_delay(&self, occasion: &str) -> Result<(), StoreError> {
        let delete = sqlx::query("DELETE FROM passed_over WHERE reason = $1 AND occasion = $2");
        bounded(delete.bind(reason_column(PassReason::Delayed)).bind(occasion).execute(&self.pool)).await.map(drop)
    }

    /// The notes of all triggers and of none, or of the one named, newest first.
    pub async fn passed_over(&self, only: Option<&str>) -> Result<Vec<PassedOver>, StoreError> {
        if !self.has_triggers_table().await? {
            return Ok(Vec::new());
        }
        let sql = "SELECT about FROM passed_over WHERE $1 = '' OR trigger_name = $1 ORDER BY noted_at DESC";
        let rows: Vec<String> =
            bounded(sqlx::query_scalar(sql).bind(only.unwrap_or_default()).fetch_all(&self.pool)).await?;
        rows.iter().map(|about| decode(serde_json::from_str(about))).collect()
    }
}

fn reason_column(reason: PassReason) -> String {
    to_json(&reason).replace('"', "")
}
