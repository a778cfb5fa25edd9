//! What both transports take and give: addresses, deliveries, requests and errors.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use baton_proto::{WorkerKey, message::Notice};
use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture, stream::BoxStream};

/// The largest request or reply, in bytes.
pub const MAX_MESSAGE: usize = 32 << 20;

/// A delivery that is not acknowledged within this time comes again.
pub(super) const ACK_WAIT: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum BusError {
    /// The request reached no one.
    #[error("nobody listens on the bus for this request")]
    NobodyListens,
    /// The request may or may not have been acted on.
    #[error("no answer came over the bus within {0:?}")]
    Timeout(Duration),
    #[error("the message has {0} bytes, over the bus's limit of {MAX_MESSAGE}")]
    TooLarge(usize),
    /// The queue was never made, or the server lost it. [`crate::Bus::ensure_pool`] makes it.
    #[error("the bus has no work queue for the pool")]
    NoQueue,
    /// Trying again later may work.
    #[error("the bus is out of reach: {0}")]
    Unreachable(String),
    /// The settings, credentials or server are wrong, so trying again will not help.
    #[error("the bus cannot be used: {0}")]
    Unusable(String),
}

/// Whether the bus is in reach. `generation` rises each time it comes back, so a short outage cannot be missed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Connection {
    pub up: bool,
    pub generation: u64,
}

impl Connection {
    pub(super) const FIRST: Self = Self { up: true, generation: 1 };
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Address {
    Coordinator,
    Worker(WorkerKey),
}

/// The requests sent to one address. It outlives outages; dropping it stops listening.
pub type Requests = BoxStream<'static, Incoming>;

/// A notice that was taken from a queue. Unless it is acknowledged, it is delivered again after five seconds.
pub struct Delivery {
    pub notice: Notice,
    acknowledge: BoxFuture<'static, ()>,
}

impl Delivery {
    pub(super) fn new(notice: Notice, acknowledge: impl Future<Output = ()> + Send + 'static) -> Self {
        Self { notice, acknowledge: acknowledge.boxed() }
    }

    /// Removes the notice from its queue. An acknowledgement can be lost, and the notice then comes again.
    pub async fn ack(self) {
        self.acknowledge.await;
    }
}

type SendReply = Box<dyn FnOnce(Bytes) -> BoxFuture<'static, Result<(), BusError>> + Send + Sync>;

/// A request. If it is dropped with no reply, its caller times out.
pub struct Incoming {
    pub bytes: Bytes,
    /// Absent if the sender does not wait for a reply.
    send_reply: Option<SendReply>,
}

impl Incoming {
    pub(super) fn one_way(bytes: Bytes) -> Self {
        Self { bytes, send_reply: None }
    }

    pub(super) fn new<F>(bytes: Bytes, send_reply: impl FnOnce(Bytes) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), BusError>> + Send + 'static,
    {
        Self { bytes, send_reply: Some(Box::new(|reply| send_reply(reply).boxed())) }
    }

    /// Hands the reply to the bus, and does not wait for the caller, who may have gone.
    pub async fn reply(self, bytes: impl Into<Bytes>) -> Result<(), BusError> {
        let bytes = within_limit(bytes.into())?;
        match self.send_reply {
            Some(send) => send(bytes).await,
            None => Ok(()),
        }
    }
}

pub(super) fn within_limit(bytes: Bytes) -> Result<Bytes, BusError> {
    if bytes.len() > MAX_MESSAGE { Err(BusError::TooLarge(bytes.len())) } else { Ok(bytes) }
}

/// Locks state that is valid after every statement, so a panic elsewhere need not spread.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
