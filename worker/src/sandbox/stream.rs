//! One stream on the channel, as bytes and as messages.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};

use super::Error;
use super::channel::{Disconnect, GuestChannel, StreamState};
use crate::guest::frame::{CREDIT_STEP, Frame, LONGEST_PAYLOAD, Malformed};
use crate::guest::message::{self, GuestReply, GuestRequest, LONGEST_REPLY, LONGEST_REQUEST};

/// A byte stream to the guest, such as a connection that a command made. `shutdown` ends only the writing half.
#[derive(Debug)]
pub struct GuestStream {
    pub(super) channel: GuestChannel,
    id: u32,
    /// Bytes read for which the guest has not had credit yet.
    uncredited: usize,
    shut: bool,
}

impl GuestStream {
    pub(super) fn open(channel: &GuestChannel) -> Result<Self, Error> {
        Ok(GuestStream { id: channel.open()?, channel: channel.clone(), uncredited: 0, shut: false })
    }

    pub(super) async fn request(channel: &GuestChannel, request: &GuestRequest) -> Result<Self, Error> {
        let mut stream = Self::open(channel)?;
        stream.send(request).await?;
        Ok(stream)
    }

    pub(super) async fn send(&mut self, request: &GuestRequest) -> Result<(), Error> {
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

    /// The next reply. It is cancel safe, as a message is taken whole or not at all.
    pub(super) async fn reply(&mut self) -> Result<GuestReply, Error> {
        // Credit is held back in lumps, and a whole reply must fit in what is left of the window.
        const { assert!(4 + LONGEST_REPLY + CREDIT_STEP <= crate::guest::frame::WINDOW) };
        let whole = |received: &mut BytesMut| {
            let length = u32::from_be_bytes(*received.first_chunk()?) as usize;
            if length > LONGEST_REPLY {
                return Some(Err(Malformed("a reply is too long")));
            }
            let reply = message::decode(received.get(4..4 + length)?);
            received.advance(4 + length);
            Some(reply)
        };
        match poll_fn(|cx| self.poll_take(cx, whole)).await {
            Ok(Some(reply)) => reply.map_err(|fault| Error::Lost(Disconnect::Protocol(fault).to_string())),
            Ok(None) => Err(Error::Lost("the guest did not finish its reply".into())),
            Err(error) => Err(Error::Lost(error.to_string())),
        }
    }

    /// Returns a function that ends the writing half, from any task.
    pub(super) fn write_closer(&self) -> impl FnOnce() + Send + use<> {
        let channel = self.channel.clone();
        let id = self.id;
        move || channel.send(id, Frame::Eof)
    }

    /// Waits until `take` finds what it needs among the bytes received. `None` is the end of the stream.
    pub(super) fn poll_take<T>(
        &mut self,
        cx: &mut Context<'_>,
        take: impl FnOnce(&mut BytesMut) -> Option<T>,
    ) -> Poll<io::Result<Option<T>>> {
        let (taken, count) = ready!(self.with_state(|stream, lost| {
            let before = stream.received.len();
            match (take(&mut stream.received), lost) {
                (Some(taken), _) => Poll::Ready(Ok((Some(taken), before - stream.received.len()))),
                _ if stream.eof => Poll::Ready(Ok((None, 0))),
                (_, Some(reason)) => Poll::Ready(Err(io::Error::new(io::ErrorKind::ConnectionReset, reason))),
                _ => {
                    stream.reader = Some(cx.waker().clone());
                    Poll::Pending
                }
            }
        }))?;
        self.uncredited += count;
        if self.uncredited >= CREDIT_STEP {
            self.channel.send(self.id, Frame::Credit(std::mem::take(&mut self.uncredited) as u32));
        }
        Poll::Ready(Ok(taken))
    }

    /// Gives `act` the stream's state, and the reason if it is broken.
    fn with_state<T>(&self, act: impl FnOnce(&mut StreamState, Option<&str>) -> T) -> T {
        let state = &mut *self.channel.state();
        let stream = state.streams.entry(self.id).or_default();
        let closed = stream.closed.then_some("the guest broke off the stream");
        act(stream, state.lost.as_deref().or(closed))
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

impl AsyncRead for GuestStream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.poll_read_some(cx, buffer, usize::MAX).map_ok(drop)
    }
}

impl AsyncWrite for GuestStream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let count = ready!(self.with_state(|stream, lost| {
            if let Some(reason) = lost.or(self.shut.then_some("the stream is shut down")) {
                return Poll::Ready(Err(io::Error::new(io::ErrorKind::BrokenPipe, reason)));
            }
            if stream.credit == 0 {
                stream.writer = Some(cx.waker().clone());
                return Poll::Pending;
            }
            let count = bytes.len().min(stream.credit).min(LONGEST_PAYLOAD);
            stream.credit -= count;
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

impl Drop for GuestStream {
    fn drop(&mut self) {
        self.channel.state().streams.remove(&self.id);
        self.channel.send(self.id, Frame::Close);
    }
}
