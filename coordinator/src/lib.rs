//! Decides what runs, records it, and answers clients. This crate is internal to Baton, and has no stable API.

mod api;
mod config;
mod console;
mod duties;
mod engine;
mod keys;
mod leader;
mod mode;
mod observe;
mod once_cache;
mod operations;
mod probe;
mod proofs;
mod recent;
mod runs;
mod store;
mod striped_lock;
mod tokens;
mod triggers;
mod usage;
mod view_text;
mod worker_client;
mod write_marks;

use std::{sync::Arc, time::Duration};

pub use api::openapi;
use api::{ApiServer, ApiState, SelfApproval};
use baton_backends::{AnchorError, BlobError, telemetry::Health};
use baton_proto::{Blob, RunId, RunStatus, run::RunState, token::Credential, wire::CoordinatorSigner};
pub use config::{Config, Security};
use console::Sessions;
pub use console::TokenLifetime;
use duties::{AnchorDuty, DeliveryDuty, Duties, FailingTriggersDuty, ScheduleDuty, WebhookDuty};
pub use duties::{Anchoring, Webhook, WebhookFormat, WebhookSettingError};
use futures::{FutureExt as _, TryFutureExt as _, future::BoxFuture};
pub use keys::Keys;
pub use leader::Unavailable;
use leader::{
    BlobReader, CacheFinder, CarryOver, ChildStarter, Dispatcher, ImageLookup, Leader, LeaderHandle, Predecessors,
    Responder,
};
pub use mode::Mode;
use observe::{Gauges, ReadinessChecks};
use operations::{Collector, RemovalLock, Rerunner, Submitter};
use recent::RecentRuns;
use runs::Runs;
pub use store::{Countersigned, Rotation, RotationError};
use store::{Store, StoreError};
use tokens::Tokens;
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::sync::CancellationToken;
pub use triggers::{DeliverySecret, ShortSecret};
use triggers::{ForgeClient, Inbox, Matcher, Registry, Starter};
use worker_client::WorkerClient;

/// How long a stop waits for responses that are under way.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Blobs(#[from] BlobError),
    #[error(transparent)]
    Anchors(#[from] AnchorError),
    #[error("the coordinator stopped by itself: {0}")]
    Crashed(String),
}

impl Error {
    fn crashed(cause: impl ToString) -> Self {
        Self::Crashed(cause.to_string())
    }

    /// Whether a service is out of reach, as against a setting being wrong.
    pub fn is_unreachable(&self) -> bool {
        !matches!(
            self,
            Self::Anchors(_)
                | Self::Store(
                    StoreError::BadUrl
                        | StoreError::UncheckedTls
                        | StoreError::Encoding(_)
                        | StoreError::PoolerParameter
                        | StoreError::PoolerMode
                        | StoreError::NewerSchema(_)
                        | StoreError::OtherKey(_)
                        | StoreError::Sql(sqlx::Error::Configuration(_))
                )
        )
    }
}

pub struct Coordinator {
    mode: Mode,
    store: Store,
    api: ApiServer,
    sessions: Arc<Sessions>,
    leader: LeaderHandle,
    collector: Arc<Collector>,
    duties: Duties,
    stopping: CancellationToken,
    tasks: JoinSet<Result<(), Error>>,
}

