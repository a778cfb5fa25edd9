//! The guest's end of the channel: blocking streams over frames, for as long as the worker is heard from.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::frame::{CREDIT_STEP, Frame, HEADER, LONGEST_PAYLOAD, WINDOW};
use super::message::{self, FaultKind, GuestReply, LONGEST_REQUEST, Wire};
use super::threads::{lock, small_thread};

const TICKS_PER_SILENCE: u32 = 16;

pub struct WorkerChannel {
    output: Mutex<File>,
    streams: Mutex<HashMap<u32, Stream>>,
    /// Silence is counted in ticks, not timed, so that a pause of the whole machine is not taken for silence.
    silent_ticks: AtomicU32,
}

impl WorkerChannel {
    /// Hands each new stream to `opened`, which must not block. Returns when the channel closes or falls silent.
    pub fn serve(
        input: File,
        output: File,
        silence: Duration,
        opened: impl Fn(Stream) + Send + 'static,
    ) -> io::Result<()> {
        let channel =
            Arc::new(WorkerChannel { output: Mutex::new(output), streams: Mutex::default(), silent_ticks: 0.into() });
        let (ended, end) = mpsc::sync_channel(1);
        let reader = Arc::clone(&channel);
        small_thread().spawn(move || ended.send(reader.read_frames(input, opened)))?;
        loop {
            match end.recv_timeout(silence / TICKS_PER_SILENCE) {
                Ok(outcome) => return outcome,
                Err(RecvTimeoutError::Timeout)
                    if channel.silent_ticks.fetch_add(1, Ordering::Relaxed) + 1 < TICKS_PER_SILENCE => {}
                Err(_) => return Err(io::Error::other("the worker fell silent")),
            }
        }
    }

    fn read_frames(self: Arc<Self>, mut input: File, opened: impl Fn(Stream)) -> io::Result<()> {
        let mut buffer = vec![0; 4 * (HEADER + LONGEST_PAYLOAD)];
        let mut filled = 0;
        loop {
            match input.read(&mut buffer[filled..]) {
                Ok(0) => return Ok(()),
                Ok(count) => filled += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) if error.kind() == io::ErrorKind::ConnectionReset => return Ok(()),
                Err(error) => return Err(error),
            }
            self.silent_ticks.store(0, Ordering::Relaxed);
            let mut start = 0;
            while let Some((id, frame, length)) = Frame::decode(&buffer[start..filled]).map_err(io::Error::other)? {
                start += length;
                match frame {
                    Frame::Ping => self.send(0, Frame::Ping)?,
                    Frame::Open => opened(self.open(id)),
                    _ => self.deliver(id, frame),
                }
            }
            buffer.copy_within(start..filled, 0);
            filled -= start;
        }
    }

    fn open(self: &Arc<Self>, id: u32) -> Stream {
        let state = Mutex::new(StreamBuffer { credit: WINDOW, ..StreamBuffer::default() });
        let stream = Stream(Arc::new(StreamInner { id, channel: Arc::clone(self), state, changed: Condvar::new() }));
        lock(&self.streams).insert(id, stream.clone());
        stream
    }

    fn deliver(&self, id: u32, frame: Frame<'_>) {
        let Some(stream) = lock(&self.streams).get(&id).cloned() else { return };
        stream.change(|state| match frame {
            Frame::Data(data) => state.received.extend(data),
            Frame::Credit(bytes) => state.credit += bytes as usize,
            Frame::Eof => state.eof = true,
            Frame::Close => (state.eof, state.closed) = (true, true),
            Frame::Open | Frame::Ping => {}
        });
    }

    fn send(&self, id: u32, frame: Frame<'_>) -> io::Result<()> {
        let bytes = frame.encode(id);
        lock(&self.output).write_all(&bytes)
    }
}

#[derive(Clone)]
pub struct Stream(Arc<StreamInner>);

struct StreamInner {
    id: u32,
    channel: Arc<WorkerChannel>,
    state: Mutex<StreamBuffer>,
    changed: Condvar,
}

