//! Sandboxes: a fresh container, or a scratch folder on the host, with a guest inside that does as the worker says.
//!
//! Everything that a guest sends is untrusted.

mod channel;
mod config;
mod container;
mod engine;
mod error;
mod exec;
mod files;
mod guest_volume;
mod host;
mod prepared;
mod pull;
mod sandboxes;
mod scratch;
mod stream;
#[cfg(test)]
pub(crate) mod tests;
mod tunnel;

use std::sync::Arc;

use baton_proto::Isolation;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio_util::sync::DropGuard;

pub use crate::guest::message::{Area, Kind};
pub use config::{Config, Limits, Spec};
pub use engine::EngineInfo;
pub use error::Error;
pub use exec::{Event, Exec, Exit, Process};
pub use files::{Descend, Entry, FileReader, Listing, Put, Reading};
pub use sandboxes::{Probe, Sandboxes};
pub use stream::Connection;
pub use tunnel::Listener;

/// The guest, built for the worker's own platform.
const GUEST: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/baton-guest"));

/// One sandbox. Dropping it ends it just as [`Sandbox::close`] does, but without waiting.
#[derive(Debug)]
pub struct Sandbox {
    channel: channel::Channel,
    isolation: Isolation,
    root: String,
    /// One permit, which the running command holds.
    turn: Arc<Semaphore>,
    stop: DropGuard,
    life: JoinHandle<Result<(), Error>>,
}

impl Sandbox {
    pub fn isolation(&self) -> &Isolation {
        &self.isolation
    }

    /// The absolute path of an area, as commands see it.
    pub fn path(&self, area: Area) -> String {
        format!("{}/{}", self.root, area.name())
    }

    /// Returns once no process, container or folder is left.
    pub async fn close(self) -> Result<(), Error> {
        drop(self.stop);
        self.life.await.map_err(|error| Error::Lost(error.to_string()))?
    }
}
