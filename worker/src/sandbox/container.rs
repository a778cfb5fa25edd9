//! A guest as the first process of a fresh container.

use std::collections::HashMap;
use std::future::ready;
use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use backon::{ConstantBuilder, Retryable};
use bollard::Docker;
use bollard::container::LogOutput;
use bollard::errors::Error as DockerError;
use bollard::models::{
    ContainerCreateBody, ContainerSummaryStateEnum, HealthConfig, HostConfig, HostConfigLogConfig, Mount,
};
use bollard::query_parameters::{
    AttachContainerOptions, CreateContainerOptions, EventsOptions, ListContainersOptions, RemoveContainerOptions,
    UploadToContainerOptions, WaitContainerOptions,
};
use futures::StreamExt;
use tokio_util::sync::CancellationToken;

use super::channel::GuestTransport;
use super::engine::{DockerEngine, call, fault, is_conflict, status};
use super::error::printable;
use super::guest_program::{GUEST_PATH, archive};
use super::layer::LayerUse;
use super::scratch::Scratch;
use super::{Error, Image, SandboxConfig, SandboxLimits, confinement};
use crate::guest::message::{CONTAINER_ROOT, GUEST_FOLDER, UPPERS_FOLDER};

const OWNER_LABEL: &str = "baton.owner";
/// What the guest needs to own files for the user, read them back, become the user and kill its processes.
const CAPABILITIES: [&str; 6] = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETUID"];
/// What entrypoints use beyond those, to take a low port and to give up root. Raw sockets are not among them, as they
/// would show a service all that passes over the sandbox's loopback.
const SERVICE_CAPABILITIES: [&str; 4] = ["FSETID", "NET_BIND_SERVICE", "SETPCAP", "SYS_CHROOT"];
/// No live worker takes this long between creating a container and starting it.
const LONGEST_UNSTARTED: Duration = Duration::from_secs(15 * 60);
/// A healthy guest exits well within this time after its channel is closed.
const SELF_REMOVAL_TIMEOUT: Duration = Duration::from_secs(2);
/// The engine reports the end of a container well within this time.
const END_REPORTED_WITHIN: Duration = Duration::from_secs(5);
/// The timeout of a call to the engine bounds these retries.
const REMOVAL_RETRIES: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(10)).without_max_times();

/// All that a fresh container is made from. Two containers with equal specs can stand in for each other.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct ContainerSpec {
    pub image: Image,
    pub user: Option<String>,
    pub limits: SandboxLimits,
    pub silence: Duration,
    /// Whether the areas lie in a volume of the container's own.
    pub volume: bool,
    pub workdir: Option<String>,
    pub image_home: bool,
    /// For a service: the name of the container whose loopback it shares.
    pub beside: Option<String>,
    pub layer: LayerUse,
}

impl ContainerSpec {
    /// Where a layer lies in this container.
    pub fn layer_path(&self) -> &str {
        self.workdir.as_deref().unwrap_or(CONTAINER_ROOT)
    }

    /// The paths of the volumes that the engine makes with the container, fills from the image, and removes with it.
    pub fn own_volumes(&self) -> Vec<&str> {
        let mut paths = Vec::from_iter(self.volume.then_some(CONTAINER_ROOT));
        match self.layer {
            LayerUse::None => {}
            LayerUse::Keeps(_) => paths.extend([self.layer_path(), UPPERS_FOLDER]),
            LayerUse::Over(_) => paths.retain(|path| *path != self.layer_path()),
        }
        paths.dedup();
        paths
    }
}

#[derive(Debug, Clone)]
pub(super) struct Container {
    docker: Docker,
    name: String,
}

impl Container {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// One of the `mounts` holds the guest. If there are none, the guest is copied in.
    pub async fn start(
        engine: &DockerEngine,
        config: &SandboxConfig,
        spec: &ContainerSpec,
        mounts: Vec<Mount>,
        stop: &CancellationToken,
    ) -> Result<(Self, GuestTransport), Error> {
        // Until it runs, a container cannot notice that its worker has died. A locked folder of its name tells a sweep.
        let marker = Scratch::create(config).await?;
        let container = Container { docker: engine.docker.clone(), name: marker.name.clone() };
        // A call that was dropped would go on in the engine, so `stop` is checked only between calls.
        let wanted = || if stop.is_cancelled() { Err(Error::closed()) } else { Ok(()) };
        let launch = async {
            let lacks_guest = mounts.is_empty();
            wanted()?;
            container.create(definition(config, spec, mounts)).await?;
            container.confirm(&confinement::request(config, &spec.limits), engine).await?;
            if lacks_guest {
                container.copy_guest(engine, "/").await?;
            }
            wanted()?;
            container.launch().await
        };
        let transport = launch.await;
        match transport {
            Ok(_) => marker.remove().await?,
            Err(_) => container.discard(marker).await?,
        }
        Ok((container, transport?))
    }

