//! Reads what the engine needs from the blob store, away from its task.
//!
//! Each read waits for a store that is down. It ends with the term, and the next term reads again.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable as _};
use baton_backends::{BlobError, Blobs};
use baton_proto::{Blob, RunId};
use bytes::Bytes;

use super::{handle::LeaderHandle, item_lists};
use crate::{
    engine::{ItemFile, MarkLookup, Tally},
    write_marks::{WriteMarks, Writers},
};

pub(super) const BACKOFF: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_secs(2)).without_max_times();

#[derive(Clone)]
pub struct BlobReader {
    blobs: Blobs,
    leader: LeaderHandle,
}

impl BlobReader {
    pub fn new(blobs: &Blobs, leader: &LeaderHandle) -> Self {
        Self { blobs: blobs.clone(), leader: leader.clone() }
    }

    pub(super) async fn read_marks(self, lookup: MarkLookup) {
        let marks = WriteMarks::new(&self.blobs);
        let run = &lookup.run;
        let find = (|| marks.find(run, lookup.intents.clone(), Writers::RunOrReruns))
            .retry(BACKOFF)
            .notify(|error, _| tracing::warn!(%run, %error, "cannot tell which writes have begun; trying on"));
        if let Ok(marked) = find.await {
            let _ = self.leader.call(move |term| term.engine.on_marks_read(lookup, marked)).await;
        }
    }

    pub(super) async fn store_tally(self, Tally { run, node, text }: Tally) {
        if let Ok(results) = put_patiently(&self.blobs, &run, "a node's results", text.into()).await {
            let _ = self.leader.call(move |term| term.engine.on_tally_stored(&run, node, results)).await;
        }
    }

    pub(super) async fn read_items(self, file: ItemFile) {
        let (run, node) = (file.run.clone(), file.node);
        let from = file.inline.is_none().then_some(file.blob);
        let list = item_lists::expand(&self.blobs, file).await;
        let _ = self.leader.call(move |term| term.engine.expand(&run, node, from, list)).await;
    }
}

/// Fails only for a blob that is missing or corrupt. `what` names it in the log.
pub(super) async fn get_patiently(blobs: &Blobs, run: &RunId, what: &str, blob: Blob) -> Result<Bytes, BlobError> {
    (|| blobs.get_bytes(blob))
        .retry(BACKOFF)
        .when(|error| !matches!(error, BlobError::Missing(_) | BlobError::Corrupt { .. }))
        .notify(|error, _| tracing::warn!(%run, %error, "cannot read {what}; trying on"))
        .await
}

pub(super) async fn put_patiently(blobs: &Blobs, run: &RunId, what: &str, content: Bytes) -> Result<Blob, BlobError> {
    (|| blobs.put_bytes(content.clone()))
        .retry(BACKOFF)
        .notify(|error, _| tracing::warn!(%run, %error, "cannot store {what}; trying on"))
        .await
}
