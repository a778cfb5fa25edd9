//! Servers in containers of their own, which share one sandbox's loopback and end with it.
//!
//! The first process of each is a guest, so a service stops when its worker dies, as a sandbox does.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use baton_proto::plan::Command;
use baton_proto::{Code, Failure, Isolation, ServiceImage, text};
use futures::future::{join_all, try_join_all};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::sync::DropGuard;
use tokio_util::task::AbortOnDropHandle;

use super::channel::GuestChannel;
use super::error::printable;
use super::launch::command_line;
use super::{Error, GuestStream, Image, Sandbox, Sandboxes};
use crate::guest::message::{Ending, GuestReply, GuestRequest};
use crate::log::AttemptLog;

/// How much of the end of a service's log an error quotes.
const QUOTED_BYTES: usize = 3 << 10;
const QUOTED_LINES: usize = 20;
const QUOTED_LINES_OF_READY: usize = 3;
const LONGEST_CHECK: Duration = Duration::from_secs(120);

pub struct ServiceSpec {
    pub name: String,
    pub image: String,
    pub env: Vec<(String, String)>,
    pub run: Option<Command>,
    pub ready: Option<Command>,
}

/// Whether an error may quote what a service logged once it was in use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ServiceLogs {
    Quoted,
    /// A server logs what it is asked, which would give a hidden check away.
    Withheld,
}

#[derive(Debug, Default)]
pub(super) struct Services {
    containers: Vec<(DropGuard, JoinHandle<Result<(), Error>>)>,
    monitors: Vec<AbortOnDropHandle<()>>,
    watch: ServiceWatch,
}

/// Tells whether a sandbox's services are all still running.
#[derive(Debug, Clone, Default)]
pub(super) struct ServiceWatch {
    channels: Arc<[GuestChannel]>,
    first_failure: watch::Sender<Option<Failure>>,
}

impl Sandboxes {
    /// Starts services beside a sandbox, and returns once all are ready. Whatever comes of it, they end with the
    /// sandbox. An error masks the secrets that `log` does.
    #[tracing::instrument(name = "sandbox.services", skip_all)]
    pub async fn start_services(
        &self,
        sandbox: &mut Sandbox,
        specs: &[ServiceSpec],
        wait: Duration,
        log: &AttemptLog,
        logs: ServiceLogs,
    ) -> Result<(), Error> {
        let (Some(container), Isolation::Container { services: sealed, .. }) =
            (&sandbox.container, &mut sandbox.isolation)
        else {
            return Err(Error::Unavailable("`services` need a container; give the node an `image`".into()));
        };
        let images = try_join_all(specs.iter().map(|spec| self.image(&spec.image))).await?;
        let services = &mut sandbox.services;
        let created = join_all(images.iter().map(|image| self.create_beside(container, image.clone()))).await;
        let mut adopt = |Sandbox { channel, stop, supervisor, .. }| {
            services.containers.push((stop, supervisor));
            channel
        };
        // All are adopted before the first error is returned.
        let channels: Vec<_> = created.into_iter().map(|created| created.map(&mut adopt)).collect();
        services.watch.channels = channels.into_iter().collect::<Result<_, _>>()?;

        let mut awaited = Vec::new();
        for ((spec, image), channel) in specs.iter().zip(&images).zip(services.watch.channels.iter()) {
            let stream = GuestStream::request(channel, &request(spec, image, &images, sandbox.disk_bytes)).await?;
            let (ready, is_ready) = oneshot::channel();
            let monitor = ServiceMonitor { name: spec.name.clone(), stream, ready: Some(ready), wait, logs };
            let first_failure = services.watch.first_failure.clone();
            let log = log.clone();
            services.monitors.push(AbortOnDropHandle::new(tokio::spawn(async move {
                let failure = monitor.until_failure(&log).await;
                first_failure.send_modify(|first| *first = first.take().or(Some(failure)));
            })));
            awaited.push(is_ready);
            sealed.insert(spec.name.clone(), ServiceImage { image_id: image.id.clone(), image_content: image.content });
        }
        tokio::select! {
            Ok(_) = try_join_all(awaited) => {}
            error = services.watch.failed() => return Err(error),
        }
        for (spec, image) in specs.iter().zip(&images) {
            let name = &spec.name;
            match spec.ready.is_some() || !image.launch.ports.is_empty() {
                true => log.note(format_args!("service {name} is ready")),
                false => log.note(format_args!(
                    "warning: nothing waits for service {name}, as it has no `ready` and its image exposes no TCP port"
                )),
            }
        }
        Ok(())
    }
}

fn request(spec: &ServiceSpec, image: &Image, all: &[Image], disk_bytes: u64) -> GuestRequest {
    let launch = &image.launch;
    let others = all.iter().flat_map(|image| &image.launch.ports).filter(|port| !launch.ports.contains(port));
    GuestRequest::Serve {
        entrypoint: launch.entrypoint.clone(),
        run: launch.arguments(spec.run.as_ref()),
        ready: spec.ready.as_ref().map(command_line),
        env: spec.env.clone(),
        user: image.user.clone(),
        folder: launch.folder.clone(),
        others_ports: (!launch.ports.is_empty()).then(|| others.copied().collect()),
        disk_bytes,
    }
}

impl Services {
    pub fn watch(&self) -> ServiceWatch {
        self.watch.clone()
    }

