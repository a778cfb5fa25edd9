//! Counts the triggers that keep failing, for the gauge that an alert watches.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::{FutureExt as _, future::BoxFuture};

use super::lifecycle::{Duty, Remaining, SweepResult, Wakeup};
use crate::{observe::Gauges, store::Store, triggers::Starter};

const FAILURES_IN_A_ROW: u64 = 3;
/// No commit tells of a run that could not start, or of a token that has expired.
const COUNT_INTERVAL: Duration = Duration::from_secs(60);
/// However many runs end, the triggers are read no more often than this.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(5);

pub struct FailingTriggersDuty {
    store: Store,
    starter: Arc<Starter>,
    gauges: Arc<Gauges>,
}

impl FailingTriggersDuty {
    pub fn new(store: &Store, starter: &Arc<Starter>, gauges: &Arc<Gauges>) -> Self {
        Self { store: store.clone(), starter: starter.clone(), gauges: gauges.clone() }
    }

    async fn count(&self) -> SweepResult {
        let failures = self.store.trigger_failures().await?;
        // Most triggers share a few owners.
        let mut ended_owners = HashMap::new();
        let mut failing = 0;
        for stored in self.store.triggers().await? {
            let is_failing = match &stored.claimed {
                None => true,
                Some(trigger) if trigger.paused_by.is_some() => false,
                Some(trigger) => {
                    let has_ended = match ended_owners.get(&trigger.owner_key) {
                        Some(&known) => known,
                        None => self.starter.ended_owner(trigger).await?.is_some(),
                    };
                    ended_owners.insert(trigger.owner_key, has_ended);
                    has_ended || failures.get(&stored.name).is_some_and(|&count| count >= FAILURES_IN_A_ROW)
                }
            };
            failing += u64::from(is_failing);
        }
        self.gauges.triggers_failing.store(failing, Ordering::Relaxed);
        tokio::time::sleep(SHORTEST_INTERVAL).await;
        Ok(Remaining::DueIn(COUNT_INTERVAL - SHORTEST_INTERVAL))
    }
}

impl Duty for FailingTriggersDuty {
    fn wakes_on(&self) -> Wakeup {
        Wakeup::RunEnded
    }

    fn sweep(&self) -> BoxFuture<'_, SweepResult> {
        self.count().boxed()
    }

    fn failure_message(&self) -> &'static str {
        "the triggers that keep failing have not been counted"
    }

    fn exit_warning(&self) -> &'static str {
        "the next leader counts the triggers that keep failing"
    }
}
