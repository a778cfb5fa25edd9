//! The limits and the runtime of a container: asking the engine for them, and holding it to them.
//!
//! An engine that cannot enforce a limit drops it. Docker then warns, but Podman does not, and Podman also ignores the
//! runtime that it is asked for. Both report truly what a container has got.

use baton_proto::ContainerLimit::{self, Cpus, Memory, Processes};
use baton_proto::plan::MIN_MEMORY_BYTES;
use bollard::models::HostConfig;

use super::{Error, SandboxConfig, SandboxLimits, SandboxSpec};

const CPU_PERIOD_MICROS: i64 = 100_000;
/// What Podman calls whichever runtime is its default.
const PODMANS_DEFAULT: &str = "oci";
/// These run a container on the machine's own kernel.
const NATIVE_RUNTIMES: [&str; 5] = ["runc", "io.containerd.runc.v2", "crun", "youki", "nvidia"];

/// The node's limits over the worker's. To the engine, zero would mean no limit.
pub(super) fn limits(defaults: SandboxLimits, spec: &SandboxSpec) -> Result<SandboxLimits, Error> {
    let millicpus = spec.millicpus.unwrap_or(defaults.millicpus);
    let memory_bytes = spec.memory_bytes.unwrap_or(defaults.memory_bytes);
    let too_low = if millicpus < 10 {
        "`cpus` must be at least 0.01".into()
    } else if memory_bytes < MIN_MEMORY_BYTES {
        format!("`memory` must be at least {} MiB", MIN_MEMORY_BYTES >> 20)
    } else if defaults.pids < 16 {
        "the worker's limit of processes must be at least 16".into()
    } else {
        return Ok(SandboxLimits { millicpus, memory_bytes, ..defaults });
    };
    Err(Error::Unavailable(too_low))
}

pub(super) fn request(config: &SandboxConfig, limits: &SandboxLimits) -> HostConfig {
    let enforced = |limit, value: i64| (!config.unenforced.contains(&limit)).then_some(value);
    let memory = i64::try_from(limits.memory_bytes).unwrap_or(i64::MAX);
    HostConfig {
        runtime: config.runtime.clone(),
        cpu_period: enforced(Cpus, CPU_PERIOD_MICROS),
        cpu_quota: enforced(Cpus, i64::from(limits.millicpus) * CPU_PERIOD_MICROS / 1000),
        memory: enforced(Memory, memory),
        memory_swap: enforced(Memory, memory),
        // Shared memory outlives a kill, so it must never be enough to starve the guest.
        shm_size: Some(memory / 4),
        pids_limit: enforced(Processes, limits.pids.into()),
        ..Default::default()
    }
}

/// Fails unless the container has `got` all that was `asked`.
pub(super) fn confirm(asked: &HostConfig, got: &HostConfig, default_runtime: &str) -> Result<(), Error> {
    let runtime = got.runtime.as_deref().filter(|name| *name != PODMANS_DEFAULT).unwrap_or(default_runtime);
    if let Some(wanted) = asked.runtime.as_ref().filter(|wanted| *wanted != runtime) {
        return Err(Error::Unavailable(format!(
            "worker.runtime is {wanted:?}, but the engine would use {runtime:?}; Podman uses only its default runtime, \
             so set `runtime` in its containers.conf"
        )));
    }
    let limits = [
        (Cpus, asked.cpu_quota, got.cpu_quota),
        (Memory, asked.memory, got.memory),
        (Processes, asked.pids_limit, got.pids_limit),
    ];
    let dropped = limits.into_iter().filter(|(_, asked, got)| asked.is_some() && asked != got);
    let dropped: Vec<_> = dropped.map(|(limit, ..)| limit).collect();
    if dropped.is_empty() { Ok(()) } else { Err(cannot_enforce(&dropped)) }
}

/// Rootless Podman accepts a limit whose controller it was not delegated, and fails only as the container starts.
pub(super) fn missing_controller(message: &str) -> Option<Error> {
    let controllers = [("cpu", Cpus), ("memory", Memory), ("pids", Processes)];
    let is_missing = |(name, _): &(&str, _)| message.contains(&format!("controller `{name}` is not available"));
    controllers.into_iter().find(is_missing).map(|(_, limit)| cannot_enforce(&[limit]))
}

fn cannot_enforce(limits: &[ContainerLimit]) -> Error {
    let names: Vec<_> = limits.iter().map(ContainerLimit::to_string).collect();
    Error::Unavailable(format!(
        "the engine cannot limit a container's {}; delegate the cgroup controller to the engine, or go without the \
         limit by adding {names:?} to worker.limits.unenforced",
        names.join(" or ")
    ))
}

/// The runtime that containers get, unless it runs them on the machine's own kernel.
fn foreign_runtime<'a>(config: &'a SandboxConfig, default_runtime: &'a str) -> Option<&'a str> {
    Some(config.runtime.as_deref().unwrap_or(default_runtime)).filter(|runtime| !NATIVE_RUNTIMES.contains(runtime))
}

/// Whether every write to a file moves its ctime. Under gVisor, a write through a memory map does not.
pub(super) fn keeps_file_times(config: &SandboxConfig, default_runtime: &str) -> bool {
    foreign_runtime(config, default_runtime).is_none()
}

/// A runtime with a kernel of its own gives each container its own loopback, whatever the engine was asked.
pub(super) fn check_shared_loopback(config: &SandboxConfig, default_runtime: &str) -> Result<(), Error> {
    let Some(runtime) = foreign_runtime(config, default_runtime) else { return Ok(()) };
    Err(Error::Unavailable(format!(
        "under the runtime {runtime}, containers cannot share localhost, so the node cannot have `services`; start the \
         server in `setup`, or give the node a pool with another runtime"
    )))
}

/// A runtime with a kernel of its own shows neither an overlay's inodes nor its upper folder as they are.
pub(super) fn check_overlay(config: &SandboxConfig, default_runtime: &str) -> Result<(), Error> {
    let Some(runtime) = foreign_runtime(config, default_runtime) else { return Ok(()) };
    Err(Error::Unavailable(format!("the runtime {runtime} does not use the machine's own kernel")))
}

/// gVisor lets a command that is root open the guest's channel, on which it could then report any exit status.
pub(super) fn check_user(config: &SandboxConfig, default_runtime: &str, user: Option<&str>) -> Result<(), Error> {
    let runtime = config.runtime.as_deref().unwrap_or(default_runtime);
    let is_gvisor = ["runsc", "gvisor"].iter().any(|name| runtime.contains(name));
    let is_root =
        user.and_then(|user| user.split(':').next()).is_some_and(|name| name == "root" || name.parse() == Ok(0));
    if is_gvisor && is_root {
        return Err(Error::Unavailable(format!(
            "under the runtime {runtime}, a command that runs as root could forge its own result; give the node \
             another `user`, or a pool with another runtime"
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layer_is_refused_under_another_kernel() {
        let usual = SandboxConfig::new("", "");
        assert!(check_overlay(&usual, "crun").is_ok());
        assert!(check_overlay(&usual, "runsc").unwrap_err().to_string().contains("runsc"));
    }

    #[test]
    fn services_are_refused_where_localhost_would_not_lead_to_them() {
        let usual = SandboxConfig::new("", "");
        assert!(check_shared_loopback(&usual, "runc").is_ok());
        assert!(check_shared_loopback(&usual, "runsc").is_err());
        let gvisor = SandboxConfig { runtime: Some("runsc".into()), ..usual };
        assert!(check_shared_loopback(&gvisor, "runc").unwrap_err().to_string().contains("`services`"));
    }
}
