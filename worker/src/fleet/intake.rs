//! Where a free slot gets its next notice: from the coordinator's offers, or from the queues of the worker's pools.

use std::{
    collections::VecDeque,
    sync::{Mutex, Once},
};

use baton_backends::{Bus, Delivery};
use baton_proto::{
    Pool,
    message::{Directions, Notice, WorkerInfo},
};
use tokio::sync::{Semaphore, watch};

use super::sync::lock;

pub(super) struct Intake {
    pools: Vec<Pool>,
    slots: usize,
    /// The pools whose queues the worker takes from now.
    queues: watch::Sender<Vec<Pool>>,
    /// An offer stays after the coordinator has withdrawn it, as a claim still succeeds if the node is still ready.
    offers: Mutex<VecDeque<Notice>>,
    /// Has a permit for each entry of `offers`.
    offered: Semaphore,
    old_coordinator_warning: Once,
}

pub(super) enum TakenNotice {
    Offer(Notice),
    Queued(Delivery),
}

impl TakenNotice {
    pub fn notice(&self) -> &Notice {
        match self {
            Self::Offer(notice) => notice,
            Self::Queued(delivery) => &delivery.notice,
        }
    }
}

impl Intake {
    pub fn new(worker: &WorkerInfo) -> Self {
        Self {
            pools: worker.pools.clone(),
            slots: worker.slots as usize,
            queues: watch::Sender::new(worker.pools.clone()),
            offers: Mutex::default(),
            offered: Semaphore::new(0),
            old_coordinator_warning: Once::new(),
        }
    }

    /// Takes in the directions from the reply to a renewal.
    pub fn follow(&self, directions: Option<Directions>) {
        let Directions { offers, skip_queues } = directions.unwrap_or_else(|| {
            self.old_coordinator_warning.call_once(|| {
                tracing::warn!(
                    "the coordinator is of an earlier release, and may give this worker nodes that it cannot run; \
                     upgrade the coordinators"
                );
            });
            Directions::default()
        });
        let queues: Vec<Pool> = self.pools.iter().filter(|pool| !skip_queues.contains(pool)).cloned().collect();
        self.queues.send_if_modified(|old| std::mem::replace(old, queues) != *old);

        let mut known = lock(&self.offers);
        let before = known.len();
        for offer in offers {
            if !known.contains(&offer) {
                known.push_back(offer);
            }
        }
        // Twice the slots leaves room for all the open offers behind as many withdrawn ones.
        let surplus = known.len().saturating_sub(2 * self.slots);
        known.drain(..surplus);
        self.offered.add_permits(known.len() - before);
    }

    /// Waits for a notice, and prefers an offer. Safe to cancel.
    pub async fn next(&self, bus: &Bus) -> TakenNotice {
        let mut changes = self.queues.subscribe();
        loop {
            let queues = changes.borrow_and_update().clone();
            tokio::select! {
                biased;
                Ok(permit) = self.offered.acquire() => {
                    permit.forget();
                    if let Some(notice) = lock(&self.offers).pop_front() {
                        return TakenNotice::Offer(notice);
                    }
                }
                delivery = bus.take(&queues) => return TakenNotice::Queued(delivery),
                _ = changes.changed() => {}
            }
        }
    }
}