#[derive(Default)]
struct StreamBuffer {
    received: VecDeque<u8>,
    /// Bytes read for which the worker has not had credit yet.
    uncredited: usize,
    credit: usize,
    eof: bool,
    closed: bool,
    released: bool,
}

impl Stream {
    pub fn receive<T: Wire>(&self) -> io::Result<T> {
        receive(&mut &*self)
    }

    pub fn send(&self, reply: &GuestReply) -> io::Result<()> {
        send(&mut &*self, reply)
    }

    pub fn send_eof(&self) -> io::Result<()> {
        self.0.channel.send(self.0.id, Frame::Eof)
    }

    /// Tells the worker if its request failed, and closes the stream.
    pub fn finish(&self, outcome: io::Result<()>) {
        if let Err(error) = outcome {
            // If this send fails too, the worker has stopped listening.
            let _ = self.send(&failure(&error));
        }
        self.close();
    }

    pub fn close(&self) {
        if lock(&self.0.channel.streams).remove(&self.0.id).is_some() {
            self.change(|state| (state.eof, state.closed) = (true, true));
            // If the channel is broken, its reader ends the guest.
            let _ = self.0.channel.send(self.0.id, Frame::Close);
        }
    }

    /// Whether the worker has ended its side.
    pub fn at_eof(&self) -> bool {
        lock(&self.0.state).eof
    }

    pub fn is_released(&self) -> bool {
        lock(&self.0.state).released
    }

    /// Ends every `pause` and `wait_closed`, now and later.
    pub fn release(&self) {
        self.change(|state| state.released = true);
    }

    /// Sleeps, unless the worker ends its side first.
    pub fn pause(&self, longest: Duration) {
        drop(self.0.changed.wait_timeout_while(lock(&self.0.state), longest, |state| !state.eof && !state.released));
    }

    pub fn wait_closed(&self) {
        drop(self.wait(|state| state.closed || state.released));
    }

    fn wait(&self, ready: impl Fn(&StreamBuffer) -> bool) -> MutexGuard<'_, StreamBuffer> {
        self.0.changed.wait_while(lock(&self.0.state), |state| !ready(state)).unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, change: impl FnOnce(&mut StreamBuffer)) {
        change(&mut lock(&self.0.state));
        self.0.changed.notify_all();
    }
}

impl Read for &Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut state = self.wait(|state| !state.received.is_empty() || state.eof);
        let count = state.received.read(buffer)?;
        state.uncredited += count;
        if state.uncredited >= CREDIT_STEP {
            let uncredited = std::mem::take(&mut state.uncredited);
            drop(state);
            self.0.channel.send(self.0.id, Frame::Credit(uncredited as u32))?;
        }
        Ok(count)
    }
}

impl Write for &Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.is_empty() {
            return Ok(0);
        }
        let mut state = self.wait(|state| state.credit > 0 || state.closed);
        if state.closed {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let count = bytes.len().min(state.credit).min(LONGEST_PAYLOAD);
        state.credit -= count;
        drop(state);
        self.0.channel.send(self.0.id, Frame::Data(&bytes[..count]))?;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn receive<T: Wire>(input: &mut impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    input.read_exact(&mut length)?;
    let length = u32::from_be_bytes(length) as usize;
    if length > LONGEST_REQUEST {
        return Err(io::Error::other("a request is too long"));
    }
    let mut body = vec![0; length];
    input.read_exact(&mut body)?;
    message::decode(&body).map_err(io::Error::other)
}

pub fn send(output: &mut impl Write, reply: &GuestReply) -> io::Result<()> {
    let mut bytes = Vec::new();
    message::encode(reply, &mut bytes);
    output.write_all(&bytes)
}

pub fn failure(error: &io::Error) -> GuestReply {
    let fault = match error.kind() {
        io::ErrorKind::NotFound => FaultKind::Missing,
        io::ErrorKind::FileTooLarge => FaultKind::Full,
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => FaultKind::NoSpace,
        _ => FaultKind::Other,
    };
    GuestReply::Failed { fault, text: error.to_string() }
}

pub fn unexpected_request() -> io::Error {
    io::Error::other("a request came out of turn")
}
