//! Adds, lists, pauses, resumes, fires and removes triggers.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use baton_backends::{now, random};
use baton_plan::{Options, Schedule};
use baton_proto::{
    Digest, NameProof, Nonce, Time,
    api::{AddedTrigger, FireTrigger, NewTrigger, PassedOver, Submitted, TriggerPause, TriggerView},
    to_json,
    trigger::{EVENT_PARAMS, EventKind, On},
};
use tokio::sync::Mutex;

use super::{
    inbox::Inbox,
    starter::{DAMAGED, LABEL, Occasion, Starter, TriggerError, paused_by_hand},
    values::EventValues,
};
use crate::{
    duties::{Duties, Wakeup},
    leader::LeaderHandle,
    operations::Submitter,
    store::{Store, StoreError, StoredTrigger, TriggerRecord},
    tokens::Principal,
};

const MAX_TRIGGERS: u64 = 10_000;

pub struct Registry {
    store: Store,
    leader: LeaderHandle,
    submitter: Arc<Submitter>,
    starter: Arc<Starter>,
    duties: Duties,
    takes_deliveries: bool,
    /// Held from reading a row until it is written again.
    changing: Mutex<()>,
}

impl Registry {
    pub fn new(
        store: &Store,
        leader: &LeaderHandle,
        submitter: &Arc<Submitter>,
        starter: &Arc<Starter>,
        duties: &Duties,
        inbox: &Inbox,
    ) -> Self {
        Self {
            store: store.clone(),
            leader: leader.clone(),
            submitter: submitter.clone(),
            starter: starter.clone(),
            duties: duties.clone(),
            takes_deliveries: inbox.is_open(),
            changing: Mutex::default(),
        }
    }

    /// Replaces any trigger of the same name. One that a person has paused stays so.
    pub async fn add(&self, new: NewTrigger, owner: &Principal) -> Result<AddedTrigger, TriggerError> {
        if new.labels.contains_key(LABEL) {
            return Err(TriggerError::ReservedLabel);
        }
        let submission = to_json(&new);
        let NewTrigger { plan, name, params, image, files, mut labels } = new;
        let name = name.unwrap_or_else(|| "plan".to_owned());
        let options = Options { name, params, image, files: Some(files), is_trigger: true, ..Options::default() };
        let parsed = self.submitter.read_plan(plan, options).await?;
        let name = parsed.plan.name.clone();
        labels.insert(LABEL.to_owned(), name.clone());
        let warnings = self.submitter.check_for_later(&parsed, &labels).await?;
        let declared = EVENT_PARAMS.into_iter().filter(|param| parsed.plan.params.contains_key(*param));
        let mut record = TriggerRecord {
            name,
            owner: owner.name.clone(),
            owner_key: (owner.proof == NameProof::NamedToken).then_some(owner.key),
            on: parsed.on.clone().unwrap_or_default(),
            event_params: declared.clone().map(str::to_owned).collect(),
            required_params: declared.filter(|param| parsed.unset_params.contains(*param)).map(str::to_owned).collect(),
            paused_by: None,
            submission: Digest::of(submission.as_bytes()),
        };

        let unknown_connectors = self.unknown_connectors(&record.on).await?;

        let _changing = self.begin_change().await?;
        let earlier = self.store.trigger(&record.name).await?;
        let mut next_tick = None;
        match &earlier {
            Some(stored) => {
                if let Some(earlier) = self.store.trusted(stored).await? {
                    record.paused_by = earlier.paused_by.clone();
                    // A tick that is due at this moment must not be lost.
                    next_tick = stored.next_tick.filter(|_| earlier.on.schedule == record.on.schedule);
                }
            }
            None if self.store.count_triggers().await? >= MAX_TRIGGERS => {
                return Err(TriggerError::TooMany(MAX_TRIGGERS));
            }
            None => {}
        }
        let next_tick = next_tick.into_iter().chain(first_tick(&record)).min();
        self.store.put_trigger(&record, Some(&submission), next_tick, now()).await?;
        self.duties.wake(Wakeup::TriggersChanged);
        tracing::info!(trigger = record.name, by = owner.name, "trigger added");
        Ok(AddedTrigger {
            trigger: self.show(&record.name).await?,
            replaced: earlier.is_some(),
            takes_deliveries: self.takes_deliveries,
            unknown_connectors,
            warnings,
        })
    }

    /// They do not refuse the trigger, as the only worker that has one may be down, or not yet started.
    async fn unknown_connectors(&self, on: &On) -> Result<BTreeSet<String>, TriggerError> {
        let named = on.kinds().filter_map(|kind| on.source(kind));
        let mut unknown: BTreeSet<String> = named.map(|(connector, _)| connector.to_owned()).collect();
        let strike_known = self.leader.call(move |term| {
            for abilities in term.engine.workers().filter_map(|(_, worker)| worker.abilities) {
                unknown.retain(|connector| !abilities.forges.contains(connector));
            }
            unknown
        });
        Ok(strike_known.await?)
    }

