//! The schema's version, and the migrations that raise it.
//!
//! A migration takes the next epoch, which fences a leader that is running. A coordinator reads the version together
//! with the leader's row, and so cannot take an epoch of a newer schema.

use sqlx::{AnyConnection, Executor as _};

use super::{
    database::Store,
    error::{StoreError, bounded},
};

struct Migration {
    both: &'static str,
    then_on_postgres: Option<&'static str>,
    then_on_sqlite: Option<&'static str>,
}

impl Migration {
    const fn portable(both: &'static str) -> Self {
        Self { both, then_on_postgres: None, then_on_sqlite: None }
    }
}

/// Never change a released migration; add the next.
const MIGRATIONS: &[Migration] = &[
    Migration::portable(include_str!("../../migrations/1-runs.sql")),
    Migration::portable(include_str!("../../migrations/2-tokens-and-anchors.sql")),
    Migration::portable(include_str!("../../migrations/3-webhooks.sql")),
    Migration {
        both: concat!(
            include_str!("../../migrations/4-leadership.sql"),
            include_str!("../../migrations/4-cache.sql"),
            include_str!("../../migrations/4-families.sql"),
            include_str!("../../migrations/4-triggers.sql")
        ),
        then_on_postgres: Some(concat!(
            include_str!("../../migrations/4-leadership.postgres.sql"),
            include_str!("../../migrations/4-families.postgres.sql")
        )),
        then_on_sqlite: Some(concat!(
            include_str!("../../migrations/4-leadership.sqlite.sql"),
            include_str!("../../migrations/4-families.sqlite.sql")
        )),
    },
];

pub(super) const LATEST: i64 = MIGRATIONS.len() as i64;
/// The oldest schema on which every statement of a read-only coordinator works. Raise it when a migration changes that.
const OLDEST_READABLE: i64 = 3;
/// The version of a database that has no tables yet.
pub(super) const EMPTY: i64 = 0;

impl Store {
    /// Refuses a database that this coordinator could not lead, and changes nothing.
    pub async fn check_usable(&self) -> Result<(), StoreError> {
        let sql = match self.schema_version().await? {
            EMPTY => return Ok(()),
            ..=3 => "SELECT log_key FROM leader",
            _ => "SELECT log_key FROM leadership",
        };
        self.check_key(bounded(sqlx::query_scalar(sql).fetch_one(&self.pool)).await?)
    }

    /// Brings the schema up to date, and binds the database to this coordinator's key.
    pub async fn prepare_to_write(&self) -> Result<(), StoreError> {
        if self.schema_version().await? < LATEST {
            self.migrate(|_| LATEST).await?;
        }
        // A database has one signing key at a time, so that all its coordinators accept each other's checkpoints.
        let bind = sqlx::query("UPDATE leadership SET log_key = $1 WHERE log_key IS NULL")
            .bind(self.keys().current().key().to_string());
        bounded(bind.execute(&self.pool)).await?;
        self.check_bound_key().await
    }

    /// Migrates no further than reading needs, because the latest migration would depose an older Baton that is running.
    pub async fn prepare_to_read(&self) -> Result<(), StoreError> {
        if self.schema_version().await? < OLDEST_READABLE {
            self.migrate(|found| if found == EMPTY { LATEST } else { OLDEST_READABLE }).await?;
        }
        Ok(())
    }

    pub(super) async fn schema_version(&self) -> Result<i64, StoreError> {
        let exists = match self.postgres {
            Some(_) => "SELECT count(to_regclass('schema_version'))",
            None => "SELECT count(*) FROM sqlite_schema WHERE name = 'schema_version'",
        };
        bounded(async {
            let mut connection = self.pool.acquire().await?;
            match sqlx::query_scalar::<_, i64>(exists).fetch_one(&mut *connection).await? {
                0 => Ok(EMPTY),
                _ => read_version(&mut connection).await,
            }
        })
        .await
    }

    /// Migrates in one transaction, to the version that `target_for` gives for the one found under the lock. sqlx's
    /// own migrator takes no lock on SQLite.
    pub(super) async fn migrate(&self, target_for: fn(i64) -> i64) -> Result<(), StoreError> {
        let is_postgres = self.postgres.is_some();
        let mut tx = self.begin().await?;
        if is_postgres {
            tx.execute("DO $$ BEGIN PERFORM pg_advisory_xact_lock(hashtext('baton schema')); END $$").await?;
        }
        tx.execute("CREATE TABLE IF NOT EXISTS schema_version (version BIGINT NOT NULL)").await?;
        let found = read_version(&mut tx).await?;
        let target = target_for(found);
        if found >= target {
            return Ok(tx.rollback().await?);
        }
        for (_, migration) in (1..=target).zip(MIGRATIONS).filter(|(version, _)| *version > found) {
            tx.execute(migration.both).await?;
            if let Some(sql) = if is_postgres { migration.then_on_postgres } else { migration.then_on_sqlite } {
                tx.execute(sql).await?;
            }
        }
        if target == LATEST {
            // The lead is not marked vacant. A running leader answers for a moment before a heartbeat tells it that it
            // is fenced, so its successor must wait as in any other takeover.
            tx.execute("UPDATE leadership SET epoch = epoch + 1").await?;
        }
        tx.execute("DELETE FROM schema_version").await?;
        sqlx::query("INSERT INTO schema_version (version) VALUES ($1)").bind(target).execute(&mut *tx).await?;
        tx.commit().await?;
        if found != EMPTY && target == LATEST {
            tracing::info!(from = found, to = LATEST, "migrated the database; an older Baton can no longer lead it");
        }
        Ok(())
    }
}

async fn read_version(connection: &mut AnyConnection) -> Result<i64, StoreError> {
    let found = sqlx::query_scalar("SELECT version FROM schema_version").fetch_optional(connection).await?;
    refuse_newer(found.unwrap_or(EMPTY))
}

pub(super) fn refuse_newer(version: i64) -> Result<i64, StoreError> {
    if version > LATEST { Err(StoreError::NewerSchema(version)) } else { Ok(version) }
}
