//! Moves a database from one checkpoint key to the next, in one transaction.
//!
//! The new key countersigns every checkpoint and row that the old one signed. From then on the old key's signature
//! counts for nothing, so its holder cannot add to the database what passes for older than the rotation.

use baton_proto::{
    TokenKey,
    log::{Keyring, RetiredKey, RowKind},
};
use serde::Serialize;
use sqlx::{Any, AssertSqlSafe, Executor as _, Transaction};

use super::{
    database::Store,
    error::{StoreError, bounded},
    schema::{EMPTY, LATEST},
};
use crate::keys::{KeyMismatch, Keys};

const RUNS_PER_PAGE: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum RotationError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("no coordinator has used this database, so it has no key to retire")]
    Unused,
    #[error("the database is still that of an older Baton; upgrade the coordinators first")]
    OldSchema,
}

/// What the new key has signed.
#[derive(Debug, Default, Serialize)]
pub struct Countersigned {
    pub runs: u64,
    pub tokens: u64,
    /// Those that the old key had not signed. They were of no use before, and stay so.
    pub damaged_runs: Vec<String>,
    pub damaged_tokens: Vec<String>,
    pub damaged_triggers: Vec<String>,
}

/// Holds the leader's row, so that nothing commits and no other rotation begins. Dropping it changes nothing.
pub struct Rotation {
    store: Store,
    tx: Transaction<'static, Any>,
    bound: String,
}

impl Rotation {
    pub async fn begin(url: &str, keys: Keys) -> Result<Self, RotationError> {
        let store = Store::connect(url, keys).await?;
        let version = store.schema_version().await?;
        match store.check_usable().await {
            _ if version == EMPTY => return Err(RotationError::Unused),
            // A migration would depose the fleet's coordinators, and leave none that can lead.
            Ok(()) if version < LATEST && store.postgres.is_some() => return Err(RotationError::OldSchema),
            Ok(()) | Err(StoreError::OtherKey(KeyMismatch::Retired(_))) => {}
            Err(error) => return Err(error.into()),
        }
        if version < LATEST {
            store.migrate(|_| LATEST).await?;
        }
        let mut tx = bounded(store.begin()).await?;
        if store.postgres.is_some() {
            // The key file is written and synced within the transaction.
            bounded(tx.execute("SET LOCAL idle_in_transaction_session_timeout = 60000")).await?;
        }
        // As in a migration, the next epoch fences the leader, and the lead is not marked vacant.
        let fence = sqlx::query_scalar("UPDATE leadership SET epoch = epoch + 1 RETURNING log_key");
        let bound: Option<String> = bounded(fence.fetch_one(&mut *tx)).await?;
        Ok(Self { store, tx, bound: bound.ok_or(RotationError::Unused)? })
    }

    /// The key that has signed the database so far.
    pub fn old_key(&self) -> &str {
        &self.bound
    }

    /// `ring` must have retired the old key, and be safely stored.
    pub async fn finish(mut self, ring: &Keyring) -> Result<Countersigned, RotationError> {
        let unknown = || StoreError::OtherKey(KeyMismatch::Unknown(self.bound.clone()));
        let old = ring.retired(&self.bound).ok_or_else(unknown)?;
        let mut done = Countersigned::default();
        self.countersign_runs(ring, old, &mut done).await?;
        self.countersign_tokens(ring, old, &mut done).await?;
        done.damaged_triggers = self.countersign_rows(ring, old, RowKind::Trigger).await?;
        self.countersign_rows(ring, old, RowKind::PushedCommit).await?;
        let bind = sqlx::query("UPDATE leadership SET log_key = $1").bind(ring.key().to_string());
        bounded(bind.execute(&mut *self.tx)).await?;
        bounded(self.tx.commit()).await?;
        self.store.close().await;
        Ok(done)
    }

