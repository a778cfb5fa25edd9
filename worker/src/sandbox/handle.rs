//! The handle of one running sandbox.

use std::sync::Arc;
use std::time::Duration;

use baton_proto::Isolation;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio_util::sync::DropGuard;

use super::channel::GuestChannel;
use super::container::Container;
use super::layout::Layout;
use super::services::Services;
use super::{Area, Error, Layer};

/// One sandbox. Dropping it ends it just as [`Sandbox::close`] does, but without waiting.
#[derive(Debug)]
pub struct Sandbox {
    pub(super) channel: GuestChannel,
    pub(super) isolation: Isolation,
    pub(super) container: Option<Container>,
    pub(super) root: String,
    pub(super) layout: Layout,
    /// The layer that the workspace is an overlay on.
    pub(super) layer: Option<Layer>,
    pub(super) disk_bytes: u64,
    /// The time that a stopped command has between SIGTERM and SIGKILL.
    pub(super) stop_grace: Duration,
    /// One permit, which the running command holds.
    pub(super) command_permit: Arc<Semaphore>,
    pub(super) services: Services,
    pub(super) stop: DropGuard,
    pub(super) supervisor: JoinHandle<Result<(), Error>>,
}

impl Sandbox {
    pub fn isolation(&self) -> &Isolation {
        &self.isolation
    }

    /// The disk limit.
    pub fn disk_bytes(&self) -> u64 {
        self.disk_bytes
    }

    /// The absolute path of an area, as commands see it.
    pub fn path(&self, area: Area) -> String {
        self.layout.of(area).unwrap_or_else(|| format!("{}/{}", self.root, area.name()))
    }

    /// Returns once no process, container or folder is left.
    pub async fn close(self) -> Result<(), Error> {
        // Podman does not remove a container while another shares its network.
        let services = self.services.close().await;
        drop(self.stop);
        self.supervisor.await.map_err(|error| Error::Lost(error.to_string()))?.and(services)
    }
}
