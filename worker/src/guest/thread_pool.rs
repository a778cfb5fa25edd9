//! The threads that answer requests. A few stay for the next one, as starting a thread costs more than most answers.

use std::io;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};

use super::channel::Stream;
use super::threads::{lock, small_thread};

/// Idle threads count against the node's limit of processes.
const MOST_IDLE: usize = 2;

pub struct StreamThreadPool<F> {
    work: F,
    idle: Mutex<Vec<Sender<Stream>>>,
}

impl<F: Fn(&Stream) + Send + Sync + 'static> StreamThreadPool<F> {
    pub fn new(work: F) -> Arc<Self> {
        Arc::new(StreamThreadPool { work, idle: Mutex::default() })
    }

    /// Hands the stream to a thread without waiting. Fails if a new thread is needed and cannot be started.
    pub fn assign(self: &Arc<Self>, stream: Stream) -> io::Result<()> {
        if let Some(idle) = lock(&self.idle).pop() {
            return idle.send(stream).map_err(|_| io::Error::other("a thread of the guest is gone"));
        }
        let pool = Arc::clone(self);
        let serve = move || {
            let mut next = Some(stream);
            while let Some(stream) = next {
                (pool.work)(&stream);
                drop(stream);
                next = pool.wait_for_stream();
            }
        };
        small_thread().spawn(serve).map(drop)
    }

    fn wait_for_stream(&self) -> Option<Stream> {
        let (assign, assigned) = mpsc::channel();
        let mut idle = lock(&self.idle);
        if idle.len() == MOST_IDLE {
            return None;
        }
        idle.push(assign);
        drop(idle);
        assigned.recv().ok()
    }
}
