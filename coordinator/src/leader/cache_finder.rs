//! Searches the cache for a node, away from the engine's task. Whatever goes wrong is a miss, and the node runs.

use std::{collections::HashMap, sync::Arc, time::Duration};

use baton_backends::{BlobError, Blobs};
use baton_proto::{
    Blob, Failure, NodeId, Pool, RunId, TreeId, WorkerKey,
    cache::{self, CacheFacts},
    log::{Origin, Reuse},
    message::{Ask, CacheAnswer, HeldImages},
};
use futures::{StreamExt as _, TryStreamExt as _, future::join_all, stream};
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, Semaphore};

use super::handle::LeaderHandle;
use crate::{
    engine::CacheLookup,
    store::{CachedResults, Store, StoreError},
    worker_client::{AskError, WorkerClient},
};

/// The worker may have to fetch the source and pull the image. After this long, the look-up is a miss.
const FACTS_TIMEOUT: Duration = Duration::from_secs(300);
/// A worker that has not listed its images by then is passed over.
const HELD_IMAGES_TIMEOUT: Duration = Duration::from_secs(10);
/// How often a wait for a worker looks whether the worker is still there.
const PRESENCE_INTERVAL: Duration = Duration::from_secs(1);
const LOOKUPS_FOR_EACH_POOL: usize = 16;
const BLOBS_AT_ONCE: usize = 16;

#[derive(Debug, thiserror::Error)]
enum Miss {
    #[error("no run has a result of this node, with its parameters, inputs, pool and submitter")]
    OtherKey,
    #[error("no run has a result for these files at `cache.paths`")]
    OtherFiles,
    #[error("the result is older than `cache.for` allows")]
    Expired,
    #[error("the image {0} has changed")]
    OtherImage(String),
    #[error("the pool's workers have different images under the name {0}")]
    MixedImages(String),
    #[error("the result's {0} is missing or corrupt")]
    Damaged(String),
    #[error("the worker that was asked has gone")]
    WorkerGone,
    #[error("the worker that was asked says: {0}")]
    WorkerFailed(Failure),
    #[error("the worker's answer is not about the node's start tree")]
    BadProof,
    #[error(transparent)]
    Ask(#[from] AskError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Blobs(#[from] BlobError),
}

pub struct CacheFinder {
    store: Store,
    blobs: Blobs,
    workers: WorkerClient,
    leader: LeaderHandle,
    /// A slow pull in one pool holds up no other.
    permits: Mutex<HashMap<Pool, Arc<Semaphore>>>,
    /// The results in the log that was read last, with its note. The instances of a `for_each` mostly share a log.
    last_read: Mutex<(String, CachedResults)>,
}

impl CacheFinder {
    pub fn new(store: &Store, blobs: &Blobs, workers: &WorkerClient, leader: &LeaderHandle) -> Arc<Self> {
        Arc::new(Self {
            store: store.clone(),
            blobs: blobs.clone(),
            workers: workers.clone(),
            leader: leader.clone(),
            permits: Mutex::default(),
            last_read: Mutex::default(),
        })
    }

    pub(super) async fn search(self: Arc<Self>, lookup: CacheLookup) {
        let new_permits = || Arc::new(Semaphore::new(LOOKUPS_FOR_EACH_POOL));
        let permits = self.permits.lock().await.entry(lookup.spec.pool.clone()).or_insert_with(new_permits).clone();
        let permit = permits.acquire().await;
        let found = Box::pin(self.find(&lookup)).await;
        drop(permit);
        let CacheLookup { run, node, name, .. } = lookup;
        match &found {
            Ok(_) => {}
            Err(why @ (Miss::OtherKey | Miss::OtherFiles | Miss::Expired | Miss::OtherImage(_))) => {
                tracing::info!(%run, node = %name, %why, "cache miss");
            }
            Err(why) => tracing::warn!(%run, node = %name, %why, "cannot use the cache, so the node runs"),
        }
        let _ = self.leader.call(move |term| term.engine.on_cache_searched(&run, node, found.ok())).await;
    }

    async fn find(&self, lookup: &CacheLookup) -> Result<(Reuse, String), Miss> {
        if lookup.earlier.is_none() && !self.store.has_cached(lookup.key.digest()).await? {
            return Err(Miss::OtherKey);
        }
        let CacheFacts { folders, images } = self.facts(lookup).await?;
        let seen = cache::narrowed_id(lookup.question.start.id, &lookup.question.paths, &folders);
        let seen = seen.ok_or(Miss::BadProof)?;
        // With any other result than its own, a rerun would have to repeat all that came after it.
        if let Some((reuse, seal)) = &lookup.earlier
            && self.check(lookup, seen, &images, reuse, seal).await.is_ok()
        {
            return Ok((Reuse { folders, ..reuse.clone() }, seal.clone()));
        }
        let holder = self.store.holder_of_cached(lookup.key.digest(), seen).await?.ok_or(Miss::OtherFiles)?;
        let (reuse, seal) = self.result_in(&holder, &lookup.name).await?.ok_or(Miss::OtherFiles)?;
        self.check(lookup, seen, &images, &reuse, &seal).await?;
        Ok((Reuse { folders, ..reuse }, seal))
    }

