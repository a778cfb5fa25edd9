//! Starts a trigger's run, once for each occasion, and records why if there is none.

use std::{sync::Arc, time::Duration};

use baton_backends::{BlobError, now};
use baton_proto::{
    Time,
    api::{NewTrigger, PassReason, PassedOver, Submit, Submitted, TriggerPause},
    text::{self, quoted},
    trigger::{EventKind, Triggered},
};

use super::values::{BadValue, EventValues};
use crate::{
    leader::Unavailable,
    operations::{SubmitError, Submitter},
    store::{Store, StoreError, TriggerRecord},
    tokens::{TokenError, Tokens},
};

/// Every run of a trigger has this label, with the trigger's name.
pub(super) const LABEL: &str = "trigger";
pub(super) const DAMAGED: &str = "its row in the database is not one that a coordinator wrote; add it again";
const MAX_REASON_BYTES: usize = 2000;
/// Every worker has enrolled with a new leader by then.
const ENROLMENT_TIME: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum TriggerError {
    #[error("there is no trigger {}; `baton trigger list` shows those that there are", quoted(.0))]
    Missing(String),
    #[error("the trigger {} is paused: {why}", quoted(name))]
    Paused { name: String, why: String },
    #[error("the trigger {} cannot run: {DAMAGED}", quoted(.0))]
    Damaged(String),
    #[error("there are {0} triggers, which is the limit; remove one")]
    TooMany(u64),
    #[error("the label `{LABEL}` is Baton's, and holds the trigger's name; choose another")]
    ReservedLabel,
    #[error(transparent)]
    Value(#[from] BadValue),
    #[error(transparent)]
    Submit(#[from] SubmitError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

impl TriggerError {
    /// Whether a service is out of reach, so that another try may succeed.
    pub fn may_pass(&self) -> bool {
        match self {
            Self::Store(error) | Self::Submit(SubmitError::Store(error)) => {
                !matches!(error, StoreError::Refused { .. })
            }
            Self::Submit(SubmitError::Blobs(error)) => matches!(error, BlobError::Unreachable(_)),
            Self::Unavailable(_) | Self::Submit(SubmitError::Unavailable(_)) => true,
            _ => false,
        }
    }
}

/// An event that a trigger is to start a run for.
#[derive(Debug, Clone)]
pub struct Occasion {
    pub event: EventKind,
    /// The same for every repeat of the event.
    pub key: String,
    pub actor: Option<String>,
    pub round: Option<u32>,
    pub values: EventValues,
}

impl Occasion {
    pub fn new(event: EventKind, key: String) -> Self {
        Self { event, key, actor: None, round: None, values: EventValues::default() }
    }

    pub fn tick(at: Time) -> Self {
        Self::new(EventKind::Schedule, at.to_string())
    }
}

/// Why an event starts no run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pass {
    pub reason: PassReason,
    pub why: String,
}

impl Pass {
    pub fn new(reason: PassReason, why: impl ToString) -> Self {
        let why = text::line(&why.to_string());
        let end = why.floor_char_boundary(MAX_REASON_BYTES);
        Self { reason, why: if end < why.len() { why[..end].to_owned() + "…" } else { why } }
    }

    pub fn note(self, trigger: Option<&str>, delivery: Option<&str>, what: &str) -> PassedOver {
        PassedOver {
            at: now(),
            trigger: trigger.map(str::to_owned),
            delivery: delivery.map(str::to_owned),
            what: what.to_owned(),
            reason: self.reason,
            why: self.why,
        }
    }
}

pub struct Starter {
    store: Store,
    tokens: Arc<Tokens>,
    submitter: Arc<Submitter>,
}

impl Starter {
    pub fn new(store: &Store, tokens: &Arc<Tokens>, submitter: &Arc<Submitter>) -> Arc<Self> {
        Arc::new(Self { store: store.clone(), tokens: tokens.clone(), submitter: submitter.clone() })
    }

    /// Why the owner can start no more runs. The token is looked up each time, so no revocation can be missed.
    pub async fn ended_owner(&self, trigger: &TriggerRecord) -> Result<Option<TriggerPause>, StoreError> {
        let Some(key) = trigger.owner_key else { return Ok(None) };
        let fate = match self.tokens.find_live(key).await {
            Ok(_) => return Ok(None),
            Err(TokenError::Store(error)) => return Err(error),
            Err(TokenError::Expired(expired)) => format!("expired at {}", expired.at),
            Err(TokenError::Unknown) => "is revoked".to_owned(),
        };
        let why = format!("the token of its owner, {}, {fate}; add it again with another token", trigger.owner);
        Ok(Some(TriggerPause { by: None, why }))
    }

    pub(super) async fn pause_of(&self, trigger: &TriggerRecord) -> Result<Option<TriggerPause>, StoreError> {
        Ok(self.ended_owner(trigger).await?.or_else(|| paused_by_hand(trigger)))
    }

    /// A repeat of the occasion gives its first run.
    pub(super) async fn start(&self, name: &str, occasion: &Occasion) -> Result<Submitted, TriggerError> {
        let found = self.store.trigger_to_run(name).await?.ok_or_else(|| TriggerError::Missing(name.to_owned()))?;
        let (trigger, stored) = found.ok_or_else(|| TriggerError::Damaged(name.to_owned()))?;
        if let Some(TriggerPause { why, .. }) = self.pause_of(&trigger).await? {
            return Err(TriggerError::Paused { name: trigger.name, why });
        }
        let NewTrigger { plan, name: default_name, mut params, image, files, mut labels } = stored;
        let Occasion { event, key, actor, round, values } = occasion.clone();
        let values = actor.iter().fold(values.with("event", event), |values, actor| values.with("actor", actor));
        params.extend(values.params_for(&trigger)?);
        labels.insert(LABEL.to_owned(), trigger.name.clone());
        let request =
            Submit { plan, name: default_name, params, image, source: None, files, labels, idempotency_key: None };
        let triggered = Triggered { name: trigger.name, owner: trigger.owner, event, actor, occasion: key, round };
        Ok(self.submitter.submit_for(request, triggered).await?)
    }

    /// Starts the run of an event that nobody is waiting on. `None` means that a run was started. An error means that
    /// the event is to be tried again.
    pub async fn fire(&self, name: &str, occasion: &Occasion) -> Result<Option<Pass>, TriggerError> {
        if let Some(repeat) = self.repeat_of(name, &occasion.key).await? {
            return Ok(Some(repeat));
        }
        let mut started = self.start(name, occasion).await;
        // A missed tick fires as a term begins, when the leader may know only some of the workers.
        if matches!(started, Err(TriggerError::Submit(SubmitError::Preflight(_)))) {
            tokio::time::sleep(ENROLMENT_TIME).await;
            started = self.start(name, occasion).await;
        }
        Ok(Some(match started {
            Ok(Submitted { created: true, id, .. }) => {
                tracing::info!(trigger = name, run = %id, event = %occasion.event, "a trigger started a run");
                return Ok(None);
            }
            Ok(Submitted { id, .. }) => Pass::new(PassReason::Repeated, format!("it has started run {id} already")),
            Err(error) if error.may_pass() => return Err(error),
            Err(TriggerError::Missing(_)) => Pass::new(PassReason::NoTrigger, "the trigger was removed"),
            Err(TriggerError::Paused { why, .. }) => Pass::new(PassReason::Paused, why),
            Err(TriggerError::Value(why)) => Pass::new(PassReason::UnsafeValue, why),
            Err(error) => self.fail(name, occasion, error).await?,
        }))
    }

    pub(super) async fn repeat_of(&self, name: &str, key: &str) -> Result<Option<Pass>, StoreError> {
        let why = self.store.firing(name, key).await?.map(|firing| match firing.run {
            Some(run) => format!("it has started run {run} already"),
            None => "its run has failed to start already".to_owned(),
        });
        Ok(why.map(|why| Pass::new(PassReason::Repeated, why)))
    }

    /// Counts the occasion as a failure of the trigger.
    pub async fn fail(&self, name: &str, occasion: &Occasion, error: impl ToString) -> Result<Pass, StoreError> {
        let pass = Pass::new(PassReason::NotStarted, error);
        tracing::error!(trigger = name, error = pass.why, "a trigger could not start its run");
        self.store.add_failed_firing(name, &occasion.key, occasion.event, &pass.why, now()).await?;
        Ok(pass)
    }
}

pub(super) fn paused_by_hand(trigger: &TriggerRecord) -> Option<TriggerPause> {
    let by = trigger.paused_by.clone()?;
    Some(TriggerPause { why: format!("{by} paused it; `baton trigger resume` undoes that"), by: Some(by) })
}