    /// Copies the guest into a volume through a container that is never started, as the engine has no other way to
    /// write to one.
    pub async fn copy_guest_to(
        volume: Mount,
        engine: &DockerEngine,
        config: &SandboxConfig,
        like: &ContainerSpec,
    ) -> Result<(), Error> {
        let marker = Scratch::create(config).await?;
        let container = Container { docker: engine.docker.clone(), name: marker.name.clone() };
        let copy = async {
            container.create(definition(config, like, vec![volume])).await?;
            // Podman writes to a volume only if it is named as the destination.
            container.copy_guest(engine, GUEST_FOLDER).await
        };
        copy.await.and(container.discard(marker).await)
    }

    async fn discard(&self, marker: Scratch) -> Result<(), Error> {
        let Err(error) = self.remove().await else { return marker.remove().await };
        tracing::warn!(%error, container = self.name, "left a container that did not start for the next sweep");
        Ok(())
    }

    async fn create(&self, definition: ContainerCreateBody) -> Result<(), Error> {
        let options = CreateContainerOptions { name: Some(self.name.clone()), ..Default::default() };
        let created = call(self.docker.create_container(Some(options), definition)).await;
        let refused = status(&created) == Some(400);
        created.map(drop).map_err(|error| match refused {
            true => Error::Unavailable(format!("the Docker engine refused the container: {error}")),
            false => unusable("create a container")(error),
        })
    }

    async fn confirm(&self, asked: &HostConfig, engine: &DockerEngine) -> Result<(), Error> {
        let made = call(self.docker.inspect_container(&self.name, None)).await.map_err(fault("inspect a container"))?;
        confinement::confirm(asked, &made.host_config.unwrap_or_default(), &engine.default_runtime)
    }

    /// Where the volumes at these paths of the container lie on the engine's machine.
    pub async fn volume_folders<const N: usize>(&self, paths: [&str; N]) -> Result<[Option<String>; N], Error> {
        let made = call(self.docker.inspect_container(&self.name, None)).await.map_err(fault("inspect a container"))?;
        let mounts = made.mounts.unwrap_or_default();
        Ok(paths.map(|path| {
            let at_path = mounts.iter().find(|it| it.destination.as_deref().map(Path::new) == Some(Path::new(path)));
            at_path?.source.clone()
        }))
    }

    async fn copy_guest(&self, engine: &DockerEngine, folder: &str) -> Result<(), Error> {
        let options = UploadToContainerOptions { path: folder.into(), ..Default::default() };
        let archive = bollard::body_full(archive(&engine.guest, folder).map_err(Error::io("pack the guest"))?);
        call(self.docker.upload_to_container(&self.name, Some(options), archive))
            .await
            .map_err(fault("copy the guest in"))
    }

    async fn launch(&self) -> Result<GuestTransport, Error> {
        let Container { docker, name } = self;
        let options =
            AttachContainerOptions { stream: true, stdin: true, stdout: true, stderr: true, ..Default::default() };
        let attached = call(docker.attach_container(name, Some(options))).await.map_err(unusable("attach"))?;
        call(docker.start_container(name, None)).await.map_err(unusable("start a container"))?;

        let from_guest = attached.output.map(|output| match output.map_err(io::Error::other)? {
            LogOutput::StdOut { message } => Ok(message),
            // The guest, or the runtime that failed to start it, writes to stderr only as it dies.
            other => Err(io::Error::other(printable(&other.to_string()))),
        });
        Ok(GuestTransport { from_guest: from_guest.boxed(), to_guest: attached.input })
    }

    /// Whether a container that has been lost ran out of memory. It has removed itself, so only its events can tell.
    pub async fn ran_out_of_memory(&self) -> bool {
        let filters = HashMap::from([("container".to_owned(), vec![self.name.clone()])]);
        let options = EventsOptions { since: Some("1".into()), until: None, filters: Some(filters) };
        let actions = self.docker.events(Some(options)).filter_map(|event| ready(event.ok().and_then(|it| it.action)));
        let mut endings =
            actions.filter(|action| ready(matches!(action.as_str(), "oom" | "destroy" | "remove"))).boxed();
        matches!(tokio::time::timeout(END_REPORTED_WITHIN, endings.next()).await, Ok(Some(action)) if action == "oom")
    }

    /// Gives a container whose channel was closed a moment to remove itself, which costs the engine less than a kill.
    pub async fn wait_for_self_removal(&self) {
        let mut removed =
            self.docker.wait_container(&self.name, Some(WaitContainerOptions { condition: "removed".into() }));
        // The result does not matter, because `remove` follows.
        let _ = tokio::time::timeout(SELF_REMOVAL_TIMEOUT, removed.next()).await;
    }

