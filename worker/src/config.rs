//! What a worker's operator decides.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZero,
    path::PathBuf,
    time::Duration,
};

use baton_proto::{
    ContainerLimit, Pool,
    abilities::{Capacity, HostRule, Resources},
    message::WorkerInfo,
    plan::MIN_MEMORY_BYTES,
};
use baton_trees::git::Trees;
use serde::{Deserialize, Deserializer, de};

use crate::{
    Error, Reservations, Secret,
    connector::Connectors,
    sandbox::{PullPolicy, SandboxConfig, SandboxLimits},
};

/// In a worker's folder. All in it can be fetched again.
pub const CACHE_FOLDER: &str = "cache";

const MOST_SLOTS: u32 = 4096;
const MOST_PREPARED: u32 = 256;
const MOST_POOLS: usize = 1000;
const LONGEST_NAME: usize = 128;
/// A shorter value would turn up in logs and files by chance.
const SHORTEST_SECRET: usize = 4;
const LONGEST_SECRET: usize = 64 << 10;

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct WorkerConfig {
    pub settings: WorkerSettings,
    /// The token that the worker enrols with.
    pub token: Secret,
    /// The folder for the cache and the scratch folders. Nothing in it has to outlive the worker.
    pub state_dir: PathBuf,
    /// The engine's address, as in `DOCKER_HOST`. It outranks any context.
    pub docker_host: Option<String>,
    /// As in `DOCKER_CONTEXT`.
    pub docker_context: Option<String>,
    /// The folder of Docker's client, with its contexts and logins.
    pub docker_config: Option<PathBuf>,
    /// Workers that use one engine from one process share this.
    pub reservations: Reservations,
    /// Lets `run` nodes with no image use the host, as local mode does. Agents still need `settings.allow_host`.
    pub allow_host_run: bool,
    pub connectors: Connectors,
}

/// The `[worker]` section of the settings.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WorkerSettings {
    /// The worker's name, by default the host's.
    pub name: Option<String>,
    /// How many attempts may run at once, by default the number of cores.
    pub slots: Option<u32>,
    pub pools: Vec<Pool>,
    pub token: Option<Secret>,
    /// Lets every node with no image run on the host.
    pub allow_host: bool,
    /// A guest built for the engine's platform, where that is not the host's.
    pub guest: Option<PathBuf>,
    /// The engine's name for the runtime of every container, such as `runsc`.
    pub runtime: Option<String>,
    /// Whether an image that the engine lacks is pulled.
    pub pull: bool,
    /// How long running attempts may take to finish once the worker drains.
    #[serde(deserialize_with = "duration")]
    pub drain: Duration,
    pub limits: WorkerLimits,
    pub capacity: WorkerCapacity,
    /// How many containers may be started ahead of need.
    pub prepared: u32,
    /// How long a prepared container waits for a node.
    #[serde(deserialize_with = "duration")]
    pub prepared_for: Duration,
    /// Whether a container's files lie in a volume.
    pub volume: bool,
    /// The size of the cache of packs that no attempt is using.
    pub cache_mib: u32,
    /// The size of the layers on the engine that no attempt is using. With 0, no layer is made.
    pub layers_mib: u32,
    /// The secrets that nodes may name.
    pub secrets: BTreeMap<String, Secret>,
    /// The hosts that nodes may list, and the addresses that may be reached although they are not public.
    pub network: Vec<HostRule>,
    /// A company's proxy, through which those hosts are reached.
    pub proxy: Option<crate::ProxyUrl>,
    /// The hosts that are reached without it.
    pub no_proxy: Vec<HostRule>,
    /// How long a service has to become ready.
    #[serde(deserialize_with = "duration")]
    pub service_wait: Duration,
    pub gateway: crate::GatewaySettings,
}

/// What a container gets where its node does not say, and the most that a node may ask for.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WorkerLimits {
    pub cpus: f64,
    pub memory_mib: u32,
    pub disk_mib: u32,
    pub processes: u32,
    pub max_cpus: Option<f64>,
    pub max_memory_mib: Option<u32>,
    /// The limits that are not asked of the engine, as it cannot enforce them.
    pub unenforced: BTreeSet<ContainerLimit>,
}

/// What the nodes that run at once may ask for together. Each is by default what the engine has.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WorkerCapacity {
    pub cpus: Option<f64>,
    pub memory_mib: Option<u32>,
}

impl Default for WorkerSettings {
    fn default() -> Self {
        Self {
            name: None,
            slots: None,
            pools: vec![Pool::default()],
            token: None,
            allow_host: false,
            guest: None,
            runtime: None,
            pull: true,
            drain: Duration::from_secs(5 * 60),
            limits: WorkerLimits::default(),
            capacity: WorkerCapacity::default(),
            prepared: 4,
            prepared_for: Duration::from_secs(60),
            volume: false,
            cache_mib: (Trees::DEFAULT_BYTES >> 20) as u32,
            layers_mib: 8192,
            secrets: BTreeMap::new(),
            network: Vec::new(),
            proxy: None,
            no_proxy: Vec::new(),
            service_wait: Duration::from_secs(120),
            gateway: Default::default(),
        }
    }
}

