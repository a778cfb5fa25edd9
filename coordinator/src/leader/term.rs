//! One term as leader: from loading the runs until a commit fails or the process stops.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use baton_backends::{BusError, now};
use baton_proto::{
    Blob, Intent, NodeId, RunId, Time,
    forge::Pushed,
    log::Keyring,
    run::{NodeIx, RunState},
};
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::{
    adoption::Holders,
    blob_reader::BlobReader,
    cache_finder::CacheFinder,
    child_starter::ChildStarter,
    clock::{self, steady_now},
    dispatch::{Dispatcher, Outgoing},
    election::{HEARTBEAT_INTERVAL, LEAD_IS_CERTAIN_FOR, TAKEOVER_AFTER},
    handle::{AfterCommit, JobQueue, LeaderJob},
    journal::{Journal, Recovery},
    loading::Loading,
    refusals::Refusals,
    requests::Responder,
    state::TermState,
};
use crate::{
    duties::{Duties, Wakeup, Webhook},
    engine::{Batch, Engine},
    mode::Mode,
    observe::{Gauges, Observer},
    recent::RecentRuns,
    store::{LeaderRow, RefusedWrite, RunWrite, Store, StoreError},
};

/// Jobs that share one commit.
const MAX_BATCH_JOBS: usize = 512;

#[derive(Debug, thiserror::Error)]
pub(super) enum TermError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Bus(#[from] BusError),
    #[error("a task of the leader ended")]
    Task,
    #[error("the database refused a change")]
    Refused,
}

/// What one term of this process leaves to the next.
#[derive(Default)]
pub(super) struct Memory {
    pub journal: Journal,
    refusals: Refusals,
    /// The roots of the families that were live when the last term ended, if there was one.
    last_roots: Option<BTreeSet<RunId>>,
}

/// The parts that a coordinator leads with. They outlive its terms.
pub struct Leader {
    pub mode: Mode,
    pub store: Store,
    pub lease: Duration,
    pub probe: Blob,
    pub webhook: Option<Webhook>,
    pub recent: Arc<RecentRuns>,
    pub gauges: Arc<Gauges>,
    pub responder: Arc<Responder>,
    pub dispatcher: Dispatcher,
    pub blob_reader: BlobReader,
    pub cache_finder: Arc<CacheFinder>,
    pub child_starter: Arc<ChildStarter>,
    pub duties: Duties,
}

impl Leader {
    /// `preloading` began before the takeover, if the runs are loading already.
    pub(super) async fn serve_term(
        &self,
        mut lead: LeaderRow,
        preloading: Option<Loading>,
        queue: &mut JobQueue,
        memory: &mut Memory,
        stop: &CancellationToken,
    ) -> Result<(), TermError> {
        let preloading = preloading.filter(|_| !memory.journal.has_lost_commits());
        let recovery = memory.journal.restore(&self.store, &mut lead).await?;
        let mut loading =
            preloading.unwrap_or_else(|| Loading::begin(&self.store, self.mode, memory.last_roots.clone()));
        let loaded = loop {
            tokio::select! {
                loaded = &mut loading.0 => break loaded.map_err(|_| TermError::Task)??,
                () = sleep(HEARTBEAT_INTERVAL) => self.store.commit(&mut lead, &[]).await?,
                () = stop.cancelled() => return Ok(()),
            }
        };
        let latest_listed = self.store.latest_listed().await?;
        // Leases count from here, however long the loading took.
        let mut engine = Engine::new(self.lease, self.probe, steady_now());
        clock::tick(&mut engine);
        let observer = Observer::new(&self.gauges);
        if recovery != Recovery::NothingLost {
            observer.commits_lost();
        }
        if recovery == Recovery::WorkRepeats {
            engine.on_lost_commits();
        }
        let mut state = TermState::new(engine, memory.refusals.stuck().clone());
        let is_first_term = self.mode == Mode::Serve && memory.last_roots.is_none();
        state.adopt(loaded, if is_first_term { Holders::Gone } else { Holders::MayLive });
        memory.refusals.fence_attempts(&mut state.engine);
        tracing::info!(runs = state.engine.runs().count(), "leading");
        let (outgoing, outbox) = mpsc::channel(1024);
        let mut tasks = JoinSet::new();
        self.responder.start(&mut tasks).await?;
        tasks.spawn(self.dispatcher.clone().publish(outbox));
        tasks.spawn(self.dispatcher.clone().follow_connection());
        self.duties.start(&mut tasks);
        let mut term = Term {
            leader: self,
            lead,
            memory,
            keys: self.store.keys().current(),
            state,
            observer,
            outgoing,
            readers: JoinSet::new(),
            confirmed: None,
            latest_listed,
        };
        let ended = tokio::select! {
            ended = term.run(queue, stop) => ended,
            _ = tasks.join_next() => Err(TermError::Task),
        };
        tasks.shutdown().await;
        term.readers.shutdown().await;
        term.memory.last_roots = Some(term.state.engine.runs().map(|state| state.id().root()).collect());
        ended
    }
}

