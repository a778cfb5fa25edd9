//! How other tasks reach the engine. A job's result cannot escape before the commit that covers it.

use std::sync::Arc;

use baton_proto::RunId;
use tokio::sync::{mpsc, oneshot};

use super::state::TermState;
use crate::store::{RefusedWrite, StoreError};

/// Jobs that may wait for the engine.
const MAX_QUEUED_JOBS: usize = 4096;

/// Works on the term's state, and returns what is to be done once that work is committed.
pub(super) type LeaderJob = Box<dyn FnOnce(&mut TermState) -> AfterCommit + Send>;
/// It is told what the database refused, if that is why the commit failed. After any other failure it is dropped.
pub(super) type AfterCommit = Box<dyn FnOnce(Result<(), Arc<[RefusedWrite]>>) + Send>;
pub type JobQueue = mpsc::Receiver<LeaderJob>;

/// This coordinator does not lead, or could not commit. What was asked may or may not have happened.
#[derive(Debug, Clone, thiserror::Error)]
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
        self.send(work).await?.map_err(|_| Unavailable)
    }

    /// Like [`Self::call`], and the database is shown to have every commit so far, even if `work` changes nothing.
    pub async fn confirm<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut TermState) -> T + Send + 'static,
    ) -> Result<T, Unavailable> {
        self.call(|term| {
            term.must_confirm = true;
            work(term)
        })
        .await
    }

    /// Like [`Self::call`], for a person's change to one run. If the database refuses it, asking again will not help.
    pub async fn change<T: Send + 'static>(
        &self,
        run: &RunId,
        work: impl FnOnce(&mut TermState) -> T + Send + 'static,
    ) -> Result<Result<T, StoreError>, Unavailable> {
        match self.send(work).await? {
            Ok(result) => Ok(Ok(result)),
            Err(refused) => {
                let own = refused.iter().find(|refused| refused.run == *run).ok_or(Unavailable)?;
                Ok(Err(StoreError::Refused { run: run.clone(), cause: own.cause.clone() }))
            }
        }
    }

    async fn send<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut TermState) -> T + Send + 'static,
    ) -> Result<Result<T, Arc<[RefusedWrite]>>, Unavailable> {
        let (sender, receiver) = oneshot::channel();
        let job: LeaderJob = Box::new(move |term| {
            let result = work(term);
            Box::new(move |committed| drop(sender.send(committed.map(|()| result))))
        });
        self.0.send(job).await.map_err(|_| Unavailable)?;
        receiver.await.map_err(|_| Unavailable)
    }
}
