//! Asks a forge through a worker, as only workers have its credentials.

use std::{cmp::Reverse, time::Duration};

use baton_proto::{Code, Failure, WorkerKey, effect::check_repo, message::Ask};
use serde::de::DeserializeOwned;

use crate::{leader::LeaderHandle, worker_client::WorkerClient};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
const MOST_WORKERS_TRIED: usize = 3;

#[derive(Debug, thiserror::Error)]
pub enum ForgeError {
    #[error("no worker has a forge connector named {0:?}; start one that has it")]
    NoWorker(String),
    #[error("no worker has answered: {0}")]
    NoAnswer(String),
    #[error(transparent)]
    Failed(#[from] Failure),
}

impl ForgeError {
    pub fn may_pass(&self) -> bool {
        !matches!(self, Self::Failed(Failure { code: Code::Refused | Code::NotGranted, .. }))
    }
}

pub struct ForgeClient {
    leader: LeaderHandle,
    workers: WorkerClient,
}

impl ForgeClient {
    pub fn new(leader: &LeaderHandle, workers: &WorkerClient) -> Self {
        Self { leader: leader.clone(), workers: workers.clone() }
    }

    pub(super) async fn ask<T: DeserializeOwned>(
        &self,
        connector: &str,
        repo: &str,
        ask: Ask,
    ) -> Result<T, ForgeError> {
        let mut error = ForgeError::NoWorker(connector.to_owned());
        for worker in self.candidates(connector, repo).await?.into_iter().take(MOST_WORKERS_TRIED) {
            match self.workers.ask::<Result<T, Failure>>(worker, &ask, ANSWER_TIMEOUT).await {
                Ok(answer) => return Ok(answer?),
                Err(cause) => error = ForgeError::NoAnswer(cause.to_string()),
            }
        }
        Err(error)
    }

    /// Those that may reach the repository come first, and then those that were heard from last.
    async fn candidates(&self, connector: &str, repo: &str) -> Result<Vec<WorkerKey>, ForgeError> {
        let workers = self.leader.call(|term| term.engine.workers().collect::<Vec<_>>()).await;
        let workers = workers.map_err(|error| ForgeError::NoAnswer(error.to_string()))?;
        let ranked = workers.into_iter().filter_map(|(key, worker)| {
            let abilities = worker.abilities.filter(|abilities| abilities.forges.contains(connector))?;
            let repos = abilities.repos.get(connector).map(Vec::as_slice);
            Some(((check_repo(connector, repos, Some(repo)).is_err(), Reverse(worker.last_contact)), key))
        });
        let mut ranked: Vec<_> = ranked.collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        Ok(ranked.into_iter().map(|(_, key)| key).collect())
    }
}
