//! Sends a signed request to one worker, and accepts only that worker's answer to it.

use std::{sync::Arc, time::Duration};

use baton_backends::{Bus, BusError, random};
use baton_proto::{
    Nonce, WorkerKey,
    message::{Ask, MessageError},
    wire::{self, CoordinatorSigner},
};
use serde::de::DeserializeOwned;

#[derive(Debug, thiserror::Error)]
pub enum AskError {
    #[error(transparent)]
    Bus(#[from] BusError),
    #[error(transparent)]
    Answer(#[from] MessageError),
}

#[derive(Clone)]
pub struct WorkerClient {
    bus: Bus,
    signer: Arc<CoordinatorSigner>,
}

impl WorkerClient {
    pub fn new(bus: &Bus, signer: &Arc<CoordinatorSigner>) -> Self {
        Self { bus: bus.clone(), signer: signer.clone() }
    }

    pub async fn ask<T: DeserializeOwned>(
        &self,
        worker: WorkerKey,
        ask: &Ask,
        timeout: Duration,
    ) -> Result<T, AskError> {
        let nonce = Nonce(random());
        let answer = self.bus.call_worker(worker, self.signer.ask(worker, nonce, ask), timeout).await?;
        Ok(wire::open_answer(worker, nonce, &answer)?)
    }

    /// Sends a request that has no answer.
    pub async fn tell(&self, worker: WorkerKey, ask: &Ask) -> Result<(), BusError> {
        self.bus.tell_worker(worker, self.signer.ask(worker, Nonce(random()), ask)).await
    }
}