    /// A tag may have moved on only some workers, so each is asked what it has.
    async fn facts(&self, lookup: &CacheLookup) -> Result<CacheFacts, Miss> {
        let (worker, held) = match lookup.workers[..] {
            [only] => (only, Vec::new()),
            _ => {
                let ask = &Ask::HeldImages { names: lookup.question.images.clone() };
                let held_by = |&worker: &WorkerKey| async move {
                    Some((worker, self.ask::<HeldImages>(worker, ask, HELD_IMAGES_TIMEOUT).await.ok()?))
                };
                let held: Vec<_> = join_all(lookup.workers.iter().map(held_by)).await.into_iter().flatten().collect();
                (held.iter().max_by_key(|(_, images)| images.len()).ok_or(Miss::WorkerGone)?.0, held)
            }
        };
        let ask = Ask::Cache(Box::new(lookup.question.clone()));
        let facts = self.ask::<CacheAnswer>(worker, &ask, FACTS_TIMEOUT).await?.map_err(Miss::WorkerFailed)?;
        let mixed = cache::mixed_image(&facts.images, held.iter().map(|(_, images)| images));
        mixed.map_or(Ok(facts), |name| Err(Miss::MixedImages(name)))
    }

    /// Waits for the answer only as long as the worker is enrolled.
    async fn ask<T: DeserializeOwned>(&self, worker: WorkerKey, ask: &Ask, timeout: Duration) -> Result<T, Miss> {
        let gone = async {
            loop {
                tokio::time::sleep(PRESENCE_INTERVAL).await;
                if !self.leader.call(move |term| term.engine.is_enrolled(worker)).await.unwrap_or(false) {
                    break;
                }
            }
        };
        tokio::select! {
            answer = self.workers.ask(worker, ask, timeout) => Ok(answer?),
            () = gone => Err(Miss::WorkerGone),
        }
    }

    /// The node's result in that run, with its seal.
    async fn result_in(&self, run: &RunId, node: &NodeId) -> Result<Option<(Reuse, String)>, StoreError> {
        let Some((note, checkpoint)) = self.store.checkpoint(run).await? else { return Ok(None) };
        let mut last_read = self.last_read.lock().await;
        if last_read.0 != note {
            let results = self.store.cached_results(&note, &checkpoint).await?;
            *last_read = (note, results);
        }
        let Some((reuse, seq)) = last_read.1.get(node).cloned() else { return Ok(None) };
        drop(last_read);
        Ok(self.store.seals(run, seq..seq + 1).await?.pop().map(|seal| (reuse, seal)))
    }

    /// The rules have the last word on all but the images and the blobs, which they cannot see. Checking a blob counts
    /// as a use of it, so gc spares it until this run's log names it.
    async fn check(
        &self,
        lookup: &CacheLookup,
        seen: TreeId,
        images: &HeldImages,
        reuse: &Reuse,
        seal: &str,
    ) -> Result<(), Miss> {
        let origin = reuse.origin().filter(|origin| origin.seal == Blob::of(seal.as_bytes()));
        let Origin { start, outcome, finished_at, .. } = origin.ok_or_else(|| Miss::Damaged("seal".into()))?;
        if start.manifest.cache.is_none_or(|theirs| theirs.key != lookup.key.key) {
            return Err(Miss::OtherKey);
        }
        if outcome.error.is_some() || outcome.tree().is_none_or(|tree| tree.id != seen) {
            return Err(Miss::OtherFiles);
        }
        if lookup.spec.cache.as_ref().is_some_and(|cache| cache.has_expired(finished_at, lookup.now)) {
            return Err(Miss::Expired);
        }
        if let Some(name) = cache::stale_image(&lookup.spec, &outcome, images) {
            return Err(Miss::OtherImage(name));
        }
        let check = |(name, blob): (String, Blob)| async move {
            if Box::pin(self.blobs.is_sound(blob)).await? { Ok(()) } else { Err(Miss::Damaged(name)) }
        };
        stream::iter(outcome.products()).map(check).buffer_unordered(BLOBS_AT_ONCE).try_collect().await
    }
}