    /// Pausing again changes nothing.
    pub async fn pause(&self, name: &str, by: &str) -> Result<TriggerView, TriggerError> {
        let _changing = self.begin_change().await?;
        let mut record = self.find(name).await?;
        record.paused_by.get_or_insert_with(|| by.to_owned());
        self.store.put_trigger(&record, None, None, now()).await?;
        tracing::info!(trigger = name, by, "trigger paused");
        self.show(name).await
    }

    /// What came during the pause stays passed over.
    pub async fn resume(&self, name: &str, by: &str) -> Result<TriggerView, TriggerError> {
        let _changing = self.begin_change().await?;
        let mut record = self.find(name).await?;
        if let Some(TriggerPause { why, .. }) = self.starter.ended_owner(&record).await? {
            return Err(TriggerError::Paused { name: record.name, why });
        }
        if record.paused_by.take().is_some() {
            self.store.put_trigger(&record, None, first_tick(&record), now()).await?;
            self.duties.wake(Wakeup::TriggersChanged);
            tracing::info!(trigger = name, by, "trigger resumed");
        }
        self.show(name).await
    }

    /// Gives the trigger as it was. Its runs go on.
    pub async fn remove(&self, name: &str, by: &str) -> Result<TriggerView, TriggerError> {
        let _changing = self.begin_change().await?;
        let view = self.show(name).await?;
        self.store.remove_trigger(name).await?;
        tracing::info!(trigger = name, by, "trigger removed");
        Ok(view)
    }

    /// The caller hears of any error, so none counts as a failure of the trigger.
    pub async fn fire(&self, name: &str, request: FireTrigger, by: &str) -> Result<Submitted, TriggerError> {
        self.leader.call(|_| ()).await?;
        let values = EventValues::by_hand(request.params, &self.find(name).await?)?;
        let key = request.idempotency_key.unwrap_or_else(|| Nonce(random()).hex());
        let occasion = Occasion::new(EventKind::Manual, format!("by hand {}", Digest::of(key.as_bytes())));
        self.starter.start(name, &Occasion { actor: Some(by.to_owned()), values, ..occasion }).await
    }

    pub async fn list(&self) -> Result<Vec<TriggerView>, StoreError> {
        self.views(self.store.triggers().await?, None).await
    }

    async fn show(&self, name: &str) -> Result<TriggerView, TriggerError> {
        let stored = Vec::from_iter(self.store.trigger(name).await?);
        self.views(stored, Some(name)).await?.pop().ok_or_else(|| TriggerError::Missing(name.to_owned()))
    }

    async fn views(&self, stored: Vec<StoredTrigger>, only: Option<&str>) -> Result<Vec<TriggerView>, StoreError> {
        if stored.is_empty() {
            return Ok(Vec::new());
        }
        let mut last_runs = self.store.last_firings(only).await?;
        let failures = self.store.trigger_failures().await?;
        let mut notes = BTreeMap::<_, Vec<PassedOver>>::new();
        for note in self.store.passed_over(only).await? {
            notes.entry(note.trigger.clone().unwrap_or_default()).or_default().push(note);
        }
        // Most triggers share a few owners.
        let mut owners = HashMap::new();
        let mut views = Vec::new();
        for trigger in stored {
            let paused = match self.store.trusted(&trigger).await? {
                None => Some(TriggerPause { by: None, why: DAMAGED.to_owned() }),
                Some(record) => {
                    let ended = match owners.get(&record.owner_key) {
                        Some(known) => Option::clone(known),
                        None => self.starter.ended_owner(record).await?,
                    };
                    owners.insert(record.owner_key, ended.clone());
                    ended.or_else(|| paused_by_hand(record))
                }
            };
            let StoredTrigger { name, claimed, next_tick, .. } = trigger;
            let (owner, on) = claimed.map(|record| (record.owner, record.on)).unwrap_or_default();
            views.push(TriggerView {
                next_run: next_tick.filter(|_| paused.is_none()),
                last_run: last_runs.remove(&name),
                failures: failures.get(&name).copied().unwrap_or(0),
                passed_over: notes.remove(&name).unwrap_or_default(),
                name,
                owner,
                on,
                paused,
            });
        }
        Ok(views)
    }

    async fn find(&self, name: &str) -> Result<TriggerRecord, TriggerError> {
        let stored = self.store.trigger(name).await?.ok_or_else(|| TriggerError::Missing(name.to_owned()))?;
        self.store.trusted(&stored).await?.cloned().ok_or_else(|| TriggerError::Damaged(name.to_owned()))
    }

    /// Only the leader changes a trigger, as it is the one whose schedule must wake.
    async fn begin_change(&self) -> Result<tokio::sync::MutexGuard<'_, ()>, TriggerError> {
        let guard = self.changing.lock().await;
        self.leader.call(|_| ()).await?;
        Ok(guard)
    }
}

fn first_tick(trigger: &TriggerRecord) -> Option<Time> {
    let schedule = trigger.on.schedule.as_ref().filter(|_| trigger.paused_by.is_none())?;
    Schedule::new(schedule).ok()?.next_after(now())
}
