//! How other tasks reach the engine. A job's result cannot escape before the commit that covers it.

use tokio::sync::{mpsc, oneshot};

use super::state::TermState;

/// Jobs that may wait for the engine.
const MAX_QUEUED_JOBS: usize = 4096;

/// Works on the term's state, and returns what is to be done once that work is committed.
pub(super) type LeaderJob = Box<dyn FnOnce(&mut TermState) -> AfterCommit + Send>;
pub(super) type AfterCommit = Box<dyn FnOnce() + Send>;
pub type JobQueue = mpsc::Receiver<LeaderJob>;

/// This coordinator does not lead, or could not commit. What was asked may or may not have happened.
#[derive(Debug, thiserror::Error)]
#[error("this coordinator is standing by, or cannot reach its database; try again")]
pub struct Unavailable;

#[derive(Clone)]
pub struct LeaderHandle(mpsc::Sender<LeaderJob>);

pub fn channel() -> (LeaderHandle, JobQueue) {
    let (sender, receiver) = mpsc::channel(MAX_QUEUED_JOBS);
    (LeaderHandle(sender), receiver)
}

impl LeaderHandle {
    /// Runs `work` on the engine's task. Its result comes back only when all that it changed, or saw, is committed.
    pub async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut TermState) -> T + Send + 'static,
    ) -> Result<T, Unavailable> {
        let (sender, receiver) = oneshot::channel();
        let job: LeaderJob = Box::new(move |term| {
            let result = work(term);
            Box::new(move || drop(sender.send(result)))
        });
        self.0.send(job).await.map_err(|_| Unavailable)?;
        receiver.await.map_err(|_| Unavailable)
    }
}
