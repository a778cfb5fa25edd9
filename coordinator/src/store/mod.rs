//! The database, PostgreSQL or SQLite, through one set of statements.

mod anchors;
mod connect;
mod leader;
mod list;
mod postgres;
mod read;
mod retention;
mod tokens;
mod webhook;
mod write;

use std::{sync::Arc, time::Duration};

use baton_proto::{RunId, log::LogKey};
pub use connect::check_connection;
pub use leader::Epoch;
pub use list::RunFilter;
pub use webhook::Call;
pub use write::RunWrite;

/// No call to the database waits longer.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Store {
    pool: sqlx::AnyPool,
    postgres: Option<Arc<postgres::Writer>>,
    key: Arc<LogKey>,
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("database.url must start with postgres:// or sqlite://")]
    BadUrl,
    #[error("database.url names a CA file, which is checked only with sslmode=verify-full; add that")]
    UncheckedTls,
    #[error("the database failed: {0}")]
    Sql(#[from] sqlx::Error),
    #[error("the database did not answer in time")]
    Timeout,
    #[error("the database has schema version {0}, which is newer than this Baton; use a newer Baton")]
    Newer(i64),
    #[error("the database's runs are signed by the key {0}; set coordinator.key_file to the file that holds it")]
    OtherKey(String),
    #[error("another coordinator has taken over")]
    Deposed,
    #[error("the stored run {run} cannot be used: {fault}")]
    Damaged { run: RunId, fault: String },
}

async fn bounded<T, E: Into<StoreError>>(call: impl Future<Output = Result<T, E>>) -> Result<T, StoreError> {
    tokio::time::timeout(PATIENCE, call).await.map_err(|_| StoreError::Timeout)?.map_err(Into::into)
}

/// Both databases have only signed integers.
fn int(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests;
