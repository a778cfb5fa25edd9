//! Takes a blob in pieces, and stores it once its digest is known.

use std::{io::Write, sync::Arc};

use baton_proto::{Blob, Digest, Hasher};
use tempfile::NamedTempFile;

use super::{backend::BlobBackend, error::BlobError, file_io::off_thread};

/// Content past this size waits in a draft file.
const BUFFER: usize = 1 << 20;

/// A blob being written. Nothing is visible before [`Self::finish`], and dropping it leaves nothing behind.
pub struct BlobWriter {
    backend: Arc<BlobBackend>,
    expected: Option<Digest>,
    /// Absent while a write is under way, so that one which failed or was cancelled cannot be finished.
    content: Option<PendingContent>,
}

#[derive(Default)]
struct PendingContent {
    buffer: Vec<u8>,
    /// Has hashed the draft, but not the buffer.
    hasher: Hasher,
    draft: Option<NamedTempFile>,
}

impl BlobWriter {
    pub(super) fn new(backend: Arc<BlobBackend>, expected: Option<Digest>) -> Self {
        Self { backend, expected, content: Some(PendingContent::default()) }
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), BlobError> {
        let mut content = self.content.take().ok_or_else(broken)?;
        for piece in bytes.chunks(BUFFER) {
            if content.buffer.len() + piece.len() > BUFFER {
                content = content.spill(self.backend.clone()).await?;
            }
            content.buffer.extend_from_slice(piece);
        }
        self.content = Some(content);
        Ok(())
    }

    /// Stores the blob durably.
    pub async fn finish(self) -> Result<Blob, BlobError> {
        let mut content = self.content.ok_or_else(broken)?;
        if content.draft.is_some() {
            content = content.spill(self.backend.clone()).await?;
        }
        content.hasher.update(&content.buffer);
        let blob = content.hasher.finish();
        if let Some(expected) = self.expected.filter(|expected| *expected != blob.digest) {
            return Err(BlobError::Mismatch { expected, found: blob.digest });
        }
        match content.draft {
            Some(draft) => self.backend.store_draft(blob, draft).await?,
            None => self.backend.store_bytes(blob, content.buffer.into()).await?,
        }
        Ok(blob)
    }
}

impl PendingContent {
    async fn spill(mut self, backend: Arc<BlobBackend>) -> Result<Self, BlobError> {
        off_thread(move || {
            let mut draft = self.draft.take().map_or_else(|| backend.draft(), Ok)?;
            draft.as_file_mut().write_all(&self.buffer).map_err(BlobError::at(draft.path()))?;
            self.hasher.update(&self.buffer);
            self.buffer.clear();
            Ok(Self { draft: Some(draft), ..self })
        })
        .await
    }
}

fn broken() -> BlobError {
    BlobError::Unusable("an earlier write to this blob failed or was interrupted".into())
}
