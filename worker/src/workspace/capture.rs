//! Seals what a node left in its sandbox: all of it, or one part. Its commands must have ended.

use std::collections::BTreeMap;

use baton_proto::{Blob, File, RelPath};
use baton_trees::git::Paths;

use super::{
    Captured, Error, Secrets, Workspace,
    allowance::{Allowance, within},
    change::TreeChange,
    kept::AbsentPath,
};
use crate::sandbox::Sandbox;

// The futures here are boxed, because one that may call the S3 client is large.
impl Workspace {
    #[tracing::instrument(skip_all)]
    pub async fn capture(&self, sandbox: &Sandbox, secrets: &Secrets) -> Result<Captured, Error> {
        let allowance = &mut Allowance::of(sandbox);
        let time = allowance.time();
        let sealed = async {
            let change = Box::pin(self.change_despite_lost_cache(sandbox, secrets, allowance)).await?;
            let outputs = Box::pin(self.seal_outputs(sandbox, secrets, allowance)).await?;
            let kept = Box::pin(self.seal_kept(sandbox, secrets, allowance, AbsentPath::Fails)).await?;
            let captured = Captured { outputs, kept, ..Box::pin(change.store(&self.blobs)).await? };
            let forbidden = |at: &&Vec<u8>| self.writes.as_ref().is_some_and(|writes| !writes.allows(at));
            let paths: Paths = captured.changed.iter().filter(forbidden).collect();
            if paths.is_empty() { Ok(captured) } else { Err(Error::OutsideWrites { paths, captured: captured.into() }) }
        };
        without_secrets(within(time, sealed).await, secrets)
    }

    /// Only the tree and its patch, whatever `writes` says.
    pub async fn capture_tree(&self, sandbox: &Sandbox, secrets: &Secrets) -> Result<Captured, Error> {
        let allowance = &mut Allowance::of(sandbox);
        let time = allowance.time();
        let sealed = async {
            Box::pin(Box::pin(self.change_despite_lost_cache(sandbox, secrets, allowance)).await?.store(&self.blobs))
                .await
        };
        without_secrets(within(time, sealed).await, secrets)
    }

    /// The node may have worked for hours since its trees were loaded, and that work must not go with the cache.
    async fn change_despite_lost_cache(
        &self,
        sandbox: &Sandbox,
        secrets: &Secrets,
        allowance: &mut Allowance,
    ) -> Result<TreeChange, Error> {
        let packs = self.packs();
        let before = Box::pin(self.trees.restore(&packs)).await?;
        let unspent = allowance.clone();
        match Box::pin(self.change(sandbox, secrets, allowance)).await {
            Err(Error::Git(error)) if Box::pin(self.trees.was_damaged(before, &packs, &error)).await? => {
                *allowance = unspent;
                Box::pin(self.change(sandbox, secrets, allowance)).await
            }
            change => change,
        }
    }

    pub async fn capture_outputs(
        &self,
        sandbox: &Sandbox,
        secrets: &Secrets,
    ) -> Result<BTreeMap<RelPath, File>, Error> {
        let allowance = &mut Allowance::of(sandbox);
        let sealed = within(allowance.time(), Box::pin(self.seal_outputs(sandbox, secrets, allowance)));
        without_secrets(sealed.await, secrets)
    }

    /// Those of the paths in `keep` that are there so far.
    pub async fn capture_kept(&self, sandbox: &Sandbox, secrets: &Secrets) -> Result<Option<Blob>, Error> {
        let allowance = &mut Allowance::of(sandbox);
        let time = allowance.time();
        let sealed = Box::pin(self.seal_kept(sandbox, secrets, allowance, AbsentPath::IsLeftOut));
        without_secrets(within(time, sealed).await, secrets)
    }
}

/// Errors quote names that the node chose, and they are sealed too.
fn without_secrets<T>(sealed: Result<T, Error>, secrets: &Secrets) -> Result<T, Error> {
    sealed.map_err(|error| match secrets.find(error.to_string().as_bytes()) {
        Some(name) if !matches!(error, Error::Secret { .. }) => secrets.leak(name, "a path"),
        _ => error,
    })
}
