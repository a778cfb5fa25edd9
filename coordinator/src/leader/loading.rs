//! Replays the runs that a term will carry on.

use std::sync::Arc;

use baton_proto::{RunId, run::RunState};
use futures::{StreamExt as _, stream};
use tokio_util::task::AbortOnDropHandle;

use crate::{Mode, Services, engine::Reusable, store::StoreError};

/// Runs that are read at once.
const TOGETHER: usize = 4;

type Loaded = Result<Vec<(RunState, Reusable)>, StoreError>;

/// Dropping it stops it.
pub(super) struct Loading(pub AbortOnDropHandle<Loaded>);

impl Loading {
    /// `carried` holds the runs that were live when this process's last term ended.
    pub fn begin(services: &Arc<Services>, carried: Option<Vec<RunId>>) -> Self {
        Self(AbortOnDropHandle::new(tokio::spawn(load(services.clone(), carried))))
    }
}

async fn load(services: Arc<Services>, carried: Option<Vec<RunId>>) -> Loaded {
    let ids = match services.mode {
        Mode::OnRequest => carried.unwrap_or_default(),
        _ => services.store.unfinished().await?,
    };
    let (services, mut states) = (&services, Vec::new());
    let mut runs = stream::iter(ids).map(|id| async move { services.unfinished(&id).await }).buffered(TOGETHER);
    while let Some(run) = runs.next().await {
        match run {
            Ok(state) => states.extend(state),
            // One damaged run must not stop the others. Asking about it gives this same error.
            Err(error @ StoreError::Damaged { .. }) => tracing::error!(%error, "leaving a run out"),
            Err(error) => return Err(error),
        }
    }
    Ok(states)
}