impl Default for WorkerLimits {
    fn default() -> Self {
        let SandboxLimits { millicpus, memory_bytes, pids, disk_bytes } = SandboxLimits::default();
        let [memory_mib, disk_mib] = [memory_bytes, disk_bytes].map(|bytes| (bytes >> 20) as u32);
        Self {
            cpus: f64::from(millicpus) / 1000.0,
            memory_mib,
            disk_mib,
            processes: pids,
            max_cpus: None,
            max_memory_mib: None,
            unenforced: BTreeSet::new(),
        }
    }
}

fn millicpus(cpus: f64) -> u32 {
    (cpus * 1000.0).round() as u32
}

/// A pair of settings, with `otherwise` for one that is not set.
fn resources(cpus: Option<f64>, memory_mib: Option<u32>, otherwise: Resources) -> Resources {
    Resources {
        millicpus: cpus.map_or(otherwise.millicpus, |cpus| millicpus(cpus).into()),
        memory_bytes: memory_mib.map_or(otherwise.memory_bytes, |mib| u64::from(mib) << 20),
    }
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let text = String::deserialize(deserializer)?;
    humantime::parse_duration(&text)
        .map_err(|_| de::Error::custom(format!("{text:?} is not a duration; write one such as \"90s\" or \"5m\"")))
}

impl WorkerConfig {
    pub fn new(settings: WorkerSettings, token: String, state_dir: PathBuf) -> Self {
        Self {
            settings,
            token: token.into(),
            state_dir,
            docker_host: None,
            docker_context: None,
            docker_config: None,
            reservations: Reservations::default(),
            allow_host_run: false,
            connectors: Connectors::default(),
        }
    }

    /// What nodes may ask of this worker, if its engine has `engine`.
    pub(crate) fn capacity(&self, engine: Resources) -> Capacity {
        let WorkerSettings { limits, capacity, .. } = &self.settings;
        let total = resources(capacity.cpus, capacity.memory_mib, engine);
        Capacity { total, per_node: resources(limits.max_cpus, limits.max_memory_mib, total).capped_at(total) }
    }

    pub(crate) fn sandboxes(&self) -> SandboxConfig {
        let WorkerSettings { limits, capacity, .. } = &self.settings;
        // Leaving a limit to the worker must not get a node more than it could ask for.
        let cpus = limits.max_cpus.into_iter().chain(capacity.cpus).fold(limits.cpus, f64::min);
        let memory_mib = limits.max_memory_mib.into_iter().chain(capacity.memory_mib).fold(limits.memory_mib, u32::min);
        let [memory_bytes, disk_bytes] = [memory_mib, limits.disk_mib].map(|mib| u64::from(mib) << 20);
        SandboxConfig {
            docker_host: self.docker_host.clone(),
            docker_context: self.docker_context.clone(),
            docker_config: self.docker_config.clone(),
            runtime: self.settings.runtime.clone(),
            unenforced: limits.unenforced.clone(),
            guest: self.settings.guest.clone(),
            pull: if self.settings.pull { PullPolicy::IfMissing } else { PullPolicy::Never },
            prepared: self.settings.prepared as usize,
            prepared_for: self.settings.prepared_for,
            volume: self.settings.volume,
            limits: SandboxLimits { millicpus: millicpus(cpus), memory_bytes, pids: limits.processes, disk_bytes },
            // The folder is the owner, so a worker that comes back under another name still finds its leftovers.
            ..SandboxConfig::new(self.state_dir.join("scratch"), self.state_dir.to_string_lossy())
        }
    }

