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

/// The bytes to and from a guest. Dropping it hangs up.
pub(super) struct Link {
    pub from_guest: BoxStream<'static, io::Result<Bytes>>,
    pub to_guest: Pin<Box<dyn AsyncWrite + Send>>,
}

#[derive(Debug, Clone)]
pub(super) struct Channel {
    state: Arc<Mutex<State>>,
    /// Bounded by the windows: they move only for frames that have left this queue.
    queue: mpsc::UnboundedSender<Vec<u8>>,
}

#[derive(Debug, Default)]
pub(super) struct State {
    last_id: u32,
    pub slots: HashMap<u32, Slot>,
    /// Why the channel ended.
    pub lost: Option<String>,
    /// How many commands were sent, and have not been reported ended.
    pub commands: usize,
}

#[derive(Debug, Default)]
pub(super) struct Slot {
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

impl Slot {
    fn wake(&mut self) {
        self.reader.take().into_iter().chain(self.writer.take()).for_each(Waker::wake);
    }
}

impl Channel {
    /// The channel works while the future is polled. That ends, with the reason, when the guest is lost.
    /// The worker bears `silence` from the guest, and the guest `guest_silence` from the worker.
    pub fn new(link: Link, silence: Duration, guest_silence: Duration) -> (Self, impl Future<Output = String> + Send) {
        let (queue, queued) = mpsc::unbounded_channel();
        let channel = Channel { state: Arc::default(), queue };
        let pump = Pump(channel.clone());
        (channel, async move {
            let unanswered = AtomicU32::new(0);
            let Err(reason) = tokio::select! {
                biased;
                end = pump.read(link.from_guest, &unanswered) => end,
                end = pump.write(link.to_guest, queued) => end,
                end = pump.ping(silence, guest_silence, &unanswered) => end,
            };
            pump.0.state().lost = Some(reason.clone());
            reason
        })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the guest is there, with nothing running beside it.
    pub fn is_quiet(&self) -> bool {
        let state = self.state();
        state.lost.is_none() && state.commands == 0
    }

    pub fn open(&self) -> Result<u32, Error> {
        let mut state = self.state();
        if let Some(reason) = &state.lost {
            return Err(Error::Lost(reason.clone()));
        }
        let id = state.last_id.checked_add(1).filter(|_| state.slots.len() < MOST_STREAMS).ok_or_else(|| {
            Error::Refused(format!("a sandbox may have at most {MOST_STREAMS} transfers and connections at once"))
        })?;
        state.last_id = id;
        state.slots.insert(id, Slot { allowed: WINDOW, credit: WINDOW, ..Slot::default() });
        self.send(id, Frame::Open);
        Ok(id)
    }

    pub fn send(&self, id: u32, frame: Frame<'_>) {
        // Once the pump is gone, `lost` tells every stream.
        let _ = self.queue.send(frame.encode(id));
    }
}

struct Pump(Channel);

impl Pump {
    async fn read(
        &self,
        mut input: BoxStream<'static, io::Result<Bytes>>,
        unanswered: &AtomicU32,
    ) -> Result<Infallible, String> {
        let broke = |fault| format!("the guest broke the protocol: {fault}");
        let mut buffer = BytesMut::new();
        while let Some(chunk) = input.next().await {
            buffer.extend_from_slice(&chunk.map_err(|error| format!("cannot read from the guest: {error}"))?);
            while let Some((id, frame, length)) = Frame::decode(&buffer).map_err(broke)? {
                unanswered.store(0, Ordering::Relaxed);
                self.deliver(id, frame).map_err(broke)?;
                buffer.advance(length);
            }
            // A guest that never pauses must not starve the writer.
            tokio::task::yield_now().await;
        }
        Err("the guest exited".into())
    }

    fn deliver(&self, id: u32, frame: Frame<'_>) -> Result<(), Malformed> {
        let mut state = self.0.state();
        match (frame, state.slots.get_mut(&id)) {
            (Frame::Open, _) => return Err(Malformed("it opened a stream")),
            // A frame may have crossed the worker's `Close`.
            (Frame::Ping, _) | (_, None) => {}
            (Frame::Data(data), Some(slot)) => {
                slot.allowed = slot.allowed.checked_sub(data.len()).ok_or(Malformed("it overran a window"))?;
                slot.received.extend_from_slice(data);
                slot.wake();
            }
            (Frame::Credit(bytes), Some(slot)) => {
                let bytes = bytes as usize;
                slot.in_flight = slot.in_flight.checked_sub(bytes).ok_or(Malformed("it gave credit unearned"))?;
                slot.credit += bytes;
                slot.wake();
            }
            (Frame::Eof, Some(slot)) => {
                slot.eof = true;
                slot.wake();
            }
            (Frame::Close, Some(slot)) => {
                slot.closed = true;
                slot.wake();
            }
        }
        Ok(())
    }

    async fn write(
        &self,
        output: Pin<Box<dyn AsyncWrite + Send>>,
        mut queued: mpsc::UnboundedReceiver<Vec<u8>>,
    ) -> Result<Infallible, String> {
        let failed = |error| format!("cannot write to the guest: {error}");
        let mut output = BufWriter::with_capacity(LONGEST_PAYLOAD, output);
        while let Some(bytes) = queued.recv().await {
            if let Ok(Some((id, frame, _))) = Frame::decode(&bytes)
                && let Some(slot) = self.0.state().slots.get_mut(&id)
            {
                match frame {
                    Frame::Data(data) => slot.in_flight += data.len(),
                    Frame::Credit(bytes) => slot.allowed += bytes as usize,
                    _ => {}
                }
            }
            output.write_all(&bytes).await.map_err(failed)?;
            if queued.is_empty() {
                output.flush().await.map_err(failed)?;
            }
        }
        Err("it was closed".into())
    }

    /// Counts pings rather than time, so that a pause of the worker is not taken for the guest's silence.
    async fn ping(
        &self,
        silence: Duration,
        guest_silence: Duration,
        unanswered: &AtomicU32,
    ) -> Result<Infallible, String> {
        let period = (guest_silence / PINGS_PER_SILENCE).max(Duration::from_millis(1));
        let most = silence.div_duration_f64(period) as u32;
        let mut ticks = tokio::time::interval(period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while unanswered.fetch_add(1, Ordering::Relaxed) <= most {
            ticks.tick().await;
            self.0.send(0, Frame::Ping);
        }
        Err("the guest fell silent".into())
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.lost.get_or_insert_with(|| "it was closed".into());
        state.slots.values_mut().for_each(Slot::wake);
    }
}