impl Coordinator {
    /// Opens the database, and serves the API on `listener`. In a fleet it may stand by until it can lead.
    pub fn start(config: Config, listener: TcpListener) -> BoxFuture<'static, Result<Self, Error>> {
        // Boxed, or the caller's crate would compile all that this awaits once more.
        Self::open_and_serve(config, listener).boxed()
    }

    async fn open_and_serve(config: Config, listener: TcpListener) -> Result<Self, Error> {
        let Config { database_url, bus, blobs, keys, token, lease, mode, security, webhook } = config;
        let Security { forbid_self_approval, tls, anchors, delivery_secret } = security;
        if let Some(anchors) = anchors.as_ref().filter(|_| matches!(mode, Mode::Fleet | Mode::Serve)) {
            anchors.check().await?;
        }
        let store = Store::connect(&database_url, keys.clone()).await?;
        let probe = if mode == Mode::ReadOnly {
            store.prepare_to_read().await?;
            Blob::of(b"")
        } else {
            // A migration deposes an older leader, so it comes after every check that could stop this start.
            store.check_usable().await?;
            let probe = probe::store(&blobs, keys.current().first_key()).await?;
            store.prepare_to_write().await?;
            probe
        };

        let administrator = Credential::new(&token);
        let bus_signer = Arc::new(CoordinatorSigner::new(&keys.current(), &administrator));
        let tokens = Arc::new(Tokens::new(&store, &bus_signer, administrator.key(), mode));
        let sessions = Arc::new(Sessions::new(&keys, administrator.key(), mode, tls.as_ref()));
        let workers = WorkerClient::new(&bus, &bus_signer);
        let gauges = Gauges::new(mode);
        let recent = Arc::new(RecentRuns::default());
        let (leader, jobs) = leader::channel();
        let carry_over = CarryOver::new(&blobs, ImageLookup::new(mode, &workers, &leader));
        let removal = RemovalLock::default();
        let submitter = Arc::new(Submitter::new(&store, &blobs, &leader, &removal));
        let starter = Starter::new(&store, &tokens, &submitter);
        // A process that leaves with its own run starts no other.
        let fires_triggers = matches!(mode, Mode::Fleet | Mode::Serve);
        let inbox = Inbox::new(&store, delivery_secret.filter(|_| fires_triggers));

        let mut duties = Duties::default();
        if fires_triggers {
            duties.add(ScheduleDuty::new(&store, &starter));
            duties.add(FailingTriggersDuty::new(&store, &starter, &gauges));
        }
        if inbox.is_open() {
            let matcher = Matcher::new(&store, &inbox, &starter, ForgeClient::new(&leader, &workers));
            duties.add(DeliveryDuty::new(&store, &inbox, matcher));
        }
        if let Some(anchors) = &anchors {
            duties.add(AnchorDuty::new(anchors, &store, &recent, &gauges));
        }
        if let Some(webhook) = &webhook {
            duties.add(WebhookDuty::new(webhook, &store));
        }

        let stopping = CancellationToken::new();
        let mut tasks = JoinSet::new();
        if mode != Mode::ReadOnly {
            let leading = Leader {
                mode,
                store: store.clone(),
                lease,
                probe,
                webhook,
                recent: recent.clone(),
                gauges: gauges.clone(),
                responder: Responder::new(&bus, &bus_signer, &tokens, &store, &blobs, &leader),
                dispatcher: Dispatcher::new(&bus, &workers, &leader),
                blob_reader: BlobReader::new(&blobs, &leader),
                cache_finder: CacheFinder::new(&store, &blobs, &workers, &leader),
                child_starter: ChildStarter::new(&blobs, &leader, Predecessors::new(&store, &carry_over)),
                duties: duties.clone(),
            };
            tasks.spawn(leader::run(leading, jobs, stopping.clone()).err_into());
        }
        if matches!(mode, Mode::Serve | Mode::OnRequest) {
            // The worker in this process starts next, and should find a leader. If there is none, it waits and says so.
            let _ = leader.call(|_| ()).await;
        }

        let runs = Arc::new(Runs::new(mode, &store, &leader, recent, anchors.as_ref()));
        let checks = ReadinessChecks { store: store.clone(), bus, blobs: blobs.clone(), probe, gauges };
        let state = ApiState {
            rerunner: Arc::new(Rerunner::new(&runs, &submitter, carry_over)),
            collector: Arc::new(Collector::new(mode, &store, &blobs, &leader, removal, probe, anchors.as_ref())),
            self_approval: if forbid_self_approval { SelfApproval::Forbidden } else { SelfApproval::Allowed },
            store: store.clone(),
            sessions: sessions.clone(),
            test_list: Arc::default(),
            triggers: Arc::new(Registry::new(&store, &leader, &submitter, &starter, &duties, &inbox)),
            inbox,
            mode,
            blobs,
            leader,
            workers,
            tokens,
            runs,
            submitter,
        };
        let leader = state.leader.clone();
        let collector = state.collector.clone();
        let api = ApiServer::new(state, Health::new(Arc::new(checks)), stopping.clone());
        tasks.spawn(api.clone().serve(listener, tls).map(Ok));
        Ok(Self { mode, store, api, sessions, leader, collector, duties, stopping, tasks })
    }

    /// Serves the same API without TLS too, for commands on this machine.
    pub fn also_serve(&mut self, loopback: TcpListener) {
        self.tasks.spawn(self.api.clone().serve(loopback, None).map(Ok));
    }

    /// The path of a link that signs the administrator in to the console, once. If the token was generated for this
    /// process, the session stays valid with the next generated token too.
    pub fn sign_in_path(&self, lifetime: TokenLifetime) -> String {
        self.sessions.sign_in_path(lifetime)
    }

    /// Has the leader start no more attempts from the first moment at which none is running, and says whether that
    /// moment has come. Until then every run goes on as usual.
    pub async fn close_when_idle(&self) -> Result<bool, Unavailable> {
        self.leader.call(|term| term.intake.close_when_idle(&term.engine)).await
    }

    /// Has the leader start no more nodes of the run and its family, until it is resumed.
    pub async fn pause(&self, run: RunId) -> Result<(), Unavailable> {
        self.leader.call(move |term| term.pause(&run)).await
    }

    pub async fn is_paused(&self, run: RunId) -> Result<bool, Unavailable> {
        self.leader.call(move |term| term.intake.is_paused(&run)).await
    }

    /// The run's status, for as long as the leader drives it.
    pub async fn live_status(&self, run: RunId) -> Result<Option<RunStatus>, Unavailable> {
        self.leader.call(move |term| term.engine.run(&run).map(RunState::status)).await
    }

    /// Lets gc remove the blobs that were last used before this coordinator started, however lately. That is safe only
    /// where nothing else uses the blobs.
    pub fn waive_gc_grace(&self) {
        self.collector.waive_grace();
    }

    /// Returns only if the coordinator can no longer work. Safe to cancel.
    pub async fn failed(&mut self) -> Error {
        match self.tasks.join_next().await {
            Some(Ok(Err(error))) => error,
            Some(Err(error)) => Error::crashed(error),
            _ => Error::crashed("a task ended"),
        }
    }

    /// Finishes the commit that is under way, and resigns. Running attempts go on.
    pub async fn stop(mut self) {
        self.stopping.cancel();
        let all_done = async { while self.tasks.join_next().await.is_some() {} };
        if tokio::time::timeout(SHUTDOWN_TIMEOUT, all_done).await.is_err() {
            self.tasks.shutdown().await;
        }
        // Such a process exits as soon as its run ends or waits, and the next one may be days away.
        if self.mode == Mode::OnRequest {
            self.duties.flush().await;
        }
        self.store.close().await;
    }
}

/// Shows that the database can be reached with these credentials.
pub async fn probe_database(url: &str) -> Result<(), Error> {
    Ok(store::check_connection(url).await?)
}

#[cfg(test)]
mod tests;
