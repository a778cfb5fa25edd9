//! Gathers the proof that a push publishes beside its commit.

use std::{collections::HashSet, io};

use baton_backends::{BlobError, Blobs, pack_proof};
use baton_proto::{
    Blob, NodeId, RunId,
    log::Checkpoint,
    verify::{LARGEST_PROOF, Proof, ProvedWork, SignedLog, Unproved},
};
use tokio::sync::Semaphore;

use crate::store::{Store, StoreError};

/// A proof is gathered in memory, so this bounds what a burst of pushes takes.
static GATHERING: Semaphore = Semaphore::const_new(4);

#[derive(Debug, thiserror::Error)]
pub enum ProofError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Blobs(#[from] BlobError),
    #[error(transparent)]
    Unproved(#[from] Unproved),
    #[error(transparent)]
    Pack(#[from] io::Error),
    #[error(
        "it would have more than {} MiB; make a smaller change, push from a child run, or use a connector without \
         `publish_proof`",
        LARGEST_PROOF >> 20
    )]
    TooLarge,
}

impl ProofError {
    /// Whether a store was out of reach, so that the worker should ask again.
    pub fn may_pass(&self) -> bool {
        match self {
            Self::Store(error) => !error.is_unreadable_run(),
            Self::Blobs(error) => matches!(error, BlobError::Unreachable(_)),
            Self::Unproved(_) | Self::Pack(_) | Self::TooLarge => false,
        }
    }
}

struct Gatherer<'a> {
    store: &'a Store,
    blobs: &'a Blobs,
    proof: Proof,
    room: u64,
}

/// The stored log holds the start of the attempt that will push. The proof has it as far as its latest checkpoint goes,
/// since no earlier one is kept and nothing is signed anew.
pub async fn build(store: &Store, blobs: &Blobs, run: &RunId, node: &NodeId) -> Result<Blob, ProofError> {
    let _turn = GATHERING.acquire().await;
    let mut gatherer = Gatherer { store, blobs, proof: Proof::default(), room: LARGEST_PROOF };
    let node = node.clone();
    let (own, mut due) = gatherer.run(run, move |log| ProvedWork::of_node(log, &node)).await?;
    gatherer.proof.own = own;
    while let Some(child) = due.pop() {
        let (log, below) = gatherer.run(&child, ProvedWork::of_child).await?;
        gatherer.proof.children.insert(child, log);
        due.extend(below);
    }
    Ok(blobs.put_bytes(pack_proof(&gatherer.proof)?).await?)
}

impl Gatherer<'_> {
    fn take_room(&mut self, bytes: u64) -> Result<(), ProofError> {
        self.room = self.room.checked_sub(bytes).ok_or(ProofError::TooLarge)?;
        Ok(())
    }

    /// Adds the blobs of one run, and gives its log and those of its children that the proof needs too.
    async fn run(
        &mut self,
        run: &RunId,
        work_of: impl FnOnce(&[u8]) -> Result<ProvedWork, Unproved> + Send + 'static,
    ) -> Result<(SignedLog, Vec<RunId>), ProofError> {
        let stored = self.store.checkpoint(run).await?;
        let (note, checkpoint) = stored.ok_or_else(|| StoreError::damaged(run, "the database lacks it"))?;
        self.take_room(self.store.log_bytes(&checkpoint).await?)?;
        let mut lines = Vec::new();
        let mut seals = HashSet::new();
        for page in self.store.pages(&checkpoint).await? {
            for line in self.store.lines(run, page.clone()).await? {
                lines.extend_from_slice(line.as_bytes());
                lines.push(b'\n');
            }
            for seal in self.store.seals(run, page).await? {
                let blob = Blob::of(seal.as_bytes());
                self.take_room(blob.size)?;
                seals.insert(blob);
                self.proof.blobs.insert(blob.digest, seal.into_bytes());
            }
        }
        let replay = tokio::task::spawn_blocking(move || (work_of(&lines), lines));
        let (work, lines) = replay.await.map_err(io::Error::from)?;
        let work = work?;
        check_signed(&work, &checkpoint, &seals)?;
        for blob in work.blobs {
            if !self.proof.blobs.contains_key(&blob.digest) {
                self.take_room(blob.size)?;
                self.proof.blobs.insert(blob.digest, self.blobs.get_bytes(blob).await?.into());
            }
        }
        Ok((SignedLog { checkpoint: note.into_bytes(), lines }, work.children))
    }
}

/// A push cannot be taken back, so a proof that no audit would accept must not go with it.
fn check_signed(work: &ProvedWork, checkpoint: &Checkpoint, seals: &HashSet<Blob>) -> Result<(), StoreError> {
    let fault = if work.state.checkpoint() != *checkpoint {
        "its events do not hash to its signed checkpoint"
    } else if work.seals.len() != seals.len() || !work.seals.iter().all(|seal| seals.contains(seal)) {
        "its seals are not those that its events name"
    } else {
        return Ok(());
    };
    Err(StoreError::damaged(&checkpoint.run, fault))
}
