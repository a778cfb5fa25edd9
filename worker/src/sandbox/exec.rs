//! Runs a command in a sandbox, and reports its output and how it ended.

use std::sync::Arc;
use std::time::Duration;

use baton_proto::plan::Command;
use bytes::Bytes;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::container::Container;
use super::error::printable;
use super::launch::command_line;
use super::layer::{self, Layer};
use super::services::ServiceWatch;
use super::{Error, GuestStream, Sandbox};
use crate::guest::message::{CommandSpec, Ending, FaultKind, GuestReply, GuestRequest};

/// How long the worker waits on a guest whose command should have been stopped.
const GRACE: Duration = Duration::from_secs(120);

/// The longest time that a stopped command has between SIGTERM and SIGKILL.
pub const STOP_GRACE: Duration = Duration::from_secs(3);

/// A command to run. The type has no `Debug`, because `env` holds secrets.
#[derive(Clone)]
pub struct Exec {
    pub command: Command,
    /// These variables override the sandbox's own. Of two with one name, the later counts.
    pub env: Vec<(String, String)>,
    pub stdin: Vec<u8>,
    /// Makes stderr the same pipe as stdout, which keeps their order.
    pub merge_output: bool,
    pub timeout: Duration,
    pub cancel: CancellationToken,
    /// If the command exits with 0, what it left running lives until the next command ends, and prints to that
    /// command's stderr.
    pub leave_running: bool,
}

