//! Finds a run's state, whether the engine holds it or only the store does.

use std::{collections::BTreeSet, sync::Arc};

use baton_backends::now;
use baton_proto::{
    RunId,
    api::{Anchor, RunSummary, SetAside},
    run::RunState,
};

use crate::{
    duties::Anchoring,
    engine::Engine,
    leader::{self, Holders, LeaderHandle, Loaded, TermState, Unavailable, Updates},
    mode::Mode,
    recent::RecentRuns,
    store::{RunFilter, Store, StoreError},
    striped_lock::StripedLock,
    view_text::Snapshot,
};

/// The pages of a view that the leader's loop writes in its first step, before it turns to other work.
const FIRST_PAGES: usize = 4;

pub enum Found<T> {
    /// What was read from the engine, which drives the run.
    Live(T),
    /// Nothing changes this state.
    Stored(Arc<RunState>),
}

#[derive(Debug, thiserror::Error)]
pub enum LookupError {
    #[error("there is no run {0}")]
    NoRun(RunId),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

#[derive(Debug, thiserror::Error)]
pub enum SetAsideError {
    #[error("run {0} is not damaged; `baton cancel` ends it, and `baton gc` removes it")]
    Sound(RunId),
    #[error("run {0} is still going on; cancel it first")]
    Live(RunId),
    #[error(transparent)]
    Lookup(#[from] LookupError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub struct Runs {
    mode: Mode,
    store: Store,
    leader: LeaderHandle,
    recent: Arc<RecentRuns>,
    is_anchoring: bool,
    /// By run. A page of the console makes several requests at once, and they share one replay.
    replays: StripedLock,
    /// By root, from reading a family in the store until the engine has committed its adoption.
    adoptions: StripedLock,
    /// By run. Its readers take turns, so that many add no more to one commit than one does.
    snapshots: StripedLock,
}

impl Runs {
    pub fn new(
        mode: Mode,
        store: &Store,
        leader: &LeaderHandle,
        recent: Arc<RecentRuns>,
        anchoring: Option<&Anchoring>,
    ) -> Self {
        Self {
            mode,
            store: store.clone(),
            leader: leader.clone(),
            recent,
            is_anchoring: anchoring.is_some(),
            replays: StripedLock::default(),
            adoptions: StripedLock::default(),
            snapshots: StripedLock::default(),
        }
    }

    /// Calls `read` with a run's committed state, and with the engine if that is driving the run.
    pub async fn inspect<T, F>(&self, id: &RunId, read: F) -> Result<T, LookupError>
    where
        T: Send + 'static,
        F: FnOnce(&RunState, Option<&Engine>) -> T + Clone + Send + 'static,
    {
        let live_id = id.clone();
        let read_live = read.clone();
        let found = self.find(id, move |term| Some(read_live(term.engine.run(&live_id)?, Some(&term.engine))));
        Ok(match found.await? {
            Found::Live(result) => result,
            Found::Stored(state) => read(&state, None),
        })
    }

    /// The whole run, and if it is live, every change to it from here on.
    pub async fn whole(&self, id: &RunId) -> Result<Found<(Snapshot, Updates)>, LookupError> {
        let _turn = self.snapshots.lock(id.as_str()).await;
        let mut most = 0;
        loop {
            // Each step is longer than the last, so it comes to an end however fast the run changes.
            most += FIRST_PAGES;
            let live_id = id.clone();
            match self.find(id, move |term| term.watch(&live_id, most)).await? {
                Found::Live(None) => {}
                Found::Live(Some(watch)) => return Ok(Found::Live(watch)),
                Found::Stored(state) => return Ok(Found::Stored(state)),
            }
        }
    }

    /// `read_live` gives nothing if the engine does not hold the run.
    async fn find<T: Send + 'static>(
        &self,
        id: &RunId,
        read_live: impl FnOnce(&mut TermState) -> Option<T> + Send + 'static,
    ) -> Result<Found<T>, LookupError> {
        if let Some(state) = self.cached(id).await? {
            return Ok(Found::Stored(state));
        }
        let live_id = id.clone();
        let live = self.leader.call(move |term| read_live(term).ok_or_else(|| term.stuck.get(&live_id).cloned()));
        let (leads, refusal) = match live.await {
            Ok(Ok(result)) => return Ok(Found::Live(result)),
            Ok(Err(refusal)) => (true, refusal),
            Err(Unavailable) => (false, None),
        };
        let guard = self.replays.lock(id.as_str()).await;
        if let Some(state) = self.recent.get(id) {
            return Ok(Found::Stored(state));
        }
        let Some(state) = self.store.load(id).await?.map(Arc::new) else {
            drop(guard);
            if self.mode == Mode::Fleet {
                self.confirm_absent(id, leads).await?;
            }
            return Err(LookupError::NoRun(id.clone()));
        };
        if state.status().has_ended() {
            self.recent.insert(state.clone());
        } else if let Some(cause) = refusal {
            return Err(StoreError::Refused { run: id.clone(), cause }.into());
        } else if !leads && self.mode != Mode::ReadOnly {
            return Err(Unavailable.into());
        }
        drop(guard);
        Ok(Found::Stored(state))
    }

    /// After a failover, a run may be absent only until the leader has stored it again. A leader that can still commit
    /// has nothing left to store.
    async fn confirm_absent(&self, id: &RunId, leads: bool) -> Result<(), LookupError> {
        let leader_commits = match leads {
            true => self.leader.confirm(|_| ()).await.is_ok(),
            false => leader::is_alive(&self.store).await?,
        };
        if leader_commits && !self.store.has(id).await? { Ok(()) } else { Err(Unavailable.into()) }
    }

