//! The leader's row: who may write, and whether it is still alive.

use super::{Store, StoreError, bounded};

/// The right to write, until another coordinator takes the next one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Epoch(pub(super) i64);

/// The row as a standby sees it. It changes with every write of a living leader.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pulse {
    pub epoch: Epoch,
    beat: i64,
}

impl Pulse {
    pub fn is_vacant(&self) -> bool {
        self.beat < 0
    }
}

impl Store {
    /// One database has one signing key, so that a reader needs to trust only one.
    pub async fn bind_key(&self) -> Result<(), StoreError> {
        let read = || sqlx::query_scalar::<_, Option<String>>("SELECT log_key FROM leader").fetch_one(&self.pool);
        if bounded(read()).await?.is_none() {
            let bind = sqlx::query("UPDATE leader SET log_key = $1 WHERE log_key IS NULL").bind(self.key.to_string());
            bounded(bind.execute(&self.pool)).await?;
        }
        match bounded(read()).await? {
            Some(bound) if bound != self.key.to_string() => Err(StoreError::OtherKey(bound)),
            _ => Ok(()),
        }
    }

    pub async fn pulse(&self) -> Result<Pulse, StoreError> {
        let (epoch, beat) = bounded(sqlx::query_as("SELECT epoch, beat FROM leader").fetch_one(&self.pool)).await?;
        Ok(Pulse { epoch: Epoch(epoch), beat })
    }

    /// Takes the next epoch, unless the row has changed since it was `seen`. This waits for any transaction of the last
    /// leader, so whatever is read afterwards is final.
    pub async fn take_over(&self, seen: Pulse) -> Result<Option<Epoch>, StoreError> {
        let take = sqlx::query("UPDATE leader SET epoch = epoch + 1, beat = 0 WHERE epoch = $1 AND beat = $2");
        let taken = bounded(take.bind(seen.epoch.0).bind(seen.beat).execute(&self.pool)).await?;
        Ok((taken.rows_affected() == 1).then_some(Epoch(seen.epoch.0 + 1)))
    }

    /// Lets a standby take over at once.
    pub async fn resign(&self, epoch: Epoch) -> Result<(), StoreError> {
        let resign = sqlx::query("UPDATE leader SET epoch = epoch + 1, beat = -1 WHERE epoch = $1").bind(epoch.0);
        bounded(resign.execute(&self.pool)).await.map(drop)
    }
}
