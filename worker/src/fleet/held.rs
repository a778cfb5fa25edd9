//! The attempts that a worker holds: keeps their leases renewed, and carries out what [`Leases`] decides.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use baton_proto::{
    AttemptId, RunId, Task,
    leases::{LeaseAction, LeaseActions, Leases, Moment},
    message::{Notice, Reply, Request},
};
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{intake::Intake, link::CoordinatorLink, sync::lock};
use crate::{attempt::StopSignal, log::AttemptLog};

pub(super) struct HeldAttempts {
    origin: Instant,
    table: Mutex<LeaseTable>,
    /// When the next renewal is due, and the next lapse.
    due: watch::Sender<(Moment, Option<Moment>)>,
}

struct LeaseTable {
    leases: Leases,
    handles: HashMap<AttemptId, AttemptHandle>,
}

#[derive(Clone)]
pub(super) struct AttemptHandle {
    pub log: AttemptLog,
    pub stop: StopSignal,
    /// Fires once the attempt may start.
    pub may_start: CancellationToken,
    /// Fires once the worker no longer holds it.
    pub released: CancellationToken,
}

/// The attempt is renewed, and its log is served, until this is dropped.
pub(super) struct HeldAttempt<'a> {
    attempts: &'a HeldAttempts,
    id: AttemptId,
    pub handle: AttemptHandle,
}

impl HeldAttempts {
    pub fn new(lease: Duration) -> Self {
        let leases = Leases::new(lease, Moment::ZERO);
        let due = watch::Sender::new((leases.renew_at(), None));
        Self { origin: Instant::now(), table: Mutex::new(LeaseTable { leases, handles: HashMap::new() }), due }
    }

    pub fn now(&self) -> Moment {
        self.origin.elapsed()
    }

    pub fn count(&self) -> usize {
        lock(&self.table).handles.len()
    }

    pub fn count_in(&self, run: &RunId) -> usize {
        lock(&self.table).handles.keys().filter(|id| id.run.is_within(run)).count()
    }

    pub fn find(&self, id: &AttemptId) -> Option<AttemptHandle> {
        lock(&self.table).handles.get(id).cloned()
    }

    pub fn find_node(&self, notice: &Notice) -> Option<AttemptHandle> {
        let table = lock(&self.table);
        let mut held = table.handles.iter();
        held.find(|(id, _)| (&id.run, &id.node) == (&notice.run, &notice.node)).map(|(_, handle)| handle.clone())
    }

    pub fn hold(&self, task: &Task, claimed: Moment) -> HeldAttempt<'_> {
        let handle = AttemptHandle {
            log: AttemptLog::new(),
            stop: StopSignal::default(),
            may_start: CancellationToken::new(),
            released: CancellationToken::new(),
        };
        lock(&self.table).handles.insert(task.id.clone(), handle.clone());
        self.apply(|leases, now| leases.granted(task.id.clone(), !task.manifest.locks.is_empty(), claimed, now));
        HeldAttempt { attempts: self, id: task.id.clone(), handle }
    }

    pub fn renew_now(&self) {
        self.update(|table, now| table.leases.renew_now(now));
    }

    pub fn hand_back(&self) {
        self.apply(|leases, _| leases.leave());
    }

    pub fn hand_back_run(&self, run: &RunId) {
        self.apply(|leases, _| leases.leave_run(run));
    }

    /// Runs for as long as the worker does. A renewal that hangs cannot delay a lapse.
    pub async fn keep_renewed(&self, link: &CoordinatorLink, intake: &Intake) {
        let renewals = async {
            loop {
                self.wait_until(|(renewal, _)| Some(renewal)).await;
                self.renew(link, intake).await;
            }
        };
        let lapses = async {
            loop {
                self.wait_until(|(_, lapse)| lapse).await;
                self.apply(Leases::lapse);
            }
        };
        let news = async {
            let mut status = link.status.subscribe();
            while status.changed().await.is_ok() {
                self.renew_now();
            }
        };
        tokio::select! { () = renewals => {}, () = lapses => {}, () = news => {} }
    }

    async fn renew(&self, link: &CoordinatorLink, intake: &Intake) {
        let (renewal, period) = self.update(|table, now| (table.leases.renew(now), table.leases.period()));
        let status = Some(link.status.borrow().clone());
        let mut tries = link.tries(&Request::Renew { attempts: renewal.attempts.clone(), status });
        tries.wait = period;
        let renewed = |reply| match reply {
            Reply::Renewed { stop, directions } => Some((stop, directions)),
            _ => None,
        };
        match link.try_once(&tries, renewed).await {
            Ok((stop, directions)) => {
                self.apply(|leases, _| leases.renewed(renewal, link.lease(), stop));
                intake.follow(directions);
            }
            Err(_) => self.update(|table, now| table.leases.unanswered(now)),
        }
    }

    /// Waits for one of the times in `due`, following it as it moves.
    async fn wait_until(&self, pick: fn((Moment, Option<Moment>)) -> Option<Moment>) {
        let mut due = self.due.subscribe();
        loop {
            let wait = pick(*due.borrow_and_update()).map_or(Duration::MAX, |at| at.saturating_sub(self.now()));
            if wait.is_zero() || tokio::time::timeout(wait, due.changed()).await.is_err() {
                return;
            }
        }
    }

    fn apply(&self, decide: impl FnOnce(&mut Leases, Moment) -> LeaseActions) {
        self.update(|table, now| {
            for (id, action) in decide(&mut table.leases, now) {
                let Some(handle) = table.handles.get(&id) else { continue };
                match action {
                    LeaseAction::Start => handle.may_start.cancel(),
                    LeaseAction::Stop(why) => handle.stop.raise(why),
                }
            }
        });
    }

    fn update<T>(&self, change: impl FnOnce(&mut LeaseTable, Moment) -> T) -> T {
        let mut table = lock(&self.table);
        let result = change(&mut table, self.now());
        let due = (table.leases.renew_at(), table.leases.lapse_at());
        self.due.send_if_modified(|old| std::mem::replace(old, due) != due);
        result
    }
}

impl Drop for HeldAttempt<'_> {
    fn drop(&mut self) {
        self.attempts.update(|table, _| {
            table.leases.release(&self.id);
            table.handles.remove(&self.id);
        });
        self.handle.released.cancel();
    }
}
