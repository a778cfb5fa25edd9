//! The blobs inside a bundle, read where they lie in its file.

use std::{
    collections::HashMap,
    fs::File,
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use baton_proto::Digest;
use futures::{StreamExt, stream};

use super::{
    error::BlobError,
    file_io::{Chunks, FILE_CHUNK, off_thread},
};

/// Where each blob's bytes are in the file.
pub(crate) type BlobRanges = HashMap<Digest, Range<u64>>;

pub(super) struct Archive {
    file: Arc<(File, PathBuf)>,
    ranges: BlobRanges,
}

impl Archive {
    /// `path` names the file in errors.
    pub fn new(file: File, path: PathBuf, ranges: BlobRanges) -> Self {
        Self { file: Arc::new((file, path)), ranges }
    }

    pub fn path(&self) -> &Path {
        &self.file.1
    }

    pub fn size(&self, digest: Digest) -> Option<u64> {
        self.ranges.get(&digest).map(|range| range.end - range.start)
    }

    pub fn read(&self, digest: Digest) -> Result<(u64, Chunks), BlobError> {
        let Range { start, end } = *self.ranges.get(&digest).ok_or(BlobError::Missing(digest))?;
        let file = self.file.clone();
        let chunks = stream::iter((start..end).step_by(FILE_CHUNK)).then(move |offset| {
            let file = file.clone();
            off_thread(move || {
                let mut chunk = vec![0; (end - offset).min(FILE_CHUNK as u64) as usize];
                file.0.read_exact_at(&mut chunk, offset).map_err(BlobError::at(&file.1))?;
                Ok(chunk.into())
            })
        });
        Ok((end - start, chunks.boxed()))
    }

    /// The error for all but a read.
    pub fn read_only(&self) -> BlobError {
        BlobError::Unusable(format!("{} is a bundle, which can only be read", self.path().display()))
    }
}
