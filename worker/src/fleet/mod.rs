//! The worker's side of dispatch: its life from enrolment to leaving.

mod asks;
mod courier;
mod holdings;
mod link;
#[cfg(test)]
pub(crate) mod rig;
mod slot;
#[cfg(test)]
mod tests;
mod vitals;

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use baton_backends::{Blobs, Bus};
use tokio::sync::OnceCell;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use self::holdings::Holdings;
pub(crate) use self::link::Link;
pub use self::vitals::Vitals;
use crate::{
    Config, Error,
    attempt::{Executor, Hollow, Machine},
    connector::Connectors,
};

/// How long a worker that stops goes on trying to hand its attempts back.
const HAND_BACK_WITHIN: Duration = Duration::from_secs(10);
const CLEAN_UP_WITHIN: Duration = Duration::from_secs(10);

/// Dropping it abandons its attempts, as a crash would. [`Worker::stop`] hands them back.
pub struct Worker {
    shared: Arc<Shared>,
    drain_within: Duration,
    slots: TaskTracker,
    duties: TaskTracker,
    stopped: OnceCell<()>,
    /// Ends every task.
    end: CancellationToken,
    _end_on_drop: DropGuard,
}

struct Shared {
    link: Arc<Link>,
    holdings: Holdings,
    executor: Arc<dyn Executor>,
    draining: CancellationToken,
}

impl Worker {
    /// Sweeps what an earlier worker left, enrols under a new key and takes work. It waits for a coordinator for as
    /// long as it takes, and is safe to cancel.
    pub async fn start(config: Config, bus: Bus, blobs: Blobs) -> Result<Self, Error> {
        let link = Link::new(config.describe()?, &config.token, bus, blobs.clone());
        let (drain_within, connectors) = (config.settings.drain, config.connectors.clone());
        let machine = Machine::open(config, blobs).await.map_err(Error::Machine)?;
        Self::launch(link, drain_within, Arc::new(machine), connectors).await
    }

    /// A worker that runs nothing and reports success, for measuring dispatch alone.
    #[doc(hidden)]
    pub async fn start_hollow(config: Config, bus: Bus, blobs: Blobs) -> Result<Self, Error> {
        let link = Link::new(config.describe()?, &config.token, bus, blobs);
        Self::launch(link, config.settings.drain, Arc::new(Hollow), Connectors::default()).await
    }

    async fn launch(
        link: Link,
        drain_within: Duration,
        executor: Arc<dyn Executor>,
        connectors: Connectors,
    ) -> Result<Self, Error> {
        let asks = link.bus.serve_worker(link.signer.key()).await?;
        link.join().await?;
        let holdings = Holdings::new(link.lease());
        let shared = Arc::new(Shared { link: Arc::new(link), holdings, executor, draining: CancellationToken::new() });

        let (slots, duties, end) = (TaskTracker::new(), TaskTracker::new(), CancellationToken::new());
        let worker = shared.clone();
        duties.spawn(end.clone().run_until_cancelled_owned(async move { worker.holdings.keep(&worker.link).await }));
        let link = shared.link.clone();
        duties.spawn(end.clone().run_until_cancelled_owned(async move { link.courier.run(&link).await }));
        let worker = shared.clone();
        duties.spawn(end.clone().run_until_cancelled_owned(async move {
            asks::answer(asks, &worker.link, &worker.holdings, &connectors, &*worker.executor).await
        }));
        for _ in 0..shared.link.info.slots {
            let worker = shared.clone();
            slots.spawn(end.clone().run_until_cancelled_owned(async move { slot::work(&worker).await }));
        }
        slots.close();
        duties.close();
        let _end_on_drop = end.clone().drop_guard();
        Ok(Self { shared, drain_within, slots, duties, stopped: OnceCell::new(), end, _end_on_drop })
    }

    /// The attempts that are running, or whose result is on its way.
    pub fn running(&self) -> usize {
        self.shared.holdings.count()
    }

    /// Takes no more work, and waits for the running attempts to finish or for `worker.drain` to pass. It is safe to
    /// cancel. Call [`Self::stop`] next.
    pub async fn drain(&self) {
        self.shared.draining.cancel();
        let _ = tokio::time::timeout(self.drain_within, self.slots.wait()).await;
    }

    /// Stops the running attempts, hands them back with their logs, and leaves. It returns even with no coordinator.
    pub async fn stop(&self) {
        let stop = async || {
            self.shared.draining.cancel();
            self.shared.holdings.hand_back();
            if tokio::time::timeout(HAND_BACK_WITHIN, self.slots.wait()).await.is_err() {
                tracing::warn!(attempts = self.running(), "leaving without having handed everything back");
            }
            self.end.cancel();
            tokio::join!(self.slots.wait(), self.duties.wait());
            if tokio::time::timeout(CLEAN_UP_WITHIN, self.shared.executor.close()).await.is_err() {
                tracing::warn!("some sandboxes are not removed yet; the next start sweeps them");
            }
            self.shared.link.leave().await;
        };
        self.stopped.get_or_init(stop).await;
    }

    /// Waits for a fault that the worker cannot ride out, after which it takes no more work.
    pub async fn failed(&self) -> Error {
        self.shared.link.fatal.wait().await.clone()
    }
}

/// Locks state that is valid after every statement, so a panic elsewhere need not spread.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
