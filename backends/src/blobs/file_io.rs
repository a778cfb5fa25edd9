//! Reads and writes files without blocking the runtime.

use std::path::PathBuf;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};

use super::error::BlobError;

pub(super) const FILE_CHUNK: usize = 256 << 10;

pub(super) type Chunks = BoxStream<'static, Result<Bytes, BlobError>>;

pub(super) fn file_chunks(file: tokio::fs::File, path: PathBuf) -> Chunks {
    tokio_util::io::ReaderStream::with_capacity(file, FILE_CHUNK)
        .map_err(move |cause| BlobError::at(&path)(cause))
        .boxed()
}

/// Runs file work where it cannot hold up the runtime.
pub(super) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, BlobError> + Send + 'static,
) -> Result<T, BlobError> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|error| BlobError::Unusable(format!("its file work was interrupted: {error}")))?
}
