//! A layer: files that are put on the engine once, and that many containers see through overlays of their own.
//!
//! The layer is a volume of its keeper, a container in which no command runs. A second volume there holds what each
//! sandbox changes. So all of it goes with the keeper, which ends with its worker as any sandbox does, and nothing can
//! prune it meanwhile.

use std::collections::HashMap;
use std::sync::Arc;

use bollard::models::{Mount, MountType, MountVolumeOptions, MountVolumeOptionsDriverConfig};
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::container::{ContainerSpec, labels};
use super::find::{PastSearches, Search};
use super::sandboxes::handshake;
use super::scratch::random_name;
use super::{Error, GuestStream, Image, ListedPath, Sandbox, SandboxConfig};
use crate::guest::message::{GUEST_FOLDER, GuestReply, GuestRequest, LayerRole, UPPERS_FOLDER};

/// Each takes one of the streams of the keeper's channel, which many sandboxes share.
const REQUESTS_AT_ONCE: usize = 64;
/// `redirect_dir` lets a command rename a folder of the layer. `volatile` spares a sync of the engine's whole disk as the
/// container ends. The other two would let a file change with no copy of it at its own path in the upper folder.
const OVERLAY_OPTIONS: &str = "redirect_dir=on,volatile,index=off,metacopy=off";

#[derive(Debug, Clone)]
pub(super) enum LayerUse {
    None,
    /// With the sandboxes over the layer, which the keeper outlasts.
    Keeps(TaskTracker),
    Over(Layer),
}

impl PartialEq for LayerUse {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::None, Self::None) => true,
            (Self::Keeps(ours), Self::Keeps(theirs)) => TaskTracker::ptr_eq(ours, theirs),
            (Self::Over(ours), Self::Over(theirs)) => Arc::ptr_eq(&ours.0, &theirs.0),
            _ => false,
        }
    }
}

impl Eq for LayerUse {}

impl LayerUse {
    pub fn role(&self) -> LayerRole {
        match self {
            Self::None => LayerRole::None,
            Self::Keeps(_) => LayerRole::Keeper,
            Self::Over(_) => LayerRole::Overlay,
        }
    }
}

/// A layer that is being filled, through its keeper's workspace.
#[derive(Debug)]
pub struct NewLayer {
    pub keeper: Sandbox,
    pub(super) spec: ContainerSpec,
    pub(super) overlays: TaskTracker,
}

/// Clones share the layer, which is removed once the last of them and the last sandbox over it are gone.
#[derive(Debug, Clone)]
pub struct Layer(Arc<LayerInner>);

#[derive(Debug)]
struct LayerInner {
    keeper: Sandbox,
    image: Image,
    /// The keeper's two volumes, as paths on the engine's machine.
    lower: String,
    uppers: String,
    bytes: u64,
    overlays: TaskTracker,
    requests: Semaphore,
    searches: PastSearches,
}

/// The folder that takes one sandbox's changes.
pub(super) struct Upper {
    layer: Layer,
    name: String,
    _in_use: TaskTrackerToken,
}

impl NewLayer {
    pub async fn finish(self) -> Result<Layer, Error> {
        let Self { keeper, spec, overlays } = self;
        let (put, of_image) =
            match GuestStream::request(&keeper.channel, &GuestRequest::FinishLayer).await?.reply().await? {
                GuestReply::LayerSize { put, of_image } => (put, of_image),
                other => return Err(Error::from_reply(other)),
            };
        if put > keeper.disk_bytes() {
            return Err(Error::OutOfDisk(format!(
                "the tree and the restored paths pass the disk limit of {} MiB; raise worker.limits.disk_mib",
                keeper.disk_bytes() >> 20
            )));
        }
        let container = keeper.container.as_ref().ok_or_else(Error::closed)?;
        let folders = container.volume_folders([spec.layer_path(), UPPERS_FOLDER]).await?;
        // These characters separate the options of a mount, and the folders in one.
        let is_usable = |folder: &String| folder.starts_with('/') && !folder.contains([',', ':', '\\']);
        let [Some(lower), Some(uppers)] = folders.map(|folder| folder.filter(is_usable)) else {
            return Err(Error::Unavailable("the engine's volumes have no path that a mount can name".into()));
        };
        let bytes = put.saturating_add(of_image);
        let requests = Semaphore::new(REQUESTS_AT_ONCE);
        let searches = PastSearches::default();
        Ok(Layer(Arc::new(LayerInner {
            keeper,
            image: spec.image,
            lower,
            uppers,
            bytes,
            overlays,
            requests,
            searches,
        })))
    }
}

