//! Gets at a run, whether the engine holds it or only the store does.

use std::{
    hash::{BuildHasher as _, RandomState},
    sync::Arc,
};

use baton_proto::{
    NodeId, RunId,
    api::RunSummary,
    run::{NodeIx, RunState},
};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::problem::ApiError;
use crate::{Mode, Services, engine::Engine, leader::Unavailable};

/// Makes requests about one name take turns, from their look at the store until their commit.
pub struct Turns {
    hasher: RandomState,
    stripes: Vec<Arc<Mutex<()>>>,
}

impl Default for Turns {
    fn default() -> Self {
        Self { hasher: RandomState::new(), stripes: (0..1024).map(|_| Arc::default()).collect() }
    }
}

impl Turns {
    /// Pass the guard through the engine's call, so that it is held until the commit even if the client hangs up.
    pub(super) async fn take(&self, name: &str) -> OwnedMutexGuard<()> {
        self.stripes[self.hasher.hash_one(name) as usize % self.stripes.len()].clone().lock_owned().await
    }
}

pub fn no_run(id: &RunId) -> ApiError {
    ApiError::missing(format!("there is no run {id}"))
}

pub fn find_node(state: &RunState, node: &NodeId) -> Result<NodeIx, ApiError> {
    state.find(node).ok_or_else(|| ApiError::missing(format!("run {} has no node {node}", state.id())))
}

impl Services {
    /// Looks at a run's committed state. `look` gets the engine only if that is carrying the run on.
    pub(super) async fn inspect<T, F>(&self, id: &RunId, look: F) -> Result<T, ApiError>
    where
        T: Send + 'static,
        F: FnOnce(&RunState, Option<&Engine>) -> T + Clone + Send + 'static,
    {
        if let Some(state) = self.recent.get(id) {
            // Any coordinator's gc may have removed it since.
            return if self.store.has(id).await? { Ok(look(&state, None)) } else { Err(no_run(id)) };
        }
        let (live, live_look) = (id.clone(), look.clone());
        let asked = self.leader.call(move |desk| Some(live_look(desk.engine.run(&live)?, Some(&desk.engine)))).await;
        let leads = match asked {
            Ok(Some(seen)) => return Ok(seen),
            Ok(None) => true,
            Err(Unavailable) => false,
        };
        // A page makes several requests at once, and they share one replay.
        let turn = self.recent.replays.take(id.as_str()).await;
        if let Some(state) = self.recent.get(id) {
            return Ok(look(&state, None));
        }
        let state = Arc::new(self.store.load(id, self.signer.key()).await?.ok_or_else(|| no_run(id))?);
        if state.status().has_ended() {
            self.recent.keep(state.clone());
        } else if !leads && self.mode != Mode::ReadOnly {
            return Err(Unavailable.into());
        }
        drop(turn);
        Ok(look(&state, None))
    }

    /// A run's state knows nothing of its anchor, which comes after its end.
    pub(super) async fn show_anchor(&self, run: &mut RunSummary) -> Result<(), ApiError> {
        if run.status.has_ended() {
            run.anchor = self.store.anchor(&run.id).await?;
            self.show_pending_anchor(run);
        }
        Ok(())
    }

    /// Has the engine carry a run on, unless it has ended.
    pub(super) async fn wake(&self, id: &RunId) -> Result<(), ApiError> {
        let turn = self.turns.take(id.as_str()).await;
        let live = id.clone();
        if self.recent.get(id).is_some() || self.leader.call(move |desk| desk.engine.run(&live).is_some()).await? {
            return Ok(());
        }
        // In the other modes the engine has every unfinished run already, or this one has been submitted just now.
        if self.mode == Mode::OnRequest
            && let Some((state, reusable)) = self.unfinished(id).await?
        {
            let id = id.clone();
            let adopt = self.leader.call(move |desk| {
                if desk.engine.run(&id).is_none() {
                    desk.engine.adopt(state, reusable);
                    desk.engine.abandon(&id, crate::PROCESS_ENDED);
                }
                turn
            });
            adopt.await?;
        }
        Ok(())
    }
}
