//! A run's log: its events, the Merkle tree over them, and the signed checkpoint of that tree.

mod blobs;
mod checkpoint;
mod event;
mod keyring;
mod merkle;
mod rerun;
mod reuse;
mod skim;

pub use checkpoint::{Checkpoint, CheckpointError, KeyError, LogKey, LogSigner};
pub use event::*;
pub use keyring::{Keyring, RetiredKey, RowKind};
pub use merkle::Merkle;
pub use rerun::{Rejection, Rerun};
pub use reuse::{Origin, Prover};
