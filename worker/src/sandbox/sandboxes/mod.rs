//! Creates and removes a worker's sandboxes, and sweeps up after a crash.

mod supervisor;

use std::sync::Arc;
use std::time::Duration;

use baton_proto::abilities::Resources;
use baton_proto::plan::Command;
use tokio::sync::{OnceCell, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::supervisor::SandboxRequest;
use super::channel::GuestChannel;
use super::container::{Container, ContainerSpec};
use super::engine::DockerEngine;
use super::guest_volume::{self, GuestVolume};
use super::layer::{Layer, LayerUse, NewLayer};
use super::prepared::WarmPool;
use super::scratch::Scratch;
use super::{
    EngineInfo, Error, Exec, GuestStream, Image, ProcessEvent, ProcessExit, PullPolicy, Sandbox, SandboxConfig,
    SandboxLimits, SandboxSpec, confinement,
};
use crate::guest::message::{GuestReply, GuestRequest, VERSION};

/// How many sandboxes may be closing with no attempt waiting for them.
const MOST_CLOSING: usize = 4;
/// A prepared container that takes longer than this to answer is skipped.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);
/// The time that a node gets to start its command before the engine is busy with the next container.
const HEAD_START: Duration = Duration::from_millis(30);

/// A worker's sandboxes. Clones share them.
#[derive(Debug, Clone)]
pub struct Sandboxes(Arc<SandboxesInner>);

#[derive(Debug)]
struct SandboxesInner {
    config: SandboxConfig,
    /// The engine is connected on first use, so that a machine without Docker still runs host nodes.
    engine: OnceCell<DockerEngine>,
    warm_pool: WarmPool,
    guest_volume: guest_volume::GuestVolumeCache,
    background_closes: Arc<Semaphore>,
    tasks: TaskTracker,
    closing: CancellationToken,
}

/// Whether this machine can make each kind of sandbox.
#[derive(Debug)]
pub struct SandboxSupport {
    pub host: Result<(), Error>,
    pub docker: Result<EngineInfo, Error>,
}

/// Whether containers are prepared as fast as nodes take them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Supply {
    KeepingUp,
    /// A node had to wait for a container that was still being prepared.
    Behind,
}

impl Sandboxes {
    pub fn new(config: SandboxConfig) -> Self {
        Sandboxes(Arc::new(SandboxesInner {
            config,
            engine: OnceCell::new(),
            warm_pool: WarmPool::default(),
            guest_volume: guest_volume::GuestVolumeCache::default(),
            background_closes: Arc::new(Semaphore::new(MOST_CLOSING)),
            tasks: TaskTracker::new(),
            closing: CancellationToken::new(),
        }))
    }

    /// Creates a sandbox. If the future is dropped, whatever it made is removed.
    #[tracing::instrument(name = "sandbox.create", skip_all, fields(image = spec.image))]
    pub async fn create(&self, spec: &SandboxSpec) -> Result<Sandbox, Error> {
        let Some(name) = &spec.image else { return self.make(SandboxRequest::Host(spec.clone())).await };
        // The image's name is looked up every time, as a tag may have moved.
        let found = async {
            let limits = self.admit(spec).await?;
            Ok::<_, Error>(self.container_spec(spec, limits, self.image(name).await?, LayerUse::None))
        };
        self.take_or_make(self.0.closing.run_until_cancelled(found).await.ok_or_else(Error::closed)??).await
    }

    /// Creates the keeper of a layer for sandboxes with this image, and with the `user` and `workdir` of `spec`.
    pub async fn create_layer(&self, spec: &SandboxSpec, image: Image) -> Result<NewLayer, Error> {
        confinement::check_overlay(&self.0.config, &self.engine().await?.default_runtime)?;
        let spec = SandboxSpec { user: spec.user.clone(), workdir: spec.workdir.clone(), ..SandboxSpec::default() };
        let overlays = TaskTracker::new();
        let spec = self.container_spec(&spec, self.admit(&spec).await?, image, LayerUse::Keeps(overlays.clone()));
        Ok(NewLayer { keeper: self.make(SandboxRequest::Container(spec.clone())).await?, spec, overlays })
    }

