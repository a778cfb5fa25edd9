//! Works through the inbox of deliveries, several at a time, so that one that waits for a forge holds up no other.

use std::{collections::HashSet, sync::Arc, time::Duration};

use baton_backends::now;
use futures::{FutureExt as _, future::BoxFuture};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use super::lifecycle::{Duty, SweepResult, Wakeup};
use crate::{
    store::{Store, StoreError},
    triggers::{Inbox, Matcher, Progress},
};

/// How many deliveries are worked on at once. The rest wait in the database.
const CONCURRENT_DELIVERIES: usize = 64;
/// How soon the leader finds what a standby has stored, and what is due another try.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const MIN_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);
/// How long a body's digest is kept. One that started a run is known by its firing for good.
const DIGESTS_KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);
const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);

pub struct DeliveryDuty {
    store: Store,
    inbox: Arc<Inbox>,
    matcher: Arc<Matcher>,
}

impl DeliveryDuty {
    pub fn new(store: &Store, inbox: &Arc<Inbox>, matcher: Matcher) -> Self {
        Self { store: store.clone(), inbox: inbox.clone(), matcher: Arc::new(matcher) }
    }

    /// Returns only with an error. Whatever was under way then is still in the inbox.
    async fn serve(&self) -> SweepResult {
        let mut tasks = JoinSet::new();
        let mut under_way = HashSet::new();
        let mut pruned: Option<Instant> = None;
        loop {
            if pruned.is_none_or(|at| at.elapsed() >= PRUNE_INTERVAL) {
                self.store.forget_deliveries(now().before(DIGESTS_KEPT_FOR)).await?;
                pruned = Some(Instant::now());
            }
            for key in self.store.due_deliveries(now(), CONCURRENT_DELIVERIES).await? {
                if under_way.len() < CONCURRENT_DELIVERIES && under_way.insert(key.clone()) {
                    let settle = settle(self.store.clone(), self.matcher.clone(), key.clone());
                    tasks.spawn(async move { (key, settle.await) });
                }
            }
            tokio::select! {
                Some(ended) = tasks.join_next() => {
                    let (key, settled) = ended?;
                    under_way.remove(&key);
                    settled?;
                }
                () = self.inbox.arrival() => {}
                () = sleep(POLL_INTERVAL) => {}
            }
        }
    }
}

async fn settle(store: Store, matcher: Arc<Matcher>, (connector, digest): (String, String)) -> Result<(), StoreError> {
    let Some(row) = store.pending_delivery(&connector, &digest).await? else { return Ok(()) };
    match matcher.handle(&row).await? {
        Progress::Done => store.finish_delivery(&row).await,
        Progress::TryAgain => {
            let delay = (now().since(row.received_at) / 4).clamp(MIN_RETRY_DELAY, MAX_RETRY_DELAY);
            store.postpone_delivery(&row, now().after(delay)).await
        }
    }
}

impl Duty for DeliveryDuty {
    fn wakes_on(&self) -> Wakeup {
        Wakeup::TriggersChanged
    }

    fn sweep(&self) -> BoxFuture<'_, SweepResult> {
        self.serve().boxed()
    }

    fn failure_message(&self) -> &'static str {
        "deliveries are waiting"
    }

    fn exit_warning(&self) -> &'static str {
        "deliveries are waiting; the next leader takes them"
    }
}