impl Layer {
    /// What its files take on the engine's disk.
    pub fn bytes(&self) -> u64 {
        self.0.bytes
    }

    pub(super) fn image(&self) -> &Image {
        &self.0.image
    }

    /// The engine deletes the files only after their keeper has ended. So if this passes, they have been whole until now.
    pub async fn check(&self) -> Result<(), Error> {
        let _turn = self.0.requests.acquire().await;
        let lost = |_| Error::Lost("the container that keeps the project's files has ended, or does not answer".into());
        handshake(&self.0.keeper.channel).await.map_err(lost)
    }

    pub(super) async fn find(&self, search: &Search<'_>) -> Result<Arc<[ListedPath]>, Error> {
        self.0.searches.get(&self.0.keeper, search).await
    }

    pub(super) async fn add_upper(&self, config: &SandboxConfig) -> Result<Upper, Error> {
        let name = random_name(config).map_err(Error::io("name a folder"))?;
        let upper = Upper { layer: self.clone(), name: name.clone(), _in_use: self.0.overlays.token() };
        self.ask(GuestRequest::AddUpper { name }).await.map(|()| upper)
    }

    async fn ask(&self, request: GuestRequest) -> Result<(), Error> {
        let _turn = self.0.requests.acquire().await;
        match GuestStream::request(&self.0.keeper.channel, &request).await?.reply().await? {
            GuestReply::Done => Ok(()),
            other => Err(Error::from_reply(other)),
        }
    }
}

/// Passes for a sandbox that has no layer.
pub(super) async fn check(layer: Option<&Layer>) -> Result<(), Error> {
    match layer {
        Some(layer) => Box::pin(layer.check()).await,
        None => Ok(()),
    }
}

impl Upper {
    /// The overlay, and read-only views of its two sides, from which the guest tells what has changed. The engine mounts
    /// them itself, as volumes that go with the container, which therefore needs no privilege.
    pub fn mounts(&self, config: &SandboxConfig, spec: &ContainerSpec) -> Vec<Mount> {
        let LayerInner { lower, uppers, .. } = &*self.layer.0;
        let own = format!("{uppers}/{}", self.name);
        let volume = |target: &str, kind: &str, device: &str, options: &str| {
            let options = [("type", kind), ("device", device), ("o", options)];
            let options = HashMap::from(options.map(|(name, value)| (name.to_owned(), value.to_owned())));
            let driver = MountVolumeOptionsDriverConfig { name: Some("local".into()), options: Some(options) };
            let options = MountVolumeOptions {
                no_copy: Some(true),
                labels: Some(labels(config)),
                driver_config: Some(driver),
                ..Default::default()
            };
            Mount {
                typ: Some(MountType::VOLUME),
                target: Some(target.to_owned()),
                volume_options: Some(options),
                ..Default::default()
            }
        };
        let folders = format!("lowerdir={lower},upperdir={own}/upper,workdir={own}/work");
        vec![
            volume(spec.layer_path(), "overlay", "overlay", &format!("{folders},{OVERLAY_OPTIONS}")),
            volume(GUEST_FOLDER, "none", &own, "bind,ro"),
            volume(&format!("{GUEST_FOLDER}/lower"), "none", lower, "bind,ro"),
        ]
    }

    /// Call it once the container is gone.
    pub async fn remove(self) {
        if let Err(error) = self.layer.ask(GuestRequest::RemoveUpper { name: self.name }).await {
            tracing::warn!(%error, "a sandbox's files stay on the engine until its layer goes");
        }
    }
}
