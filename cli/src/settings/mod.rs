//! Every setting, with its default. They come from the user's file and then the environment, never the working folder.

mod connectors;
mod reader;

use std::{
    io,
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use baton_backends::{NatsSettings, S3Settings};
use baton_coordinator::{DeliverySecret, Webhook, WebhookFormat};
use baton_worker::{Secret, connector::Connectors};

use self::reader::{Reader, Variables};
use crate::{
    client::ServerUrl,
    error::{Error, Result},
    local::Home,
    saved_file,
};

const LARGEST_FILE: u64 = 1 << 20;
const LISTEN: ([u8; 4], u16) = ([127, 0, 0, 1], 7411);

/// All settings. The type has no `Debug`, because URLs in it may hold passwords.
#[derive(Clone)]
pub struct Settings {
    /// The file that was read.
    pub file: Option<PathBuf>,
    /// Empty in local mode.
    pub servers: Vec<ServerUrl>,
    pub token: Option<Secret>,
    home: Option<Home>,
    pub ca_file: Option<PathBuf>,
    pub patience: Duration,
    pub database_url: Option<Secret>,
    pub nats: Option<NatsSettings>,
    pub s3: Option<S3Settings>,
    pub blob_directory: Option<PathBuf>,
    pub listen: SocketAddr,
    pub lease: Duration,
    key_file: Option<PathBuf>,
    pub forbid_self_approval: bool,
    pub delivery_secret: Option<DeliverySecret>,
    /// The API's certificate and its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// Where runs are anchored, and for how long.
    pub anchor: Option<(String, Duration)>,
    pub webhook: Option<Webhook>,
    /// How S3 is reached, whether or not blobs are kept there.
    pub s3_client: S3Settings,
    /// The worker's settings, without the secrets, which only a process that starts a worker reads.
    pub worker: baton_worker::WorkerSettings,
    pub worker_pools_are_set: bool,
    pub worker_listen: Option<SocketAddr>,
    pub worker_secrets: Vec<String>,
    pub connectors: Connectors,
}

impl Settings {
    pub fn load(config: Option<&Path>) -> Result<Self> {
        let variables = variables()?;
        let named = config.map(Path::to_owned).or_else(|| variables.get("BATON_CONFIG").map(PathBuf::from));
        let usual = user_folder(&variables, "XDG_CONFIG_HOME", ".config").map(|folder| folder.join("baton.toml"));
        let mut file = None;
        if let Some(path) = named.as_ref().or(usual.as_ref()) {
            match saved_file::read(path, LARGEST_FILE) {
                Err(error) if named.is_none() && error.kind() == io::ErrorKind::NotFound => {}
                Err(cause) => return Err(Error::settings(format!("cannot read {}: {cause}", path.display()))),
                Ok(text) => file = Some((path.as_path(), text)),
            }
        }
        let file = file.as_ref().map(|(path, text)| (*path, text.as_str()));
        Self::read(&mut Reader::new(file, &variables)?, file.map(|(path, _)| path), &variables)
    }

    fn read(from: &mut Reader, file: Option<&Path>, variables: &Variables) -> Result<Self> {
        let (worker, worker_pools_are_set) = worker(from)?;
        let home = from.path("home")?.or(user_folder(variables, "XDG_STATE_HOME", ".local/state"));
        let s3_client = s3(from)?;
        let tls = (from.path("coordinator.tls.certificate")?, from.path("coordinator.tls.key")?);
        let anchor = (
            from.text("anchor.url")?,
            from.get("anchor.retention", "a time from 1h to 100y, such as 365d", retention)?,
        );
        let halves = [
            (tls.0.is_some() != tls.1.is_some(), "coordinator.tls.certificate and coordinator.tls.key"),
            (anchor.0.is_some() != anchor.1.is_some(), "anchor.url and anchor.retention"),
        ];
        let settings = Self {
            file: file.map(Path::to_owned),
            servers: from
                .list("server", "http:// or https:// URLs with no password or query, such as http://127.0.0.1:7411")?
                .unwrap_or_default(),
            token: token(from, "token")?,
            connectors: connectors::read(from, file, home.as_deref())?,
            home: home.map(Home),
            ca_file: from.path("client.ca_file")?,
            patience: from.duration("client.patience", 1)?.unwrap_or(Duration::from_secs(120)),
            database_url: from.text("database.url")?.map(Secret::from),
            nats: nats(from)?,
            s3: Some(s3_client.clone()).filter(|s3| !s3.bucket.is_empty()),
            s3_client,
            blob_directory: from.path("blobs.directory")?,
            listen: from
                .parsed("coordinator.listen", "an IP address and a port, such as 127.0.0.1:7411")?
                .unwrap_or(LISTEN.into()),
            lease: from.duration("coordinator.lease", 1)?.unwrap_or(Duration::from_secs(30)),
            key_file: from.path("coordinator.key_file")?,
            forbid_self_approval: from.flag("coordinator.forbid_self_approval")?.unwrap_or(false),
            delivery_secret: from
                .text("coordinator.delivery_secret")?
                .map(|secret| secret.trim().parse().map_err(Error::settings))
                .transpose()?,
            tls: tls.0.zip(tls.1),
            anchor: anchor.0.zip(anchor.1),
            webhook: webhook(from)?,
            worker,
            worker_pools_are_set,
            worker_listen: from.parsed("worker.listen", "an IP address and a port, such as 127.0.0.1:7412")?,
            worker_secrets: from
                .get("worker.secrets", "a list of names of environment variables", names)?
                .unwrap_or_default(),
        };
        from.finish()?;
        if let Some((_, keys)) = halves.iter().find(|(is_half, _)| *is_half) {
            return Err(Error::settings(format!("only one of {keys} is set")).hint("set both, or neither"));
        }
        if settings.s3.is_some() && settings.blob_directory.is_some() {
            return Err(Error::settings("both s3.bucket and blobs.directory are set").hint("keep one of them"));
        }
        Ok(settings)
    }

    pub fn home(&self) -> Result<&Home> {
        let none = || Error::settings("there is no folder for Baton's state").hint("set BATON_HOME, or HOME");
        self.home.as_ref().ok_or_else(none)
    }

    pub fn key_file(&self) -> Result<PathBuf> {
        self.key_file.clone().map_or_else(|| Ok(self.home()?.key_file()), Ok)
    }
}

fn token(from: &mut Reader, key: &'static str) -> Result<Option<Secret>> {
    from.get(key, "printable ASCII with no space", |value| {
        // A token that came from a file often ends in a newline.
        let token = value.into_string().ok()?.trim().to_owned();
        (!token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic())).then(|| token.into())
    })
}

