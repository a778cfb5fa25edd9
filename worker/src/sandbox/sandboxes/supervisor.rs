//! The life of one sandbox: starting its guest, running its channel, and removing it.

use std::sync::Arc;
use std::time::Duration;

use baton_proto::Isolation;
use tokio::sync::{Semaphore, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{Sandboxes, handshake};
use crate::guest::message::{AreaStorage, CONTAINER_ROOT, GuestRequest, HomeKind, LayerRole};
use crate::sandbox::channel::{GuestChannel, GuestTransport};
use crate::sandbox::container::{Container, ContainerSpec};
use crate::sandbox::guest_volume::GuestVolume;
use crate::sandbox::host::HostGuest;
use crate::sandbox::layer::{Layer, LayerUse, Upper};
use crate::sandbox::layout::Layout;
use crate::sandbox::{Error, STOP_GRACE, Sandbox, SandboxSpec, confinement};

pub(super) enum SandboxRequest {
    Host(SandboxSpec),
    /// A container for a node that is waiting.
    Container(ContainerSpec),
    Prepared(ContainerSpec),
}

/// What a guest runs in.
enum GuestLocation {
    Host(HostGuest),
    Container(Container, Mounted),
}

/// What a container mounts, to be given back once it is gone.
enum Mounted {
    Nothing,
    Guest(Arc<GuestVolume>),
    Overlay(Upper),
}

/// A guest that has been started, but not yet spoken to.
struct StartedGuest {
    isolation: Isolation,
    container: Option<Container>,
    layer: Option<Layer>,
    root: String,
    silence: Duration,
    prepare: GuestRequest,
}

impl Sandboxes {
    pub(super) async fn make(&self, request: SandboxRequest) -> Result<Sandbox, Error> {
        let is_service = matches!(&request, SandboxRequest::Container(spec) if spec.beside.is_some());
        let stop = self.0.closing.child_token();
        let (report, started) = oneshot::channel();
        let supervisor = self.0.tasks.spawn(self.clone().supervise(request, stop.clone(), report));
        let stop = stop.drop_guard();
        let (channel, StartedGuest { isolation, container, layer, root, silence, prepare: prepare_request }) =
            started.await.map_err(|_| Error::Lost("the worker is stopping".into()))??;
        let mut sandbox = Sandbox {
            channel,
            isolation,
            container,
            root,
            layout: Layout::default(),
            layer,
            disk_bytes: self.0.config.limits.disk_bytes,
            // An attempt with a lock has a short silence, and its grace must be over well within that.
            stop_grace: STOP_GRACE.min(silence / 3),
            command_permit: Arc::new(Semaphore::new(1)),
            services: Default::default(),
            stop,
            supervisor,
        };

        // The handshake's error comes first, because a guest of another version may misread the request.
        let preparing = async {
            if is_service { Ok(Layout::default()) } else { Layout::prepare(&sandbox.channel, prepare_request).await }
        };
        let (handshaken, prepared) = tokio::join!(handshake(&sandbox.channel), preparing);
        match handshaken.and(prepared) {
            Ok(layout) => {
                sandbox.layout = layout;
                Ok(sandbox)
            }
            Err(error) => {
                // A failure to clean up has been logged, and the first error is the one that helps.
                let _ = sandbox.close().await;
                Err(error)
            }
        }
    }

    /// Starts a sandbox, runs its channel and removes it. This is a task of its own so that no caller can abandon it
    /// halfway.
    async fn supervise(
        self,
        request: SandboxRequest,
        stop: CancellationToken,
        report: oneshot::Sender<Result<(GuestChannel, StartedGuest), Error>>,
    ) -> Result<(), Error> {
        let overlays = match &request {
            SandboxRequest::Container(ContainerSpec { layer: LayerUse::Keeps(overlays), .. }) => overlays.clone(),
            _ => TaskTracker::new(),
        };
        let (location, transport, started) = match self.start(request, &stop).await {
            Ok(started) => started,
            Err(error) => {
                // A caller that has gone needs no answer.
                let _ = report.send(Err(error));
                return Ok(());
            }
        };
        let (channel, pump) = GuestChannel::new(transport, self.0.config.silence, started.silence);
        let _ = report.send(Ok((channel.clone(), started)));
        let stopped = async {
            stop.cancelled().await;
            overlays.close();
            overlays.wait().await;
        };
        let was_idle = tokio::select! {
            biased;
            () = stopped => channel.is_idle(),
            reason = pump => {
                tracing::warn!(%reason, "lost a sandbox");
                false
            }
        };
        let ended = match location {
            GuestLocation::Host(guest) => guest.end().await,
            GuestLocation::Container(container, mounted) => {
                if was_idle {
                    container.wait_for_self_removal().await;
                }
                let removed = container.remove().await;
                mounted.release().await;
                removed
            }
        };
        ended.inspect_err(|error| tracing::warn!(%error, "could not remove a sandbox"))
    }

    async fn start(
        &self,
        request: SandboxRequest,
        stop: &CancellationToken,
    ) -> Result<(GuestLocation, GuestTransport, StartedGuest), Error> {
        let config = &self.0.config;
        let disk_bytes = config.limits.disk_bytes;
        let (container_spec, is_prepared) = match request {
            SandboxRequest::Host(spec) => {
                let (guest, transport, root) = HostGuest::start(config, &spec).await?;
                let prepare = GuestRequest::Prepare {
                    user: None,
                    image_user: String::new(),
                    disk_bytes,
                    storage: AreaStorage::RootFileSystem,
                    keeps_file_times: true,
                    workdir: None,
                    home: HomeKind::Empty,
                    layer: LayerRole::None,
                };
                let started = StartedGuest {
                    isolation: Isolation::None,
                    container: None,
                    layer: None,
                    root,
                    silence: config.guest_silence(&spec),
                    prepare,
                };
                return Ok((GuestLocation::Host(guest), transport, started));
            }
            SandboxRequest::Container(container_spec) => (container_spec, false),
            SandboxRequest::Prepared(container_spec) => (container_spec, true),
        };
        let engine = self.engine().await?;
        let (mounts, mounted) = match &container_spec.layer {
            LayerUse::Over(layer) => {
                let upper = layer.add_upper(config).await?;
                (upper.mounts(config, &container_spec), Mounted::Overlay(upper))
            }
            _ if is_prepared => {
                let volume = self.0.guest_volume.share(engine, config, &container_spec).await?;
                (vec![volume.mount(config)], Mounted::Guest(volume))
            }
            _ => (Vec::new(), Mounted::Nothing),
        };
        let (container, transport) = match Container::start(engine, config, &container_spec, mounts, stop).await {
            Ok(launched) => launched,
            Err(error) => {
                mounted.release().await;
                return Err(error);
            }
        };
        let in_volume = container_spec.own_volumes().contains(&CONTAINER_ROOT);
        let storage = if in_volume { AreaStorage::Volume } else { AreaStorage::RootFileSystem };
        let ContainerSpec { image, user, silence, workdir, image_home, layer, .. } = container_spec;
        let keeps_file_times = confinement::keeps_file_times(config, &engine.default_runtime);
        let home = if image_home { HomeKind::OfImage { variable: image.home } } else { HomeKind::Empty };
        let prepare = GuestRequest::Prepare {
            user,
            image_user: image.user,
            disk_bytes,
            storage,
            keeps_file_times,
            workdir,
            home,
            layer: layer.role(),
        };
        let isolation = Isolation::Container {
            image_id: image.id,
            image_content: image.content,
            runtime: config.runtime.clone(),
            unenforced: config.unenforced.clone(),
            project_copy: None,
            services: Default::default(),
        };
        let started = StartedGuest {
            isolation,
            container: Some(container.clone()),
            layer: if let LayerUse::Over(layer) = layer { Some(layer) } else { None },
            root: CONTAINER_ROOT.into(),
            silence,
            prepare,
        };
        Ok((GuestLocation::Container(container, mounted), transport, started))
    }
}

impl Mounted {
    async fn release(self) {
        match self {
            Self::Nothing => {}
            Self::Guest(volume) => volume.release().await,
            Self::Overlay(upper) => upper.remove().await,
        }
    }
}
