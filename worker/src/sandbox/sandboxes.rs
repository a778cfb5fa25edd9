//! Makes a worker's sandboxes, sees each to its end, and sweeps up after a crash.

use std::sync::Arc;
use std::time::Duration;

use baton_proto::Isolation;
use baton_proto::plan::Command;
use tokio::sync::{OnceCell, Semaphore, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::channel::{Channel, Link};
use super::container::{self, Blueprint, Container};
use super::engine::Engine;
use super::guest_volume::{self, GuestVolume};
use super::host::HostGuest;
use super::prepared::Stock;
use super::scratch::Scratch;
use super::{Config, Connection, EngineInfo, Error, Event, Exec, Exit, Sandbox, Spec};
use crate::guest::CONTAINER_ROOT;
use crate::guest::message::{Reply, Request, VERSION};

/// How many sandboxes may be on their way out with no attempt waiting for them.
const MOST_RETIRING: usize = 4;
/// A prepared container that takes longer than this to answer is passed over.
const LONGEST_ROLL_CALL: Duration = Duration::from_secs(2);
/// For a node to start its command before the engine gets busy with the next container.
const HEAD_START: Duration = Duration::from_millis(30);

/// Cheap to clone.
#[derive(Debug, Clone)]
pub struct Sandboxes(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    config: Config,
    /// Connected on first use, so that a machine without Docker still runs host nodes.
    engine: OnceCell<Engine>,
    stock: Stock,
    guest_volume: guest_volume::Current,
    retiring: Arc<Semaphore>,
    lives: TaskTracker,
    closing: CancellationToken,
}

/// Whether each kind of sandbox can be had.
#[derive(Debug)]
pub struct Probe {
    pub host: Result<(), Error>,
    pub docker: Result<EngineInfo, Error>,
}

enum Recipe {
    Host(Spec),
    /// For a node that is waiting.
    Container(Blueprint),
    Prepared(Blueprint),
}

enum Place {
    Host(HostGuest),
    Container(Container, Option<Arc<GuestVolume>>),
}

/// A guest that has been started, but not yet spoken to.
struct Started {
    isolation: Isolation,
    root: String,
    silence: Duration,
    prepare: Request,
}

impl Sandboxes {
    pub fn new(config: Config) -> Self {
        Sandboxes(Arc::new(Shared {
            config,
            engine: OnceCell::new(),
            stock: Stock::default(),
            guest_volume: guest_volume::Current::default(),
            retiring: Arc::new(Semaphore::new(MOST_RETIRING)),
            lives: TaskTracker::new(),
            closing: CancellationToken::new(),
        }))
    }

    /// Cancel safe: whatever was made by then is removed.
    #[tracing::instrument(name = "sandbox.create", skip_all, fields(image = spec.image))]
    pub async fn create(&self, spec: &Spec) -> Result<Sandbox, Error> {
        let Some(name) = &spec.image else { return self.make(Recipe::Host(spec.clone())).await };
        let blueprint = self.0.closing.run_until_cancelled(self.blueprint(name, spec)).await;
        let blueprint = blueprint.ok_or_else(Error::closed)??;
        while let Some(voucher) = self.0.stock.take(&blueprint) {
            let is_late = !voucher.is_ready();
            let Some(sandbox) = voucher.redeem().await else { continue };
            if let Ok(Ok(())) = tokio::time::timeout(LONGEST_ROLL_CALL, greet(&sandbox.channel)).await {
                self.restock(&blueprint, is_late);
                return Ok(sandbox);
            }
            tracing::warn!("passed over a prepared container that does not answer");
        }
        let sandbox = self.make(Recipe::Container(blueprint.clone())).await?;
        self.restock(&blueprint, false);
        Ok(sandbox)
    }

    /// Like [`Sandbox::close`], but does not wait for the removal of one in which every command has ended, unless too
    /// many are being removed already.
    pub async fn retire(&self, sandbox: Sandbox) -> Result<(), Error> {
        let place = Arc::clone(&self.0.retiring).try_acquire_owned();
        let Some(place) = place.ok().filter(|_| sandbox.channel.is_quiet()) else { return sandbox.close().await };
        self.0.lives.spawn(async move {
            // A failure has been logged.
            let _ = sandbox.close().await;
            drop(place);
        });
        Ok(())
    }

    /// The image that a sandbox of this name would be made from now.
    pub async fn image_id(&self, name: &str) -> Result<String, Error> {
        Ok(self.engine().await?.image(name, self.0.config.pull).await?.id)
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

    /// Runs a script on the host, and greets the engine afresh.
    pub async fn probe(&self) -> Probe {
        let (host, engine) = tokio::join!(self.probe_host(), Engine::connect(&self.0.config));
        Probe { host, docker: engine.map(|engine| engine.info) }
    }

    /// Fails with `sandbox_unavailable` unless containers can be made now. After the first success, it costs one request.
    pub async fn check_engine(&self) -> Result<(), Error> {
        self.engine().await?.ping().await
    }

    /// The same as [`Sandboxes::check_engine`].
    pub async fn greet(&self) -> Result<(), Error> {
        self.check_engine().await
    }

    /// Ends every sandbox, and returns once all are gone, dropped ones included. No more can be made.
    pub async fn close(&self) {
        self.0.closing.cancel();
        self.0.lives.close();
        self.0.lives.wait().await;
    }

    async fn probe_host(&self) -> Result<(), Error> {
        let sandbox = self.create(&Spec::default()).await?;
        let exec = Exec::new(Command::Script(":".into()), Duration::from_secs(60));
        let event = sandbox.exec(exec).await?.next().await?;
        sandbox.close().await?;
        match event {
            Event::Exit(Exit::Code(0)) => Ok(()),
            Event::Exit(Exit::NotStarted(reason)) => Err(Error::Unavailable(reason)),
            other => Err(Error::Unavailable(format!("an empty script did not run cleanly: {other:?}"))),
        }
    }

    async fn engine(&self) -> Result<&Engine, Error> {
        self.0.engine.get_or_try_init(|| Engine::connect(&self.0.config)).await
    }

    #[cfg(test)]
    pub(super) fn prepared(&self) -> usize {
        self.0.stock.ready()
    }

    /// The name is looked up every time, as a tag may have moved.
    async fn blueprint(&self, name: &str, spec: &Spec) -> Result<Blueprint, Error> {
        let config = &self.0.config;
        let limits = container::limits(config.limits, spec)?;
        let image = self.engine().await?.image(name, config.pull).await?;
        let (silence, volume) = (config.guest_silence(spec), config.volume);
        Ok(Blueprint { image, user: spec.user.clone(), limits, silence, volume })
    }

    /// Replaces the container that a node has got. One that came late shows that too few are under way at a time.
    fn restock(&self, blueprint: &Blueprint, was_late: bool) {
        let wanted = if was_late { 2 } else { 1 };
        for order in (0..wanted).map_while(|_| self.0.stock.order(blueprint, self.0.config.prepared)) {
            let (this, recipe) = (self.clone(), Recipe::Prepared(blueprint.clone()));
            self.0.lives.spawn(self.0.closing.clone().run_until_cancelled_owned(async move {
                if !was_late {
                    tokio::time::sleep(HEAD_START).await;
                }
                match this.make(recipe).await {
                    Ok(sandbox) => order.fill(sandbox, this.0.config.prepared_for).await,
                    Err(_) if this.0.closing.is_cancelled() => {}
                    Err(error) => tracing::warn!(%error, "cannot prepare a container"),
                }
            }));
        }
    }

    async fn make(&self, recipe: Recipe) -> Result<Sandbox, Error> {
        let stop = self.0.closing.child_token();
        let (report, started) = oneshot::channel();
        let life = self.0.lives.spawn(self.clone().live(recipe, stop.clone(), report));
        let stop = stop.drop_guard();
        let (channel, Started { isolation, root, prepare: request, .. }) =
            started.await.map_err(|_| Error::Lost("the worker is stopping".into()))??;
        let sandbox = Sandbox { channel, isolation, root, turn: Arc::new(Semaphore::new(1)), stop, life };

        // What a guest of another version makes of the request is beside the point.
        let (greeted, prepared) = tokio::join!(greet(&sandbox.channel), prepare(&sandbox.channel, request));
        match greeted.and(prepared) {
            Ok(()) => Ok(sandbox),
            Err(error) => {
                // A failure to clean up has been logged, and the first error is the one that helps.
                let _ = sandbox.close().await;
                Err(error)
            }
        }
    }

    /// A sandbox's whole life. It is a task of its own so that no caller can abandon it halfway.
    async fn live(
        self,
        recipe: Recipe,
        stop: CancellationToken,
        report: oneshot::Sender<Result<(Channel, Started), Error>>,
    ) -> Result<(), Error> {
        let (place, link, started) = match self.start(recipe, &stop).await {
            Ok(started) => started,
            Err(error) => {
                // A caller that has gone needs no answer.
                let _ = report.send(Err(error));
                return Ok(());
            }
        };
        let (channel, pump) = Channel::new(link, self.0.config.silence, started.silence);
        let _ = report.send(Ok((channel.clone(), started)));
        let was_quiet = tokio::select! {
            biased;
            quiet = async { stop.cancelled().await; channel.is_quiet() } => quiet,
            reason = pump => {
                tracing::warn!(reason, "lost a sandbox");
                false
            }
        };
        let ended = match place {
            Place::Host(guest) => guest.end().await,
            Place::Container(container, volume) => {
                if was_quiet {
                    container.let_leave().await;
                }
                let removed = container.remove().await;
                release(volume).await;
                removed
            }
        };
        ended.inspect_err(|error| tracing::warn!(%error, "could not remove a sandbox"))
    }

    async fn start(&self, recipe: Recipe, stop: &CancellationToken) -> Result<(Place, Link, Started), Error> {
        let config = &self.0.config;
        let disk_bytes = config.limits.disk_bytes;
        let (blueprint, volume) = match recipe {
            Recipe::Host(spec) => {
                let (guest, link, root) = HostGuest::start(config, &spec).await?;
                let prepare = Request::Prepare { user: None, image_user: String::new(), disk_bytes, mounted: false };
                let started =
                    Started { isolation: Isolation::None, root, silence: config.guest_silence(&spec), prepare };
                return Ok((Place::Host(guest), link, started));
            }
            Recipe::Container(blueprint) => (blueprint, None),
            Recipe::Prepared(blueprint) => {
                let volume = self.0.guest_volume.share(self.engine().await?, config, &blueprint).await?;
                (blueprint, Some(volume))
            }
        };
        let guest = volume.as_ref().map(|volume| volume.mount(config));
        let launch = async { Container::start(self.engine().await?, config, &blueprint, guest, stop).await };
        let (container, link) = match launch.await {
            Ok(launched) => launched,
            Err(error) => {
                release(volume).await;
                return Err(error);
            }
        };
        let Blueprint { image, user, silence, volume: mounted, .. } = blueprint;
        let prepare = Request::Prepare { user, image_user: image.user, disk_bytes, mounted };
        let isolation = Isolation::Container { image_id: image.id };
        Ok((
            Place::Container(container, volume),
            link,
            Started { isolation, root: CONTAINER_ROOT.into(), silence, prepare },
        ))
    }
}

async fn release(volume: Option<Arc<GuestVolume>>) {
    if let Some(volume) = volume {
        volume.release().await;
    }
}

/// Shows that the guest answers, and is of this version. The first version took the greeting for an error.
pub(super) async fn greet(channel: &Channel) -> Result<(), Error> {
    match Connection::request(channel, &Request::Hello).await?.reply().await? {
        Reply::Ready { version: VERSION } => Ok(()),
        _ => Err(Error::Unavailable("the guest is from another version of Baton; build it from this one".into())),
    }
}

async fn prepare(channel: &Channel, request: Request) -> Result<(), Error> {
    match Connection::request(channel, &request).await?.reply().await? {
        Reply::Done => Ok(()),
        other => Err(match Error::from_reply(other) {
            Error::Refused(reason) | Error::NotFound(reason) => Error::Unavailable(reason),
            other => other,
        }),
    }
}
