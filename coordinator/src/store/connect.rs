//! Opens the database and brings its schema up to date.

use std::{sync::Arc, time::Duration};

use baton_proto::log::LogKey;
use sqlx::{AnyConnection, AnyPool, Connection as _, Executor as _, any::AnyPoolOptions};

use super::{Store, StoreError, bounded, int, postgres::Writer};

/// Never change a released one; add the next.
const MIGRATIONS: &[&str] = &[
    include_str!("../../migrations/1-runs.sql"),
    include_str!("../../migrations/2-tokens-and-anchors.sql"),
    include_str!("../../migrations/3-webhooks.sql"),
];

const SQLITE_SESSION: &str = "PRAGMA busy_timeout = 30000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL";
/// A leader that is paused inside a transaction holds the leader's row, and would block its successor.
pub(super) const POSTGRES_SESSION: &str =
    "SET idle_in_transaction_session_timeout = 3000; SET client_min_messages = warning";
/// A connection that was idle for longer is pinged first. A ping on every use would add a round trip to every commit.
pub(super) const TRUSTED_IDLE: Duration = Duration::from_millis(200);
pub(super) const CONNECT_WITHIN: Duration = Duration::from_secs(10);

/// Connects, and changes nothing but to create a missing SQLite file.
async fn connect(url: &str) -> Result<(AnyPool, Option<Arc<Writer>>), StoreError> {
    sqlx::any::install_default_drivers();
    let (url, session) = match url.split_once("://") {
        Some(("sqlite", path)) => (sqlite_url(path)?, SQLITE_SESSION),
        Some(("postgres" | "postgresql", _)) if ignores_its_ca(url) => return Err(StoreError::UncheckedTls),
        Some(("postgres" | "postgresql", _)) => (url.to_owned(), POSTGRES_SESSION),
        _ => return Err(StoreError::BadUrl),
    };
    let mut postgres = None;
    if session == POSTGRES_SESSION {
        postgres = Some(Arc::new(Writer::new(&url)?));
        // A pool would retry in silence, and then report only that it timed out.
        bounded(bounded(AnyConnection::connect(&url)).await?.close()).await?;
    }
    let options = AnyPoolOptions::new()
        .max_connections(8)
        .acquire_timeout(CONNECT_WITHIN)
        .test_before_acquire(false)
        .before_acquire(|connection, meta| {
            Box::pin(async move {
                if meta.idle_for > TRUSTED_IDLE {
                    connection.ping().await?;
                }
                Ok(true)
            })
        })
        .after_connect(move |connection, _| Box::pin(async move { connection.execute(session).await.map(drop) }));
    Ok((options.connect(&url).await?, postgres))
}

pub async fn check_connection(url: &str) -> Result<(), StoreError> {
    connect(url).await?.0.close().await;
    Ok(())
}

impl Store {
    pub fn key(&self) -> &LogKey {
        &self.key
    }

    pub async fn open(url: &str, key: &LogKey) -> Result<Self, StoreError> {
        let (pool, postgres) = connect(url).await?;
        let store = Self { pool, postgres, key: Arc::new(key.clone()) };
        let version = sqlx::query_scalar::<_, i64>("SELECT version FROM schema_version").fetch_one(&store.pool).await;
        if version.ok() != Some(int(MIGRATIONS.len() as u64)) {
            store.migrate(url.starts_with("sqlite")).await?;
        }
        Ok(store)
    }

    /// In one transaction, under a lock that works on both databases; sqlx's own migrator takes none on SQLite.
    async fn migrate(&self, sqlite: bool) -> Result<(), StoreError> {
        let mut tx = self.pool.begin_with(if sqlite { "BEGIN IMMEDIATE" } else { "BEGIN" }).await?;
        if !sqlite {
            tx.execute("DO $$ BEGIN PERFORM pg_advisory_xact_lock(hashtext('baton schema')); END $$").await?;
        }
        tx.execute("CREATE TABLE IF NOT EXISTS schema_version (version BIGINT NOT NULL)").await?;
        let found =
            sqlx::query_scalar("SELECT version FROM schema_version").fetch_optional(&mut *tx).await?.unwrap_or(0);
        let pending = usize::try_from(found).ok().and_then(|applied| MIGRATIONS.get(applied..));
        for migration in pending.ok_or(StoreError::Newer(found))? {
            tx.execute(*migration).await?;
        }
        tx.execute("DELETE FROM schema_version").await?;
        let latest = int(MIGRATIONS.len() as u64);
        sqlx::query("INSERT INTO schema_version (version) VALUES ($1)").bind(latest).execute(&mut *tx).await?;
        Ok(tx.commit().await?)
    }

    pub async fn close(&self) {
        // A connection to a server that is gone must not hold up the exit.
        let close = async {
            if let Some(writer) = &self.postgres {
                writer.close().await;
            }
            self.pool.close().await;
        };
        let _ = tokio::time::timeout(Duration::from_secs(5), close).await;
    }
}

/// With `require`, libpq checks the server against a CA file that it is given. sqlx accepts any certificate.
fn ignores_its_ca(url: &str) -> bool {
    let query = url::form_urlencoded::parse(url.split_once('?').map_or("", |(_, query)| query).as_bytes());
    let last = |names: &[&str]| query.filter(|(name, _)| names.contains(&&**name)).last().map(|(_, value)| value);
    last(&["sslrootcert", "ssl-root-cert", "ssl-ca"]).is_some()
        && !last(&["sslmode", "ssl-mode"]).is_some_and(|mode| mode.starts_with("verify-"))
}

/// The path is taken as it is written, so `%`, `?` and `#` in a folder's name are escaped here.
fn sqlite_url(path: &str) -> Result<String, StoreError> {
    let path = std::path::absolute(path).map_err(|_| StoreError::BadUrl)?;
    let escape = |byte: &u8| match byte {
        b'/' | b'.' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(*byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    Ok(format!("sqlite://{}?mode=rwc", path.as_os_str().as_encoded_bytes().iter().map(escape).collect::<String>()))
}
