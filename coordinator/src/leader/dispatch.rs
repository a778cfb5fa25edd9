//! The leader's side of the work queue: it publishes notices, and mends what the bus lost.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use baton_backends::{BusError, now};
use baton_proto::{
    Pool, WorkerKey,
    message::{Ask, Notice},
};
use tokio::{sync::mpsc, time::MissedTickBehavior};

use crate::Services;

/// How often the queues are held against the engine, and how long a notice may take to get there.
const RECONCILE: Duration = Duration::from_secs(2);

/// What a committed batch sends out.
pub(super) struct Outgoing {
    pub notices: Vec<(Pool, Notice)>,
    pub pools: BTreeSet<Pool>,
    pub nudges: BTreeSet<WorkerKey>,
}

pub(super) async fn follow_connection(services: Arc<Services>) {
    let mut connection = services.bus.connection();
    loop {
        let up = connection.borrow_and_update().up;
        if services.leader.call(move |desk| desk.engine.bus_changed(up)).await.is_err() {
            return;
        }
        if connection.changed().await.is_err() {
            // A bus that cannot be lost has nothing more to tell.
            return std::future::pending().await;
        }
    }
}

/// One task does both jobs, so that the reconciler never counts a queue while notices are on their way to it.
pub(super) async fn publish(services: Arc<Services>, mut outbox: mpsc::Receiver<Outgoing>) {
    let mut ensured = BTreeSet::new();
    let mut timer = tokio::time::interval(RECONCILE);
    timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut batches = Vec::new();
    loop {
        let done = tokio::select! {
            count = outbox.recv_many(&mut batches, 64) => match count {
                0 => return,
                _ => send(&services, &mut ensured, std::mem::take(&mut batches)).await,
            },
            _ = timer.tick() => reconcile(&services).await,
        };
        if let Err(error) = done {
            tracing::warn!(%error, "the bus failed; what it lost will be published again");
            ensured.clear();
        }
    }
}

async fn send(services: &Services, ensured: &mut BTreeSet<Pool>, batches: Vec<Outgoing>) -> Result<(), BusError> {
    let (mut notices, mut pools) = (Vec::new(), BTreeSet::new());
    for batch in batches {
        notices.extend(batch.notices);
        pools.extend(batch.pools);
        for worker in batch.nudges {
            services.tell(worker, &Ask::Renew).await?;
        }
    }
    for pool in pools.iter().chain(notices.iter().map(|(pool, _)| pool)) {
        if !ensured.contains(pool) {
            services.bus.ensure_pool(pool).await?;
            ensured.insert(pool.clone());
        }
    }
    services.bus.publish(notices).await
}

async fn reconcile(services: &Services) -> Result<(), BusError> {
    for pool in services.leader.call(|desk| desk.engine.noticed_pools()).await.unwrap_or_default() {
        let sent_by = now().before(RECONCILE);
        let backlog = match services.bus.backlog(&pool).await {
            Err(BusError::NoQueue) => {
                services.bus.ensure_pool(&pool).await?;
                services.bus.backlog(&pool).await?
            }
            other => other?,
        };
        // If the term is over, the next one publishes everything anyway.
        let _ = services.leader.call(move |desk| desk.engine.reconcile(&pool, backlog, sent_by)).await;
    }
    Ok(())
}