    /// Returns once the container and its anonymous volumes are gone.
    pub async fn remove(&self) -> Result<(), Error> {
        let remove = || {
            let options = RemoveContainerOptions { force: true, v: true, ..Default::default() };
            self.docker.remove_container(&self.name, Some(options))
        };
        // A conflict means that it is removing itself.
        let removed = call(remove.retry(REMOVAL_RETRIES).when(is_conflict)).await;
        if status(&removed) == Some(404) { Ok(()) } else { removed.map_err(fault("remove a container")) }
    }

    /// Removes the owner's containers that are of no use to any live worker, and counts them. One that is running is
    /// left alone: if its worker is dead, its guest exits.
    pub async fn sweep(engine: &DockerEngine, config: &SandboxConfig, abandoned: &[Scratch]) -> Result<usize, Error> {
        let options = ListContainersOptions { all: true, filters: Some(owned_by(config)), ..Default::default() };
        let listed = call(engine.docker.list_containers(Some(options))).await.map_err(fault("list containers"))?;
        let long_ago =
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().saturating_sub(LONGEST_UNSTARTED);
        let mut removed = 0;
        for summary in listed {
            let names = summary.names.unwrap_or_default();
            let marked = abandoned.iter().any(|marker| names.contains(&format!("/{}", marker.name)));
            let left_over = match summary.state {
                Some(ContainerSummaryStateEnum::EXITED | ContainerSummaryStateEnum::DEAD) => true,
                Some(ContainerSummaryStateEnum::CREATED) => {
                    marked || summary.created.is_some_and(|created| created < long_ago.as_secs() as i64)
                }
                _ => marked,
            };
            if let Some(name) = summary.id.filter(|_| left_over) {
                Container { docker: engine.docker.clone(), name }.remove().await?;
                removed += 1;
            }
        }
        Ok(removed)
    }
}

/// Tells a container that can never start from a fault of the engine. Docker finds out as it creates one, and Podman as
/// it attaches or starts.
fn unusable(action: &'static str) -> impl FnOnce(DockerError) -> Error {
    move |error| {
        let message = error.to_string();
        let mounts_on_file = message.contains("volume over existing file")
            || (message.contains(CONTAINER_ROOT) && message.to_lowercase().contains("not a directory"));
        if mounts_on_file {
            return Error::Unavailable(format!("cannot make {CONTAINER_ROOT}, a path that the image must not have"));
        }
        confinement::missing_controller(&message).unwrap_or_else(|| fault(action)(error))
    }
}

pub(super) fn labels(config: &SandboxConfig) -> HashMap<String, String> {
    HashMap::from([(OWNER_LABEL.to_owned(), config.owner.clone())])
}

/// The filter that lists what has this worker's labels.
fn owned_by(config: &SandboxConfig) -> HashMap<String, Vec<String>> {
    HashMap::from([("label".to_owned(), vec![format!("{OWNER_LABEL}={}", config.owner)])])
}

fn definition(config: &SandboxConfig, spec: &ContainerSpec, mounts: Vec<Mount>) -> ContainerCreateBody {
    let ContainerSpec { image, limits, silence, beside, .. } = spec;
    let volumes = Vec::from_iter(spec.own_volumes().into_iter().map(str::to_owned));
    let capabilities = CAPABILITIES.iter().chain(SERVICE_CAPABILITIES.iter().filter(|_| beside.is_some()));
    let host_config = HostConfig {
        auto_remove: Some(true),
        network_mode: Some(beside.as_ref().map_or("none".into(), |sandbox| format!("container:{sandbox}"))),
        log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
        init: Some(false),
        mounts: Some(mounts).filter(|mounts| !mounts.is_empty()),
        cap_drop: Some(vec!["ALL".into()]),
        cap_add: Some(capabilities.map(|name| name.to_string()).collect()),
        security_opt: Some(vec!["no-new-privileges".into()]),
        ..confinement::request(config, limits)
    };
    ContainerCreateBody {
        // The image is named by its id, so that the seal names what ran even if the tag moves meanwhile.
        image: Some(image.id.clone()),
        entrypoint: Some(vec![GUEST_PATH.into()]),
        cmd: Some(vec![silence.as_millis().to_string()]),
        user: Some("0:0".into()),
        working_dir: Some("/".into()),
        hostname: beside.is_none().then(|| "sandbox".into()),
        healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }),
        labels: Some(labels(config)),
        volumes: Some(volumes).filter(|volumes| !volumes.is_empty()),
        network_disabled: Some(beside.is_none()),
        attach_stdin: Some(true),
        attach_stdout: Some(true),
        attach_stderr: Some(true),
        open_stdin: Some(true),
        stdin_once: Some(true),
        tty: Some(false),
        host_config: Some(host_config),
        ..Default::default()
    }
}
