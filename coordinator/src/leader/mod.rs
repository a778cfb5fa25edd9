//! The loop around the engine: win the lead, load the runs, then decide, commit, and only then publish and reply.

mod dispatch;
mod election;
mod item_files;
mod loading;
mod requests;
mod roster;
mod term;
mod tickets;

use std::{collections::HashMap, sync::Arc};

use baton_proto::{RunId, api::RunView, run::RunState};
use tokio::sync::{broadcast, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::{Services, engine::Engine, store::StoreError};

/// Inputs that may wait for the engine.
const INBOX: usize = 4096;
/// Updates that a slow watcher may fall behind by, before it is sent the whole run again.
const WATCH_LAG: usize = 256;

/// What a job works on.
pub struct Desk {
    pub engine: Engine,
    pub roster: roster::Roster,
    watchers: HashMap<RunId, broadcast::Sender<Arc<RunView>>>,
}

impl Desk {
    /// The whole run, and every change to it from here on.
    pub fn watch(&mut self, id: &RunId) -> Option<(RunView, broadcast::Receiver<Arc<RunView>>)> {
        let whole = self.engine.run(id).map(|state: &RunState| state.view(state.nodes()))?;
        Some((whole, self.watchers.entry(id.clone()).or_insert_with(|| broadcast::channel(WATCH_LAG).0).subscribe()))
    }
}

/// Works on the desk, and gives back what is to be done once that work is committed.
type Job = Box<dyn FnOnce(&mut Desk) -> Release + Send>;
type Release = Box<dyn FnOnce() + Send>;

/// This coordinator does not lead, or could not commit. What was asked may or may not have happened.
#[derive(Debug, thiserror::Error)]
#[error("this coordinator is standing by, or cannot reach its database; try again")]
pub struct Unavailable;

/// The way to the engine.
#[derive(Clone)]
pub struct Handle(mpsc::Sender<Job>);

pub struct Inbox(mpsc::Receiver<Job>);

pub fn channel() -> (Handle, Inbox) {
    let (sender, receiver) = mpsc::channel(INBOX);
    (Handle(sender), Inbox(receiver))
}

impl Handle {
    /// Runs `work` on the engine. Its result comes back only when all that it changed, or saw, is committed.
    pub async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Desk) -> T + Send + 'static,
    ) -> Result<T, Unavailable> {
        let (sender, receiver) = oneshot::channel();
        let job: Job = Box::new(move |desk| {
            let result = work(desk);
            Box::new(move || drop(sender.send(result)))
        });
        self.0.send(job).await.map_err(|_| Unavailable)?;
        receiver.await.map_err(|_| Unavailable)
    }
}

/// Leads whenever it can, until it is told to stop.
pub async fn run(services: Arc<Services>, mut inbox: Inbox, stop: CancellationToken) {
    let (mut last, mut carried) = (None, None);
    loop {
        let (epoch, loading) = tokio::select! {
            won = election::win(&services, last, &mut inbox) => won,
            () = stop.cancelled() => return,
        };
        last = Some(epoch);
        let loading = loading.unwrap_or_else(|| loading::Loading::begin(&services, carried.clone()));
        match term::serve(&services, epoch, loading, &mut inbox, &mut carried, &stop).await {
            Ok(()) => {
                if let Err(error) = services.store.resign(epoch).await {
                    tracing::warn!(%error, "could not resign; a standby will wait for the heartbeat to stop");
                }
                return;
            }
            Err(term::Fault::Store(StoreError::Deposed)) => tracing::warn!("another coordinator has taken over"),
            Err(error) => {
                tracing::error!(%error, "dropping what is not committed, and loading the runs again");
                tokio::time::sleep(election::LOOK).await;
            }
        }
    }
}