    /// Creates a sandbox of the layer's image, whose workspace starts with the layer's files.
    #[tracing::instrument(name = "sandbox.create", skip_all, fields(image = spec.image))]
    pub async fn create_over(&self, spec: &SandboxSpec, layer: &Layer) -> Result<Sandbox, Error> {
        let limits = self.admit(spec).await?;
        self.take_or_make(self.container_spec(spec, limits, layer.image().clone(), LayerUse::Over(layer.clone()))).await
    }

    async fn take_or_make(&self, container_spec: ContainerSpec) -> Result<Sandbox, Error> {
        while let Some(reservation) = self.0.warm_pool.take(&container_spec) {
            let supply = if reservation.is_ready() { Supply::KeepingUp } else { Supply::Behind };
            let Some(sandbox) = reservation.claim().await else { continue };
            if let Ok(Ok(())) = tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake(&sandbox.channel)).await {
                self.refill_pool(&container_spec, supply);
                return Ok(sandbox);
            }
            tracing::warn!("passed over a prepared container that does not answer");
        }
        // A layer shows that the image starts, so the container for the check need not wait for this one.
        if matches!(container_spec.layer, LayerUse::Over(_)) {
            self.refill_pool(&container_spec, Supply::KeepingUp);
            return self.make(SandboxRequest::Container(container_spec)).await;
        }
        let sandbox = self.make(SandboxRequest::Container(container_spec.clone())).await?;
        self.refill_pool(&container_spec, Supply::KeepingUp);
        Ok(sandbox)
    }

    /// Creates the container of a service beside a sandbox, under the worker's own limits. Nothing runs in it yet.
    pub(super) async fn create_beside(&self, sandbox: &Container, image: Image) -> Result<Sandbox, Error> {
        let config = &self.0.config;
        confinement::check_shared_loopback(config, &self.engine().await?.default_runtime)?;
        let limits = confinement::limits(config.limits, &SandboxSpec::default())?;
        let beside = Some(sandbox.name().to_owned());
        let spec = ContainerSpec {
            image,
            user: None,
            limits,
            silence: config.silence,
            volume: false,
            workdir: None,
            image_home: false,
            beside,
            layer: LayerUse::None,
        };
        self.make(SandboxRequest::Container(spec)).await
    }

    /// Whether the engine has the image with this id. Nothing is pulled.
    pub async fn has_image(&self, id: &str) -> Result<bool, Error> {
        match self.held_image(id).await {
            Err(Error::ImageMissing { .. }) => Ok(false),
            found => found.map(|_| true),
        }
    }

    /// Like [`Sandbox::close`], but does not wait for the removal of one in which every command has ended, unless too
    /// many are being removed already.
    pub async fn close_in_background(&self, sandbox: Sandbox) -> Result<(), Error> {
        let permit = Arc::clone(&self.0.background_closes).try_acquire_owned();
        let Some(permit) = permit.ok().filter(|_| sandbox.channel.is_idle()) else { return sandbox.close().await };
        self.0.tasks.spawn(async move {
            // `supervise` has logged any failure.
            let _ = sandbox.close().await;
            drop(permit);
        });
        Ok(())
    }

    /// The image that a sandbox of this name would be made from now.
    pub async fn image(&self, name: &str) -> Result<Image, Error> {
        Image::find(&self.engine().await?.docker, &self.0.config, name).await
    }

    /// Like [`Self::image`], and it never pulls.
    pub async fn held_image(&self, name: &str) -> Result<Image, Error> {
        let config = SandboxConfig { pull: PullPolicy::Never, ..self.0.config.clone() };
        Image::find(&self.engine().await?.docker, &config, name).await
    }

    /// The CPUs and memory that the engine had when it first answered.
    pub async fn engine_size(&self) -> Result<Resources, Error> {
        Ok(self.engine().await?.info.size)
    }

    /// Removes what dead workers of the same owner left, and counts it. Safe beside any live worker.
    pub async fn sweep(&self) -> Result<usize, Error> {
        let abandoned = Scratch::abandoned(&self.0.config).await?;
        let engine = self.engine().await.inspect_err(|error| tracing::debug!(%error, "swept no containers")).ok();
        let mut removed = 0;
        if let Some(engine) = engine {
            removed += Container::sweep(engine, &self.0.config, &abandoned).await?;
        }
        for scratch in abandoned {
            scratch.remove().await?;
            removed += 1;
        }
        if let Some(engine) = engine {
            removed += GuestVolume::sweep(engine, &self.0.config).await?;
        }
        Ok(removed)
    }

    /// Runs a script on the host, and connects to the engine afresh.
    pub async fn probe(&self) -> SandboxSupport {
        let (host, engine) = tokio::join!(self.probe_host(), DockerEngine::connect(&self.0.config));
        SandboxSupport { host, docker: engine.map(|engine| engine.info) }
    }

    /// Fails with `sandbox_unavailable` unless containers can be made now, and else gives [`Self::engine_size`].
    /// After the first success, it costs one request.
    pub async fn check_engine(&self) -> Result<Resources, Error> {
        let engine = self.engine().await?;
        engine.ping().await.map(|()| engine.info.size)
    }

    /// Ends every sandbox, and returns once all are gone, dropped ones included. No more can be made.
    pub async fn close(&self) {
        self.0.closing.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
    }

    async fn probe_host(&self) -> Result<(), Error> {
        let sandbox = self.create(&SandboxSpec::default()).await?;
        let exec = Exec::new(Command::Script(":".into()), Duration::from_secs(60));
        let event = sandbox.exec(exec).await?.next().await?;
        sandbox.close().await?;
        match event {
            ProcessEvent::Exit(ProcessExit::Code(0)) => Ok(()),
            ProcessEvent::Exit(ProcessExit::NotStarted(reason)) => Err(Error::Unavailable(reason)),
            other => Err(Error::Unavailable(format!("an empty script did not run cleanly: {other:?}"))),
        }
    }

    async fn engine(&self) -> Result<&DockerEngine, Error> {
        self.0.engine.get_or_try_init(|| DockerEngine::connect(&self.0.config)).await
    }

    #[cfg(test)]
    pub(super) fn prepared(&self) -> usize {
        self.0.warm_pool.ready()
    }

    /// Refuses a sandbox that this engine must not make, and else gives its limits.
    pub async fn admit(&self, spec: &SandboxSpec) -> Result<SandboxLimits, Error> {
        let config = &self.0.config;
        let limits = confinement::limits(config.limits, spec)?;
        confinement::check_user(config, &self.engine().await?.default_runtime, spec.user.as_deref()).map(|()| limits)
    }

    fn container_spec(
        &self,
        spec: &SandboxSpec,
        limits: SandboxLimits,
        image: Image,
        layer: LayerUse,
    ) -> ContainerSpec {
        ContainerSpec {
            image,
            user: spec.user.clone(),
            limits,
            silence: self.0.config.guest_silence(spec),
            volume: self.0.config.volume,
            workdir: spec.workdir.clone(),
            image_home: spec.image_home,
            beside: None,
            layer,
        }
    }

    /// Replaces the container that a node has taken, and prepares one more if the supply is behind.
    fn refill_pool(&self, container_spec: &ContainerSpec, supply: Supply) {
        let wanted = if supply == Supply::Behind { 2 } else { 1 };
        for pending in (0..wanted).map_while(|_| self.0.warm_pool.reserve(container_spec, self.0.config.prepared)) {
            let this = self.clone();
            let request = SandboxRequest::Prepared(container_spec.clone());
            self.0.tasks.spawn(self.0.closing.clone().run_until_cancelled_owned(async move {
                if supply == Supply::KeepingUp {
                    tokio::time::sleep(HEAD_START).await;
                }
                match this.make(request).await {
                    Ok(sandbox) => pending.fill(sandbox, this.0.config.prepared_for).await,
                    Err(_) if this.0.closing.is_cancelled() => {}
                    Err(error) => tracing::warn!(%error, "cannot prepare a container"),
                }
            }));
        }
    }
}

/// Checks that the guest answers, and is of this version. A guest of the first version answers `Hello` with an error.
pub(super) async fn handshake(channel: &GuestChannel) -> Result<(), Error> {
    match GuestStream::request(channel, &GuestRequest::Hello).await?.reply().await? {
        GuestReply::Ready { version: VERSION } => Ok(()),
        _ => Err(Error::Unavailable("the guest is from another version of Baton; build it from this one".into())),
    }
}
