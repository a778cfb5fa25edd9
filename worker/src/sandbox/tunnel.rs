//! A loopback port inside a sandbox, whose connections arrive at the worker.

use futures::{StreamExt, stream::FuturesUnordered};

use super::channel::GuestChannel;
use super::{Error, GuestStream, Sandbox};
use crate::guest::message::{GuestReply, GuestRequest};

/// An open port in a sandbox. Dropping the listener closes the port, but not the connections already accepted.
#[derive(Debug)]
pub struct PortListener {
    channel: GuestChannel,
    announcements: GuestStream,
    port: u16,
}

impl Sandbox {
    /// Opens a free port on the sandbox's `127.0.0.1`. On the host, every local process can reach it.
    pub async fn listen(&self) -> Result<PortListener, Error> {
        let mut announcements = GuestStream::request(&self.channel, &GuestRequest::Listen).await?;
        match announcements.reply().await? {
            GuestReply::Listening { port } => Ok(PortListener { channel: self.channel.clone(), announcements, port }),
            other => Err(Error::from_reply(other)),
        }
    }
}

impl PortListener {
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The next connection, or an error once the sandbox has ended. It is cancel safe, since a new stream never waits
    /// for credit.
    pub async fn accept(&mut self) -> Result<GuestStream, Error> {
        match self.announcements.reply().await? {
            GuestReply::Incoming { connection } => {
                GuestStream::request(&self.channel, &GuestRequest::Accept { connection }).await
            }
            other => Err(Error::from_reply(other)),
        }
    }

    /// Serves every connection within this future, so dropping it ends them all. It returns once the sandbox has ended.
    pub async fn serve<F: Future<Output = ()>>(mut self, serve: impl Fn(GuestStream) -> F) -> Error {
        let mut open = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = self.accept() => match accepted {
                    Ok(connection) => open.push(serve(connection)),
                    Err(error) => return error,
                },
                Some(()) = open.next() => {}
            }
        }
    }
}
