//! Sweeping a bucket, which can neither change an object's time nor delete it only if that is old.
//!
//! So each side leaves a mark and then looks for the other's. A user of an old blob writes `gc/used/HEX`, waits out any
//! `gc/sweeping`, and only then looks whether the blob is there. A sweep writes `gc/sweeping`, and only then looks for
//! `gc/used/HEX`. As S3 reads what was last written, at least one of them sees the other.

use std::time::Duration;

use baton_proto::{Blob, Digest, Time};
use futures::{
    StreamExt as _, TryStreamExt as _,
    stream::{self, BoxStream},
};
use tokio::time::{Instant, sleep, timeout};

use super::outcome::{Removal, SweepMode};
use crate::{
    blobs::{
        error::BlobError,
        s3::S3,
        s3_lookup::{Lookup, ObjectHead},
    },
    now,
};

/// A blob that was uploaded this lately needs no mark.
const FRESH: Duration = Duration::from_secs(600);
/// A sweep sends nothing once its batch has taken this long.
const BATCH_TIMEOUT: Duration = Duration::from_secs(60);
/// A sweep's mark of this age is from one that died, and its last delete has had time to arrive.
const ABANDONED_AFTER: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(200);
const CONCURRENT_REMOVALS: usize = 8;

impl S3 {
    fn used_key(&self, digest: Digest) -> String {
        self.mark_key(&format!("used/{}", digest.hex()))
    }

    fn sweeping_key(&self) -> String {
        self.mark_key("sweeping")
    }

    /// Notes a use of the blob.
    pub(in crate::blobs) async fn touch(&self, digest: Digest) -> Result<Option<ObjectHead>, BlobError> {
        let key = self.key(digest);
        let used = self.used_key(digest);
        let found = self.look_up(&key).await?.found();
        if found.as_ref().is_none_or(|blob| now().since(blob.written) < FRESH) {
            return Ok(found);
        }
        self.mark(&used).await?;
        self.wait_for_batch(Some(&used)).await?;
        Ok(self.look_up(&key).await?.found())
    }

    pub(super) async fn keep(&self, digest: Digest) -> Result<Option<u64>, BlobError> {
        match self.touch(digest).await? {
            // `size` tells a missing blob from a missing bucket.
            None => self.size(digest).await,
            Some(blob) => Ok(Some(blob.size)),
        }
    }

    /// Waits for the batch that is under way, and for no later one. `clock` is a mark that was written just now.
    async fn wait_for_batch(&self, clock: Option<&str>) -> Result<(), BlobError> {
        let key = self.sweeping_key();
        let batch = match (self.look_up(&key).await?, clock) {
            // If the other mark can be read, then this one is only missing.
            (Lookup::Denied(_), Some(clock)) => return self.head_object(clock).await.map(drop),
            (batch, _) => batch.certain()?,
        };
        let Some(batch) = batch else { return Ok(()) };
        let mut age = Duration::ZERO;
        if let Some(clock) = clock {
            age = self.head_object(clock).await?.map_or(age, |clock| clock.written.since(batch.written));
        }
        let end = Instant::now() + ABANDONED_AFTER.saturating_sub(age);
        while Instant::now() < end && self.look_up(&key).await?.found().is_some_and(|latest| latest.tag == batch.tag) {
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    pub(super) fn pages(&self) -> BoxStream<'_, Result<Vec<Blob>, BlobError>> {
        // The state is `None` after the last page, and `Some(None)` before the first.
        let pages = stream::try_unfold(Some(None), move |after: Option<Option<String>>| async move {
            let Some(after) = after else { return Ok(None) };
            let (blobs, next) = self.page(after.as_deref()).await?;
            Ok(Some((blobs, next.map(Some))))
        });
        pages.boxed()
    }

    /// A page of blobs, and what asks for the next.
    async fn page(&self, after: Option<&str>) -> Result<(Vec<Blob>, Option<String>), BlobError> {
        let folder = format!("{}sha256/", self.prefix);
        let page = self.bucket.list_folder(&folder, after).await.map_err(|error| self.failure(error))?;
        if after.is_some() && page.next.as_deref() == after {
            return Err(BlobError::Unusable(format!("{} does not list its objects to the end", self.url())));
        }
        let blobs = page.objects.iter().filter_map(|(key, size)| {
            let digest = Digest::from_hex(key.strip_prefix(&folder)?).ok()?;
            Some(self.length(*size).map(|size| Blob { digest, size }))
        });
        Ok((blobs.collect::<Result<_, _>>()?, page.next))
    }

    /// After a failure the mark stays, since a delete may still be on its way.
    pub(super) async fn sweep(
        &self,
        blobs: Vec<Blob>,
        before: Time,
        mode: SweepMode,
    ) -> Result<Vec<Removal>, BlobError> {
        let removals =
            stream::iter(blobs).map(|blob| self.remove(blob.digest, before, mode)).buffered(CONCURRENT_REMOVALS);
        if mode == SweepMode::DryRun {
            return removals.try_collect().await;
        }
        // A new mark would tell those who wait for an interrupted batch that it is over.
        self.wait_for_batch(None).await?;
        let key = self.sweeping_key();
        let batch = async {
            self.mark(&key).await?;
            removals.try_collect().await
        };
        let late = |_| BlobError::Unreachable(format!("{} took over {BATCH_TIMEOUT:?} to delete", self.url()));
        let results = timeout(BATCH_TIMEOUT, batch).await.map_err(late)??;
        self.delete(&key).await?;
        Ok(results)
    }

    async fn remove(&self, digest: Digest, before: Time, mode: SweepMode) -> Result<Removal, BlobError> {
        let key = self.key(digest);
        let used = self.used_key(digest);
        let Some(blob) = self.head_object(&key).await? else { return Ok(Removal::Absent) };
        let mark = self.head_object(&used).await?;
        if mark.iter().chain([&blob]).any(|object| object.written >= before) {
            return Ok(Removal::Spared);
        } else if mode == SweepMode::DryRun {
            return Ok(Removal::Removed { versioned: false });
        }
        let versioned = self.delete(&key).await?;
        if mark.is_some() {
            self.delete(&used).await?;
        }
        let suspect = self.suspect_key(digest);
        if self.head_object(&suspect).await?.is_some() {
            self.delete(&suspect).await?;
        }
        Ok(Removal::Removed { versioned })
    }

    /// A denial is an error here: a sweep that took it for a missing mark would remove a blob in use.
    async fn head_object(&self, key: &str) -> Result<Option<ObjectHead>, BlobError> {
        self.look_up(key).await?.certain()
    }

    /// Deletes without naming a version, so a bucket that keeps versions only hides the object. Returns whether the bucket did that.
    async fn delete(&self, key: &str) -> Result<bool, BlobError> {
        // A second try could hit a copy that was uploaded after the first had worked.
        self.bucket.delete_once(key).await.map_err(|error| self.failure(error))
    }
}
