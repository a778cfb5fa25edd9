//! Holds a stored delivery against the triggers, starts their runs, and notes why wherever it starts none.

use std::{sync::Arc, time::Duration};

use baton_backends::now;
use baton_proto::{
    api::{PassReason, TriggerPause},
    trigger::EventKind,
};
use futures::future::try_join_all;
use tokio::time::timeout;

use super::{
    filter::check_addressed,
    forge_client::ForgeClient,
    inbox::{Delivery, Inbox},
    occasions::{Candidate, NoOccasion},
    payload::{Change, ForgeEvent},
    starter::{Occasion, Pass, Starter, TriggerError},
};
use crate::{
    store::{InboxRow, Store, StoreError, StoredTrigger},
    striped_lock::StripedLock,
};

/// For this long after its arrival, a delivery waits for a worker or a forge. Then it counts as a failure.
const PATIENCE: Duration = Duration::from_secs(3600);
/// A delivery that is meant for none of more triggers than this is noted once, and not for each.
const MOST_NOTES: usize = 10;
/// A delivery that waits longer for another of its commit makes room for those behind it.
const TURN_TIMEOUT: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Done,
    TryAgain,
}

pub struct Matcher {
    store: Store,
    inbox: Arc<Inbox>,
    starter: Arc<Starter>,
    forge: ForgeClient,
    /// By commit. Its checks often end together, and one answer of the forge then settles them all.
    commits: StripedLock,
}

impl Matcher {
    pub fn new(store: &Store, inbox: &Arc<Inbox>, starter: &Arc<Starter>, forge: ForgeClient) -> Self {
        Self {
            store: store.clone(),
            inbox: inbox.clone(),
            starter: starter.clone(),
            forge,
            commits: StripedLock::default(),
        }
    }

    /// Safe to repeat and to cancel.
    pub async fn handle(&self, row: &InboxRow) -> Result<Progress, StoreError> {
        let Some(Delivery { id, event }) = self.inbox.open(row) else {
            let pass = Pass::new(PassReason::Malformed, "its stored row is not signed with the present secret");
            self.store.note_passed_over(&pass.note(None, None, "a stored delivery"), &row.digest).await?;
            self.store.forget_delay(&row.digest).await?;
            return Ok(Progress::Done);
        };
        let Some(kind) = event.change.kind() else { return self.note_push(row, &event).await };
        let _turn = match &event.change {
            Change::Check { commit, .. } => match timeout(TURN_TIMEOUT, self.commits.lock(&commit.hex())).await {
                Ok(turn) => Some(turn),
                Err(_) => return Ok(Progress::TryAgain),
            },
            _ => None,
        };
        let triggers = self.store.triggers().await?;
        let listeners = triggers.iter().filter_map(|trigger| {
            let on = &trigger.claimed.as_ref()?.on;
            (on.source(kind)?.0 == row.connector).then(|| (trigger, check_addressed(on, kind, &event)))
        });
        let (addressed, others): (Vec<_>, Vec<_>) = listeners.partition(|(_, checked)| checked.is_ok());
        let passes = if addressed.is_empty() {
            let passes = others.into_iter().filter_map(|(trigger, checked)| Some((&*trigger.name, checked.err()?)));
            worth_noting(passes.collect(), kind, &row.connector)
        } else {
            let tries: Vec<_> =
                addressed.iter().map(|(trigger, _)| self.try_trigger(trigger, kind, row, &event)).collect();
            let passes = addressed.iter().zip(try_join_all(tries).await?);
            passes.filter_map(|((trigger, _), pass)| Some((Some(&*trigger.name), pass?))).collect()
        };
        let is_delayed = passes.iter().any(|(_, pass)| pass.reason == PassReason::Delayed);
        if !is_delayed {
            self.store.forget_delay(&row.digest).await?;
        }
        for (trigger, pass) in passes {
            self.store.note_passed_over(&pass.note(trigger, id.as_deref(), &event.describe()), &row.digest).await?;
        }
        Ok(if is_delayed { Progress::TryAgain } else { Progress::Done })
    }

    /// A push that is not Baton's, or the end of the branch, starts the count of `max_rounds` anew.
    async fn note_push(&self, row: &InboxRow, event: &ForgeEvent) -> Result<Progress, StoreError> {
        let Change::Push { branch, tip } = &event.change else { return Ok(Progress::Done) };
        // The database cannot hold a NUL, and no name that Baton has pushed to has one.
        if branch.contains('\0') || event.repo.contains('\0') {
            return Ok(Progress::Done);
        }
        let is_own = match tip {
            Some(tip) => !self.store.pushes_of(&row.connector, Some(&event.repo), *tip).await?.is_empty(),
            None => false,
        };
        if !is_own {
            self.store.reset_branch(&row.connector, &event.repo, branch, row.received_at).await?;
        }
        Ok(Progress::Done)
    }

    /// `None` means that the trigger has started a run for this delivery.
    async fn try_trigger(
        &self,
        stored: &StoredTrigger,
        kind: EventKind,
        row: &InboxRow,
        event: &ForgeEvent,
    ) -> Result<Option<Pass>, StoreError> {
        let name = &stored.name;
        let whole = Occasion::new(kind, row.digest.clone());
        if let Some(firing) = self.store.firing(name, &whole.key).await? {
            // This is another try of the same delivery, unless the inbox had forgotten the body.
            let is_repeat = firing.at < row.received_at;
            return Ok(is_repeat.then(|| Pass::new(PassReason::Repeated, "this very body has come before")));
        }
        let Some(trigger) = self.store.trusted(stored).await? else {
            return self.starter.fail(name, &whole, TriggerError::Damaged(name.clone())).await.map(Some);
        };
        if let Some(TriggerPause { why, .. }) = self.starter.pause_of(trigger).await? {
            return Ok(Some(Pass::new(PassReason::Paused, why)));
        }
        let candidate =
            Candidate { store: &self.store, forge: &self.forge, starter: &self.starter, trigger, row, event };
        let (error, may_pass) = match candidate.occasion().await {
            Ok(occasion) => match self.starter.fire(name, &occasion).await {
                Ok(pass) => return Ok(pass),
                Err(error) => (error.to_string(), true),
            },
            Err(NoOccasion::Passed(pass)) => return Ok(Some(pass)),
            Err(NoOccasion::Store(error)) => (error.to_string(), true),
            Err(NoOccasion::Forge(error)) => (error.to_string(), error.may_pass()),
        };
        if may_pass && now().since(row.received_at) < PATIENCE {
            return Ok(Some(Pass::new(PassReason::Delayed, format!("{error}; it is tried again for an hour"))));
        }
        self.starter.fail(name, &whole, error).await.map(Some)
    }
}

/// Of the reasons for which each listener passed a delivery over, those that a person would look for.
fn worth_noting<'a>(
    mut passes: Vec<(&'a str, Pass)>,
    kind: EventKind,
    connector: &str,
) -> Vec<(Option<&'a str>, Pass)> {
    if passes.iter().any(|(_, pass)| pass.reason != PassReason::OtherRepo) {
        passes.retain(|(_, pass)| pass.reason != PassReason::OtherRepo);
    }
    match passes.len() {
        0 => {
            let why = format!("no trigger has `{kind}` for the connector {connector}");
            vec![(None, Pass::new(PassReason::NoTrigger, why))]
        }
        1..=MOST_NOTES => passes.into_iter().map(|(name, pass)| (Some(name), pass)).collect(),
        many => {
            let (name, Pass { reason, why }) = passes.swap_remove(0);
            vec![(None, Pass::new(reason, format!("none of {many} triggers takes it; for {name}, {why}")))]
        }
    }
}
