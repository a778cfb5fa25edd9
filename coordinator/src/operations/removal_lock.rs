//! Keeps gc from removing a run while a rerun of it is being submitted.

use std::sync::Arc;

use tokio::sync::{OwnedRwLockReadGuard, RwLock, RwLockWriteGuard};

#[derive(Clone, Default)]
pub struct RemovalLock(Arc<RwLock<()>>);

impl RemovalLock {
    /// No run is removed while the guard lives. Return the guard from the leader's job, to hold it until the commit.
    pub async fn prevent_removal(&self) -> OwnedRwLockReadGuard<()> {
        self.0.clone().read_owned().await
    }

    pub async fn begin_removal(&self) -> RwLockWriteGuard<'_, ()> {
        self.0.write().await
    }
}
