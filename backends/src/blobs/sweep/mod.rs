//! Removes blobs that have not been used lately, while others store and keep them.
//!
//! A blob is *used* when it is stored or kept. Both stores promise that a blob which was there when a put or a keep
//! returned is removed by no sweep whose horizon came before that call.

mod directory;
mod outcome;
mod s3;

use std::time::Duration;

use baton_proto::{Blob, Digest, Time};
use futures::{
    StreamExt as _, TryStreamExt as _,
    future::ready,
    stream::{self, BoxStream},
};

pub use self::outcome::{SweepMode, Swept};
use super::{
    backend::BlobBackend,
    error::BlobError,
    store::{Blobs, PROBE, is_empty},
};

/// A sweep spares what was used this long before its horizon. It covers `s3::FRESH`, and twice the 15 minutes by which
/// S3 lets a client's clock differ from its own.
pub const SWEEP_GRACE: Duration = Duration::from_secs(3600);
/// How many blobs are removed together. A put may have to wait for one such batch.
const BATCH: usize = 64;

impl Blobs {
    /// Like [`Self::size`], and it counts as a use of the blob.
    pub async fn keep(&self, digest: Digest) -> Result<Option<u64>, BlobError> {
        match &*self.0 {
            _ if is_empty(digest) => Ok(Some(0)),
            BlobBackend::Directory(directory) => directory.keep(digest).await,
            BlobBackend::S3(s3) => s3.keep(digest).await,
            BlobBackend::Archive(archive) => Err(archive.read_only()),
        }
    }

    /// Like [`Self::keep`], but `None` also for a copy that storing the blob again should replace. A file is read to find
    /// that out; an S3 object is not.
    pub async fn keep_sound(&self, digest: Digest) -> Result<Option<u64>, BlobError> {
        if let BlobBackend::S3(s3) = &*self.0
            && !is_empty(digest)
        {
            return s3.keep_sound(digest).await;
        }
        let size = self.keep(digest).await?;
        Ok(if self.reads_whole(digest).await? { size } else { None })
    }

    /// Like [`Self::keep_sound`], but an S3 object that Baton has not marked as sound, as from a backup, is read.
    pub async fn is_sound(&self, blob: Blob) -> Result<bool, BlobError> {
        let is_known_sound = self.keep_sound(blob.digest).await? == Some(blob.size);
        Ok(is_known_sound || matches!(*self.0, BlobBackend::S3(_)) && self.reads_whole(blob.digest).await?)
    }

    async fn reads_whole(&self, digest: Digest) -> Result<bool, BlobError> {
        match async { self.reader_by_digest(digest).await?.try_for_each(|_| ready(Ok(()))).await }.await {
            Ok(()) => Ok(true),
            Err(BlobError::Missing(_) | BlobError::Corrupt { .. } | BlobError::Io { .. }) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Whether [`Self::list`] is allowed, and a missing blob can be told from one that may not be read.
    pub async fn may_list(&self) -> Result<bool, BlobError> {
        match &*self.0 {
            BlobBackend::Directory(_) => Ok(true),
            BlobBackend::S3(s3) => s3.may_list().await,
            BlobBackend::Archive(_) => Ok(false),
        }
    }

    /// Every blob but the one that [`Self::probe`] writes. Whatever is not named as a blob of this store is left out.
    pub fn list(&self) -> BoxStream<'_, Result<Blob, BlobError>> {
        let pages = match &*self.0 {
            BlobBackend::Directory(directory) => directory.pages(),
            BlobBackend::S3(s3) => s3.pages(),
            BlobBackend::Archive(archive) => return stream::iter([Err(archive.read_only())]).boxed(),
        };
        let probe = Digest::of(PROBE);
        let blobs = pages.map_ok(|page| stream::iter(page.into_iter().map(Ok))).try_flatten();
        blobs.try_filter(move |blob: &Blob| ready(blob.digest != probe)).boxed()
    }

    /// Removes those of `blobs` that were last used over an hour before `horizon`. Run one sweep at a time.
    pub async fn sweep(&self, blobs: &[Blob], horizon: Time, mode: SweepMode) -> Result<Swept, BlobError> {
        let mut swept = Swept::default();
        let before = horizon.before(SWEEP_GRACE);
        for batch in blobs.chunks(BATCH) {
            let results = match &*self.0 {
                BlobBackend::Directory(directory) => directory.sweep(batch.to_vec(), before, mode).await?,
                BlobBackend::S3(s3) => s3.sweep(batch.to_vec(), before, mode).await?,
                BlobBackend::Archive(archive) => return Err(archive.read_only()),
            };
            batch.iter().zip(results).for_each(|(blob, removal)| swept.count(*blob, removal));
        }
        Ok(swept)
    }
}
