//! The triggers, each in a row that the coordinator signs.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use baton_proto::{
    Digest, Time, TokenKey,
    api::NewTrigger,
    log::{Keyring, RowKind},
    to_json,
    trigger::On,
};
use serde::{Deserialize, Serialize};

use super::{
    database::Store,
    endorsed::SignedRow,
    error::{StoreError, bounded, int},
    set_aside::digests_in,
};

/// All that is signed of a trigger.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TriggerRecord {
    pub name: String,
    pub owner: String,
    /// Absent for the administrator, whose token is not stored and cannot be revoked.
    pub owner_key: Option<TokenKey>,
    pub on: On,
    /// The parameters of an event that the plan declares.
    pub event_params: BTreeSet<String>,
    /// Those of them that have no value unless an event gives one.
    pub required_params: BTreeSet<String>,
    pub paused_by: Option<String>,
    /// Of the stored [`NewTrigger`].
    pub submission: Digest,
}

/// A trigger's row. Nothing may act on it before [`Store::trusted`] has passed it.
#[derive(Clone)]
pub struct StoredTrigger {
    pub name: String,
    /// What the row claims, if it can be read at all.
    pub claimed: Option<TriggerRecord>,
    pub next_tick: Option<Time>,
    row: SignedRow,
}

type Columns = (String, String, String, Option<i64>);

impl Store {
    /// Adds or replaces a trigger. With no `submission`, the stored one stays.
    pub async fn put_trigger(
        &self,
        record: &TriggerRecord,
        submission: Option<&str>,
        next_tick: Option<Time>,
        now: Time,
    ) -> Result<(), StoreError> {
        let keys = self.keys().current();
        let about = to_json(record);
        let sql = match submission {
            Some(_) => {
                "INSERT INTO triggers (name, about, signature, next_tick, submission, added_at) \
                 VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (name) DO UPDATE SET about = excluded.about, \
                 signature = excluded.signature, next_tick = excluded.next_tick, submission = excluded.submission"
            }
            None => "UPDATE triggers SET about = $2, signature = $3, next_tick = $4 WHERE name = $1",
        };
        let signature = keys.endorse_row(RowKind::Trigger, &about);
        let mut write = sqlx::query(sql).bind(record.name.as_str()).bind(about.as_str()).bind(signature);
        write = write.bind(next_tick.map(|tick| int(tick.0)));
        if let Some(submission) = submission {
            write = write.bind(submission).bind(int(now.0));
        }
        bounded(async {
            let mut tx = self.begin_signed_by(&keys).await?;
            write.execute(&mut *tx).await?;
            Ok::<_, StoreError>(tx.commit().await?)
        })
        .await
    }

    /// Its firings stay, so that no event starts a second run if it is added again.
    pub async fn remove_trigger(&self, name: &str) -> Result<(), StoreError> {
        bounded(async {
            let mut tx = self.begin().await?;
            for sql in ["DELETE FROM triggers WHERE name = $1", "DELETE FROM passed_over WHERE trigger_name = $1"] {
                sqlx::query(sql).bind(name).execute(&mut *tx).await?;
            }
            tx.commit().await
        })
        .await
    }

    /// All of them, by name. A database that a reader has not migrated has none.
    pub async fn triggers(&self) -> Result<Vec<StoredTrigger>, StoreError> {
        if !self.has_triggers_table().await? {
            return Ok(Vec::new());
        }
        self.select_triggers(sqlx::query_as("SELECT name, about, signature, next_tick FROM triggers ORDER BY name"))
            .await
    }

    pub async fn trigger(&self, name: &str) -> Result<Option<StoredTrigger>, StoreError> {
        let find = sqlx::query_as("SELECT name, about, signature, next_tick FROM triggers WHERE name = $1").bind(name);
        Ok(self.select_triggers(find).await?.pop())
    }

    /// Those whose tick has come, longest due first.
    pub async fn due_triggers(&self, now: Time) -> Result<Vec<StoredTrigger>, StoreError> {
        let sql = "SELECT name, about, signature, next_tick FROM triggers WHERE next_tick <= $1 ORDER BY next_tick";
        self.select_triggers(sqlx::query_as(sql).bind(int(now.0))).await
    }

