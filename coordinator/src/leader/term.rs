//! One term as leader: from loading the runs until a commit fails or the process stops.

use std::{collections::HashMap, sync::Arc};

use baton_backends::{BusError, now};
use baton_proto::RunId;
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::{
    Desk, Inbox, Release,
    dispatch::{self, Outgoing},
    election::{BEAT, SILENCE, TRUSTED},
    item_files,
    loading::Loading,
    requests,
};
use crate::{
    Mode, Services,
    engine::{Batch, Engine},
    observe::Observer,
    store::{Epoch, RunWrite, StoreError},
};

/// Inputs that share one commit.
const BATCH: usize = 512;

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Bus(#[from] BusError),
    #[error("a task of the leader ended")]
    Task,
}

/// `carried` holds the runs that were live when this process's last term ended, if it had one.
pub(super) async fn serve(
    services: &Arc<Services>,
    epoch: Epoch,
    loading: Loading,
    inbox: &mut Inbox,
    carried: &mut Option<Vec<RunId>>,
    stop: &CancellationToken,
) -> Result<(), Fault> {
    let engine = tokio::select! {
        engine = engine_from(services, loading, carried.is_none()) => engine?,
        error = keep_beating(services, epoch) => return Err(error.into()),
        () = stop.cancelled() => return Ok(()),
    };
    tracing::info!(runs = engine.runs().count(), "leading");
    let (outgoing, outbox) = mpsc::channel(1024);
    let mut tasks = JoinSet::new();
    tasks.spawn(requests::answer(services.clone(), services.bus.serve_coordinator().await?));
    tasks.spawn(dispatch::publish(services.clone(), outbox));
    tasks.spawn(dispatch::follow_connection(services.clone()));
    tasks.spawn(crate::anchors::keep(services.clone()));
    tasks.spawn(crate::webhook::keep(services.clone()));
    let desk = Desk { engine, roster: Default::default(), watchers: HashMap::new() };
    let observer = Observer::new(services);
    let mut term = Term { services, epoch, desk, observer, outgoing, readers: JoinSet::new(), confirmed: None };
    let ended = tokio::select! {
        ended = term.run(inbox, stop) => ended.map_err(Fault::from),
        _ = tasks.join_next() => Err(Fault::Task),
    };
    tasks.shutdown().await;
    term.readers.shutdown().await;
    *carried = Some(term.desk.engine.runs().map(|state| state.id().clone()).collect());
    ended
}

async fn keep_beating(services: &Services, epoch: Epoch) -> StoreError {
    loop {
        sleep(BEAT).await;
        if let Err(error) = services.store.commit(epoch, &[]).await {
            return error;
        }
    }
}

async fn engine_from(services: &Services, loading: Loading, is_first_term: bool) -> Result<Engine, Fault> {
    let states = loading.0.await.map_err(|_| Fault::Task)??;
    // Leases count from here, however long the loading took.
    let mut engine = Engine::new(services.lease, services.probe, now());
    for (state, reusable) in states {
        let id = state.id().clone();
        engine.adopt(state, reusable);
        if services.mode == Mode::Serve && is_first_term {
            engine.abandon(&id, crate::PROCESS_ENDED);
        }
    }
    Ok(engine)
}

struct Term<'a> {
    services: &'a Arc<Services>,
    epoch: Epoch,
    desk: Desk,
    observer: Observer<'a>,
    outgoing: mpsc::Sender<Outgoing>,
    readers: JoinSet<()>,
    /// When the latest successful write began.
    confirmed: Option<Instant>,
}

impl Term<'_> {
    async fn run(&mut self, inbox: &mut Inbox, stop: &CancellationToken) -> Result<(), StoreError> {
        let mut jobs = Vec::new();
        loop {
            self.desk.engine.tick(now());
            let releases: Vec<Release> = jobs.drain(..).map(|job: super::Job| job(&mut self.desk)).collect();
            let mut batch = self.desk.engine.take_batch();
            self.commit(&mut batch).await?;
            self.release(batch);
            releases.into_iter().for_each(|release| release());

            let timer = Instant::now() + self.desk.engine.next_deadline().since(now());
            let beat = self.confirmed.filter(|_| self.has_rivals()).map(|confirmed| confirmed + BEAT);
            tokio::select! {
                biased;
                () = stop.cancelled() => return Ok(()),
                _ = inbox.0.recv_many(&mut jobs, BATCH) => {}
                () = sleep_until(beat.map_or(timer, |beat| beat.min(timer))) => {}
            }
        }
    }

    fn has_rivals(&self) -> bool {
        self.services.mode == Mode::Fleet
    }

    async fn commit(&mut self, batch: &mut Batch) -> Result<(), StoreError> {
        let mut writes = Vec::with_capacity(batch.runs.len());
        for (id, change) in &mut batch.runs {
            let Some(state) = self.desk.engine.run(id) else { continue };
            writes.push(RunWrite {
                lines: std::mem::take(&mut change.lines),
                summary: state.summary(),
                checkpoint: self.services.signer.sign(&state.checkpoint()),
                idempotency: change.idempotency.take(),
                call: self.services.webhook.as_ref().and_then(|webhook| webhook.call(state, &change.nodes)),
            });
        }
        // Even an answer that changes nothing must not come from a leader that has been replaced.
        let stale = |term: &Self, age| term.has_rivals() && term.confirmed.is_none_or(|at| at.elapsed() >= age);
        if !writes.is_empty() || stale(self, BEAT) {
            self.write(&writes).await?;
        }
        if writes.iter().any(|write| write.call.is_some()) {
            self.services.news.notify_one();
        }
        if stale(self, TRUSTED) {
            self.write(&[]).await?;
        }
        Ok(())
    }

    async fn write(&mut self, writes: &[RunWrite]) -> Result<(), StoreError> {
        let began = Instant::now();
        self.services.store.commit(self.epoch, writes).await?;
        self.confirmed = Some(began);
        if !writes.is_empty() {
            self.observer.committed(began.elapsed());
        }
        Ok(())
    }

    fn release(&mut self, batch: Batch) {
        let Batch { runs, notices, pools, nudges, item_files, report } = batch;
        self.observer.publish(report, &self.desk.engine, self.confirmed.map(|confirmed| confirmed + SILENCE));
        while self.readers.try_join_next().is_some() {}
        for file in item_files {
            self.readers.spawn(item_files::read(self.services.clone(), file));
        }
        let Desk { engine, watchers, .. } = &mut self.desk;
        if !(notices.is_empty() && pools.is_empty() && nudges.is_empty())
            && self.outgoing.try_send(Outgoing { notices, pools, nudges }).is_err()
        {
            tracing::warn!("the bus is far behind; the reconciler will publish what is dropped now");
        }
        for (id, change) in runs {
            if let (Some(state), Some(watcher)) = (engine.run(&id), watchers.get(&id))
                && watcher.send(Arc::new(state.view(change.nodes))).is_err()
            {
                watchers.remove(&id);
            }
            if let Some(state) = engine.retire(&id) {
                watchers.remove(&id);
                self.services.recent.keep(Arc::new(state));
                self.services.run_ended.notify_one();
            }
        }
    }
}