/// Refuses `NAME=VALUE`, whose value would otherwise be quoted as a name.
fn names(value: config::Value) -> Option<Vec<String>> {
    let is_name = |name: &String| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    reader::items(value).filter(|names| names.iter().all(is_name))
}

fn webhook(from: &mut Reader) -> Result<Option<Webhook>> {
    let url = from.text("webhook.url")?;
    let secret = from.text("webhook.secret")?;
    let named = |value: config::Value| match value.to_string().as_str() {
        "json" => Some(WebhookFormat::Json),
        "slack" => Some(WebhookFormat::Slack),
        _ => None,
    };
    let format = from.get("webhook.format", "json or slack", named)?;
    match (url, secret, format, from.text("webhook.console_url")?) {
        (None, None, None, None) => Ok(None),
        (Some(url), Some(secret), format, console) => {
            Webhook::new(&url, secret.trim(), format.unwrap_or(WebhookFormat::Json), console.as_deref())
                .map(Some)
                .map_err(Error::settings)
        }
        _ => {
            Err(Error::settings("a webhook needs both webhook.url and webhook.secret")
                .hint("set both, or no webhook key"))
        }
    }
}

fn nats(from: &mut Reader) -> Result<Option<NatsSettings>> {
    let url = from.text("nats.url")?;
    let namespace = from.text("nats.namespace")?;
    let replicas = from.number("nats.replicas", 1..=5)?.unwrap_or(1) as usize;
    let ca_file = from.path("nats.ca_file")?;
    let creds_file = from.path("nats.creds_file")?;
    let nkey_file = from.path("nats.nkey_file")?;
    let client_certificate = match (from.path("nats.tls.certificate")?, from.path("nats.tls.key")?) {
        (Some(_), None) | (None, Some(_)) => {
            return Err(Error::settings("only one of nats.tls.certificate and nats.tls.key is set")
                .hint("set both, or neither"));
        }
        (certificate, key) => certificate.zip(key),
    };
    let max_bytes = from.number("nats.max_mib", 1..=u32::MAX)?.map(|mib| u64::from(mib) << 20);
    Ok(url.map(|url| NatsSettings {
        url,
        namespace,
        replicas,
        ca_file,
        creds_file,
        nkey_file,
        client_certificate,
        max_bytes,
    }))
}