    /// Checks the settings, and gives what the worker says of itself.
    pub(crate) fn describe(&self) -> Result<WorkerInfo, Error> {
        let WorkerSettings { name, slots, pools, runtime, limits, capacity, prepared, secrets, .. } = &self.settings;
        let require = |holds: bool, rule: String| if holds { Ok(()) } else { Err(Error::Setting(rule)) };

        let name = name.clone().unwrap_or_else(host_name);
        let plain = (1..=LONGEST_NAME).contains(&name.len()) && baton_proto::text::line(&name) == name;
        require(plain, format!("worker.name must be 1 to {LONGEST_NAME} bytes with no control character"))?;
        let cores = || std::thread::available_parallelism().map_or(1, NonZero::get) as u32;
        let slots = slots.unwrap_or_else(cores);
        require((1..=MOST_SLOTS).contains(&slots), format!("worker.slots must be from 1 to {MOST_SLOTS}"))?;
        let mut pools = pools.clone();
        pools.sort();
        pools.dedup();
        require((1..=MOST_POOLS).contains(&pools.len()), format!("worker.pools must name 1 to {MOST_POOLS} pools"))?;
        require(!self.token.expose().is_empty(), "worker.token is empty; set it to the coordinator's token".into())?;

        require(*prepared <= MOST_PREPARED, format!("worker.prepared must be at most {MOST_PREPARED}"))?;
        let is_name =
            |name: &String| (1..=LONGEST_NAME).contains(&name.len()) && name.bytes().all(|it| it.is_ascii_graphic());
        require(
            runtime.iter().all(is_name),
            "worker.runtime must be the engine's name for a runtime, such as runsc".into(),
        )?;
        for (key, cpus) in
            [("limits.cpus", Some(limits.cpus)), ("limits.max_cpus", limits.max_cpus), ("capacity.cpus", capacity.cpus)]
        {
            require(
                cpus.is_none_or(|cpus| (0.01..=4096.0).contains(&cpus)),
                format!("worker.{key} must be from 0.01 to 4096"),
            )?;
        }
        for (key, value, least) in [
            ("memory_mib", limits.memory_mib, MIN_MEMORY_BYTES >> 20),
            ("disk_mib", limits.disk_mib, 16),
            ("processes", limits.processes, 16),
        ] {
            require(u64::from(value) >= least, format!("worker.limits.{key} must be at least {least}"))?;
        }
        for (name, secret) in secrets {
            let value = secret.expose();
            let fits = value.trim().len() >= SHORTEST_SECRET && value.len() <= LONGEST_SECRET && !value.contains('\0');
            require(fits, format!("worker.secrets.{name} must be {SHORTEST_SECRET} bytes to 64 KiB with no NUL"))?;
        }
        Ok(WorkerInfo { name, version: env!("CARGO_PKG_VERSION").to_owned(), pools, slots })
    }
}

fn host_name() -> String {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").ok().or_else(|| std::env::var("HOSTNAME").ok());
    name.map(|name| name.trim().to_owned()).filter(|name| !name.is_empty()).unwrap_or_else(|| "worker".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(settings: &str) -> WorkerConfig {
        WorkerConfig::new(serde_json::from_str(settings).unwrap(), "enrol-me".into(), PathBuf::new())
    }

    #[test]
    fn a_setting_out_of_range_is_refused_by_name() {
        assert!(config(r#"{"drain": "90s", "slots": 3}"#).describe().is_ok());
        for (settings, key) in [
            (r#"{"slots": 0}"#, "worker.slots"),
            (r#"{"prepared": 257}"#, "worker.prepared"),
            (r#"{"pools": []}"#, "worker.pools"),
            (r#"{"name": "a\nb"}"#, "worker.name"),
            (r#"{"limits": {"cpus": 0}}"#, "worker.limits.cpus"),
            (r#"{"limits": {"memory_mib": 15}}"#, "worker.limits.memory_mib must be at least 16"),
            (r#"{"limits": {"max_cpus": 0}}"#, "worker.limits.max_cpus"),
            (r#"{"capacity": {"cpus": -1}}"#, "worker.capacity.cpus"),
            (r#"{"runtime": "run sc"}"#, "worker.runtime"),
            (r#"{"limits": {"disk_mib": 0}}"#, "worker.limits.disk_mib"),
            (r#"{"secrets": {"PIN": " 12 "}}"#, "worker.secrets.PIN"),
        ] {
            let error = config(settings).describe().unwrap_err().to_string();
            assert!(error.contains(key), "{error}");
        }
        for settings in [r#"{"slot": 1}"#, r#"{"drain": "soon"}"#, r#"{"limits": {"memory": 1}}"#] {
            assert!(serde_json::from_str::<WorkerSettings>(settings).is_err(), "{settings}");
        }
    }

    #[test]
    fn a_node_may_ask_for_the_least_of_the_cap_and_the_capacity_and_gets_no_more_by_default() {
        let size = |millicpus, mib: u64| Resources { millicpus, memory_bytes: mib << 20 };
        let engine = size(2000, 8192);
        assert_eq!(config("{}").capacity(engine), Capacity { total: engine, per_node: engine });
        let capped = config(r#"{"limits": {"max_cpus": 3, "max_memory_mib": 512}, "capacity": {"memory_mib": 1024}}"#);
        assert_eq!(capped.capacity(engine), Capacity { total: size(2000, 1024), per_node: size(2000, 512) });
        let defaults = capped.sandboxes().limits;
        assert_eq!((defaults.millicpus, defaults.memory_bytes), (3000, 512 << 20));
    }

    #[test]
    fn secrets_are_not_printed() {
        let printed = format!("{:?}", config(r#"{"token": "t0ken", "secrets": {"KEY": "hunter2"}}"#));
        assert!(printed.contains("KEY") && !["t0ken", "hunter2", "enrol-me"].iter().any(|it| printed.contains(it)));
    }
}
