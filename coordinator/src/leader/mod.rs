//! The loop around the engine: win the lead, load the runs, then decide, commit, and only then publish and reply.

mod adoption;
mod blob_reader;
mod cache_finder;
mod child_starter;
mod clock;
mod dispatch;
mod earlier_run;
mod election;
mod feed;
mod handle;
mod images;
mod inquiries;
mod intake;
mod item_lists;
mod journal;
mod loading;
mod predecessor;
mod refusals;
mod requests;
mod roster;
mod state;
mod term;
mod tickets;

pub use adoption::Holders;
pub use blob_reader::BlobReader;
pub use cache_finder::CacheFinder;
pub use child_starter::ChildStarter;
pub use dispatch::Dispatcher;
pub use earlier_run::{CarryOver, CarryOverError, EarlierRun};
pub use election::is_alive;
pub use feed::{NoUpdate, Updates};
pub use handle::{JobQueue, LeaderHandle, Unavailable, channel};
pub use images::{ImageError, ImageLookup};
pub use loading::Loaded;
pub use predecessor::Predecessors;
pub use requests::Responder;
pub use state::TermState;
pub use term::Leader;
use term::{Memory, TermError};
use tokio_util::sync::CancellationToken;

use crate::store::StoreError;

/// Leads whenever it can, until it is told to stop. Fails when a newer Baton has migrated the database.
pub async fn run(leader: Leader, mut jobs: JobQueue, stop: CancellationToken) -> Result<(), StoreError> {
    let mut memory = Memory::default();
    loop {
        let (lead, loading) = tokio::select! {
            won = election::win(&leader.store, leader.mode, &mut memory.journal, &mut jobs) => won?,
            () = stop.cancelled() => return Ok(()),
        };
        match leader.serve_term(lead, loading, &mut jobs, &mut memory, &stop).await {
            Ok(()) => {
                if let Err(error) = leader.store.resign(lead.epoch).await {
                    tracing::warn!(%error, "could not resign; a standby will wait for the heartbeat to stop");
                }
                return Ok(());
            }
            Err(TermError::Store(StoreError::Deposed)) => {
                tracing::warn!("another coordinator has taken over, or the key was rotated")
            }
            Err(TermError::Refused) => {}
            Err(error) => {
                tracing::error!(%error, "dropping what is not committed, and loading the runs again");
                leader.store.reconnect().await;
                tokio::time::sleep(election::POLL_INTERVAL).await;
            }
        }
    }
}
