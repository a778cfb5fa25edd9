//! A worker's life, from enrolment to leaving.

use std::{sync::Arc, time::Duration};

use baton_backends::{Blobs, Bus};
use baton_proto::{RunId, abilities::Abilities};
use futures::future::BoxFuture;
use tokio::sync::OnceCell;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use super::{asks, declaration, link::CoordinatorLink, slot, state::WorkerState};
use crate::{
    Error, WorkerConfig,
    attempt::{Executor, Hollow, Machine},
    connector::Connectors,
    sandbox::Sandboxes,
};

/// How long a worker that stops goes on trying to hand its attempts back. Any that are left count as lost once their
/// leases end.
const HAND_BACK_WITHIN: Duration = Duration::from_secs(10);
/// How long it then waits for its sandboxes to be removed.
const CLEAN_UP_WITHIN: Duration = Duration::from_secs(10);

/// Dropping it abandons its attempts, as a crash would. [`Worker::stop`] hands them back.
pub struct Worker {
    pub(super) state: Arc<WorkerState>,
    drain_within: Duration,
    slots: TaskTracker,
    duties: TaskTracker,
    stopped: OnceCell<()>,
    /// Ends every task.
    end: CancellationToken,
    _end_on_drop: DropGuard,
}

impl Worker {
    /// Sweeps what an earlier worker left, enrols under a new key and takes work. It waits for a coordinator for as
    /// long as it takes, and is safe to cancel.
    pub fn start(config: WorkerConfig, bus: Bus, blobs: Blobs) -> BoxFuture<'static, Result<Self, Error>> {
        // Boxed, or the caller's crate would compile all that this awaits once more.
        Box::pin(async move {
            let info = config.describe()?;
            let sandboxes = Sandboxes::new(config.sandboxes());
            let (abilities, machine) =
                tokio::join!(declaration::discover(&config, &sandboxes), Machine::open(config.clone(), blobs.clone()));
            let link = CoordinatorLink::new(info, abilities?, &config.token, bus, blobs);
            let machine = Arc::new(machine.map_err(Error::Machine)?);
            let worker = Self::launch(link, config.settings.drain, machine, config.connectors.clone()).await?;
            worker.spawn(&worker.duties, |state| async move { state.watch_engine(&config, &sandboxes).await });
            Ok(worker)
        })
    }

    /// A worker that runs nothing and reports success, for measuring dispatch alone.
    #[doc(hidden)]
    pub async fn start_hollow(config: WorkerConfig, bus: Bus, blobs: Blobs) -> Result<Self, Error> {
        let abilities = Abilities { engine: true, host_commands: true, ..Abilities::none() };
        let link = CoordinatorLink::new(config.describe()?, abilities, &config.token, bus, blobs);
        Self::launch(link, config.settings.drain, Arc::new(Hollow), Connectors::default()).await
    }

    pub(super) async fn launch(
        link: CoordinatorLink,
        drain_within: Duration,
        executor: Arc<dyn Executor>,
        connectors: Connectors,
    ) -> Result<Self, Error> {
        let asks = link.bus.serve_worker(link.signer.key()).await?;
        link.join().await?;
        let end = CancellationToken::new();
        let worker = Self {
            state: Arc::new(WorkerState::new(link, executor)),
            drain_within,
            slots: TaskTracker::new(),
            duties: TaskTracker::new(),
            stopped: OnceCell::new(),
            _end_on_drop: end.clone().drop_guard(),
            end,
        };
        let Self { slots, duties, .. } = &worker;
        worker.spawn(duties, |state| async move { state.held.keep_renewed(&state.link, &state.intake).await });
        worker.spawn(duties, |state| async move { state.link.send_batches().await });
        worker.spawn(duties, |state| async move { state.end_rests().await });
        worker.spawn(duties, |state| async move {
            asks::answer(asks, &state.link, &state.held, &connectors, &*state.executor).await
        });
        for _ in 0..worker.state.link.info.slots {
            worker.spawn(slots, |state| async move { slot::work(&state).await });
        }
        slots.close();
        duties.close();
        Ok(worker)
    }

    /// Starts a task that ends with the worker.
    fn spawn<F>(&self, tracker: &TaskTracker, task: impl FnOnce(Arc<WorkerState>) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        tracker.spawn(self.end.clone().run_until_cancelled_owned(task(self.state.clone())));
    }

    /// The attempts that are running, or whose result is on its way.
    pub fn running(&self) -> usize {
        self.state.held.count()
    }

    /// Those of [`Self::running`] that belong to this run, or to one below it.
    pub fn running_in(&self, run: &RunId) -> usize {
        self.state.held.count_in(run)
    }

    /// Stops the attempts of one run and those below it, and hands them back with their logs. Other work goes on.
    pub fn hand_back(&self, run: &RunId) {
        self.state.held.hand_back_run(run);
    }

    /// Takes no more work, and waits for the running attempts to finish or for `worker.drain` to pass. It is safe to
    /// cancel. Call [`Self::stop`] next.
    pub async fn drain(&self) {
        self.state.begin_draining();
        let _ = tokio::time::timeout(self.drain_within, self.slots.wait()).await;
    }

    /// Stops the running attempts, hands them back with their logs, and leaves. It returns even with no coordinator.
    pub async fn stop(&self) {
        let stop = async || {
            self.state.begin_draining();
            self.state.held.hand_back();
            if tokio::time::timeout(HAND_BACK_WITHIN, self.slots.wait()).await.is_err() {
                tracing::warn!(attempts = self.running(), "leaving without having handed everything back");
            }
            self.end.cancel();
            tokio::join!(self.slots.wait(), self.duties.wait());
            if tokio::time::timeout(CLEAN_UP_WITHIN, self.state.executor.close()).await.is_err() {
                tracing::warn!("some sandboxes are not removed yet; the next start sweeps them");
            }
            self.state.link.leave().await;
        };
        self.stopped.get_or_init(stop).await;
    }

    /// Waits for a fault that the worker cannot ride out, after which it takes no more work.
    pub async fn failed(&self) -> Error {
        self.state.link.fatal.wait().await.clone()
    }
}
