//! Seals all that a node left in its sandbox.

use std::collections::BTreeMap;

use baton_backends::BlobWriter;
use baton_proto::{Blob, File, RelPath, Tree};
use baton_trees::git::{Paths, path};
use tokio::io::AsyncReadExt;

use super::{Error, Secrets, Workspace};
use crate::sandbox::{FileReader, Reading, Sandbox};

/// Every blob named here is in the store.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Captured {
    pub tree: Tree,
    /// From the task's start tree to `tree`, over all rounds.
    pub patch: Blob,
    /// The paths that the patch adds, changes or deletes, in order.
    pub changed: Vec<Vec<u8>>,
    pub outputs: BTreeMap<RelPath, File>,
    pub kept: Option<Blob>,
}

impl Workspace {
    /// Call it once the commands have ended. It reads only the files, never `.git`.
    #[tracing::instrument(skip_all)]
    pub async fn capture(&self, sandbox: &Sandbox, secrets: &Secrets) -> Result<Captured, Error> {
        // Boxed, because a future that may call the S3 client is large.
        let sealed = async {
            let change = Box::pin(self.change(sandbox, secrets)).await?;
            let outputs = Box::pin(self.seal_outputs(sandbox, secrets)).await?;
            let kept = Box::pin(self.seal_kept(sandbox, secrets)).await?;
            let (tree, patch, changed) = Box::pin(change.store(&self.blobs)).await?;
            let forbidden = |at: &&Vec<u8>| self.writes.as_ref().is_some_and(|writes| !writes.allows(at));
            let paths: Paths = changed.iter().filter(forbidden).collect();
            let captured = Captured { tree, patch, changed, outputs, kept };
            if paths.is_empty() { Ok(captured) } else { Err(Error::OutsideWrites { paths, captured: captured.into() }) }
        };
        // Errors quote names that the node chose, and they are sealed too.
        sealed.await.map_err(|error: Error| match secrets.find(error.to_string().as_bytes()) {
            Some(name) if !matches!(error, Error::Secret { .. }) => secrets.leak(name, "a path"),
            _ => error,
        })
    }
}

/// The next file of `reading`, which a listing gave as `size` bytes. Limits were judged by that size.
pub(super) async fn next_file(reading: &mut Reading, size: u64) -> Result<FileReader<'_>, Error> {
    let file = reading.next().await?.ok_or_else(|| Error::lost(std::io::ErrorKind::UnexpectedEof.into()))?;
    if file.size != size {
        return Err(Error::unsealable(format!("{} changed while it was being sealed", path::show(&file.path))));
    }
    Ok(file)
}

/// Streams the next file of `reading` into `writer`, stopping short of the chunk in which a secret ends.
pub(super) async fn store(
    reading: &mut Reading,
    size: u64,
    writer: &mut BlobWriter,
    secrets: &Secrets,
    role: &str,
    buffer: &mut [u8],
) -> Result<(), Error> {
    let (mut file, mut scan) = (next_file(reading, size).await?, secrets.scan());
    loop {
        let count = file.read(buffer).await.map_err(Error::lost)?;
        if count == 0 {
            return Ok(());
        }
        if let Some(name) = scan.feed(&buffer[..count]) {
            return Err(secrets.leak(name, &format!("{role} {}", path::show(&file.path))));
        }
        writer.write(&buffer[..count]).await?;
    }
}
