//! What this machine offers every attempt: its settings, sandboxes, trees and model providers.

use baton_backends::Blobs;
use baton_proto::{Code, Failure, Task, Tree, abilities::Abilities};
use baton_trees::git::{self, Snapshot, Trees};

use super::outage;
use crate::{WorkerConfig, gateway::Upstreams, probe::granted_abilities, sandbox::Sandboxes, workspace::Layers};

pub(crate) struct Machine {
    pub(super) config: WorkerConfig,
    /// What the operator granted, which does not change while the worker runs.
    pub(super) granted: Abilities,
    pub(super) sandboxes: Sandboxes,
    pub(super) trees: Trees,
    pub(super) upstreams: Upstreams,
    pub(super) layers: Layers,
}

impl Machine {
    /// Opens the caches, and removes what a worker that crashed left behind.
    pub async fn open(config: WorkerConfig, blobs: Blobs) -> Result<Self, Failure> {
        let cache = config.state_dir.join(crate::CACHE_FOLDER);
        let most_bytes = u64::from(config.settings.cache_mib) << 20;
        let trees = tokio::task::spawn_blocking(move || Trees::open(&cache, blobs, most_bytes)).await;
        let trees = trees.map_err(|error| Failure::new(Code::WorkerFault, error.to_string()))??;
        let sandboxes = Sandboxes::new(config.sandboxes());
        match sandboxes.sweep().await {
            Ok(0) => {}
            Ok(removed) => tracing::info!(removed, "swept what an earlier worker left"),
            Err(error) => tracing::warn!(%error, "cannot sweep what an earlier worker left"),
        }
        let layers = Layers::new(sandboxes.clone(), trees.clone(), u64::from(config.settings.layers_mib) << 20);
        let upstreams = Upstreams::new(config.settings.gateway.clone());
        Ok(Self { granted: granted_abilities(&config), config, sandboxes, trees, upstreams, layers })
    }

    /// Loads a tree of the task's run, retrying while the store is unreachable.
    pub(super) async fn load_tree(&self, task: &Task, tree: &Tree) -> Result<Snapshot, git::Error> {
        outage::retry(|| Box::pin(self.trees.load(&task.source, tree))).await
    }
}
