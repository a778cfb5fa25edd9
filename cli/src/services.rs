//! Turns settings into the parts that coordinators and workers are made of.

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use baton_backends::{Anchors, Blobs, Bus, ServerTls, WANTED_FILES};
use baton_coordinator::{Anchoring, Keys, Security};
use baton_worker::{Secret, Vitals};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    error::{Error, Result},
    keyfile, output,
    settings::Settings,
};

const SHORTEST_TOKEN: usize = 20;

pub fn database_url(settings: &Settings) -> Result<&Secret> {
    settings.database_url.as_ref().ok_or_else(|| {
        Error::settings("a coordinator needs a database")
            .hint("set BATON_DATABASE__URL=postgres://USER:PASSWORD@HOST/NAME; `baton serve` needs none")
    })
}

pub async fn bus(settings: &Settings) -> Result<Bus> {
    let none = || {
        Error::settings("a fleet needs a NATS server with JetStream")
            .hint("set BATON_NATS__URL=nats://HOST:4222; `baton serve` needs none")
    };
    Ok(Bus::nats(settings.nats.as_ref().ok_or_else(none)?).await?)
}

pub async fn blobs(settings: &Settings) -> Result<Blobs> {
    match (&settings.s3, &settings.blob_directory) {
        (Some(s3), _) => Ok(Blobs::s3(s3).await?),
        (None, Some(directory)) => Ok(Blobs::directory(directory).await?),
        (None, None) => Err(Error::settings("a fleet needs a blob store").hint(
            "set BATON_S3__BUCKET and BATON_S3__ENDPOINT, or BATON_BLOBS__DIRECTORY to a folder that all of it shares",
        )),
    }
}

pub fn keys(settings: &Settings) -> Result<Keys> {
    let path = settings.key_file()?;
    if let Some(home) = settings.home().ok().filter(|home| path.parent() == Some(&home.0)) {
        // The database accepts only its own key, so a new one would be of no use.
        if home.database().exists() && !path.exists() {
            return Err(Error::settings(format!("the signing key {} is gone", path.display()))
                .hint("restore it, or set BATON_HOME to a new folder"));
        }
        home.create()?;
    }
    let ring = keyfile::load_or_create(&path)?;
    // If the file cannot be read later on, the keys in use stay. They are refused only after a rotation.
    Ok(Keys::new(ring, move || keyfile::load(&path).ok().flatten()))
}

/// Whom a coordinator listens for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    Public,
    /// Only the commands of its own user, which need no TLS.
    OwnUser,
}

pub async fn security(settings: &Settings, audience: Audience) -> Result<Security> {
    let mut security = Security {
        forbid_self_approval: settings.forbid_self_approval,
        delivery_secret: settings.delivery_secret.clone(),
        ..Security::default()
    };
    if let Some((certificate, key)) = settings.tls.as_ref().filter(|_| audience == Audience::Public) {
        let unusable = |error| Error::settings(error).hint("check coordinator.tls.certificate and coordinator.tls.key");
        security.tls = Some(ServerTls::load(certificate, key).await.map_err(unusable)?);
    }
    if let Some((url, retention)) = &settings.anchor {
        let bucket = Anchors::open(url, &settings.s3_client).await?;
        security.anchors = Some(Anchoring { bucket, retention: *retention });
    }
    Ok(security)
}

pub async fn listen(address: SocketAddr) -> Result<(TcpListener, SocketAddr)> {
    let bound = TcpListener::bind(address).await.and_then(|listener| Ok((listener.local_addr()?, listener)));
    let (address, listener) = bound.map_err(|cause| {
        Error::settings(format!("cannot listen on {address}: {cause}"))
            .hint("set BATON_COORDINATOR__LISTEN to a free address; port 0 picks one")
    })?;
    Ok((listener, address))
}

/// Raises the soft limit on open files, which bounds the connections that are served at once. Only a coordinator does
/// so: it starts no program, and some programs break under a high limit.
pub fn raise_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.map_or(WANTED_FILES, |most| most.min(WANTED_FILES));
    if limit.current.is_some_and(|current| current < wanted)
        && let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit })
    {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}

/// Serves a worker's health and metrics, if `worker.listen` is set, until the result is dropped.
pub async fn serve_vitals(settings: &Settings, vitals: Arc<Vitals>) -> Result<Option<AbortOnDropHandle<()>>> {
    let Some(wanted) = settings.worker_listen else { return Ok(None) };
    let bound = listen(wanted).await;
    let (listener, address) = bound.map_err(|error| error.hint("set BATON_WORKER__LISTEN to a free address"))?;
    output::note(format_args!("listening on http://{address}"));
    Ok(Some(AbortOnDropHandle::new(tokio::spawn(vitals.serve(listener)))))
}

/// Prints the address. Scripts wait for that line, so its form must not change.
pub fn announce(address: SocketAddr, settings: &Settings) {
    if settings.tls.is_none() && !address.ip().is_loopback() {
        tracing::warn!("tokens reach this address in the clear; set coordinator.tls.certificate, or use a TLS proxy");
    }
    if settings.token.as_ref().is_some_and(|token| token.expose().len() < SHORTEST_TOKEN) {
        tracing::warn!("BATON_TOKEN is short enough to guess; make one with `openssl rand -hex 32`");
    }
    output::note(format_args!("listening on {}://{address}", if settings.tls.is_some() { "https" } else { "http" }));
}

/// The worker's configuration, and the names in `worker.secrets` that the environment lacks.
pub fn worker_config(
    settings: &Settings,
    token: &Secret,
    folder: PathBuf,
) -> (baton_worker::WorkerConfig, Vec<String>) {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let mut config = baton_worker::WorkerConfig::new(settings.worker.clone(), token.expose().to_owned(), folder);
    config.docker_host = variable("DOCKER_HOST");
    config.docker_context = variable("DOCKER_CONTEXT");
    config.docker_config =
        variable("DOCKER_CONFIG").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".docker")));
    config.connectors = settings.connectors.clone();
    config.settings.gateway.read_environment(variable);
    let mut missing = Vec::new();
    for name in &settings.worker_secrets {
        match variable(name) {
            Some(value) => drop(config.settings.secrets.insert(name.clone(), value.into())),
            None => missing.push(name.clone()),
        }
    }
    (config, missing)
}
