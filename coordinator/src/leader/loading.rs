//! Replays the runs that a term will drive.

use baton_proto::{RunId, run::RunState};
use futures::{StreamExt as _, stream};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    engine::Reusable,
    mode::Mode,
    store::{Store, StoreError},
};

const CONCURRENT_LOADS: usize = 4;

type Loaded = Result<Vec<(RunState, Reusable)>, StoreError>;

/// The task that replays the runs. Dropping this stops the task.
pub(super) struct Loading(pub AbortOnDropHandle<Loaded>);

impl Loading {
    /// `last_runs` holds the runs that were live when this process's last term ended.
    pub fn begin(store: &Store, mode: Mode, last_runs: Option<Vec<RunId>>) -> Self {
        Self(AbortOnDropHandle::new(tokio::spawn(load(store.clone(), mode, last_runs))))
    }
}

async fn load(store: Store, mode: Mode, last_runs: Option<Vec<RunId>>) -> Loaded {
    let ids = match mode {
        Mode::OnRequest => last_runs.unwrap_or_default(),
        _ => store.unfinished().await?,
    };
    let store = &store;
    let mut states = Vec::new();
    let mut runs =
        stream::iter(ids).map(|id| async move { store.load_unfinished(&id).await }).buffered(CONCURRENT_LOADS);
    while let Some(run) = runs.next().await {
        match run {
            Ok(state) => states.extend(state),
            // One unreadable run must not stop the others. Asking about it gives this same error.
            Err(error) if error.is_unreadable_run() => tracing::error!(%error, "leaving a run out"),
            Err(error) => return Err(error),
        }
    }
    Ok(states)
}
