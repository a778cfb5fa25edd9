//! Finds out what a worker has to work with: the programs that it depends on, and what its settings grant.

use std::{process::Stdio, time::Duration};

use baton_proto::{abilities::Abilities, text};
use tokio::process::Command;

use crate::{
    WorkerConfig,
    sandbox::{self, EngineInfo, Sandboxes},
};

const OLDEST_GIT: (u32, u32) = (2, 39);
const GIT_ANSWERS_WITHIN: Duration = Duration::from_secs(30);

/// Each field is what was found, or what is wrong and how to mend it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Probe {
    pub git: Result<String, ProbeError>,
    pub docker: Result<String, ProbeError>,
    /// Whether a node with no image could run here.
    pub host: Result<String, ProbeError>,
}

/// The part of a worker's abilities that its settings alone decide.
pub(crate) fn granted_abilities(config: &WorkerConfig) -> Abilities {
    let settings = &config.settings;
    Abilities {
        host_commands: settings.allow_host || config.allow_host_run,
        host_agents: settings.allow_host,
        secrets: settings.secrets.keys().cloned().collect(),
        hosts: settings.network.clone(),
        ..Abilities::none()
    }
}

pub async fn probe(config: &WorkerConfig) -> Probe {
    let sandboxes = Sandboxes::new(config.sandboxes());
    let (git, found) = tokio::join!(git(), sandboxes.probe());
    sandboxes.close().await;
    let engine = |EngineInfo { address, version, platform, size }| {
        format!("Docker {version} for {platform} at {address}, with {size}")
    };
    Probe {
        git: git.map_err(ProbeError::Git),
        docker: found.docker.map(engine).map_err(ProbeError::Sandbox),
        host: found.host.map(|()| "scripts run".to_owned()).map_err(ProbeError::Sandbox),
    }
}

/// Whether the containers of a large project can share its files. It starts containers, so the engine must answer.
pub async fn probe_layers(config: &WorkerConfig) -> Result<String, ProbeError> {
    if config.settings.layers_mib == 0 {
        return Ok("worker.layers_mib switches them off".to_owned());
    }
    sandbox::probe_layers(config.sandboxes()).await.map_err(ProbeError::NoLayers)?;
    Ok("the containers of a large project share its files".to_owned())
}

#[derive(Debug, thiserror::Error)]
pub enum ProbeError {
    #[error("{0}; install git {major}.{minor} or later and put it on PATH", major = OLDEST_GIT.0, minor = OLDEST_GIT.1)]
    Git(GitError),
    #[error(transparent)]
    Sandbox(sandbox::Error),
    #[error("each container gets its own copy of a large project, which is slower: {0}")]
    NoLayers(sandbox::Error),
}

#[derive(Debug, thiserror::Error)]
pub enum GitError {
    #[error("cannot start git: {0}")]
    NotStarted(std::io::Error),
    #[error("git does not answer")]
    Silent,
    #[error("git {0} is too old")]
    TooOld(String),
    #[error("git gives its version as {0:?}")]
    UnknownVersion(String),
}

async fn git() -> Result<String, GitError> {
    let mut command = Command::new("git");
    command.arg("--version").stdin(Stdio::null()).kill_on_drop(true);
    let output = tokio::time::timeout(GIT_ANSWERS_WITHIN, command.output()).await.map_err(|_| GitError::Silent)?;
    recent_git(&text::line(String::from_utf8_lossy(&output.map_err(GitError::NotStarted)?.stdout).trim()))
}

fn recent_git(said: &str) -> Result<String, GitError> {
    let version = said.strip_prefix("git version ").unwrap_or_default();
    let mut numbers = version.split('.').map_while(|number| number.parse().ok());
    match numbers.next().zip(numbers.next()) {
        Some(numbers) if numbers >= OLDEST_GIT => Ok(format!("git {version}")),
        Some(_) => Err(GitError::TooOld(version.to_owned())),
        None => Err(GitError::UnknownVersion(said.to_owned())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_or_strange_git_is_refused() {
        assert_eq!(recent_git("git version 2.39.5 (Apple Git-154)").unwrap(), "git 2.39.5 (Apple Git-154)");
        assert!(recent_git("git version 3.0.0").is_ok());
        assert!(recent_git("git version 2.9.1").unwrap_err().to_string().contains("too old"));
        assert!(recent_git("").is_err());
    }

    #[tokio::test]
    async fn a_missing_engine_is_reported_beside_what_works() {
        let folder = tempfile::tempdir().unwrap();
        let mut config = WorkerConfig::new(Default::default(), String::new(), folder.path().into());
        config.docker_host = Some(format!("unix://{}/absent.sock", folder.path().display()));
        let Probe { git, docker, host } = probe(&config).await;
        assert!(git.is_ok() && host.is_ok(), "{git:?} {host:?}");
        assert!(docker.unwrap_err().to_string().contains("DOCKER_HOST"));
    }
}
