//! The worker's end of the channel: moves frames, and holds the guest to each stream's window.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::io::{AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::mpsc;
use tokio::time::MissedTickBehavior;

use super::Error;
use crate::guest::frame::{Frame, LONGEST_PAYLOAD, Malformed, WINDOW};

const MOST_STREAMS: usize = 256;
const PINGS_PER_SILENCE: u32 = 8;

/// The bytes to and from a guest. Dropping the transport makes the guest exit.
pub(super) struct GuestTransport {
    pub from_guest: BoxStream<'static, io::Result<Bytes>>,
    pub to_guest: Pin<Box<dyn AsyncWrite + Send>>,
}

/// Why the channel ended.
#[derive(Debug, thiserror::Error)]
pub(super) enum Disconnect {
    #[error("the guest broke the protocol: {0}")]
    Protocol(#[from] Malformed),
    #[error("cannot read from the guest: {0}")]
    Read(io::Error),
    #[error("cannot write to the guest: {0}")]
    Write(io::Error),
    #[error("the guest exited")]
    Exited,
    #[error("the guest fell silent")]
    Silent,
    #[error("it was closed")]
    Closed,
}

#[derive(Debug, Clone)]
pub(super) struct GuestChannel {
    state: Arc<Mutex<ChannelState>>,
    /// The streams' windows bound this queue, because a window moves only for frames that have left it.
    queue: mpsc::UnboundedSender<Vec<u8>>,
}

#[derive(Debug, Default)]
pub(super) struct ChannelState {
    last_id: u32,
    pub streams: HashMap<u32, StreamState>,
    /// Why the channel ended.
    pub lost: Option<String>,
    /// How many commands were sent, and have not been reported ended.
    pub commands: usize,
}

#[derive(Debug, Default)]
pub(super) struct StreamState {
    pub received: BytesMut,
    /// Bytes that the guest may still send.
    allowed: usize,
    /// Bytes that the worker may still send.
    pub credit: usize,
    /// Bytes sent for which no credit has come back.
    in_flight: usize,
    pub eof: bool,
    pub closed: bool,
    pub reader: Option<Waker>,
    pub writer: Option<Waker>,
}

impl StreamState {
    fn wake(&mut self) {
        self.reader.take().into_iter().chain(self.writer.take()).for_each(Waker::wake);
    }
}

impl GuestChannel {
    /// The channel works while the returned future is polled. The future ends, with the reason, when the guest is lost.
    /// The worker waits at most `silence` to hear from the guest, and the guest at most `guest_silence` to hear from
    /// the worker.
    pub fn new(
        transport: GuestTransport,
        silence: Duration,
        guest_silence: Duration,
    ) -> (Self, impl Future<Output = Disconnect> + Send) {
        let (queue, queued) = mpsc::unbounded_channel();
        let channel = GuestChannel { state: Arc::default(), queue };
        let pump = FramePump(channel.clone());
        (channel, async move {
            let unanswered = AtomicU32::new(0);
            let Err(reason) = tokio::select! {
                biased;
                end = pump.read(transport.from_guest, &unanswered) => end,
                end = pump.write(transport.to_guest, queued) => end,
                end = pump.ping(silence, guest_silence, &unanswered) => end,
            };
            pump.0.state().lost = Some(reason.to_string());
            reason
        })
    }

    pub fn state(&self) -> MutexGuard<'_, ChannelState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the guest is connected, and runs no command.
    pub fn is_idle(&self) -> bool {
        let state = self.state();
        state.lost.is_none() && state.commands == 0
    }

    pub fn open(&self) -> Result<u32, Error> {
        let mut state = self.state();
        if let Some(reason) = &state.lost {
            return Err(Error::Lost(reason.clone()));
        }
        let id = state.last_id.checked_add(1).filter(|_| state.streams.len() < MOST_STREAMS).ok_or_else(|| {
            Error::Refused(format!("a sandbox may have at most {MOST_STREAMS} transfers and connections at once"))
        })?;
        state.last_id = id;
        state.streams.insert(id, StreamState { allowed: WINDOW, credit: WINDOW, ..StreamState::default() });
        self.send(id, Frame::Open);
        Ok(id)
    }

