//! A lock for each name, in bounded memory: names that hash alike share one.

use std::{
    hash::{BuildHasher as _, RandomState},
    sync::Arc,
};

use tokio::sync::{Mutex, OwnedMutexGuard};

const STRIPES: usize = 1024;

pub struct StripedLock {
    hasher: RandomState,
    stripes: Vec<Arc<Mutex<()>>>,
}

impl Default for StripedLock {
    fn default() -> Self {
        Self { hasher: RandomState::new(), stripes: (0..STRIPES).map(|_| Arc::default()).collect() }
    }
}

impl StripedLock {
    /// To hold the lock until a commit even if the caller is cancelled, return the guard from the leader's job.
    pub async fn lock(&self, name: &str) -> OwnedMutexGuard<()> {
        self.stripes[self.hasher.hash_one(name) as usize % STRIPES].clone().lock_owned().await
    }
}