/// A commit counts as Baton's from the intent to push it, as the push may succeed with nobody to say so.
fn begun_push(state: &RunState, node: NodeIx) -> Option<(NodeId, Pushed)> {
    state.intent_spent_by(node, Intent::Write)?;
    Some((state.name(node).clone(), state.pushed(node)?))
}

struct Term<'a> {
    leader: &'a Leader,
    /// The leader's row as the latest commit left it.
    lead: LeaderRow,
    memory: &'a mut Memory,
    keys: Arc<Keyring>,
    state: TermState,
    observer: Observer<'a>,
    outgoing: mpsc::Sender<Outgoing>,
    readers: JoinSet<()>,
    /// When the latest successful write began.
    confirmed: Option<Instant>,
    latest_listed: Time,
}

impl Term<'_> {
    async fn run(&mut self, queue: &mut JobQueue, stop: &CancellationToken) -> Result<(), TermError> {
        let mut jobs = Vec::new();
        loop {
            clock::tick(&mut self.state.engine);
            self.state.roster.dismiss_expired(&mut self.state.engine, now());
            let replies: Vec<AfterCommit> = jobs.drain(..).map(|job: LeaderJob| job(&mut self.state)).collect();
            let mut batch = self.state.engine.take_batch();
            if let Err(refused) = self.commit(&mut batch).await? {
                replies.into_iter().for_each(|reply| reply(Err(refused.clone())));
                return Err(TermError::Refused);
            }
            self.publish(batch);
            replies.into_iter().for_each(|reply| reply(Ok(())));

            let timer = Instant::now() + self.state.engine.next_deadline().since(steady_now());
            let beat = self.confirmed.filter(|_| self.has_standbys()).map(|confirmed| confirmed + HEARTBEAT_INTERVAL);
            tokio::select! {
                biased;
                () = stop.cancelled() => return Ok(()),
                _ = queue.recv_many(&mut jobs, MAX_BATCH_JOBS) => {}
                () = sleep_until(beat.map_or(timer, |beat| beat.min(timer))) => {}
            }
        }
    }

    fn has_standbys(&self) -> bool {
        self.leader.mode == Mode::Fleet
    }

    /// The inner error is what the database refuses in the batch, of which nothing is then stored.
    async fn commit(&mut self, batch: &mut Batch) -> Result<Result<(), Arc<[RefusedWrite]>>, StoreError> {
        let mut writes = Vec::with_capacity(batch.runs.len());
        for (id, change) in &mut batch.runs {
            let Some(state) = self.state.engine.run(id) else { continue };
            if change.base.is_none() {
                // A run comes after all earlier ones, even if the clock has been set back since.
                let at = state.submitted_at();
                self.latest_listed = if at < self.latest_listed { Time(self.latest_listed.0 + 1) } else { at };
            }
            writes.push(RunWrite {
                needs_whole_log: change.needs_whole_log,
                listed_at: self.latest_listed,
                base: change.base.take(),
                lines: std::mem::take(&mut change.lines),
                summary: state.summary(),
                checkpoint: self.keys.signer().sign(&state.checkpoint()),
                cached: change.nodes.iter().filter_map(|&node| state.cache_entry(node)).collect(),
                pushed: change.nodes.iter().filter_map(|&node| begun_push(state, node)).collect(),
                idempotency: change.idempotency.take(),
                call: self.leader.webhook.as_ref().and_then(|webhook| webhook.call_for(state, &change.nodes)),
            });
        }
        // Even an answer that changes nothing must not come from a leader that has been replaced.
        let stale = |term: &Self, age| term.has_standbys() && term.confirmed.is_none_or(|at| at.elapsed() >= age);
        let is_rotated = !Arc::ptr_eq(&self.keys, &self.leader.store.keys().current());
        let must_confirm = std::mem::take(&mut self.state.must_confirm) || is_rotated;
        if (!writes.is_empty() || must_confirm || stale(self, HEARTBEAT_INTERVAL))
            && let Err(error) = self.write(&writes).await
        {
            return self.find_refused(&writes, error).await.map(Err);
        }
        if writes.iter().any(|write| write.call.is_some()) {
            self.leader.duties.wake(Wakeup::WebhookQueued);
        }
        if self.leader.store.may_have_replicas() {
            self.memory.journal.on_commit(self.lead, writes);
        }
        if stale(self, LEAD_IS_CERTAIN_FOR) {
            self.write(&[]).await?;
        }
        Ok(Ok(()))
    }

    /// Fails with the commit's own error, unless that was about what some write holds.
    async fn find_refused(
        &mut self,
        writes: &[RunWrite],
        error: StoreError,
    ) -> Result<Arc<[RefusedWrite]>, StoreError> {
        let refused =
            if error.refusal().is_some() { self.leader.store.find_refused(writes).await? } else { Vec::new() };
        if refused.is_empty() {
            return Err(error);
        }
        self.observer.commit_refused();
        self.memory.refusals.add(&refused, &self.state.engine);
        Ok(refused.into())
    }

    async fn write(&mut self, writes: &[RunWrite]) -> Result<(), StoreError> {
        let began = Instant::now();
        self.leader.store.commit(&mut self.lead, writes).await?;
        self.confirmed = Some(began);
        if !writes.is_empty() {
            self.observer.committed(began.elapsed());
        }
        Ok(())
    }

    fn publish(&mut self, batch: Batch) {
        let Batch {
            runs,
            notices,
            pools,
            nudges,
            item_files,
            tallies,
            child_requests,
            mark_lookups,
            cache_lookups,
            report,
        } = batch;
        let safe_until = self.confirmed.filter(|_| self.has_standbys()).map(|confirmed| confirmed + TAKEOVER_AFTER);
        self.observer.publish(report, &self.state.engine, safe_until);
        while self.readers.try_join_next().is_some() {}
        for file in item_files {
            self.readers.spawn(self.leader.blob_reader.clone().read_items(file));
        }
        for tally in tallies {
            self.readers.spawn(self.leader.blob_reader.clone().store_tally(tally));
        }
        if !child_requests.is_empty() {
            let starter = self.leader.child_starter.clone();
            self.readers.spawn(starter.start(child_requests, &self.state.engine, &self.memory.refusals));
        }
        for lookup in mark_lookups {
            self.readers.spawn(self.leader.blob_reader.clone().read_marks(lookup));
        }
        for lookup in cache_lookups {
            self.readers.spawn(self.leader.cache_finder.clone().search(lookup));
        }
        if !(notices.is_empty() && pools.is_empty() && nudges.is_empty())
            && self.outgoing.try_send(Outgoing { notices, pools, nudges }).is_err()
        {
            tracing::warn!("the bus is far behind; the reconciler will publish what is dropped now");
        }
        for (id, change) in runs {
            self.state.notify_watchers(&id, change.nodes);
            if let Some(state) = self.state.retire(&id) {
                self.leader.recent.insert(Arc::new(state));
                if id.depth() == 0 {
                    self.leader.duties.wake(Wakeup::RunEnded);
                }
            }
        }
    }
}
