//! Anchors each run that has ended.

use std::{
    collections::HashSet,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use baton_backends::{AnchorError, Anchors};
use baton_proto::{RunId, api::Anchor};
use futures::{FutureExt as _, StreamExt as _, TryStreamExt as _, future::BoxFuture, stream};
use tokio::sync::Mutex;

use super::lifecycle::{Duty, Remaining, SweepResult, Wakeup};
use crate::{
    observe::Gauges,
    recent::RecentRuns,
    store::{Store, StoreError},
};

/// How many anchors are written at once.
const CONCURRENT_ANCHORS: usize = 8;
/// How long a start waits for the bucket.
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Anchoring {
    pub bucket: Anchors,
    pub retention: Duration,
}

#[derive(Debug, thiserror::Error)]
enum AnchoringError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Bucket(#[from] AnchorError),
}

impl Anchoring {
    /// A bucket that locks nothing stops the start. One that is out of reach must not keep runs from going on.
    pub(crate) async fn check(&self) -> Result<(), AnchorError> {
        match tokio::time::timeout(CHECK_TIMEOUT, self.bucket.probe()).await {
            Ok(Err(error @ AnchorError::Unusable(_))) => return Err(error),
            Ok(Ok(())) => tracing::info!(url = self.bucket.url(), "anchoring runs"),
            _ => tracing::warn!(url = self.bucket.url(), "the anchors' bucket does not answer; runs will wait for it"),
        }
        Ok(())
    }
}

pub struct AnchorDuty {
    anchoring: Anchoring,
    store: Store,
    recent: Arc<RecentRuns>,
    gauges: Arc<Gauges>,
    /// The runs whose logs cannot be read, and so are not worth another replay.
    unreadable: Mutex<HashSet<RunId>>,
}

impl AnchorDuty {
    pub fn new(anchoring: &Anchoring, store: &Store, recent: &Arc<RecentRuns>, gauges: &Arc<Gauges>) -> Self {
        Self {
            anchoring: anchoring.clone(),
            store: store.clone(),
            recent: recent.clone(),
            gauges: gauges.clone(),
            unreadable: Mutex::default(),
        }
    }

    async fn anchor_all(&self, unreadable: &mut HashSet<RunId>) -> Result<(), AnchoringError> {
        let mut after = None;
        loop {
            let mut page = self.store.unanchored(after.as_ref()).await?;
            let Some(last) = page.last() else { return Ok(()) };
            after = Some(last.clone());
            page.retain(|run| !unreadable.contains(run));
            let tries = stream::iter(page).map(|run| self.anchor_and_record(run)).buffer_unordered(CONCURRENT_ANCHORS);
            unreadable.extend(tries.try_collect::<Vec<_>>().await?.into_iter().flatten());
        }
    }

    /// Stores the outcome, and returns the run if its log cannot be read.
    async fn anchor_and_record(&self, run: RunId) -> Result<Option<RunId>, AnchoringError> {
        let outcome = self.anchor(&run).await;
        let pending = |error: &AnchoringError| Anchor::Pending { error: Some(error.to_string()) };
        self.store.set_anchor(&run, &outcome.as_ref().map_or_else(pending, Anchor::clone)).await?;
        match outcome {
            Ok(_) => Ok(None),
            Err(AnchoringError::Store(error)) if error.is_unreadable_run() => {
                tracing::error!(%error, "a run cannot be anchored");
                Ok(Some(run))
            }
            Err(error) => Err(error),
        }
    }

    async fn anchor(&self, run: &RunId) -> Result<Anchor, AnchoringError> {
        // An anchor cannot be taken back, so the signed log must show that the run ended; the listing is not enough.
        let state = match self.recent.get(run) {
            Some(state) => Some(state),
            None => self.store.load(run).await?.map(Arc::new),
        };
        let unended = || StoreError::damaged(run, "it is listed as ended, and its log is not");
        let state = state.filter(|state| state.status().has_ended()).ok_or_else(unended)?;
        let Anchoring { bucket, retention } = &self.anchoring;
        let note = self.store.keys().current().signer().sign(&state.checkpoint());
        let locked_until = bucket.anchor(run, &note, *retention).await?;
        tracing::info!(%run, %locked_until, "run anchored");
        Ok(Anchor::Anchored { url: bucket.url().to_owned(), locked_until })
    }
}

impl Duty for AnchorDuty {
    fn wakes_on(&self) -> Wakeup {
        Wakeup::RunEnded
    }

    fn sweep(&self) -> BoxFuture<'_, SweepResult> {
        async {
            let mut unreadable = self.unreadable.lock().await;
            let swept = self.anchor_all(&mut unreadable).await;
            self.gauges.anchors_failing.store(swept.is_err() || !unreadable.is_empty(), Ordering::Relaxed);
            swept?;
            Ok(Remaining::Nothing)
        }
        .boxed()
    }

    fn failure_message(&self) -> &'static str {
        "runs are not anchored yet"
    }

    fn exit_warning(&self) -> &'static str {
        "runs are not anchored yet; `baton status` says why, and the next run or `baton serve` tries again"
    }
}
