//! The worker's side of the work queue: keeps one pull open for each waiting taker, and hands back any surplus.
//!
//! A pull can vanish with no message, as when its consumer does not exist. So each is counted as open only until it
//! expires, the connection returns, or the coordinator says that it has made the consumer.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use async_nats::{Message, Subscriber};
use baton_proto::{
    Pool,
    message::{self, MessageError},
};
use futures::StreamExt;
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;

use super::client::{NatsClient, unreachable};
use crate::bus::transport::{BusError, Delivery};

const PULL_LASTS: Duration = Duration::from_secs(5);
const MOST_ARRIVALS: usize = 1024;

pub struct Puller {
    takers: mpsc::Sender<Taker>,
    _task: AbortOnDropHandle<()>,
}

struct Taker {
    pools: Vec<Pool>,
    sender: oneshot::Sender<Delivery>,
}

struct Pulls {
    nats: NatsClient,
    inbox: String,
    takers: VecDeque<Taker>,
    /// When each open pull expires, oldest first.
    open: HashMap<Pool, VecDeque<Instant>>,
    turn: usize,
}

impl Puller {
    pub(super) async fn start(nats: NatsClient) -> Result<Self, BusError> {
        let inbox = nats.raw.new_inbox();
        let notices = nats.raw.subscribe(inbox.clone()).await.map_err(unreachable)?;
        let made = nats.raw.subscribe(nats.made_subject()).await.map_err(unreachable)?;
        let (takers, arrivals) = mpsc::channel(MOST_ARRIVALS);
        let pulls = Pulls { nats, inbox, takers: VecDeque::new(), open: HashMap::new(), turn: 0 };
        Ok(Self { takers, _task: AbortOnDropHandle::new(tokio::spawn(pulls.run(arrivals, notices, made))) })
    }

    pub async fn take(&self, pools: &[Pool]) -> Delivery {
        let (sender, delivery) = oneshot::channel();
        if self.takers.send(Taker { pools: pools.to_vec(), sender }).await.is_ok()
            && let Ok(delivery) = delivery.await
        {
            return delivery;
        }
        // The task ends only with the runtime.
        std::future::pending().await
    }
}

impl Pulls {
    async fn run(mut self, mut arrivals: mpsc::Receiver<Taker>, mut notices: Subscriber, mut made: Subscriber) {
        let mut connection = self.nats.connection.clone();
        let mut arrived = Vec::new();
        let mut is_balanced = false;
        loop {
            if !std::mem::take(&mut is_balanced) {
                self.top_up().await;
            }
            let expiry = self.open.values().filter_map(VecDeque::front).min().copied();
            tokio::select! {
                // Takers come first, so that a notice is not handed back while one is arriving.
                biased;
                1.. = arrivals.recv_many(&mut arrived, MOST_ARRIVALS) => self.takers.extend(arrived.drain(..)),
                Some(message) = notices.next() => is_balanced = self.receive(message).await,
                Some(message) = made.next() => self.open.retain(|pool, _| pool.as_str().as_bytes() != message.payload),
                Ok(()) = connection.changed() => self.open.clear(),
                () = tokio::time::sleep_until(expiry.unwrap_or_else(Instant::now)), if expiry.is_some() => {}
                else => return,
            }
        }
    }

    async fn top_up(&mut self) {
        let now = Instant::now();
        self.takers.retain(|taker| !taker.sender.is_closed());
        self.open.values_mut().for_each(|open| open.retain(|expiry| *expiry > now));
        if self.nats.check_up().is_err() {
            return;
        }
        let mut wanted = std::collections::BTreeMap::<&Pool, usize>::new();
        for pool in self.takers.iter().flat_map(|taker| &taker.pools) {
            *wanted.entry(pool).or_default() += 1;
        }
        let mut wanted: Vec<_> = wanted.into_iter().collect();
        // The pool asked first tends to answer first, so they take turns.
        let first = self.turn % wanted.len().max(1);
        wanted.rotate_left(first);
        for (pool, count) in wanted {
            let open = self.open.entry(pool.clone()).or_default();
            let batch = count.saturating_sub(open.len());
            if batch == 0 {
                continue;
            }
            open.extend(std::iter::repeat_n(now + PULL_LASTS, batch));
            let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{}.{pool}", self.nats.fleet);
            let pull = serde_json::json!({"batch": batch, "expires": PULL_LASTS.as_nanos() as u64}).to_string();
            if let Err(error) = self.nats.raw.publish_with_reply(subject, self.inbox.clone(), pull.into()).await {
                tracing::warn!(%error, %pool, "cannot ask for work");
            }
        }
    }

    /// Says whether a taker got the message, which ends a pull and a wait together.
    async fn receive(&mut self, message: Message) -> bool {
        // Anything else is a status, such as a pull's expiry, which the clock already covers.
        let pool = message.subject.strip_prefix(&self.nats.work_subject("")).and_then(|pool| pool.parse::<Pool>().ok());
        let (Some(pool), Some(receipt)) = (pool, message.reply) else { return false };
        self.open.get_mut(&pool).and_then(VecDeque::pop_front);
        let notice = match message::decode(&message.payload) {
            Ok(notice) => notice,
            Err(error @ MessageError::Unsupported(_)) => {
                tracing::warn!(%error, %pool, "leaving a notice for another worker");
                return false;
            }
            Err(error) => {
                tracing::warn!(%error, %pool, "discarding a message that is not a notice");
                self.nats.signal(receipt, "+ACK").await;
                return false;
            }
        };
        let nats = self.nats.clone();
        let subject = receipt.clone();
        let mut delivery = Delivery::new(notice, async move { nats.signal(subject, "+ACK").await });
        while let Some(taker) = self.next_taker(&pool) {
            match taker.sender.send(delivery) {
                Ok(()) => {
                    self.turn = self.turn.wrapping_add(1);
                    return true;
                }
                Err(unwanted) => delivery = unwanted,
            }
        }
        self.nats.signal(receipt, "-NAK").await;
        false
    }

    fn next_taker(&mut self, pool: &Pool) -> Option<Taker> {
        let index = self.takers.iter().position(|taker| taker.pools.contains(pool))?;
        self.takers.remove(index)
    }
}