/// Nobody can shorten a lock, so a typo must not make one of a thousand years.
fn retention(value: config::Value) -> Option<Duration> {
    let allowed = Duration::from_secs(3600)..=Duration::from_secs(36525 * 24 * 3600);
    humantime::parse_duration(&value.into_string().ok()?).ok().filter(|time| allowed.contains(time))
}

fn s3(from: &mut Reader) -> Result<S3Settings> {
    let defaults = S3Settings::default();
    Ok(S3Settings {
        bucket: from.text("s3.bucket")?.unwrap_or_default(),
        endpoint: from.text("s3.endpoint")?,
        region: from.text("s3.region")?,
        prefix: from.text("s3.prefix")?,
        instance_metadata: from.flag("s3.instance_metadata")?.unwrap_or(defaults.instance_metadata),
        ca_file: from.path("s3.ca_file")?,
        spool: from.path("s3.spool")?,
        timeout: from.duration("s3.timeout", 1)?.unwrap_or(defaults.timeout),
        ..defaults
    })
}

/// Call it once the gateway's other settings have been read.
fn headers(from: &mut Reader, key: &'static str) -> Result<baton_worker::ExtraHeaders> {
    let expected = "a table of HTTP headers, or lines of `Name: value`, in ASCII, with no name twice in any case, \
                    with none that frames the request, and with no setting of `[gateway]`, which belongs above the table";
    let settings: Vec<_> = from.known.iter().copied().filter_map(|key| key.strip_prefix("gateway.")).collect();
    let is_setting = |name: &String| settings.contains(&name.as_str()) || name.ends_with("_headers");
    let headers = from.get(key, expected, |value| match value.kind {
        config::ValueKind::String(lines) => lines.parse().ok(),
        config::ValueKind::Table(ref table) if table.keys().any(is_setting) => None,
        _ => {
            let table: std::collections::BTreeMap<String, String> = value.try_deserialize().ok()?;
            baton_worker::ExtraHeaders::new(table.iter().map(|(name, value)| (name.as_str(), value.as_str()))).ok()
        }
    });
    Ok(headers?.unwrap_or_default())
}

