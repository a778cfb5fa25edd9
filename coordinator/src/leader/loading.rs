//! Replays the runs that a term will drive.

use std::collections::{BTreeMap, BTreeSet};

use baton_proto::{RunId, run::RunState};
use futures::{StreamExt as _, stream};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    engine::Reusable,
    mode::Mode,
    store::{Store, StoreError},
};

const CONCURRENT_LOADS: usize = 4;

/// Runs that the store lists as unfinished.
#[derive(Default)]
pub struct Loaded {
    pub(super) runs: Vec<(RunState, Reusable)>,
    /// Those that cannot be read, and why.
    pub(super) faults: BTreeMap<RunId, String>,
}

impl Loaded {
    pub async fn read(store: &Store, ids: Vec<RunId>) -> Result<Self, StoreError> {
        let mut loaded = Self::default();
        let load = |id: RunId| async move { (store.load_unfinished(&id).await, id) };
        let mut runs = stream::iter(ids).map(load).buffered(CONCURRENT_LOADS);
        while let Some((run, id)) = runs.next().await {
            match run {
                Ok(state) => loaded.runs.extend(state),
                // One unreadable run must not stop the others. Asking about it gives this same error.
                Err(error) if error.is_unreadable_run() => drop(loaded.faults.insert(id, error.to_string())),
                Err(error) => return Err(error),
            }
        }
        Ok(loaded)
    }
}

/// The task that replays the runs. Dropping this stops the task.
pub(super) struct Loading(pub AbortOnDropHandle<Result<Loaded, StoreError>>);

impl Loading {
    /// `last_roots` names the families that were live when this process's last term ended.
    pub fn begin(store: &Store, mode: Mode, last_roots: Option<BTreeSet<RunId>>) -> Self {
        Self(AbortOnDropHandle::new(tokio::spawn(load(store.clone(), mode, last_roots.unwrap_or_default()))))
    }
}

async fn load(store: Store, mode: Mode, last_roots: BTreeSet<RunId>) -> Result<Loaded, StoreError> {
    let mut ids = store.unfinished().await?;
    ids.retain(|id| mode != Mode::OnRequest || last_roots.contains(&id.root()));
    let loaded = Loaded::read(&store, ids).await?;
    loaded.faults.values().for_each(|error| tracing::error!(%error, "leaving a run out"));
    Ok(loaded)
}
