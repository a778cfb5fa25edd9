//! Connects to the Docker engine, and finds or pulls images on it.

use std::time::Duration;

use bollard::errors::Error as DockerError;
use bollard::query_parameters::CreateImageOptions;
use bollard::{API_DEFAULT_VERSION, Docker};
use bytes::Bytes;
use futures::TryStreamExt;

use super::config::PullPolicy;
use super::guest_program::{GUEST, archive, platform_of};
use super::{Error, SandboxConfig, pull};

const DEFAULT_HOST: &str = "unix:///var/run/docker.sock";
const LONGEST_CALL_SECONDS: u64 = 120;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const LONGEST_PULL: Duration = Duration::from_secs(30 * 60);
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EngineInfo {
    pub host: String,
    pub version: String,
    /// Such as `linux/amd64`.
    pub platform: String,
}

#[derive(Debug)]
pub(super) struct DockerEngine {
    pub docker: Docker,
    pub info: EngineInfo,
    /// A tar of the guest alone.
    pub guest_archive: Bytes,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Image {
    pub id: String,
    pub user: String,
}

impl DockerEngine {
    pub async fn connect(config: &SandboxConfig) -> Result<Self, Error> {
        let host = config.docker_host.as_deref().unwrap_or(DEFAULT_HOST);
        let connect = match host.split_once("://") {
            Some(("unix", _)) => Docker::connect_with_unix,
            Some(("tcp" | "http", _)) => Docker::connect_with_http,
            _ => return Err(Error::Unavailable("DOCKER_HOST must be unix://PATH or tcp://HOST:PORT".into())),
        };
        let handshake = async {
            let docker = connect(host, LONGEST_CALL_SECONDS, API_DEFAULT_VERSION)?.negotiate_version().await?;
            docker.version().await.map(|version| (docker, version))
        };
        let (docker, version) = within(CONNECT_TIMEOUT, handshake).await.map_err(|error| no_answer(host, &error))?;
        let platform = format!("{}/{}", version.os.unwrap_or_default(), version.arch.unwrap_or_default());

        let guest = match &config.guest {
            None => GUEST.to_vec(),
            Some(path) => tokio::fs::read(path)
                .await
                .map_err(|error| Error::Unavailable(format!("cannot read the guest {}: {error}", path.display())))?,
        };
        let built_for = platform_of(&guest);
        if built_for != Some(&platform) {
            return Err(Error::Unavailable(format!(
                "the Docker engine runs {platform}, but the guest is built for {}; \
                 set `worker.guest` to a guest built for {platform}",
                built_for.unwrap_or("no known platform")
            )));
        }
        let info = EngineInfo { host: host.to_owned(), version: version.version.unwrap_or_default(), platform };
        Ok(DockerEngine { docker, info, guest_archive: archive(&guest).map_err(Error::io("pack the guest"))? })
    }

    /// Fails as [`DockerEngine::connect`] does if the engine has stopped answering.
    pub async fn ping(&self) -> Result<(), Error> {
        within(CONNECT_TIMEOUT, self.docker.version())
            .await
            .map(drop)
            .map_err(|error| no_answer(&self.info.host, &error))
    }

    pub async fn image(&self, name: &str, policy: PullPolicy) -> Result<Image, Error> {
        // The name becomes part of a URL's path.
        let plain = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-:@".contains(c))
        };
        let missing = |advice: String| Error::ImageMissing { image: name.to_owned(), advice };
        if name.len() > 512 || !name.split('/').all(plain) {
            return Err(missing("that is not a valid name for an image".into()));
        }
        let mut found = call(self.docker.inspect_image(name)).await;
        if policy == PullPolicy::IfMissing && status(&found) == Some(404) {
            // With no tag, the engine would pull every tag.
            let tag = name.rsplit('/').next().is_some_and(|last| !last.contains(':')).then(|| "latest".to_owned());
            let options = CreateImageOptions { from_image: Some(name.to_owned()), tag, ..Default::default() };
            let progress = self.docker.create_image(Some(options), None, None).try_for_each(|_| async { Ok(()) });
            within(LONGEST_PULL, progress).await.map_err(|error| match pull::was_refused(&error) {
                true => missing(format!("the pull failed: {error}")),
                false => Error::Pull { image: name.to_owned(), cause: causes(&error) },
            })?;
            found = call(self.docker.inspect_image(name)).await;
        }
        match status(&found) {
            Some(404) => return Err(missing("build it or `docker pull` it there".into())),
            Some(400) => return Err(missing("that is not a valid name for an image".into())),
            _ => {}
        }
        let image = found.map_err(fault("inspect the image"))?;
        let id = image
            .id
            .ok_or_else(|| Error::DockerEngine { action: "inspect the image", cause: "it gave no id".into() })?;
        Ok(Image { id, user: image.config.and_then(|config| config.user).unwrap_or_default() })
    }
}

fn no_answer(host: &str, error: &DockerError) -> Error {
    Error::Unavailable(format!(
        "a node with an image needs Docker, and no engine answers at {host} ({}); start Docker, or set DOCKER_HOST",
        causes(error)
    ))
}

/// Bounds a call to the engine. The client's own timeout does not cover the body of a response.
pub(super) async fn call<T>(request: impl Future<Output = Result<T, DockerError>>) -> Result<T, DockerError> {
    within(Duration::from_secs(LONGEST_CALL_SECONDS), request).await
}

async fn within<T>(limit: Duration, request: impl Future<Output = Result<T, DockerError>>) -> Result<T, DockerError> {
    tokio::time::timeout(limit, request).await.unwrap_or(Err(DockerError::RequestTimeoutError))
}

/// The HTTP status of a refusal.
pub(super) fn status<T>(outcome: &Result<T, DockerError>) -> Option<u16> {
    match outcome {
        Err(DockerError::DockerResponseServerError { status_code, .. }) => Some(*status_code),
        _ => None,
    }
}

pub(super) fn fault(action: &'static str) -> impl FnOnce(DockerError) -> Error {
    move |error| Error::DockerEngine { action, cause: causes(&error) }
}

fn causes(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), |source| format!("{error}: {}", causes(source)))
}