/// The worker's settings, and whether its pools were set.
fn worker(from: &mut Reader) -> Result<(baton_worker::WorkerSettings, bool)> {
    let mut worker = baton_worker::WorkerSettings::default();
    let pools = from.list("worker.pools", "pool names, of ASCII letters, digits, `_` and `-`")?;
    let pools_are_set = pools.is_some();
    worker.pools = pools.unwrap_or(worker.pools);
    worker.name = from.text("worker.name")?;
    worker.slots = from.number("worker.slots", 1..=4096)?;
    worker.token = token(from, "worker.token")?;
    worker.allow_host = from.flag("worker.allow_host")?.unwrap_or(worker.allow_host);
    worker.guest = from.path("worker.guest")?;
    worker.runtime = from.text("worker.runtime")?;
    worker.pull = from.flag("worker.pull")?.unwrap_or(worker.pull);
    worker.drain = from.duration("worker.drain", 0)?.unwrap_or(worker.drain);
    worker.prepared = from.number("worker.prepared", 0..=256)?.unwrap_or(worker.prepared);
    worker.prepared_for = from.duration("worker.prepared_for", 1)?.unwrap_or(worker.prepared_for);
    worker.volume = from.flag("worker.volume")?.unwrap_or(worker.volume);
    worker.cache_mib = from.number("worker.cache_mib", 0..=u32::MAX)?.unwrap_or(worker.cache_mib);
    worker.layers_mib = from.number("worker.layers_mib", 0..=u32::MAX)?.unwrap_or(worker.layers_mib);
    let hosts = "hosts, each NAME, *.NAME, an address or a range, with :PORT if it needs one";
    worker.network = from.list("worker.network", hosts)?.unwrap_or_default();
    let proxy = "http://HOST:PORT, or http://USER:PASSWORD@HOST:PORT with the password percent-encoded";
    worker.proxy = from.parsed("worker.proxy", proxy)?;
    worker.no_proxy = from.list("worker.no_proxy", hosts)?.unwrap_or_default();
    worker.service_wait = from.duration("worker.service_wait", 1)?.unwrap_or(worker.service_wait);
    let url = "an http:// or https:// URL with no user or password";
    worker.gateway.anthropic_url = from.parsed("gateway.anthropic_url", url)?;
    worker.gateway.openai_url = from.parsed("gateway.openai_url", url)?;
    let names = "names of fields, types or models. A field such as `tools` or `input` would switch off the checks of \
                 all that it holds: list the type or field within it that was refused";
    worker.gateway.allow = from.list("gateway.allow", names)?.unwrap_or_default();
    worker.gateway.overload_wait = from.duration("gateway.overload_wait", 0)?.unwrap_or(worker.gateway.overload_wait);
    let prices = "a list of tables with `model`, then `input`, `output`, and optionally `cache_read` and \
                  `cache_write`, in dollars per million tokens";
    worker.gateway.prices =
        from.get("gateway.prices", prices, |value| value.try_deserialize().ok())?.unwrap_or_default();
    worker.gateway.anthropic_headers = headers(from, "gateway.anthropic_headers")?;
    worker.gateway.openai_headers = headers(from, "gateway.openai_headers")?;
    worker.capacity.cpus = from.parsed("worker.capacity.cpus", "a number")?;
    worker.capacity.memory_mib = from.number("worker.capacity.memory_mib", 16..=u32::MAX)?;
    let limits = &mut worker.limits;
    limits.max_cpus = from.parsed("worker.limits.max_cpus", "a number")?;
    limits.max_memory_mib = from.number("worker.limits.max_memory_mib", 16..=u32::MAX)?;
    let unenforced = from.list("worker.limits.unenforced", "names of limits: `cpus`, `memory` or `processes`")?;
    limits.unenforced = unenforced.into_iter().flatten().collect();
    limits.cpus = from.parsed("worker.limits.cpus", "a number")?.unwrap_or(limits.cpus);
    limits.memory_mib = from.number("worker.limits.memory_mib", 16..=u32::MAX)?.unwrap_or(limits.memory_mib);
    limits.disk_mib = from.number("worker.limits.disk_mib", 16..=u32::MAX)?.unwrap_or(limits.disk_mib);
    limits.processes = from.number("worker.limits.processes", 16..=u32::MAX)?.unwrap_or(limits.processes);
    Ok((worker, pools_are_set))
}

/// The environment. An empty variable counts as unset.
fn variables() -> Result<Variables> {
    let mut variables = Variables::new();
    for (name, value) in std::env::vars_os().filter(|(_, value)| !value.is_empty()) {
        let name = name.to_string_lossy().into_owned();
        match value.into_string() {
            Ok(value) => drop(variables.insert(name, value)),
            Err(_) if name.starts_with("BATON_") => return Err(Error::settings(format!("{name} is not UTF-8"))),
            Err(_) => {}
        }
    }
    Ok(variables)
}

/// Baton's own folder in one of the user's. A relative path there would lead to the working folder, and is ignored.
fn user_folder(variables: &Variables, name: &str, below_home: &str) -> Option<PathBuf> {
    let absolute = |name| variables.get(name).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(absolute(name).or_else(|| Some(absolute("HOME")?.join(below_home)))?.join("baton"))
}

#[cfg(test)]
pub(crate) mod tests;
