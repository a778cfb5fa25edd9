//! One stream on the channel, as bytes and as messages.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};

use super::Error;
use super::channel::{Channel, Slot};
use crate::guest::frame::{CREDIT_STEP, Frame, LONGEST_PAYLOAD};
use crate::guest::message::{self, LONGEST_REPLY, LONGEST_REQUEST, Reply, Request};

/// A byte stream to the guest, such as a connection that a command made. `shutdown` ends only the writing half.
#[derive(Debug)]
pub struct Connection {
    pub(super) channel: Channel,
    id: u32,
    /// Bytes read for which the guest has not had credit yet.
    owed: usize,
    shut: bool,
}

impl Connection {
    pub(super) fn open(channel: &Channel) -> Result<Self, Error> {
        Ok(Connection { id: channel.open()?, channel: channel.clone(), owed: 0, shut: false })
    }

    pub(super) async fn request(channel: &Channel, request: &Request) -> Result<Self, Error> {
        let mut stream = Self::open(channel)?;
        stream.send(request).await?;
        Ok(stream)
    }

    pub(super) async fn send(&mut self, request: &Request) -> Result<(), Error> {
        let mut bytes = Vec::new();
        message::encode(request, &mut bytes);
        if bytes.len() > LONGEST_REQUEST {
            let limit = LONGEST_REQUEST >> 20;
            return Err(Error::Refused(format!("a command with its environment and input may be at most {limit} MiB")));
        }
        self.send_bytes(&bytes).await
    }

    /// If the guest has closed the stream, the error is the reason that it gave.
    pub(super) async fn send_bytes(&mut self, bytes: &[u8]) -> Result<(), Error> {
        match self.write_all(bytes).await {
            Ok(()) => Ok(()),
            Err(_) => Err(Error::from_reply(self.reply().await?)),
        }
    }

    /// Cancel safe: a message is taken whole or not at all.
    pub(super) async fn reply(&mut self) -> Result<Reply, Error> {
        // Credit is held back in lumps, and a whole reply must fit in what is left of the window.
        const { assert!(4 + LONGEST_REPLY + CREDIT_STEP <= crate::guest::frame::WINDOW) };
        let whole = |received: &mut BytesMut| {
            let length = u32::from_be_bytes(*received.first_chunk()?) as usize;
            if length > LONGEST_REPLY {
                return Some(Err("a reply is too long".to_owned()));
            }
            let reply = message::decode(received.get(4..4 + length)?).map_err(|fault| fault.to_string());
            received.advance(4 + length);
            Some(reply)
        };
        match poll_fn(|cx| self.poll_take(cx, whole)).await {
            Ok(Some(reply)) => reply.map_err(|fault| Error::Lost(format!("the guest broke the protocol: {fault}"))),
            Ok(None) => Err(Error::Lost("the guest did not finish its reply".into())),
            Err(error) => Err(Error::Lost(error.to_string())),
        }
    }

    /// Ends the writing half when called, from any task.
    pub(super) fn shutter(&self) -> impl FnOnce() + Send + use<> {
        let (channel, id) = (self.channel.clone(), self.id);
        move || channel.send(id, Frame::Eof)
    }

    /// Waits until `take` finds what it needs among the bytes received. `None` is the end of the stream.
    pub(super) fn poll_take<T>(
        &mut self,
        cx: &mut Context<'_>,
        take: impl FnOnce(&mut BytesMut) -> Option<T>,
    ) -> Poll<io::Result<Option<T>>> {
        let (taken, count) = ready!(self.with_slot(|slot, lost| {
            let before = slot.received.len();
            match (take(&mut slot.received), lost) {
                (Some(taken), _) => Poll::Ready(Ok((Some(taken), before - slot.received.len()))),
                _ if slot.eof => Poll::Ready(Ok((None, 0))),
                (_, Some(reason)) => Poll::Ready(Err(io::Error::new(io::ErrorKind::ConnectionReset, reason))),
                _ => {
                    slot.reader = Some(cx.waker().clone());
                    Poll::Pending
                }
            }
        }))?;
        self.owed += count;
        if self.owed >= CREDIT_STEP {
            self.channel.send(self.id, Frame::Credit(std::mem::take(&mut self.owed) as u32));
        }
        Poll::Ready(Ok(taken))
    }

    /// Gives `act` the stream's state, and the reason if it is broken.
    fn with_slot<T>(&self, act: impl FnOnce(&mut Slot, Option<&str>) -> T) -> T {
        let state = &mut *self.channel.state();
        let slot = state.slots.entry(self.id).or_default();
        let closed = slot.closed.then_some("the guest broke off the stream");
        act(slot, state.lost.as_deref().or(closed))
    }

    /// Reads at most `most` bytes, and says how many.
    pub(super) fn poll_read_some(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
        most: usize,
    ) -> Poll<io::Result<usize>> {
        let copy = |received: &mut BytesMut| {
            let count = received.len().min(buffer.remaining()).min(most);
            let ready = !received.is_empty();
            buffer.put_slice(&received[..count]);
            received.advance(count);
            ready.then_some(count)
        };
        self.poll_take(cx, copy).map_ok(Option::unwrap_or_default)
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.poll_read_some(cx, buffer, usize::MAX).map_ok(drop)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let count = ready!(self.with_slot(|slot, lost| {
            if let Some(reason) = lost.or(self.shut.then_some("the stream is shut down")) {
                return Poll::Ready(Err(io::Error::new(io::ErrorKind::BrokenPipe, reason)));
            }
            if slot.credit == 0 {
                slot.writer = Some(cx.waker().clone());
                return Poll::Pending;
            }
            let count = bytes.len().min(slot.credit).min(LONGEST_PAYLOAD);
            slot.credit -= count;
            Poll::Ready(Ok(count))
        }))?;
        if count > 0 {
            self.channel.send(self.id, Frame::Data(&bytes[..count]));
        }
        Poll::Ready(Ok(count))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !std::mem::replace(&mut self.shut, true) {
            self.channel.send(self.id, Frame::Eof);
        }
        Poll::Ready(Ok(()))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.channel.state().slots.remove(&self.id);
        self.channel.send(self.id, Frame::Close);
    }
}
