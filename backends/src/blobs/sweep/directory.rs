//! Sweeping a directory. A file's time is its last use, and a lock keeps a use from coming between a sweep's reading of
//! that time and its removal of the file.

use std::fs::{self, File};

use baton_proto::{Blob, Digest, Time};
use futures::{
    StreamExt as _,
    stream::{self, BoxStream},
};

use super::outcome::{Removal, SweepMode};
use crate::blobs::{
    directory::{Directory, found},
    error::BlobError,
    file_io::off_thread,
};

impl Directory {
    pub(super) async fn keep(&self, digest: Digest) -> Result<Option<u64>, BlobError> {
        let this = self.clone();
        off_thread(move || this.touch(digest)).await
    }

    pub(super) fn pages(&self) -> BoxStream<'_, Result<Vec<Blob>, BlobError>> {
        let page = |first| {
            let this = self.clone();
            off_thread(move || this.page(first))
        };
        stream::iter(0..=u8::MAX).then(page).boxed()
    }

    /// The blobs whose digest has this first byte.
    fn page(&self, first: u8) -> Result<Vec<Blob>, BlobError> {
        let (folder, mut blobs) = (self.folder(Digest([first; 32])), Vec::new());
        for entry in found(fs::read_dir(&folder), &folder)?.into_iter().flatten() {
            let entry = entry.map_err(BlobError::at(&folder))?;
            if let Some(digest) = entry
                .file_name()
                .to_str()
                .and_then(|hex| Digest::from_hex(hex).ok())
                .filter(|digest| digest.0[0] == first)
                && let Some(metadata) = found(entry.metadata(), &entry.path())?.filter(fs::Metadata::is_file)
            {
                blobs.push(Blob { digest, size: metadata.len() });
            }
        }
        Ok(blobs)
    }

    pub(super) async fn sweep(
        &self,
        blobs: Vec<Blob>,
        before: Time,
        mode: SweepMode,
    ) -> Result<Vec<Removal>, BlobError> {
        let this = self.clone();
        off_thread(move || blobs.iter().map(|blob| this.remove(blob.digest, before, mode)).collect()).await
    }

    fn remove(&self, digest: Digest, before: Time, mode: SweepMode) -> Result<Removal, BlobError> {
        let path = self.path(digest);
        let _held = self.lock(File::try_lock)?;
        match found(fs::metadata(&path).and_then(|metadata| metadata.modified()), &path)? {
            None => Ok(Removal::Absent),
            Some(used) if Time::from(used) >= before => Ok(Removal::Spared),
            Some(_) if mode == SweepMode::DryRun => Ok(Removal::Removed { versioned: false }),
            Some(_) => {
                fs::remove_file(&path).map(|()| Removal::Removed { versioned: false }).map_err(BlobError::at(&path))
            }
        }
    }
}
