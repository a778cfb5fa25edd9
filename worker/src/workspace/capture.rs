//! Seals all that a node left in its sandbox.

use baton_trees::git::Paths;

use super::{Captured, Error, Secrets, Workspace};
use crate::sandbox::Sandbox;

impl Workspace {
    /// Seals the sandbox's files, once its commands have ended. It never reads `.git`.
    #[tracing::instrument(skip_all)]
    pub async fn capture(&self, sandbox: &Sandbox, secrets: &Secrets) -> Result<Captured, Error> {
        // These futures are boxed, because one that may call the S3 client is large.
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