    pub async fn close(self) -> Result<(), Error> {
        drop(self.monitors);
        let (stops, supervisors): (Vec<_>, Vec<_>) = self.containers.into_iter().unzip();
        drop(stops);
        join_all(supervisors).await.into_iter().try_for_each(|ended| ended.map_err(|it| Error::Lost(it.to_string()))?)
    }
}

impl ServiceWatch {
    /// Returns once a service has failed.
    pub async fn failed(&self) -> Error {
        let mut changes = self.first_failure.subscribe();
        loop {
            let failure = changes.borrow_and_update().clone();
            if let Some(failure) = failure {
                return Error::Service(failure);
            }
            // The wait fails only once every sender is gone, and `self` has one.
            let _ = changes.changed().await;
        }
    }

    /// Asks each service's guest, as the news of an end may still be on its way.
    pub async fn check(&self) -> Result<(), Error> {
        if self.channels.is_empty() {
            return Ok(());
        }
        let check = async {
            if join_all(self.channels.iter().map(is_running)).await.contains(&false) {
                return Err(self.failed().await);
            }
            self.first_failure.borrow().clone().map_or(Ok(()), |failure| Err(Error::Service(failure)))
        };
        let silent = |_| Error::Lost("a service's guest does not say whether it runs".into());
        tokio::time::timeout(LONGEST_CHECK, check).await.map_err(silent)?
    }
}

async fn is_running(channel: &GuestChannel) -> bool {
    let Ok(mut stream) = GuestStream::request(channel, &GuestRequest::CheckService).await else { return false };
    matches!(stream.reply().await, Ok(GuestReply::Done))
}

/// Reads all that one service's guest reports.
struct ServiceMonitor {
    name: String,
    stream: GuestStream,
    /// Present until the service is ready.
    ready: Option<oneshot::Sender<()>>,
    wait: Duration,
    logs: ServiceLogs,
}

impl ServiceMonitor {
    async fn until_failure(mut self, masks: &AttemptLog) -> Failure {
        let [log, ready_log] = [(); 2].map(|()| masks.with_same_secrets(QUOTED_BYTES));
        let ending = self.read(&log, &ready_log).await;
        let when = if self.ready.is_some() { "before it was ready" } else { "while it was in use" };
        let failed = |what: &dyn Display| (Code::SetupFailed, format!("{what} {when}"));
        let over = |code, key: &str| (code, format!("went over worker.limits.{key} {when}"));
        let (code, what) = match ending {
            Ok(Ending::TimedOut) => {
                let wait = humantime::format_duration(self.wait);
                let why = last_lines(&ready_log, QUOTED_LINES_OF_READY).join("; ");
                (Code::SetupFailed, format!("was not ready within {wait}, which is worker.service_wait ({why})"))
            }
            Ok(Ending::NotStarted { reason }) => {
                (Code::SetupFailed, format!("could not be started: {}", printable(&reason)))
            }
            Ok(Ending::Code { code: 0 }) => failed(&"must stay in the foreground, and exited with status 0"),
            Ok(Ending::Code { code }) => failed(&format_args!("exited with status {code}")),
            Ok(Ending::Signal { signal }) => failed(&format_args!("was killed by signal {signal}")),
            Ok(Ending::OutOfMemory) => over(Code::OutOfMemory, "memory_mib"),
            Ok(Ending::OutOfDisk) => over(Code::OutOfDisk, "disk_mib"),
            Ok(Ending::Cancelled) => (Code::WorkerFault, format!("was stopped by its guest {when}")),
            Err(error) => (Code::WorkerFault, format!("was lost {when} ({error})")),
        };
        let quoted = match &last_lines(&log, QUOTED_LINES)[..] {
            _ if self.ready.is_none() && self.logs == ServiceLogs::Withheld => {
                "its log is withheld, as the check is hidden".to_owned()
            }
            [] => "its log is empty".to_owned(),
            lines => format!("its log ends:\n| {}", lines.join("\n| ")),
        };
        Failure::new(code, format!("service {} {what}; {quoted}", self.name))
    }

    async fn read(&mut self, log: &AttemptLog, ready_log: &AttemptLog) -> Result<Ending, Error> {
        let deadline = Instant::now() + self.wait;
        let mut log = log.stream();
        let mut ready_log = ready_log.stream();
        loop {
            let reply = tokio::select! {
                reply = self.stream.reply() => reply?,
                () = tokio::time::sleep_until(deadline), if self.ready.is_some() => return Ok(Ending::TimedOut),
            };
            match reply {
                GuestReply::Stdout { bytes } => log.write(&bytes),
                GuestReply::Stderr { bytes } => ready_log.write(&bytes),
                // Nobody listens if another service has failed.
                GuestReply::Done => drop(self.ready.take().map(|ready| ready.send(()))),
                GuestReply::Ended { ending } => return Ok(ending),
                other => return Err(Error::from_reply(other)),
            }
        }
    }
}

/// Leaves out blank lines, and a line that repeats the one before.
fn last_lines(log: &AttemptLog, most: usize) -> Vec<String> {
    let end = log.since(log.size().saturating_sub(QUOTED_BYTES as u64));
    let mut lines: Vec<_> = end.lines().map(str::trim_end).filter(|line| !line.is_empty()).collect();
    lines.dedup();
    lines[lines.len().saturating_sub(most)..].iter().map(|line| text::line(line)).collect()
}
