//! Gathers the proof that a push publishes beside its commit.

use baton_backends::Blobs;
use baton_proto::{Blob, NodeId, RunId};

use crate::store::Store;

#[derive(Debug, thiserror::Error)]
pub enum ProofError {
    /// Asking again would give the same.
    #[error("{0}")]
    Impossible(String),
}

impl ProofError {
    /// Whether a store was out of reach, so that the worker should ask again.
    pub fn may_pass(&self) -> bool {
        false
    }
}

/// The stored log holds the start of the attempt that will push.
pub async fn build(_store: &Store, _blobs: &Blobs, _run: &RunId, _node: &NodeId) -> Result<Blob, ProofError> {
    Err(ProofError::Impossible("this coordinator makes no proofs".into()))
}
