//! Asks the workers what the name of an image stands for now. A tag can move, and only a worker can tell.

use std::{sync::Arc, time::Duration};

use backon::{ConstantBuilder, Retryable as _};
use baton_proto::{
    Digest, Pool, RunId,
    message::{Ask, ImageAnswer, ImageContentAnswer, NoImageId},
};

use super::handle::{LeaderHandle, Unavailable};
use crate::{
    mode::Mode,
    once_cache::OnceCache,
    worker_client::{AskError, WorkerClient},
};

/// A worker may have to pull the image first.
const TIMEOUT: Duration = Duration::from_secs(300);
const KEPT_ANSWERS: usize = 4096;
/// Nobody can try again for a child, and the workers take a moment to find a new leader.
const CHILD_BACKOFF: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_secs(1)).with_max_times(60);

#[derive(Debug, Clone, thiserror::Error)]
pub enum ImageError {
    #[error("cannot tell whether the image {image} has changed: pool {pool} has no worker")]
    NoWorker { image: String, pool: Pool },
    #[error("cannot tell whether the image {image} has changed: worker {worker} says: {reason}")]
    Unknown { image: String, worker: String, reason: NoImageId },
    #[error("worker {worker}: {source}")]
    NoAnswer { worker: String, source: Arc<AskError> },
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

#[derive(Clone)]
pub struct CurrentImage {
    pub id: String,
    pub content: Option<Digest>,
}

type Answer = Result<CurrentImage, ImageError>;

pub struct ImageLookup {
    mode: Mode,
    workers: WorkerClient,
    leader: LeaderHandle,
    /// By the root of the family that asked.
    answers: OnceCache<(RunId, String, Pool), Answer>,
}

impl ImageLookup {
    pub fn new(mode: Mode, workers: &WorkerClient, leader: &LeaderHandle) -> Self {
        Self { mode, workers: workers.clone(), leader: leader.clone(), answers: OnceCache::new(KEPT_ANSWERS) }
    }

    /// All the runs of a family get the same answer.
    pub async fn current(&self, run: &RunId, image: &str, pool: &Pool) -> Answer {
        let waits = |error: &ImageError| run.depth() > 0 && matches!(error, ImageError::NoWorker { .. });
        let ask = async {
            match (|| self.ask(image, pool)).retry(CHILD_BACKOFF).when(waits).await {
                // The next child may get an answer.
                Err(error @ (ImageError::NoAnswer { .. } | ImageError::Unavailable(_))) => Err(error),
                answer => Ok(answer),
            }
        };
        self.answers.get_or((run.root(), image.to_owned(), pool.clone()), ask).await?
    }

    async fn ask(&self, image: &str, pool: &Pool) -> Answer {
        let workers: Vec<_> = self.leader.call(|term| term.engine.workers().collect()).await?;
        let (key, worker) = workers
            .iter()
            // Local workers share one container engine, and a pool gets a worker only when a node is ready for it.
            .filter(|(_, worker)| worker.pools.contains(pool) || self.mode != Mode::Fleet)
            .max_by_key(|(_, worker)| (worker.abilities.as_ref().is_none_or(|it| it.engine), worker.last_contact))
            .ok_or_else(|| ImageError::NoWorker { image: image.to_owned(), pool: pool.clone() })?;
        let name = || worker.name.to_string();
        let no_answer = |source| ImageError::NoAnswer { worker: name(), source: Arc::new(source) };
        let unknown = |reason| ImageError::Unknown { image: image.to_owned(), worker: name(), reason };
        let id = self.workers.ask::<ImageAnswer>(*key, &Ask::Image { name: image.to_owned() }, TIMEOUT).await;
        let id = id.map_err(no_answer)?.map_err(unknown)?;
        let mut content = None;
        if worker.abilities.is_some() {
            let ask = Ask::ImageContent { name: image.to_owned() };
            let answer = self.workers.ask::<ImageContentAnswer>(*key, &ask, TIMEOUT).await;
            content = answer.map_err(no_answer)?.map_err(unknown)?;
        }
        Ok(CurrentImage { id, content })
    }
}
