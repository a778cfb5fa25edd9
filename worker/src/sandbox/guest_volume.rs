//! A read-only volume that holds the guest for prepared containers.
//!
//! Copying the guest in is a third of all that the engine does for a container. A container that a node is waiting for
//! still gets its own copy, so nothing that happens to the volume can fail a node.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use bollard::Docker;
use bollard::models::{Mount, MountType, MountVolumeOptions};
use bollard::query_parameters::{ListVolumesOptions, RemoveVolumeOptions};
use tokio::sync::Mutex;

use super::container::{Container, ContainerSpec, labels};
use super::engine::{DockerEngine, call, fault, is_conflict, status};
use super::scratch::{prefix, random_name};
use super::{Error, SandboxConfig};
use crate::guest::message::GUEST_FOLDER;

/// An engine lets go of a volume a moment after it has forgotten the last container.
const RELEASE_RETRIES: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(100)).with_max_times(30);

/// The volume lasts as long as any container uses it, so an idle worker has none.
#[derive(Debug)]
pub(super) struct GuestVolume {
    docker: Docker,
    name: String,
}

/// The volume that is in use now, if one is.
#[derive(Debug, Default)]
pub(super) struct GuestVolumeCache(Mutex<Weak<GuestVolume>>);

impl GuestVolumeCache {
    /// Every share must be given to [`GuestVolume::release`].
    pub async fn share(
        &self,
        engine: &DockerEngine,
        config: &SandboxConfig,
        like: &ContainerSpec,
    ) -> Result<Arc<GuestVolume>, Error> {
        let mut current = self.0.lock().await;
        if let Some(volume) = current.upgrade() {
            return Ok(volume);
        }
        let name = random_name(config).map_err(Error::io("name a volume"))?;
        let volume = Arc::new(GuestVolume { docker: engine.docker.clone(), name });
        let writable = Mount { read_only: Some(false), ..volume.mount(config) };
        if let Err(error) = Container::copy_guest_to(writable, engine, config, like).await {
            volume.release().await;
            return Err(error);
        }
        *current = Arc::downgrade(&volume);
        Ok(volume)
    }
}

impl GuestVolume {
    pub fn mount(&self, config: &SandboxConfig) -> Mount {
        let options = MountVolumeOptions { no_copy: Some(true), labels: Some(labels(config)), ..Default::default() };
        Mount {
            typ: Some(MountType::VOLUME),
            source: Some(self.name.clone()),
            target: Some(GUEST_FOLDER.into()),
            read_only: Some(true),
            volume_options: Some(options),
            ..Default::default()
        }
    }

    /// Releasing the last share removes the volume.
    pub async fn release(self: Arc<Self>) {
        let Some(GuestVolume { docker, name }) = Arc::into_inner(self) else { return };
        let remove = || docker.remove_volume(&name, None::<RemoveVolumeOptions>);
        let removed = call(remove.retry(RELEASE_RETRIES).when(is_conflict)).await;
        if status(&removed) != Some(404)
            && let Err(error) = removed
        {
            tracing::warn!(%error, volume = name, "left the guest's volume for the next sweep");
        }
    }

    /// Removes the owner's volumes that no container uses, and counts them.
    pub async fn sweep(engine: &DockerEngine, config: &SandboxConfig) -> Result<usize, Error> {
        // Podman drops the labels of a volume that is made with its container, so only the name tells the owner.
        let prefix = prefix(&config.owner);
        let options = ListVolumesOptions { filters: Some(HashMap::from([("name".to_owned(), vec![prefix.clone()])])) };
        let listed = call(engine.docker.list_volumes(Some(options))).await.map_err(fault("list volumes"))?;
        let mut removed = 0;
        for volume in listed.volumes.into_iter().flatten().filter(|volume| volume.name.starts_with(&prefix)) {
            removed += usize::from(remove(&engine.docker, &volume.name).await?);
        }
        Ok(removed)
    }
}

/// Returns false if the volume is gone already, or in use.
async fn remove(docker: &Docker, name: &str) -> Result<bool, Error> {
    let outcome = call(docker.remove_volume(name, None::<RemoveVolumeOptions>)).await;
    match status(&outcome) {
        Some(404 | 409) => Ok(false),
        _ => outcome.map(|()| true).map_err(fault("remove a volume")),
    }
}
