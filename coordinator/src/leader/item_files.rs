//! Reads the file that lists a `for_each`'s items, away from the engine's task.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable as _};
use baton_backends::{BlobError, Blobs};
use baton_proto::items;

use super::handle::LeaderHandle;
use crate::engine::ItemFile;

const BACKOFF: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_secs(2)).without_max_times();

#[derive(Clone)]
pub struct ItemReader {
    blobs: Blobs,
    leader: LeaderHandle,
}

impl ItemReader {
    pub fn new(blobs: &Blobs, leader: &LeaderHandle) -> Self {
        Self { blobs: blobs.clone(), leader: leader.clone() }
    }

    /// Waits for a blob store that is down. The task ends with the term, and the next term reads the file again.
    pub(super) async fn read(self, ItemFile { run, node, blob, version }: ItemFile) {
        let items = if blob.size > items::LARGEST_FILE {
            Err(format!("it has more than {} MiB", items::LARGEST_FILE >> 20))
        } else {
            let read = (|| self.blobs.get_bytes(blob))
                .retry(BACKOFF)
                .when(|error| !matches!(error, BlobError::Missing(_) | BlobError::Corrupt { .. }))
                .notify(|error, _| tracing::warn!(%run, %error, "cannot read a list of items; trying on"));
            match read.await {
                Ok(bytes) => items::parse(version, &bytes).map_err(|error| error.to_string()),
                Err(error) => Err(error.to_string()),
            }
        };
        let _ = self.leader.call(move |term| term.engine.expand(&run, node, Some(blob), items)).await;
    }
}