impl Exec {
    pub fn new(command: Command, timeout: Duration) -> Self {
        let cancel = CancellationToken::new();
        Exec { command, env: Vec::new(), stdin: Vec::new(), merge_output: false, timeout, cancel, leave_running: false }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ProcessEvent {
    Stdout(Bytes),
    Stderr(Bytes),
    /// The last event. By now, all that the command left running is dead, unless [`Exec::leave_running`] is set.
    Exit(ProcessExit),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ProcessExit {
    Code(i32),
    Signal(i32),
    NotStarted(String),
    TimedOut,
    /// The kernel killed the command, or any process of it, for the memory limit.
    OutOfMemory,
    OutOfDisk,
    Cancelled,
}

/// A running command. Unread output holds it up, but not its timeout or a cancel. Dropping it stops the command.
#[derive(Debug)]
pub struct GuestProcess {
    stream: GuestStream,
    container: Option<Container>,
    services: ServiceWatch,
    layer: Option<Layer>,
    /// Why the guest did not report the ending. It is kept here so that a call which is cancelled loses nothing.
    lost: Option<String>,
    /// Fires once the command should have been stopped.
    overdue: CancellationToken,
    grace: Duration,
    exit: Option<ProcessExit>,
    has_left_some: bool,
    command_permit: Option<OwnedSemaphorePermit>,
    _stopper: AbortOnDropHandle<()>,
}

impl Sandbox {
    /// Starts a command in the workspace. A sandbox runs one at a time.
    pub async fn exec(&self, exec: Exec) -> Result<GuestProcess, Error> {
        let Exec { command, env, stdin, merge_output, timeout, cancel, leave_running } = exec;
        let command_permit = Arc::clone(&self.command_permit)
            .try_acquire_owned()
            .map_err(|_| Error::Refused("the sandbox is already running a command".into()))?;
        let program = command_line(&command);
        let timeout_ms = timeout.as_millis().try_into().unwrap_or(u64::MAX);
        let grace_ms = self.stop_grace.as_millis() as u64;
        let job = CommandSpec { program, env, stdin, merge_output, timeout_ms, grace_ms, leave_running };

        let mut stream = GuestStream::open(&self.channel)?;
        let exit = cancel.is_cancelled().then_some(ProcessExit::Cancelled);
        if exit.is_none() {
            self.channel.state().commands += 1;
            stream.send(&GuestRequest::Exec { job }).await?;
        }
        let overdue = CancellationToken::new();
        let stop = stream.write_closer();
        let due = overdue.clone();
        let stopper = tokio::spawn(async move {
            // The guest keeps the timeout itself.
            let cancelled = tokio::time::timeout(timeout, cancel.cancelled()).await;
            due.cancel();
            if cancelled.is_ok() {
                stop();
            }
        });
        let command_permit = exit.is_none().then_some(command_permit);
        Ok(GuestProcess {
            stream,
            container: self.container.clone(),
            services: self.services.watch(),
            layer: self.layer.clone(),
            lost: None,
            overdue,
            grace: GRACE,
            exit,
            has_left_some: false,
            command_permit,
            _stopper: AbortOnDropHandle::new(stopper),
        })
    }

    /// Waits until a command that was cancelled or dropped has ended, and its output is read. It waits little longer
    /// than the command's grace, and proves nothing: only [`Sandbox::close`] does.
    pub async fn wait_out_grace(&self) {
        if self.channel.is_idle() {
            return;
        }
        let ended = async {
            GuestStream::request(&self.channel, &GuestRequest::AwaitIdle).await?.reply().await?;
            drop(self.command_permit.acquire().await);
            Ok::<_, Error>(())
        };
        // Whoever uses the sandbox next learns that it is lost.
        let _ = tokio::time::timeout(self.stop_grace * 4 / 3, ended).await;
    }
}

impl GuestProcess {
    /// After the exit: whether the command ended while some of its processes were still running.
    pub fn has_left_some(&self) -> bool {
        self.has_left_some
    }

    /// The next output, or the exit. It is cancel safe, and repeats the exit once the command has ended.
    ///
    /// It fails if a service ends before the command does, as tests often skip themselves without their server. The
    /// same goes for the layer, without which there may have been no tests to run.
    pub async fn next(&mut self) -> Result<ProcessEvent, Error> {
        let services = self.services.clone();
        let event = tokio::select! {
            biased;
            event = self.next_of_command() => event?,
            error = services.failed() => return Err(error),
        };
        if matches!(event, ProcessEvent::Exit(_)) {
            services.check().await?;
            layer::check(self.layer.as_ref()).await?;
        }
        Ok(event)
    }

    async fn next_of_command(&mut self) -> Result<ProcessEvent, Error> {
        if let Some(exit) = &self.exit {
            return Ok(ProcessEvent::Exit(exit.clone()));
        }
        let mut reply = self.reply_or_cause().await?;
        if reply == GuestReply::LeftRunning {
            self.has_left_some = true;
            reply = self.reply_or_cause().await?;
        }
        let ending = match reply {
            GuestReply::Stdout { bytes } => return Ok(ProcessEvent::Stdout(bytes.into())),
            GuestReply::Stderr { bytes } => return Ok(ProcessEvent::Stderr(bytes.into())),
            GuestReply::Ended { ending } => ending,
            GuestReply::Failed { fault: FaultKind::NoSpace, text } => return Err(Error::NoSpace(printable(&text))),
            GuestReply::Failed { text, .. } => return Err(Error::Lost(printable(&text))),
            other => return Err(Error::from_reply(other)),
        };
        let exit = match ending {
            Ending::Code { code } => ProcessExit::Code(code),
            Ending::Signal { signal } => ProcessExit::Signal(signal),
            Ending::NotStarted { reason } => ProcessExit::NotStarted(printable(&reason)),
            Ending::TimedOut => ProcessExit::TimedOut,
            Ending::OutOfMemory => ProcessExit::OutOfMemory,
            Ending::OutOfDisk => ProcessExit::OutOfDisk,
            Ending::Cancelled => ProcessExit::Cancelled,
        };
        self.stream.channel.state().commands -= 1;
        self.exit = Some(exit.clone());
        self.command_permit = None;
        Ok(ProcessEvent::Exit(exit))
    }

    async fn reply_or_cause(&mut self) -> Result<GuestReply, Error> {
        let reason = match self.lost.clone() {
            Some(reason) => reason,
            None => match self.reply().await {
                Err(Error::Lost(reason)) => self.lost.insert(reason).clone(),
                reply => return reply,
            },
        };
        match &self.container {
            Some(container) if container.ran_out_of_memory().await => Err(Error::OutOfMemory),
            _ => Err(Error::Lost(reason)),
        }
    }

    /// Only time spent waiting for the guest counts against the grace period, so a slow reader does not use it up.
    async fn reply(&mut self) -> Result<GuestReply, Error> {
        if let Some(reply) = self.overdue.run_until_cancelled(self.stream.reply()).await {
            return reply;
        }
        let start = Instant::now();
        let reply = tokio::time::timeout(self.grace, self.stream.reply()).await;
        self.grace = self.grace.saturating_sub(start.elapsed());
        match reply {
            Ok(reply) if !self.grace.is_zero() => reply,
            _ => Err(Error::Lost("the guest did not stop the command".into())),
        }
    }
}