    pub fn send(&self, id: u32, frame: Frame<'_>) {
        // Once the pump is gone, `lost` tells every stream.
        let _ = self.queue.send(frame.encode(id));
    }
}

struct FramePump(GuestChannel);

impl FramePump {
    async fn read(
        &self,
        mut input: BoxStream<'static, io::Result<Bytes>>,
        unanswered: &AtomicU32,
    ) -> Result<Infallible, Disconnect> {
        let mut buffer = BytesMut::new();
        while let Some(chunk) = input.next().await {
            buffer.extend_from_slice(&chunk.map_err(Disconnect::Read)?);
            while let Some((id, frame, length)) = Frame::decode(&buffer)? {
                unanswered.store(0, Ordering::Relaxed);
                self.deliver(id, frame)?;
                buffer.advance(length);
            }
            // A guest that never pauses must not starve the writer.
            tokio::task::yield_now().await;
        }
        Err(Disconnect::Exited)
    }

    fn deliver(&self, id: u32, frame: Frame<'_>) -> Result<(), Malformed> {
        let mut state = self.0.state();
        match (frame, state.streams.get_mut(&id)) {
            (Frame::Open, _) => return Err(Malformed("it opened a stream")),
            // A frame may have crossed the worker's `Close`.
            (Frame::Ping, _) | (_, None) => {}
            (Frame::Data(data), Some(stream)) => {
                stream.allowed = stream.allowed.checked_sub(data.len()).ok_or(Malformed("it overran a window"))?;
                stream.received.extend_from_slice(data);
                stream.wake();
            }
            (Frame::Credit(bytes), Some(stream)) => {
                let bytes = bytes as usize;
                stream.in_flight = stream.in_flight.checked_sub(bytes).ok_or(Malformed("it gave credit unearned"))?;
                stream.credit += bytes;
                stream.wake();
            }
            (Frame::Eof, Some(stream)) => {
                stream.eof = true;
                stream.wake();
            }
            (Frame::Close, Some(stream)) => {
                stream.closed = true;
                stream.wake();
            }
        }
        Ok(())
    }

    async fn write(
        &self,
        output: Pin<Box<dyn AsyncWrite + Send>>,
        mut queued: mpsc::UnboundedReceiver<Vec<u8>>,
    ) -> Result<Infallible, Disconnect> {
        let mut output = BufWriter::with_capacity(LONGEST_PAYLOAD, output);
        while let Some(bytes) = queued.recv().await {
            if let Ok(Some((id, frame, _))) = Frame::decode(&bytes)
                && let Some(stream) = self.0.state().streams.get_mut(&id)
            {
                match frame {
                    Frame::Data(data) => stream.in_flight += data.len(),
                    Frame::Credit(bytes) => stream.allowed += bytes as usize,
                    _ => {}
                }
            }
            output.write_all(&bytes).await.map_err(Disconnect::Write)?;
            if queued.is_empty() {
                output.flush().await.map_err(Disconnect::Write)?;
            }
        }
        Err(Disconnect::Closed)
    }

    /// Counts pings rather than time, so that a pause of the worker is not taken for the guest's silence.
    async fn ping(
        &self,
        silence: Duration,
        guest_silence: Duration,
        unanswered: &AtomicU32,
    ) -> Result<Infallible, Disconnect> {
        let period = (guest_silence / PINGS_PER_SILENCE).max(Duration::from_millis(1));
        let most = silence.div_duration_f64(period) as u32;
        let mut ticks = tokio::time::interval(period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while unanswered.fetch_add(1, Ordering::Relaxed) <= most {
            ticks.tick().await;
            self.0.send(0, Frame::Ping);
        }
        Err(Disconnect::Silent)
    }
}

impl Drop for FramePump {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.lost.get_or_insert_with(|| Disconnect::Closed.to_string());
        state.streams.values_mut().for_each(StreamState::wake);
    }
}
