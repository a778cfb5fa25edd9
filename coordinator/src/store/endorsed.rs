//! Checks that a row is as a coordinator wrote it, so that writing to the database is not enough to make one.

use std::sync::Arc;

use baton_proto::log::{Keyring, RowKind};
use sqlx::{Any, Transaction};

use super::{database::Store, error::StoreError};

/// A row's JSON and its signature, not yet checked.
#[derive(Clone)]
pub(super) struct SignedRow {
    pub kind: RowKind,
    pub about: String,
    pub signature: String,
    /// The keys from before the row was read, as this coordinator may follow a rotation meanwhile.
    pub keys: Arc<Keyring>,
}

impl Store {
    /// Locks the leader's row, so that a rotation either countersigns what these keys sign or has it refused here.
    pub(super) async fn begin_signed_by(&self, keys: &Keyring) -> Result<Transaction<'static, Any>, StoreError> {
        let mut tx = self.begin().await?;
        let lock = sqlx::query("UPDATE leadership SET log_key = $1 WHERE log_key = $1").bind(keys.key().to_string());
        if lock.execute(&mut *tx).await?.rows_affected() == 0 { Err(StoreError::Deposed) } else { Ok(tx) }
    }

    /// Fails if this coordinator has missed a rotation, and so cannot tell.
    pub(super) async fn is_endorsed(&self, row: &SignedRow) -> Result<bool, StoreError> {
        if row.keys.has_endorsed_row(row.kind, &row.about, &row.signature) {
            return Ok(true);
        }
        self.check_bound_key().await?;
        let holds = self.keys().current().has_endorsed_row(row.kind, &row.about, &row.signature);
        if !holds {
            tracing::error!(kind = ?row.kind, "a row in the database is not one that the coordinator wrote");
        }
        Ok(holds)
    }
}
