//! The work queue and the requests between coordinator and workers, on NATS or inside one process.
//!
//! The bus may lose or repeat anything. What counts is in the coordinator's database.

mod memory;
mod nats;

use std::{sync::Arc, time::Duration};

use baton_proto::{Pool, WorkerKey, message::Notice};
use bytes::Bytes;
use futures::stream::BoxStream;
use tokio::sync::{oneshot, watch};

pub use self::nats::NatsSettings;
use self::{memory::Memory, nats::Nats};

/// The largest request or reply, in bytes.
pub const MAX_MESSAGE: usize = 32 << 20;

/// A delivery that is not acknowledged within this time comes again.
const ACK_WAIT: Duration = Duration::from_secs(5);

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
    /// The queue was never made, or the server lost it. [`Bus::ensure_pool`] mends that.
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
    const FIRST: Self = Self { up: true, generation: 1 };
}

/// A connection to the bus. Clones share it.
#[derive(Clone)]
pub struct Bus(Transport);

#[derive(Clone)]
enum Transport {
    Memory(Arc<Memory>),
    Nats(Arc<Nats>),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Address {
    Coordinator,
    Worker(WorkerKey),
}

/// The requests sent to one address. It outlives outages; dropping it stops listening.
pub type Requests = BoxStream<'static, Incoming>;

impl Bus {
    pub fn in_process() -> Self {
        Self(Transport::Memory(Arc::new(Memory::new())))
    }

    /// Fails quickly if no server answers. Once connected, it reconnects for ever.
    pub async fn nats(settings: &NatsSettings) -> Result<Self, BusError> {
        Ok(Self(Transport::Nats(Arc::new(Nats::connect(settings).await?))))
    }

    pub fn connection(&self) -> watch::Receiver<Connection> {
        match &self.0 {
            Transport::Memory(memory) => memory.connection(),
            Transport::Nats(nats) => nats.link.connection.clone(),
        }
    }

    /// The pools that have a queue, oldest first, so that local mode can serve them all. NATS does not tell.
    pub fn pools(&self) -> Option<watch::Receiver<Vec<Pool>>> {
        match &self.0 {
            Transport::Memory(memory) => Some(memory.pools.subscribe()),
            Transport::Nats(_) => None,
        }
    }

    /// Creates or mends the pool's queue. Only the coordinator calls it, before it publishes to the pool.
    pub async fn ensure_pool(&self, pool: &Pool) -> Result<(), BusError> {
        match &self.0 {
            Transport::Memory(memory) => {
                memory.ensure_pool(pool);
                Ok(())
            }
            Transport::Nats(nats) => nats.queue.ensure_pool(pool).await,
        }
    }

    /// Returns once the queue has taken the last notice. After an error, any of them may have been queued.
    pub async fn publish(&self, notices: Vec<(Pool, Notice)>) -> Result<(), BusError> {
        match &self.0 {
            Transport::Memory(memory) => memory.publish(notices),
            Transport::Nats(nats) => nats.queue.publish(notices).await,
        }
    }

    /// Counts the pool's notices that are undelivered or unacknowledged.
    pub async fn backlog(&self, pool: &Pool) -> Result<u64, BusError> {
        match &self.0 {
            Transport::Memory(memory) => memory.backlog(pool),
            Transport::Nats(nats) => nats.queue.backlog(pool).await,
        }
    }

    /// Waits for one notice from any of the pools, through outages and for as long as it takes. Safe to cancel.
    pub async fn take(&self, pools: &[Pool]) -> Delivery {
        match &self.0 {
            Transport::Memory(memory) => memory.take(pools).await,
            Transport::Nats(nats) => nats.puller.take(pools).await,
        }
    }

    pub async fn call_coordinator(&self, bytes: impl Into<Bytes>, timeout: Duration) -> Result<Bytes, BusError> {
        self.call(Address::Coordinator, bytes.into(), timeout).await
    }

    /// Only the active coordinator should listen.
    pub async fn serve_coordinator(&self) -> Result<Requests, BusError> {
        self.serve(Address::Coordinator).await
    }

    pub async fn call_worker(
        &self,
        worker: WorkerKey,
        bytes: impl Into<Bytes>,
        timeout: Duration,
    ) -> Result<Bytes, BusError> {
        self.call(Address::Worker(worker), bytes.into(), timeout).await
    }

    pub async fn serve_worker(&self, worker: WorkerKey) -> Result<Requests, BusError> {
        self.serve(Address::Worker(worker)).await
    }

    /// Sends without learning whether anyone heard.
    pub async fn tell_worker(&self, worker: WorkerKey, bytes: impl Into<Bytes>) -> Result<(), BusError> {
        let bytes = within_limit(bytes.into())?;
        match &self.0 {
            Transport::Memory(memory) => {
                memory.tell(Address::Worker(worker), bytes);
                Ok(())
            }
            Transport::Nats(nats) => nats.link.tell(Address::Worker(worker), bytes).await,
        }
    }

    async fn call(&self, address: Address, bytes: Bytes, timeout: Duration) -> Result<Bytes, BusError> {
        let bytes = within_limit(bytes)?;
        let answer = async {
            match &self.0 {
                Transport::Memory(memory) => memory.call(address, bytes).await,
                Transport::Nats(nats) => nats.link.call(address, bytes).await,
            }
        };
        tokio::time::timeout(timeout, answer).await.unwrap_or(Err(BusError::Timeout(timeout)))
    }

    async fn serve(&self, address: Address) -> Result<Requests, BusError> {
        match &self.0 {
            Transport::Memory(memory) => Ok(memory.serve(address)),
            Transport::Nats(nats) => nats.link.serve(address).await,
        }
    }
}

impl std::fmt::Debug for Bus {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self.0 {
            Transport::Memory(_) => "Bus(in process)",
            Transport::Nats(_) => "Bus(NATS)",
        })
    }
}

/// A notice on loan. Unless it is acknowledged, it comes again after five seconds.
pub struct Delivery {
    pub notice: Notice,
    receipt: Receipt,
}

enum Receipt {
    Memory(memory::Receipt),
    Nats(Box<nats::Link>, async_nats::Subject),
}

impl Delivery {
    /// Spends the notice. An acknowledgement can be lost, and the notice then comes again.
    pub async fn ack(self) {
        match self.receipt {
            Receipt::Memory(receipt) => receipt.ack(),
            Receipt::Nats(link, subject) => link.signal(subject, "+ACK").await,
        }
    }
}

/// A request. If it is dropped with no reply, its caller times out.
pub struct Incoming {
    pub bytes: Bytes,
    caller: Caller,
}

enum Caller {
    NotWaiting,
    Memory(oneshot::Sender<Bytes>),
    Nats(Box<nats::Link>, async_nats::Subject),
}

impl Incoming {
    /// Hands the reply to the bus, and does not wait for the caller, who may have gone.
    pub async fn reply(self, bytes: impl Into<Bytes>) -> Result<(), BusError> {
        let bytes = within_limit(bytes.into())?;
        match self.caller {
            Caller::NotWaiting => {}
            Caller::Memory(caller) => drop(caller.send(bytes)),
            Caller::Nats(link, subject) => link.send(subject, bytes).await?,
        }
        Ok(())
    }
}

fn within_limit(bytes: Bytes) -> Result<Bytes, BusError> {
    if bytes.len() > MAX_MESSAGE { Err(BusError::TooLarge(bytes.len())) } else { Ok(bytes) }
}

/// Locks state that is valid after every statement, so a panic elsewhere need not spread.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
