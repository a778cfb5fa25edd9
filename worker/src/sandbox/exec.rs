//! Runs a command in a sandbox, and reports its output and how it ended.

use std::sync::Arc;
use std::time::Duration;

use baton_proto::plan::Command;
use bytes::Bytes;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::error::printable;
use super::{Connection, Error, Sandbox};
use crate::guest::message::{Ending, Fault, Job, Program, Reply, Request};

/// How long the worker waits on a guest whose command should have been stopped.
const GRACE: Duration = Duration::from_secs(120);

/// Has no `Debug`, because `env` holds secrets.
#[derive(Clone)]
pub struct Exec {
    pub command: Command,
    /// Set over the sandbox's own variables. Of two with one name, the later counts.
    pub env: Vec<(String, String)>,
    pub stdin: Vec<u8>,
    /// Makes stderr the same pipe as stdout, which keeps their order.
    pub merge_output: bool,
    pub timeout: Duration,
    pub cancel: CancellationToken,
}

impl Exec {
    pub fn new(command: Command, timeout: Duration) -> Self {
        let cancel = CancellationToken::new();
        Exec { command, env: Vec::new(), stdin: Vec::new(), merge_output: false, timeout, cancel }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    Stdout(Bytes),
    Stderr(Bytes),
    /// The last event. By now, all that the command left running is dead.
    Exit(Exit),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    NotStarted(String),
    TimedOut,
    /// The kernel killed the command, or any process of it, for the memory limit.
    OutOfMemory,
    OutOfDisk,
    Cancelled,
}

/// A running command. Unread output holds it up, but not its timeout or a cancel. Dropping it kills the command.
#[derive(Debug)]
pub struct Process {
    stream: Connection,
    /// Fires once the command should have been stopped.
    overdue: CancellationToken,
    grace: Duration,
    exit: Option<Exit>,
    turn: Option<OwnedSemaphorePermit>,
    _stopper: AbortOnDropHandle<()>,
}

impl Sandbox {
    /// Starts a command in the workspace. A sandbox runs one at a time.
    pub async fn exec(&self, exec: Exec) -> Result<Process, Error> {
        let Exec { command, env, stdin, merge_output, timeout, cancel } = exec;
        let turn = Arc::clone(&self.turn)
            .try_acquire_owned()
            .map_err(|_| Error::Refused("the sandbox is already running a command".into()))?;
        let program = match command {
            Command::Script(text) => Program::Script { text },
            Command::Argv(words) => Program::Argv { words },
        };
        let timeout_ms = timeout.as_millis().try_into().unwrap_or(u64::MAX);
        let job = Job { program, env, stdin, merge_output, timeout_ms };

        let mut stream = Connection::open(&self.channel)?;
        let exit = cancel.is_cancelled().then_some(Exit::Cancelled);
        if exit.is_none() {
            self.channel.state().commands += 1;
            stream.send(&Request::Exec { job }).await?;
        }
        let overdue = CancellationToken::new();
        let (stop, due) = (stream.shutter(), overdue.clone());
        let stopper = tokio::spawn(async move {
            // The guest keeps the timeout itself.
            let cancelled = tokio::time::timeout(timeout, cancel.cancelled()).await;
            due.cancel();
            if cancelled.is_ok() {
                stop();
            }
        });
        let turn = exit.is_none().then_some(turn);
        Ok(Process { stream, overdue, grace: GRACE, exit, turn, _stopper: AbortOnDropHandle::new(stopper) })
    }
}

impl Process {
    /// Cancel safe. After the exit, it gives the exit again.
    pub async fn next(&mut self) -> Result<Event, Error> {
        if let Some(exit) = &self.exit {
            return Ok(Event::Exit(exit.clone()));
        }
        let ending = match self.reply().await? {
            Reply::Stdout { bytes } => return Ok(Event::Stdout(bytes.into())),
            Reply::Stderr { bytes } => return Ok(Event::Stderr(bytes.into())),
            Reply::Ended { ending } => ending,
            Reply::Failed { fault: Fault::NoSpace, text } => return Err(Error::NoSpace(printable(&text))),
            Reply::Failed { text, .. } => return Err(Error::Lost(printable(&text))),
            other => return Err(Error::from_reply(other)),
        };
        let exit = match ending {
            Ending::Code { code } => Exit::Code(code),
            Ending::Signal { signal } => Exit::Signal(signal),
            Ending::NotStarted { reason } => Exit::NotStarted(printable(&reason)),
            Ending::TimedOut => Exit::TimedOut,
            Ending::OutOfMemory => Exit::OutOfMemory,
            Ending::OutOfDisk => Exit::OutOfDisk,
            Ending::Cancelled => Exit::Cancelled,
        };
        self.stream.channel.state().commands -= 1;
        (self.exit, self.turn) = (Some(exit.clone()), None);
        Ok(Event::Exit(exit))
    }

    /// Only time spent waiting for the guest uses up its grace, so a slow reader is not held against it.
    async fn reply(&mut self) -> Result<Reply, Error> {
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
