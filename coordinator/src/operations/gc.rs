//! Removes the runs that are past a retention, and then the blobs that no run references.
//!
//! A blob may be needed before any log names it. Whoever needs one stores or touches it first, as a cache hit does, so the sweep spares all
//! that was used since the oldest live attempt began. Only a rerun takes blobs without that, and the earlier run
//! stays until the rerun ends.
//!
//! A family is kept or removed as one, under the name of its root.

use std::{
    collections::{BTreeSet, HashSet},
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use baton_backends::{BlobError, Blobs, SWEEP_GRACE, SweepMode, now};
use baton_proto::{
    Blob, RunId, Time,
    gc::{Collect, Collected, Kept, Reason},
};
use futures::{StreamExt as _, TryStreamExt as _, future::ready, stream};
use tokio::sync::Mutex;

use super::removal_lock::RemovalLock;
use crate::{
    duties::Anchoring,
    engine::Engine,
    leader::{LeaderHandle, Unavailable},
    mode::Mode,
    probe,
    store::{Epoch, Store, StoreError},
};

/// Faults that one report names.
const MOST_FAULTS: usize = 100;
const CONCURRENT_SCANS: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum GcError {
    #[error("another gc is under way")]
    Busy,
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Blobs(#[from] BlobError),
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

pub struct Collector {
    mode: Mode,
    store: Store,
    blobs: Blobs,
    leader: LeaderHandle,
    removal: RemovalLock,
    probe: Blob,
    is_anchoring: bool,
    running: Mutex<()>,
    created_at: Time,
    waives_grace: AtomicBool,
}

impl Collector {
    pub fn new(
        mode: Mode,
        store: &Store,
        blobs: &Blobs,
        leader: &LeaderHandle,
        removal: RemovalLock,
        probe: Blob,
        anchoring: Option<&Anchoring>,
    ) -> Self {
        Self {
            mode,
            store: store.clone(),
            blobs: blobs.clone(),
            leader: leader.clone(),
            removal,
            probe,
            is_anchoring: anchoring.is_some(),
            running: Mutex::default(),
            created_at: now(),
            waives_grace: AtomicBool::new(false),
        }
    }

    /// From now on, a sweep spares only what was used since this coordinator started.
    pub fn waive_grace(&self) {
        self.waives_grace.store(true, Ordering::Relaxed);
    }

    pub async fn collect(&self, Collect { older_than_ms, dry_run }: Collect, by: &str) -> Result<Collected, GcError> {
        let _running = self.running.try_lock().map_err(|_| GcError::Busy)?;
        // If this is still the epoch at a removal, it was so when the engine answered, and therefore this leader's.
        let epoch = self.store.leader_row().await?.epoch;
        let began = now();
        let horizon = self.leader.call(|term| oldest_attempt(&term.engine)).await?.map_or(began, |at| at.min(began));
        let waives_grace = self.waives_grace.load(Ordering::Relaxed);
        let horizon = if waives_grace { horizon.min(self.created_at).after(SWEEP_GRACE) } else { horizon };

        let mut report = Collected { dry_run, ..Collected::default() };
        let cutoff = began.before(Duration::from_millis(older_than_ms));
        // Removing a run takes room in the database. If there is none left, the sweep makes some for the next try.
        let out_of_room = match self.remove_runs(epoch, cutoff, by, &mut report).await {
            Err(GcError::Store(error)) if is_disk_full(&error) => Some(error),
            removed => removed.map(|()| None)?,
        };
        let unreferenced = self.unreferenced(&mut report).await?;
        if report.faults.is_empty() {
            let mode = if dry_run { SweepMode::DryRun } else { SweepMode::Remove };
            let swept = self.blobs.sweep(&unreferenced, horizon, mode).await?;
            report.blobs = swept.blobs;
            report.bytes = swept.bytes;
            report.recent_blobs = swept.spared;
            report.versioned = swept.versioned;
        }
        let faults = report.faults.len();
        tracing::info!(
            by,
            dry_run,
            runs = report.runs.len(),
            blobs = report.blobs,
            bytes = report.bytes,
            faults,
            "gc ended"
        );
        if faults > MOST_FAULTS {
            report.faults.truncate(MOST_FAULTS);
            report.faults.push(format!("and {} more", faults - MOST_FAULTS));
        }
        out_of_room.map_or(Ok(report), |error| Err(error.into()))
    }

    async fn remove_runs(&self, epoch: Epoch, cutoff: Time, by: &str, report: &mut Collected) -> Result<(), GcError> {
        let mut after = None;
        loop {
            let page = self.store.ended_before(cutoff, after.as_ref()).await?;
            let Some((last, _)) = page.last() else { return Ok(()) };
            after = Some(last.clone());
            for (run, anchored) in page {
                if !self.ended_by(&run, cutoff).await? {
                    continue;
                }
                let children: Vec<_> = self.store.family(&run).await?.into_iter().filter(|it| *it != run).collect();
                let has_children = !children.is_empty();
                let ended = stream::iter(children).map(|child| async move { self.ended_by(&child, cutoff).await });
                if !ended.buffer_unordered(CONCURRENT_SCANS).try_all(ready).await? {
                    report.kept.push(Kept { run, reason: Reason::ChildStays });
                    continue;
                }
                if self.is_anchoring && !anchored {
                    report.kept.push(Kept { run, reason: Reason::NotAnchored });
                    continue;
                }
                let _removal = self.removal.begin_removal().await;
                if self.is_needed_by_a_rerun(&run, has_children).await? {
                    report.kept.push(Kept { run, reason: Reason::BeingRerun });
                    continue;
                }
                if !report.dry_run {
                    self.store.remove(epoch, &run).await?;
                    tracing::info!(%run, by, "run removed");
                }
                report.runs.push(run);
            }
        }
    }

    /// A removal cannot be undone, so the signed log decides. The search for references reports unreadable logs.
    async fn ended_by(&self, run: &RunId, cutoff: Time) -> Result<bool, StoreError> {
        match self.store.scan(run, drop).await {
            Err(error) if error.is_unreadable_run() => Ok(false),
            ended => Ok(ended?.is_some_and(|ended| ended <= cutoff)),
        }
    }

    /// The roots of the families that a run under way reruns.
    async fn being_rerun(&self) -> Result<BTreeSet<RunId>, GcError> {
        let in_engine =
            self.leader.call(|term| term.engine.runs().filter_map(|live| Some(live.rerun()?.of.root())).collect());
        let mut roots: BTreeSet<RunId> = in_engine.await?;
        // A local rerun that no process drives is only in the store.
        if self.mode == Mode::OnRequest {
            roots.extend(self.store.being_rerun().await?.iter().map(RunId::root));
        }
        Ok(roots)
    }

    /// A child that is yet to start reruns its node's latest child, which may be in any earlier family of the line.
    async fn is_needed_by_a_rerun(&self, root: &RunId, has_children: bool) -> Result<bool, GcError> {
        let mut needed = self.being_rerun().await?;
        let mut later: Vec<RunId> = needed.iter().filter(|_| has_children).cloned().collect();
        while let Some(run) = later.pop() {
            later.extend(self.store.rerun_of(&run).await?.filter(|earlier| needed.insert(earlier.clone())));
        }
        Ok(needed.contains(root))
    }

    /// The blobs that no remaining run references. The list must not be used if the report has a fault.
    async fn unreferenced(&self, report: &mut Collected) -> Result<Vec<Blob>, GcError> {
        let gone: BTreeSet<_> = report.runs.iter().collect();
        let mut referenced = HashSet::from([self.probe.digest]);
        self.store.add_trigger_blobs(&mut referenced).await?;
        let mut after = None;
        loop {
            let page = self.store.ids(after.as_ref()).await?;
            for run in page.iter().filter(|run| !gone.contains(&run.root())) {
                let reference = |digest| {
                    referenced.insert(digest);
                };
                match self.store.scan(run, reference).await {
                    Err(error @ StoreError::Damaged { .. }) => {
                        report.faults.push(format!("{error}; restore it, or give it up with `baton set-aside {run}`"));
                    }
                    Err(error) if error.is_unreadable_run() => report.faults.push(error.to_string()),
                    scanned => drop(scanned?),
                }
            }
            let Some(last) = page.into_iter().next_back() else { break };
            after = Some(last);
        }
        let mut stored = self.blobs.list();
        let mut unreferenced = Vec::new();
        while let Some(blob) = stored.try_next().await? {
            if !referenced.contains(&blob.digest) {
                // Another coordinator's probe shows that the runs of another database need these blobs.
                if probe::is_probe(&self.blobs, blob, self.probe).await? {
                    report.faults.push(format!(
                        "a coordinator with another key also stores its blobs in {}; give each fleet its own s3.prefix \
                         or folder, or if that fleet is gone, delete the blob {}",
                        self.blobs, blob.digest
                    ));
                }
                unreferenced.push(blob);
            }
        }
        Ok(unreferenced)
    }
}

fn is_disk_full(error: &StoreError) -> bool {
    const SQLITE_FULL: &str = "13";
    matches!(error, StoreError::Sql(sqlx::Error::Database(error)) if error.code().as_deref() == Some(SQLITE_FULL))
}

fn oldest_attempt(engine: &Engine) -> Option<Time> {
    let live = engine.runs().flat_map(|run| run.view(run.nodes().filter(|&node| run.live(node).is_some())).nodes);
    live.filter_map(|(_, node)| node.started_at).min()
}
