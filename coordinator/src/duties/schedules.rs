//! Starts the run of each tick. Between ticks it reads only the clock.

use std::sync::Arc;

use baton_backends::now;
use baton_plan::Schedule;
use baton_proto::api::PassReason;
use futures::{FutureExt as _, StreamExt as _, future::BoxFuture, stream};

use super::lifecycle::{Duty, Remaining, SweepResult, Wakeup};
use crate::{
    store::{Store, StoredTrigger},
    triggers::{Occasion, Starter, TriggerError},
};

const CONCURRENT_TICKS: usize = 8;

pub struct ScheduleDuty {
    store: Store,
    starter: Arc<Starter>,
}

impl ScheduleDuty {
    pub fn new(store: &Store, starter: &Arc<Starter>) -> Self {
        Self { store: store.clone(), starter: starter.clone() }
    }

    /// The run's own transaction records the tick. If the leader ends before it has moved the schedule on, the next
    /// one finds that record, and only moves it on.
    async fn tick(&self, stored: StoredTrigger) -> Result<(), TriggerError> {
        let Some(tick) = stored.next_tick else { return Ok(()) };
        let name = &stored.name;
        let occasion = Occasion::tick(tick);
        let written = self.store.trusted(&stored).await?.and_then(|trigger| trigger.on.schedule.as_ref());
        let schedule = written.ok_or_else(|| TriggerError::Damaged(name.clone()).to_string());
        let schedule = schedule.and_then(|written| Schedule::new(written).map_err(|error| error.to_string()));
        let passed = match &schedule {
            Ok(_) => self.starter.fire(name, &occasion).await?,
            Err(error) => Some(self.starter.fail(name, &occasion, error).await?),
        };
        if let Some(pass) = passed.filter(|pass| !matches!(pass.reason, PassReason::Repeated | PassReason::NoTrigger)) {
            let note = pass.note(Some(name), None, &format!("tick of {tick}"));
            self.store.note_passed_over(&note, &occasion.key).await?;
        }
        // One run stands for every tick that was missed before it started.
        let covered = self.store.firing(name, &occasion.key).await?.map_or_else(now, |firing| firing.at);
        let next = schedule.ok().and_then(|schedule| schedule.next_after(covered.max(tick)));
        self.store.advance_tick(name, tick, next).await?;
        Ok(self.store.forget_old_ticks(name).await?)
    }

    async fn tick_all(&self) -> SweepResult {
        let due = self.store.due_triggers(now()).await?;
        // One that cannot start yet must not keep the others waiting.
        let ticks = stream::iter(due).map(|stored| self.tick(stored)).buffer_unordered(CONCURRENT_TICKS);
        ticks.collect::<Vec<_>>().await.into_iter().collect::<Result<(), _>>()?;
        Ok(self.store.earliest_tick().await?.map_or(Remaining::Nothing, Remaining::DueAt))
    }
}

impl Duty for ScheduleDuty {
    fn wakes_on(&self) -> Wakeup {
        Wakeup::TriggersChanged
    }

    fn sweep(&self) -> BoxFuture<'_, SweepResult> {
        self.tick_all().boxed()
    }

    fn failure_message(&self) -> &'static str {
        "a schedule's run has not started yet"
    }

    fn exit_warning(&self) -> &'static str {
        "a schedule's run has not started; the next leader starts it"
    }
}
