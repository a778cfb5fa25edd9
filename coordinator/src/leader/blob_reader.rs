//! Reads what the engine needs from the blob store, away from its task.
//!
//! Each read waits for a store that is down. It ends with the term, and the next term reads again.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable as _};
use baton_backends::Blobs;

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
        let text = bytes::Bytes::from(text);
        let store = (|| self.blobs.put_bytes(text.clone()))
            .retry(BACKOFF)
            .notify(|error, _| tracing::warn!(%run, %error, "cannot store a node's results; trying on"));
        if let Ok(results) = store.await {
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
