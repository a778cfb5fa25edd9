//! The connection to NATS, and the names that one fleet uses on it.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use async_nats::{Client, ConnectErrorKind, Event, Subject};
use tokio::{sync::watch, task::JoinSet};

use super::{address::Servers, login};
use crate::bus::transport::{BusError, Connection};

/// For each server. The first connection has twice `SERVER_TIMEOUT` in all, and later ones are tried for ever.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The longest wait for the server itself, as opposed to another party.
pub(super) const SERVER_TIMEOUT: Duration = Duration::from_secs(10);
/// The client gives a connection up after three unanswered pings.
const PING_EVERY: Duration = Duration::from_secs(3);

/// Where NATS is. Start from `NatsSettings::new(url)`.
#[derive(Clone)]
pub struct NatsSettings {
    /// `nats://` or `tls://`, with `USER:PASSWORD@` or `TOKEN@` if need be. Commas separate a cluster's servers.
    pub url: String,
    /// Keeps this fleet apart from others on the same server.
    pub namespace: Option<String>,
    /// How many servers keep the work queue.
    pub replicas: usize,
    /// PEM certificates to trust instead of the system's. It makes TLS required.
    pub ca_file: Option<PathBuf>,
    /// A user's JWT and seed, as `nsc` writes them.
    pub creds_file: Option<PathBuf>,
    /// A user's seed.
    pub nkey_file: Option<PathBuf>,
    /// A certificate chain and its key, in PEM. They make TLS required.
    pub client_certificate: Option<(PathBuf, PathBuf)>,
    /// The most that the work queue may hold, which some accounts must state.
    pub max_bytes: Option<u64>,
}

impl NatsSettings {
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            namespace: None,
            replicas: 1,
            ca_file: None,
            creds_file: None,
            nkey_file: None,
            client_certificate: None,
            max_bytes: None,
        }
    }
}

/// The connection. Clones share it.
#[derive(Clone)]
pub struct NatsClient {
    pub(super) raw: Client,
    /// Starts every subject and names the stream: `baton`, or `baton-NAMESPACE`.
    pub(super) fleet: Arc<str>,
    pub connection: watch::Receiver<Connection>,
    /// Tasks that hand out the pieces of large messages.
    pub(super) transfers: Arc<Mutex<JoinSet<()>>>,
}

async fn dial(settings: &NatsSettings) -> Result<(Client, watch::Receiver<Connection>), BusError> {
    crate::install_tls();
    let servers = Servers::parse(&settings.url)?;
    let (state, connection) = watch::channel(Connection::FIRST);
    let mut options = login::options(settings, &servers)
        .await?
        .name("baton")
        .connection_timeout(CONNECT_TIMEOUT)
        .request_timeout(Some(SERVER_TIMEOUT))
        .ping_interval(PING_EVERY)
        .max_reconnects(None)
        .reconnect_delay_callback(|tries| Duration::from_millis(50 * tries.saturating_sub(1).min(20) as u64))
        .event_callback(move |event| {
            record_event(&state, event);
            std::future::ready(())
        });
    if let Some(path) = &settings.ca_file {
        crate::tls::read_ca_file(path).map_err(|error| BusError::Unusable(error.to_string()))?;
        options = options.add_root_certificates(path.clone()).require_tls(true);
    }
    let cause = match tokio::time::timeout(SERVER_TIMEOUT * 2, options.connect(servers.addresses())).await {
        Ok(Ok(client)) => return Ok((client, connection)),
        Ok(Err(error)) => match error.kind() {
            ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
                let fix = "check the login in nats.url, nats.creds_file, nats.nkey_file or nats.tls.certificate";
                return Err(BusError::Unusable(format!("NATS at {servers} refused the login; {fix}")));
            }
            _ => crate::with_causes(&error),
        },
        Err(_) => "no answer".into(),
    };
    // A server that wants another client certificate says so only with an alert.
    let fix =
        if cause.contains("fatal alert") { "nats.tls.certificate and nats.tls.key" } else { "nats.url and the server" };
    Err(BusError::Unreachable(format!("cannot connect to NATS at {servers}: {cause}; check {fix}")))
}

fn record_event(state: &watch::Sender<Connection>, event: Event) {
    let up = match event {
        Event::Connected => true,
        Event::Disconnected | Event::Closed => false,
        Event::SlowConsumer(_) | Event::ServerError(_) => return tracing::warn!(%event, "trouble on the bus"),
        _ => return,
    };
    state.send_if_modified(|connection| {
        let changed = connection.up != up;
        if changed {
            *connection = Connection { up, generation: connection.generation + u64::from(up) };
        }
        changed
    });
}

impl NatsClient {
    pub(super) async fn connect(settings: &NatsSettings, fleet: Arc<str>) -> Result<Self, BusError> {
        let (raw, connection) = dial(settings).await?;
        Ok(Self { raw, fleet, connection, transfers: Arc::default() })
    }

    /// The client would hold messages through an outage and send them late, so callers check first.
    pub(super) fn check_up(&self) -> Result<(), BusError> {
        if self.connection.borrow().up { Ok(()) } else { Err(lost()) }
    }

    /// Sends something whose loss the protocol repairs by itself.
    pub async fn signal(&self, subject: Subject, text: &'static str) {
        if let Err(error) = self.send(subject, text.into()).await {
            tracing::debug!(%error, "a signal was not sent");
        }
    }

    pub(super) fn work_subject(&self, pool: &str) -> String {
        format!("{}.work.{pool}", self.fleet)
    }

    /// Where the coordinator says that it has made a pool's consumer.
    pub(super) fn made_subject(&self) -> String {
        format!("{}.made", self.fleet)
    }
}

pub(super) fn lost() -> BusError {
    BusError::Unreachable("the connection to NATS is down".into())
}

pub(super) fn unreachable(error: impl std::error::Error) -> BusError {
    BusError::Unreachable(crate::with_causes(&error))
}

/// Bounds a wait for the server.
pub(super) async fn promptly<T>(work: impl Future<Output = Result<T, BusError>>) -> Result<T, BusError> {
    let late = |_| BusError::Unreachable(format!("NATS did not answer within {SERVER_TIMEOUT:?}"));
    tokio::time::timeout(SERVER_TIMEOUT, work).await.map_err(late)?
}
