//! The inbox of deliveries. Any coordinator adds to it, so it needs no epoch: the firings keep a repeat harmless.

use baton_proto::Time;

use super::{
    database::Store,
    error::{StoreError, bounded, int},
    triggers::time,
};

/// A delivery that the leader has yet to finish with.
#[derive(Debug, Clone)]
pub struct InboxRow {
    pub connector: String,
    pub digest: String,
    pub received_at: Time,
    /// What the body says, in JSON.
    pub pending: String,
    pub mac: String,
}

impl Store {
    /// Returns false if this body has come before.
    pub async fn add_delivery(&self, row: &InboxRow) -> Result<bool, StoreError> {
        let sql = "INSERT INTO deliveries (connector, digest, received_at, pending, mac, due_at) \
                   VALUES ($1, $2, $3, $4, $5, 0) ON CONFLICT DO NOTHING";
        let insert = sqlx::query(sql).bind(row.connector.as_str()).bind(row.digest.as_str());
        let insert = insert.bind(int(row.received_at.0)).bind(row.pending.as_str()).bind(row.mac.as_str());
        Ok(bounded(insert.execute(&self.pool)).await?.rows_affected() == 1)
    }

    pub async fn count_pending_deliveries(&self) -> Result<u64, StoreError> {
        let count = sqlx::query_scalar::<_, i64>("SELECT count(*) FROM deliveries WHERE due_at IS NOT NULL");
        Ok(bounded(count.fetch_one(&self.pool)).await?.unsigned_abs())
    }

    /// The connector and digest of each that is due: new ones first, and those in the order of their arrival.
    pub async fn due_deliveries(&self, now: Time, most: usize) -> Result<Vec<(String, String)>, StoreError> {
        let sql = "SELECT connector, digest FROM deliveries WHERE due_at IS NOT NULL AND due_at <= $1 \
                   ORDER BY due_at, received_at LIMIT $2";
        bounded(sqlx::query_as(sql).bind(int(now.0)).bind(int(most as u64)).fetch_all(&self.pool)).await
    }

    pub async fn pending_delivery(&self, connector: &str, digest: &str) -> Result<Option<InboxRow>, StoreError> {
        let sql = "SELECT received_at, coalesce(pending, ''), coalesce(mac, '') FROM deliveries \
                   WHERE connector = $1 AND digest = $2 AND due_at IS NOT NULL";
        let row: Option<(i64, String, String)> =
            bounded(sqlx::query_as(sql).bind(connector).bind(digest).fetch_optional(&self.pool)).await?;
        Ok(row.map(|(received_at, pending, mac)| InboxRow {
            connector: connector.to_owned(),
            digest: digest.to_owned(),
            received_at: time(received_at),
            pending,
            mac,
        }))
    }

    pub async fn postpone_delivery(&self, row: &InboxRow, until: Time) -> Result<(), StoreError> {
        let sql = "UPDATE deliveries SET due_at = $3 WHERE connector = $1 AND digest = $2 AND due_at IS NOT NULL";
        let update = sqlx::query(sql).bind(row.connector.as_str()).bind(row.digest.as_str()).bind(int(until.0));
        bounded(update.execute(&self.pool)).await.map(drop)
    }

    /// Keeps only the digest, by which a repeat is known.
    pub async fn finish_delivery(&self, row: &InboxRow) -> Result<(), StoreError> {
        let sql =
            "UPDATE deliveries SET pending = NULL, mac = NULL, due_at = NULL WHERE connector = $1 AND digest = $2";
        let update = sqlx::query(sql).bind(row.connector.as_str()).bind(row.digest.as_str());
        bounded(update.execute(&self.pool)).await.map(drop)
    }

    pub async fn forget_deliveries(&self, before: Time) -> Result<(), StoreError> {
        let delete = sqlx::query("DELETE FROM deliveries WHERE received_at < $1 AND due_at IS NULL");
        bounded(delete.bind(int(before.0)).execute(&self.pool)).await.map(drop)
    }
}