    async fn countersign_runs(
        &mut self,
        ring: &Keyring,
        old: &RetiredKey,
        done: &mut Countersigned,
    ) -> Result<(), StoreError> {
        let mut after = String::new();
        loop {
            let page = sqlx::query_as("SELECT id, checkpoint FROM runs WHERE id > $1 ORDER BY id LIMIT $2");
            let page: Vec<(String, String)> =
                bounded(page.bind(after).bind(RUNS_PER_PAGE as i64).fetch_all(&mut *self.tx)).await?;
            let Some((last, _)) = page.last() else { return Ok(()) };
            after = last.clone();
            let mut signed = Vec::new();
            for (run, note) in page {
                match ring.signer().countersign(note.as_bytes(), &old.key) {
                    Ok(note) => signed.push((run, note)),
                    Err(_) => done.damaged_runs.push(run),
                }
            }
            if signed.is_empty() {
                continue;
            }
            done.runs += signed.len() as u64;
            let rows: Vec<_> = (1..=signed.len()).map(|row| format!("(${}, ${})", 2 * row - 1, 2 * row)).collect();
            let sql = format!(
                "UPDATE runs SET checkpoint = signed.column2 FROM (VALUES {}) AS signed WHERE runs.id = signed.column1",
                rows.join(", ")
            );
            let update = sqlx::query(AssertSqlSafe(sql));
            let update = signed.into_iter().fold(update, |update, (run, note)| update.bind(run).bind(note));
            bounded(update.execute(&mut *self.tx)).await?;
        }
    }

    /// Gives the key of each row that the old key had not signed.
    async fn countersign_rows(
        &mut self,
        ring: &Keyring,
        old: &RetiredKey,
        kind: RowKind,
    ) -> Result<Vec<String>, StoreError> {
        let (table, key) = match kind {
            RowKind::Trigger => ("triggers", "name"),
            RowKind::PushedCommit => ("pushed_commits", "commit_id"),
        };
        let mut damaged = Vec::new();
        let mut after = String::new();
        loop {
            // A page has all the rows of each of its keys.
            let keys = format!("SELECT {key} FROM {table} WHERE {key} > $1 ORDER BY {key} LIMIT {RUNS_PER_PAGE}");
            let sql = format!("SELECT {key}, about, signature FROM {table} WHERE {key} IN ({keys}) ORDER BY {key}");
            let page: Vec<(String, String, String)> =
                bounded(sqlx::query_as(AssertSqlSafe(sql)).bind(after).fetch_all(&mut *self.tx)).await?;
            let Some((last, ..)) = page.last() else { return Ok(damaged) };
            after = last.clone();
            for (name, about, signature) in page {
                if !old.has_endorsed_row(kind, &about, &signature) {
                    damaged.push(name);
                    continue;
                }
                let sql = format!("UPDATE {table} SET signature = $1 WHERE {key} = $2 AND about = $3");
                let update = sqlx::query(AssertSqlSafe(sql)).bind(ring.endorse_row(kind, &about));
                bounded(update.bind(name).bind(about).execute(&mut *self.tx)).await?;
            }
        }
    }

    /// A revoked token is passed over, so that undoing its revocation no longer revives it.
    async fn countersign_tokens(
        &mut self,
        ring: &Keyring,
        old: &RetiredKey,
        done: &mut Countersigned,
    ) -> Result<(), StoreError> {
        let live = sqlx::query_as("SELECT name, token_key, about, signature FROM tokens WHERE revoked_at IS NULL");
        let live: Vec<(String, String, String, String)> = bounded(live.fetch_all(&mut *self.tx)).await?;
        for (name, key, about, signature) in live {
            let Some(key) = key.parse::<TokenKey>().ok().filter(|key| old.has_endorsed(*key, &about, &signature))
            else {
                done.damaged_tokens.push(name);
                continue;
            };
            let update = sqlx::query("UPDATE tokens SET signature = $1 WHERE name = $2");
            bounded(update.bind(ring.endorse(key, &about)).bind(name).execute(&mut *self.tx)).await?;
            done.tokens += 1;
        }
        Ok(())
    }
}
