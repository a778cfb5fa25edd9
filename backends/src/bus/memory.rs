//! The bus inside one process, for local mode.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::{Arc, Mutex},
};

use baton_proto::{Pool, message::Notice};
use bytes::Bytes;
use futures::StreamExt;
use tokio::{
    sync::{Notify, mpsc, oneshot, watch},
    time::Instant,
};

use super::transport::{ACK_WAIT, Address, BusError, Connection, Delivery, Incoming, Requests, lock};

/// Callers wait once a listener has this many requests unread.
const UNREAD: usize = 4096;

pub(super) struct Memory {
    queues: Mutex<HashMap<Pool, PoolQueue>>,
    published: Notify,
    listeners: Mutex<HashMap<Address, mpsc::Sender<Incoming>>>,
    connection: watch::Sender<Connection>,
    pub pools: watch::Sender<Vec<Pool>>,
}

#[derive(Default)]
struct PoolQueue {
    /// Each notice has the time it was published, so that a taker of several pools serves the oldest.
    waiting: VecDeque<(Instant, Notice)>,
    /// Keyed by a number that rises with each notice's first delivery.
    unacknowledged: BTreeMap<u64, (Instant, Notice)>,
    delivered: u64,
}

impl PoolQueue {
    /// When the next notice is or was due, and its number if it has been delivered before.
    fn next(&self) -> Option<(Instant, Option<u64>)> {
        let again = self.unacknowledged.iter().map(|(number, (due, _))| (*due, Some(*number)));
        again.chain(self.waiting.front().map(|(due, _)| (*due, None))).min()
    }

    fn deliver(&mut self, number: Option<u64>) -> Option<(u64, Notice)> {
        let (number, (_, notice)) = match number {
            Some(number) => self.unacknowledged.remove_entry(&number)?,
            None => {
                self.delivered += 1;
                (self.delivered, self.waiting.pop_front()?)
            }
        };
        self.unacknowledged.insert(number, (Instant::now() + ACK_WAIT, notice.clone()));
        Some((number, notice))
    }
}

impl Memory {
    pub fn new() -> Self {
        Self {
            queues: Mutex::default(),
            published: Notify::new(),
            listeners: Mutex::default(),
            connection: watch::Sender::new(Connection::FIRST),
            pools: watch::Sender::default(),
        }
    }

    pub fn connection(&self) -> watch::Receiver<Connection> {
        self.connection.subscribe()
    }

    pub fn ensure_pool(&self, pool: &Pool) {
        lock(&self.queues).entry(pool.clone()).or_insert_with(|| {
            self.pools.send_modify(|pools| pools.push(pool.clone()));
            PoolQueue::default()
        });
    }

    pub fn publish(&self, notices: Vec<(Pool, Notice)>) -> Result<(), BusError> {
        let mut queues = lock(&self.queues);
        // As on NATS, where one stream holds every pool's notices.
        if queues.is_empty() && !notices.is_empty() {
            return Err(BusError::NoQueue);
        }
        for (pool, notice) in notices {
            queues.entry(pool).or_default().waiting.push_back((Instant::now(), notice));
        }
        self.published.notify_waiters();
        Ok(())
    }

    pub fn backlog(&self, pool: &Pool) -> Result<u64, BusError> {
        let queues = lock(&self.queues);
        queues.get(pool).map(|queue| (queue.waiting.len() + queue.unacknowledged.len()) as u64).ok_or(BusError::NoQueue)
    }

    pub async fn take(self: &Arc<Self>, pools: &[Pool]) -> Delivery {
        loop {
            // Made before looking, so that it hears of anything published after the look.
            let published = self.published.notified();
            match self.deliver(pools) {
                Ok(delivery) => return delivery,
                Err(Some(due)) => drop(tokio::time::timeout_at(due, published).await),
                Err(None) => published.await,
            }
        }
    }

    /// Delivers the notice that has been due longest, or says when one will be.
    fn deliver(self: &Arc<Self>, pools: &[Pool]) -> Result<Delivery, Option<Instant>> {
        let mut queues = lock(&self.queues);
        let next = pools.iter().filter_map(|pool| Some((queues.get(pool)?.next()?, pool))).min();
        let ((due, number), pool) = next.ok_or(None)?;
        if due > Instant::now() {
            return Err(Some(due));
        }
        let (number, notice) = queues.get_mut(pool).and_then(|queue| queue.deliver(number)).ok_or(None)?;
        let memory = self.clone();
        let pool = pool.clone();
        Ok(Delivery::new(notice, async move {
            if let Some(queue) = lock(&memory.queues).get_mut(&pool) {
                queue.unacknowledged.remove(&number);
            }
        }))
    }

    pub fn serve(&self, address: Address) -> Requests {
        let (sender, mut receiver) = mpsc::channel(UNREAD);
        let mut listeners = lock(&self.listeners);
        listeners.retain(|_, listener| !listener.is_closed());
        listeners.insert(address, sender);
        futures::stream::poll_fn(move |context| receiver.poll_recv(context)).boxed()
    }

    pub async fn call(&self, address: Address, bytes: Bytes) -> Result<Bytes, BusError> {
        let listener = lock(&self.listeners).get(&address).cloned().ok_or(BusError::NobodyListens)?;
        let (caller, reply) = oneshot::channel();
        let send_reply = async |bytes| {
            // A caller that has gone needs no reply.
            let _ = caller.send(bytes);
            Ok(())
        };
        listener.send(Incoming::new(bytes, send_reply)).await.map_err(|_| BusError::NobodyListens)?;
        match reply.await {
            Ok(bytes) => Ok(bytes),
            // Over a network, a dropped request is only ever seen as a timeout.
            Err(_) => std::future::pending().await,
        }
    }

    pub fn tell(&self, address: Address, bytes: Bytes) {
        let listeners = lock(&self.listeners);
        let incoming = Incoming::one_way(bytes);
        if listeners.get(&address).is_none_or(|listener| listener.try_send(incoming).is_err()) {
            tracing::debug!("a message reached no listener");
        }
    }
}
