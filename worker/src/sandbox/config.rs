//! What the operator sets for all sandboxes, and what a node asks of one.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use baton_proto::ContainerLimit;

#[derive(Debug, Clone)]
pub struct SandboxConfig {
    /// Where host sandboxes live. Workers may share it.
    pub scratch: PathBuf,
    /// Marks this worker's containers and folders, and stays the same when it restarts.
    pub owner: String,
    /// `unix://PATH` or `tcp://HOST:PORT`. The environment is not read, for this or the next two.
    pub docker_host: Option<String>,
    pub docker_context: Option<String>,
    /// The folder of Docker's client. Without one there are no contexts and no logins.
    pub docker_config: Option<PathBuf>,
    /// Without one, the engine's default.
    pub runtime: Option<String>,
    /// The limits that are not asked of the engine.
    pub unenforced: BTreeSet<ContainerLimit>,
    /// A guest for containers, when the engine's platform is not the worker's.
    pub guest: Option<PathBuf>,
    pub pull: PullPolicy,
    /// The pause after the first pull that fails. Each further one is twice as long.
    pub pull_pause: Duration,
    pub limits: SandboxLimits,
    /// How long a worker and a guest wait to hear from each other.
    pub silence: Duration,
    /// How many containers may be prepared ahead of need, and how long each may then wait.
    pub prepared: usize,
    pub prepared_for: Duration,
    /// Whether a container's areas lie in a volume.
    pub volume: bool,
}

impl SandboxConfig {
    pub fn new(scratch: impl Into<PathBuf>, owner: impl Into<String>) -> Self {
        SandboxConfig {
            scratch: scratch.into(),
            owner: owner.into(),
            docker_host: None,
            docker_context: None,
            docker_config: None,
            runtime: None,
            unenforced: BTreeSet::new(),
            guest: None,
            pull: PullPolicy::Never,
            pull_pause: Duration::from_secs(1),
            limits: SandboxLimits::default(),
            silence: Duration::from_secs(120),
            prepared: 0,
            prepared_for: Duration::from_secs(60),
            volume: false,
        }
    }

    pub(super) fn guest_silence(&self, spec: &SandboxSpec) -> Duration {
        spec.silence.map_or(self.silence, |silence| silence.min(self.silence))
    }
}

/// Whether to pull an image that the engine lacks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PullPolicy {
    Never,
    IfMissing,
}

/// Limits for a node that sets none. On the host, only the disk is limited.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SandboxLimits {
    pub millicpus: u32,
    pub memory_bytes: u64,
    /// Processes and threads.
    pub pids: u32,
    pub disk_bytes: u64,
}

impl Default for SandboxLimits {
    fn default() -> Self {
        SandboxLimits { millicpus: 4000, memory_bytes: 4 << 30, pids: 4096, disk_bytes: 20 << 30 }
    }
}

/// All that distinguishes one fresh sandbox from another.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct SandboxSpec {
    /// With no image, commands run on the host.
    pub image: Option<String>,
    /// `USER` or `USER:GROUP`, each a name or a number.
    pub user: Option<String>,
    pub millicpus: Option<u32>,
    pub memory_bytes: Option<u64>,
    /// A shorter limit than [`SandboxConfig::silence`] on how long the guest goes on without hearing from the worker.
    pub silence: Option<Duration>,
    /// Where a container's workspace lies, in place of a new folder. The image's files are still there.
    pub workdir: Option<String>,
    /// Whether a container's `HOME` is the image's.
    pub image_home: bool,
}
