//! The lifecycle that all duties share: each starts with the term, is woken by commits, is retried when it fails, stops
//! with the term, and is flushed before a short-lived process exits.

use std::{error::Error, sync::Arc, time::Duration};

use backon::{ExponentialBuilder, Retryable as _};
use baton_backends::now;
use baton_proto::Time;
use futures::future::{BoxFuture, join_all};
use tokio::{sync::Notify, task::JoinSet, time::timeout};

const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(1))
    .with_max_delay(Duration::from_secs(60))
    .without_max_times();
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);
/// A wait for a time reads the clock this often, since the clock may be set or the machine may sleep.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// What a commit did that may give a duty work.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wakeup {
    RunEnded,
    WebhookQueued,
    TriggersChanged,
}

/// What is left after a sweep.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Remaining {
    Nothing,
    DueIn(Duration),
    /// By the wall clock.
    DueAt(Time),
}

pub type SweepResult = Result<Remaining, Box<dyn Error + Send + Sync>>;

/// A duty's queue is in the database, so a sweep may be cancelled at any point and the next leader goes on.
pub trait Duty: Send + Sync + 'static {
    fn wakes_on(&self) -> Wakeup;

    /// Does all the work that is due.
    fn sweep(&self) -> BoxFuture<'_, SweepResult>;

    /// Says in the log what is not done, after a sweep has failed.
    fn failure_message(&self) -> &'static str;

    /// Tells the user what is not done and what will do it, after a flush has left work.
    fn exit_warning(&self) -> &'static str;
}

#[derive(Clone, Default)]
pub struct Duties(Vec<(Arc<dyn Duty>, Arc<Notify>)>);

impl Duties {
    pub fn add(&mut self, duty: impl Duty) {
        self.0.push((Arc::new(duty), Arc::default()));
    }

    /// Starts each duty among a term's tasks, which the term stops and awaits when it ends.
    pub fn start(&self, tasks: &mut JoinSet<()>) {
        for (duty, woken) in &self.0 {
            tasks.spawn(run(duty.clone(), woken.clone()));
        }
    }

    /// A duty that is in the middle of a sweep makes another afterwards.
    pub fn wake(&self, wakeup: Wakeup) {
        self.0.iter().filter(|(duty, _)| duty.wakes_on() == wakeup).for_each(|(_, woken)| woken.notify_one());
    }

    /// Gives each duty one last sweep, after the last term has ended.
    pub async fn flush(&self) {
        let flushes = self.0.iter().map(|(duty, _)| async move {
            if !matches!(timeout(FLUSH_TIMEOUT, duty.sweep()).await, Ok(Ok(Remaining::Nothing))) {
                tracing::warn!("{}", duty.exit_warning());
            }
        });
        join_all(flushes).await;
    }
}

async fn run(duty: Arc<dyn Duty>, woken: Arc<Notify>) {
    loop {
        let sweep = (|| duty.sweep()).retry(BACKOFF).notify(|error, delay| {
            tracing::error!(%error, "{}; trying again in {delay:?}", duty.failure_message());
        });
        match sweep.await.ok() {
            Some(Remaining::DueIn(delay)) => drop(timeout(delay, woken.notified()).await),
            Some(Remaining::DueAt(time)) => {
                let wait = || time.since(now()).min(CLOCK_CHECK_INTERVAL);
                while now() < time && timeout(wait(), woken.notified()).await.is_err() {}
            }
            _ => woken.notified().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use futures::FutureExt as _;
    use tokio::sync::mpsc;

    use super::*;

    /// Reports the number of each sweep, and fails the first.
    struct CountingDuty(AtomicUsize, mpsc::UnboundedSender<usize>);

    impl Duty for CountingDuty {
        fn wakes_on(&self) -> Wakeup {
            Wakeup::RunEnded
        }

        fn sweep(&self) -> BoxFuture<'_, SweepResult> {
            let number = self.0.fetch_add(1, Ordering::Relaxed) + 1;
            self.1.send(number).unwrap();
            async move { if number == 1 { Err("the service is down".into()) } else { Ok(Remaining::Nothing) } }.boxed()
        }

        fn failure_message(&self) -> &'static str {
            "failed"
        }

        fn exit_warning(&self) -> &'static str {
            "unfinished"
        }
    }

    #[tokio::test]
    async fn a_duty_starts_is_retried_is_woken_stops_and_is_flushed() {
        let (sender, mut sweeps) = mpsc::unbounded_channel();
        let mut duties = Duties::default();
        duties.add(CountingDuty(AtomicUsize::new(0), sender));
        let mut tasks = JoinSet::new();
        duties.start(&mut tasks);
        let mut next = async || timeout(baton_test_services::PATIENCE, sweeps.recv()).await.unwrap();
        assert_eq!([next().await, next().await], [Some(1), Some(2)]);
        duties.wake(Wakeup::RunEnded);
        assert_eq!(next().await, Some(3));
        tasks.shutdown().await;
        duties.wake(Wakeup::RunEnded);
        duties.flush().await;
        drop(duties);
        assert_eq!([next().await, next().await], [Some(4), None]);
    }
}
