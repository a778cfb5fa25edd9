//! Reads the list of a `for_each`, and stores what its instances get of their records.

use std::collections::HashMap;

use baton_backends::{BlobError, Blobs};
use baton_proto::{
    RunId,
    items::{self, BadItems},
    records::Expansion,
};
use bytes::Bytes;
use futures::{StreamExt as _, TryStreamExt as _, stream};

use super::blob_reader::{get_patiently, put_patiently};
use crate::engine::ItemFile;

const STORED_AT_ONCE: usize = 16;

#[derive(Debug, thiserror::Error)]
pub(super) enum Unusable {
    #[error(transparent)]
    Items(#[from] BadItems),
    #[error(transparent)]
    Store(#[from] BlobError),
    #[error("reading it failed: {0}")]
    Reader(#[from] tokio::task::JoinError),
}

/// Returns once every blob that the expansion names is stored. A bad list stores none.
pub(super) async fn expand(blobs: &Blobs, file: ItemFile) -> Result<Expansion, Unusable> {
    let ItemFile { run, blob, inline, records, version, .. } = file;
    items::check_size(records.as_ref(), blob.size)?;
    let bytes = match inline {
        Some(text) => Bytes::from(text),
        None => get_patiently(blobs, &run, "a list of items", blob).await?,
    };
    let read = tokio::task::spawn_blocking(move || {
        let mut contents = HashMap::new();
        let expansion = items::read(version, records.as_ref(), &bytes, |blob, content| {
            contents.insert(blob.digest, Bytes::from(content));
        });
        expansion.map(|expansion| (expansion, contents.into_values().collect::<Vec<_>>()))
    });
    let (expansion, contents) = read.await??;
    let stores = stream::iter(contents).map(Ok);
    stores.try_for_each_concurrent(STORED_AT_ONCE, |content| store(blobs, &run, content)).await?;
    Ok(expansion)
}

async fn store(blobs: &Blobs, run: &RunId, content: Bytes) -> Result<(), BlobError> {
    put_patiently(blobs, run, "a record", content).await.map(drop)
}

#[cfg(test)]
mod tests {
    use std::{fs, pin::pin, time::Duration};

    use super::*;

    #[tokio::test]
    async fn storing_a_record_waits_for_a_store_that_is_down() {
        let folder = tempfile::tempdir().unwrap();
        let [root, away] = ["blobs", "away"].map(|name| folder.path().join(name));
        let blobs = Blobs::directory(root.clone()).await.unwrap();
        fs::rename(&root, &away).unwrap();
        fs::write(&root, "").unwrap();
        let (run, record) = ("r".parse().unwrap(), Bytes::from("{}"));
        assert!(blobs.put_bytes(record.clone()).await.is_err());

        let mut storing = pin!(store(&blobs, &run, record.clone()));
        assert!(tokio::time::timeout(Duration::from_millis(200), &mut storing).await.is_err());
        fs::remove_file(&root).unwrap();
        fs::rename(&away, &root).unwrap();
        storing.await.unwrap();
        assert_eq!(blobs.get_bytes(baton_proto::Blob::of(&record)).await.unwrap(), record);
    }
}