    /// Since a run was cached, it may have been removed, damaged or set aside, or a failover may have lost its end.
    async fn cached(&self, id: &RunId) -> Result<Option<Arc<RunState>>, StoreError> {
        let Some(state) = self.recent.get(id) else { return Ok(None) };
        if self.store.holds(&state.checkpoint()).await? {
            return Ok(Some(state));
        }
        self.recent.remove(id);
        Ok(None)
    }

    /// Gives up a run whose log is damaged, or whose next event the database refuses. Doing so again changes nothing.
    ///
    /// The node that started it fails, and the runs below it are cancelled.
    pub async fn set_aside(&self, id: &RunId, by: String) -> Result<SetAside, SetAsideError> {
        let why = self.mark_as_set_aside(id, by).await?;
        let child = id.clone();
        let reason = format!("its run {id} was set aside by {}: {}", why.by, why.fault);
        self.leader.call(move |term| term.engine.lose_child(&child, reason)).await.map_err(LookupError::from)?;
        // Only a family that has lost its root is missing from a fleet's engine.
        if id.depth() == 0 || self.mode == Mode::OnRequest {
            self.adopt_family(&id.root()).await?;
        }
        Ok(why)
    }

    async fn mark_as_set_aside(&self, id: &RunId, by: String) -> Result<SetAside, SetAsideError> {
        // If this is still the epoch at the write, it was so when the engine answered, and therefore this leader's.
        let epoch = self.store.leader_row().await?.epoch;
        let live_id = id.clone();
        let ask =
            self.leader.call(move |term| (term.engine.run(&live_id).is_some(), term.stuck.get(&live_id).cloned()));
        let (is_live, refusal) = ask.await.map_err(LookupError::from)?;
        let fault = match (self.store.load(id).await, refusal) {
            (Err(StoreError::SetAside { why, .. }), _) => return Ok(why),
            (Err(StoreError::Damaged { .. }), _) if is_live => return Err(SetAsideError::Live(id.clone())),
            (Err(StoreError::Damaged { fault, .. }), _) => fault,
            (Err(error), _) => return Err(error.into()),
            (Ok(None), _) => return Err(LookupError::NoRun(id.clone()).into()),
            (Ok(Some(_)), Some(cause)) => format!("the database refuses its next event: {cause}"),
            (Ok(Some(_)), None) => return Err(SetAsideError::Sound(id.clone())),
        };
        let why = SetAside { by, at: now(), fault };
        self.store.set_aside(epoch, id, why.clone()).await?;
        tracing::warn!(run = %id, by = why.by, fault = why.fault, "run set aside");
        Ok(why)
    }

    pub async fn summary(&self, id: &RunId) -> Result<RunSummary, LookupError> {
        self.inspect(id, |state, _| state.summary()).await
    }

    pub async fn list(&self, filter: &RunFilter) -> Result<Vec<RunSummary>, LookupError> {
        for run in filter.before.iter().chain(&filter.parent) {
            self.store.has(run).await?.then_some(()).ok_or_else(|| LookupError::NoRun(run.clone()))?;
        }
        let mut runs = self.store.list(filter).await?;
        runs.iter_mut().for_each(|run| self.add_pending_anchor(run));
        Ok(runs)
    }

    /// A run is anchored after its end, so a summary that was made from its state lacks the anchor.
    pub async fn add_anchor(&self, run: &mut RunSummary) -> Result<(), StoreError> {
        if run.status.has_ended() {
            run.anchor = self.store.anchor(&run.id).await?;
            self.add_pending_anchor(run);
        }
        Ok(())
    }

    /// An ended root that nobody has tried to anchor yet shows as pending. A child has no anchor of its own.
    fn add_pending_anchor(&self, run: &mut RunSummary) {
        if self.is_anchoring && run.status.has_ended() && run.set_aside.is_none() && run.parent.is_none() {
            run.anchor.get_or_insert(Anchor::Pending { error: None });
        }
    }

    /// Has the engine drive all of the run's family that has not ended.
    pub async fn resume(&self, id: &RunId) -> Result<(), LookupError> {
        let root = id.root();
        if self.recent.get(id).is_some() && self.recent.get(&root).is_some() {
            return Ok(());
        }
        let live_id = id.clone();
        let is_live = self.leader.call(move |term| {
            term.intake.resume(&live_id);
            term.engine.run(&live_id).is_some()
        });
        if is_live.await? {
            return Ok(());
        }
        // In the other modes the engine has every unfinished run already, or this one has been submitted just now.
        if self.mode == Mode::OnRequest {
            self.adopt_family(&root).await?;
        }
        if *id != root && self.inspect(id, |state, engine| engine.is_none() && !state.status().has_ended()).await? {
            // The root is damaged or stuck, and its error says what to do.
            self.summary(&root).await?;
        }
        Ok(())
    }

    async fn adopt_family(&self, root: &RunId) -> Result<(), LookupError> {
        let guard = self.adoptions.lock(root.as_str()).await;
        let family = root.clone();
        let live = self.leader.call(move |term| {
            term.engine.runs().map(RunState::id).filter(|id| id.is_within(&family)).cloned().collect::<BTreeSet<_>>()
        });
        let live = live.await?;
        if live.contains(root) {
            return Ok(());
        }
        // A run that is live now may end while the others are read, and must not come back.
        let mut ids = self.store.unfinished_in_family(root).await?;
        ids.retain(|id| !live.contains(id));
        let loaded = Loaded::read(&self.store, ids).await?;
        let holders = if self.mode == Mode::Fleet { Holders::MayLive } else { Holders::Gone };
        let adopt = self.leader.call(move |term| {
            term.adopt(loaded, holders);
            guard
        });
        Ok(adopt.await.map(drop)?)
    }
}
