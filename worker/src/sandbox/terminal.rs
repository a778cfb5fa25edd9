//! Connects a person's input and output to a command in a sandbox.

use std::convert::Infallible;
use std::future::pending;

use baton_proto::plan::Command;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, watch};

use super::error::printable;
use super::launch::command_line;
use super::{Error, GuestStream, Sandbox};
use crate::guest::message::{CommandSpec, Ending, GuestReply, GuestRequest};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}

/// A person's end of a command.
pub struct Terminal {
    /// Without one, the command gets pipes.
    pub window: Option<watch::Receiver<WindowSize>>,
    pub stdin: mpsc::Receiver<Vec<u8>>,
    pub stdout: Box<dyn AsyncWrite + Send + Unpin>,
    pub stderr: Box<dyn AsyncWrite + Send + Unpin>,
}

impl WindowSize {
    fn on_wire(self) -> (u16, u16) {
        (self.rows, self.columns)
    }
}

impl Sandbox {
    /// Runs a command with no timeout, and gives its status as a shell would. A sandbox can do so once.
    pub async fn interact(
        &self,
        command: &Command,
        env: Vec<(String, String)>,
        terminal: Terminal,
    ) -> Result<u8, Error> {
        let Terminal { mut window, stdin, mut stdout, mut stderr } = terminal;
        let job = CommandSpec {
            program: command_line(command),
            env,
            stdin: Vec::new(),
            merge_output: false,
            timeout_ms: u64::MAX,
            leave_running: false,
            grace_ms: 0,
        };
        let size = window.as_mut().map(|window| window.borrow_and_update().on_wire());
        let mut replies = GuestStream::request(&self.channel, &GuestRequest::Interact { job, window: size }).await?;
        match replies.reply().await? {
            GuestReply::Done => {}
            GuestReply::Failed { text, .. } => return Err(Error::Unavailable(printable(&text))),
            other => return Err(Error::from_reply(other)),
        }
        let print = async {
            loop {
                let (to, bytes) = match replies.reply().await? {
                    GuestReply::Stdout { bytes } => (&mut stdout, bytes),
                    GuestReply::Stderr { bytes } => (&mut stderr, bytes),
                    GuestReply::Ended { ending: Ending::Code { code } } => return Ok(code as u8),
                    GuestReply::Ended { ending: Ending::Signal { signal } } => return Ok(128 | signal as u8),
                    other => return Err(Error::from_reply(other)),
                };
                to.write_all(&bytes).await.and(to.flush().await).map_err(Error::io("print the shell's output"))?;
            }
        };
        tokio::select! {
            status = print => status,
            never = self.send_input(stdin) => match never {},
            never = self.send_sizes(window) => match never {},
        }
    }

    /// Returns once one of the sandbox's services has failed.
    pub async fn service_failed(&self) -> Error {
        self.services.watch().failed().await
    }

    /// A failure means that the command reads no more, or that the sandbox is lost, which its output will show.
    async fn send_input(&self, mut stdin: mpsc::Receiver<Vec<u8>>) -> Infallible {
        let Ok(mut stream) = GuestStream::request(&self.channel, &GuestRequest::Input).await else {
            return pending().await;
        };
        while let Some(bytes) = stdin.recv().await {
            if stream.write_all(&bytes).await.is_err() {
                break;
            }
        }
        let _ = stream.shutdown().await;
        pending().await
    }

    async fn send_sizes(&self, window: Option<watch::Receiver<WindowSize>>) -> Infallible {
        let Some(mut window) = window else { return pending().await };
        while window.changed().await.is_ok() {
            let request = GuestRequest::Resize { window: window.borrow_and_update().on_wire() };
            if let Ok(mut stream) = GuestStream::request(&self.channel, &request).await {
                // The reply only keeps the sizes in order.
                let _ = stream.reply().await;
            }
        }
        pending().await
    }
}
