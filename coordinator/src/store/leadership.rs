//! The leader's row: who may write, and whether that leader is still alive.

use sqlx::AnyConnection;

use super::{
    batch::Epoch,
    database::Store,
    error::{StoreError, bounded},
    schema::refuse_newer,
};

/// The row as a standby sees it. It changes with every write of a living leader.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LeaderRow {
    pub epoch: Epoch,
    beat: i64,
}

impl LeaderRow {
    pub fn is_vacant(&self) -> bool {
        self.beat < 0
    }
}

impl Store {
    /// Fails once a newer Baton has migrated the database. Every later release must keep this statement working.
    pub async fn leader_row(&self) -> Result<LeaderRow, StoreError> {
        let read = sqlx::query_as("SELECT epoch, beat, version FROM leadership, schema_version");
        let (epoch, beat, version) = bounded(read.fetch_one(&self.pool)).await?;
        refuse_newer(version)?;
        Ok(LeaderRow { epoch: Epoch(epoch), beat })
    }

    /// Takes the next epoch, unless a leader or a migration has changed the row since it was `seen`. This waits for any
    /// transaction of the last leader, so whatever is read afterwards is final.
    pub async fn take_over(&self, seen: LeaderRow) -> Result<Option<Epoch>, StoreError> {
        let take = sqlx::query("UPDATE leadership SET epoch = epoch + 1, beat = 0 WHERE epoch = $1 AND beat = $2");
        let taken = bounded(take.bind(seen.epoch.0).bind(seen.beat).execute(&self.pool)).await?;
        Ok((taken.rows_affected() == 1).then_some(Epoch(seen.epoch.0 + 1)))
    }

    /// Lets a standby take over at once.
    pub async fn resign(&self, epoch: Epoch) -> Result<(), StoreError> {
        let resign = sqlx::query("UPDATE leadership SET epoch = epoch + 1, beat = -1 WHERE epoch = $1").bind(epoch.0);
        bounded(resign.execute(&self.pool)).await.map(drop)
    }
}

/// Fails for a leader that has been replaced. It also locks the row, so that no takeover can come before the commit.
pub(super) async fn heartbeat(connection: &mut AnyConnection, epoch: Epoch) -> Result<(), StoreError> {
    let beat = sqlx::query("UPDATE leadership SET beat = beat + 1 WHERE epoch = $1").bind(epoch.0);
    if beat.execute(connection).await?.rows_affected() == 1 { Ok(()) } else { Err(StoreError::Deposed) }
}