    pub async fn earliest_tick(&self) -> Result<Option<Time>, StoreError> {
        let find = sqlx::query_scalar::<_, i64>(
            "SELECT next_tick FROM triggers WHERE next_tick IS NOT NULL ORDER BY next_tick LIMIT 1",
        );
        Ok(bounded(find.fetch_optional(&self.pool)).await?.map(time))
    }

    /// Changes nothing if the trigger was paused, or given another schedule, since it was read.
    pub async fn advance_tick(&self, name: &str, from: Time, to: Option<Time>) -> Result<(), StoreError> {
        let update = sqlx::query("UPDATE triggers SET next_tick = $1 WHERE name = $2 AND next_tick <= $3");
        let update = update.bind(to.map(|tick| int(tick.0))).bind(name).bind(int(from.0));
        bounded(update.execute(&self.pool)).await.map(drop)
    }

    pub async fn count_triggers(&self) -> Result<u64, StoreError> {
        let count = sqlx::query_scalar::<_, i64>("SELECT count(*) FROM triggers");
        Ok(bounded(count.fetch_one(&self.pool)).await?.unsigned_abs())
    }

    /// The record, unless the row is not as a coordinator wrote it.
    pub async fn trusted<'a>(&self, stored: &'a StoredTrigger) -> Result<Option<&'a TriggerRecord>, StoreError> {
        let Some(record) = stored.claimed.as_ref().filter(|record| record.name == stored.name) else { return Ok(None) };
        Ok(self.is_endorsed(&stored.row).await?.then_some(record))
    }

    /// The trigger with its plan, read together. The inner value is absent if either is not as it was written.
    pub async fn trigger_to_run(&self, name: &str) -> Result<Option<Option<(TriggerRecord, NewTrigger)>>, StoreError> {
        let keys = self.keys().current();
        let find = sqlx::query_as("SELECT about, signature, submission FROM triggers WHERE name = $1").bind(name);
        let row: Option<(String, String, String)> = bounded(find.fetch_optional(&self.pool)).await?;
        let Some((about, signature, submission)) = row else { return Ok(None) };
        let stored = read_row((name.to_owned(), about, signature, None), &keys);
        let record = self.trusted(&stored).await?.filter(|it| it.submission == Digest::of(submission.as_bytes()));
        Ok(Some(record.cloned().zip(serde_json::from_str(&submission).ok())))
    }

    /// Adds the blobs that any trigger names, a damaged one too.
    pub async fn add_trigger_blobs(&self, referenced: &mut HashSet<Digest>) -> Result<(), StoreError> {
        let mut after = String::new();
        loop {
            let page = sqlx::query_as("SELECT name, submission FROM triggers WHERE name > $1 ORDER BY name LIMIT 16");
            let rows: Vec<(String, String)> = bounded(page.bind(after).fetch_all(&self.pool)).await?;
            referenced.extend(rows.iter().flat_map(|(_, submission)| digests_in(submission)));
            let Some((last, _)) = rows.into_iter().next_back() else { return Ok(()) };
            after = last;
        }
    }

    pub(super) async fn has_triggers_table(&self) -> Result<bool, StoreError> {
        Ok(self.schema_version().await? >= 4)
    }

    async fn select_triggers(
        &self,
        query: sqlx::query::QueryAs<'_, sqlx::Any, Columns, sqlx::any::AnyArguments>,
    ) -> Result<Vec<StoredTrigger>, StoreError> {
        let keys = self.keys().current();
        Ok(bounded(query.fetch_all(&self.pool)).await?.into_iter().map(|row| read_row(row, &keys)).collect())
    }
}

fn read_row(columns: Columns, keys: &Arc<Keyring>) -> StoredTrigger {
    let (name, about, signature, next_tick) = columns;
    StoredTrigger {
        name,
        claimed: serde_json::from_str(&about).ok(),
        next_tick: next_tick.map(time),
        row: SignedRow { kind: RowKind::Trigger, about, signature, keys: keys.clone() },
    }
}

pub(super) fn time(millis: i64) -> Time {
    Time(millis.max(0).unsigned_abs())
}
