//! Uploads blobs to S3, in parts if they are large.
//!
//! An object's key is its digest, so streamed content waits in a local file until that is known. Uploading to a
//! scratch key instead would need a second copy on the server, and could not skip content that is there already.

use std::io::{self, Seek};

use baton_proto::{Blob, Nonce};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use tempfile::{NamedTempFile, TempPath};
use tokio::io::AsyncReadExt;

use super::{error::BlobError, s3::S3, s3_api::Bucket};

/// Parts grow beyond this for a blob over 78 GiB, which would need more than `MAX_PARTS`.
const PART: u64 = 8 << 20;
const MAX_PARTS: u64 = 10_000;
/// Each is held in memory, so this bounds the memory of one upload.
const PARTS_AT_ONCE: usize = 3;

impl S3 {
    /// The file has no name, so it goes with the process however that ends.
    pub fn draft(&self) -> Result<NamedTempFile, BlobError> {
        let file = tempfile::tempfile_in(&self.spool).map_err(BlobError::at(&self.spool))?;
        let mut shown = TempPath::try_from_path(&self.spool).map_err(BlobError::at(&self.spool))?;
        shown.disable_cleanup(true);
        Ok(NamedTempFile::from_parts(file, shown))
    }

    pub async fn store_bytes(&self, blob: Blob, bytes: Bytes) -> Result<(), BlobError> {
        if self.keep_sound(blob.digest).await? == Some(blob.size) {
            return Ok(());
        }
        if blob.size <= PART {
            return self.write(blob, bytes).await;
        }
        let parts = part_ranges(blob.size).map(|part| Ok(bytes.slice(part.start as usize..part.end as usize)));
        self.write_parts(blob, stream::iter(parts.collect::<Vec<_>>())).await
    }

    pub async fn store_draft(&self, blob: Blob, draft: NamedTempFile) -> Result<(), BlobError> {
        if self.keep_sound(blob.digest).await? == Some(blob.size) {
            return Ok(());
        }
        let mut file = draft.into_file();
        file.rewind().map_err(BlobError::at(&self.spool))?;
        let mut file = tokio::fs::File::from_std(file);
        if blob.size <= PART {
            let bytes = read_part(&mut file, blob.size).await.map_err(BlobError::at(&self.spool))?;
            return self.write(blob, bytes).await;
        }
        let parts = stream::try_unfold((file, part_ranges(blob.size)), move |(mut file, mut ranges)| async move {
            let Some(range) = ranges.next() else { return Ok(None) };
            let part = read_part(&mut file, range.end - range.start).await.map_err(BlobError::at(&self.spool))?;
            Ok(Some((part, (file, ranges))))
        });
        self.write_parts(blob, parts.boxed()).await
    }

    pub async fn write(&self, blob: Blob, bytes: Bytes) -> Result<(), BlobError> {
        self.bucket.put(&self.key(blob.digest), bytes, Some(blob.digest)).await.map_err(|error| self.failure(error))
    }

    /// Writes a mark with random content, so that each mark has its own ETag.
    pub(super) async fn mark(&self, key: &str) -> Result<(), BlobError> {
        self.bucket.put(key, Nonce(crate::random()).hex().into(), None).await.map_err(|error| self.failure(error))
    }

    #[tracing::instrument(level = "debug", skip_all, fields(digest = %blob.digest, size = blob.size))]
    async fn write_parts(
        &self,
        blob: Blob,
        parts: impl Stream<Item = Result<Bytes, BlobError>> + Send + Unpin,
    ) -> Result<(), BlobError> {
        let key = self.key(blob.digest);
        let id = self.bucket.start_upload(&key, blob.digest).await.map_err(|error| self.failure(error))?;
        let id = id.ok_or_else(|| BlobError::Unusable(format!("{} gave an upload no id", self.url())))?;
        let upload = Upload { bucket: self.bucket.clone(), key, id };
        let mut abort = AbortOnDrop(Some(upload.clone()));
        let sent = self.send_parts(&upload, parts).await;
        if let Some(upload) = abort.0.take().filter(|_| sent.is_err()) {
            upload.abort().await;
        }
        sent
    }

    async fn send_parts(
        &self,
        upload: &Upload,
        mut parts: impl Stream<Item = Result<Bytes, BlobError>> + Send + Unpin,
    ) -> Result<(), BlobError> {
        let mut sending = tokio::task::JoinSet::new();
        let mut sent = Vec::new();
        let mut number = 0;
        let mut more = true;
        while more || !sending.is_empty() {
            if more && sending.len() < PARTS_AT_ONCE {
                let Some(bytes) = parts.try_next().await? else {
                    more = false;
                    continue;
                };
                number += 1;
                let Upload { bucket, key, id } = upload.clone();
                sending.spawn(async move { (number, bucket.upload_part(&key, &id, number, bytes).await) });
            } else if let Some(done) = sending.join_next().await {
                let (number, answer) = done.map_err(|error| BlobError::Unreachable(error.to_string()))?;
                sent.push((number, answer.map_err(|error| self.failure(error))?));
            }
        }
        sent.sort_by_key(|(number, _)| *number);
        self.bucket.complete_upload(&upload.key, &upload.id, &sent).await.map_err(|error| self.failure(error))
    }
}

#[derive(Clone)]
struct Upload {
    bucket: Bucket,
    key: String,
    id: String,
}

impl Upload {
    async fn abort(self) {
        if let Err(error) = self.bucket.abort_upload(&self.key, &self.id).await {
            tracing::warn!(%error, "cannot abort an unfinished upload");
        }
    }
}

/// Aborts an upload whose future was dropped, since its parts would be kept and billed for ever.
struct AbortOnDrop(Option<Upload>);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        // Nobody is left to await this; the client's timeouts end it.
        if let (Some(upload), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(upload.abort());
        }
    }
}

fn part_ranges(size: u64) -> std::vec::IntoIter<std::ops::Range<u64>> {
    let part = PART.max(size.div_ceil(MAX_PARTS));
    let ranges: Vec<_> = (0..size.div_ceil(part)).map(|index| index * part..size.min((index + 1) * part)).collect();
    ranges.into_iter()
}

async fn read_part(file: &mut tokio::fs::File, size: u64) -> io::Result<Bytes> {
    let mut part = vec![0; size as usize];
    file.read_exact(&mut part).await?;
    Ok(part.into())
}
