//! Whose signature a checkpoint must have.

use crate::log::{Checkpoint, CheckpointError, LogKey};

/// The keys that a reader trusts.
#[derive(Clone)]
pub enum Trust {
    /// One of these must have signed.
    Keys(Vec<LogKey>),
    /// Anyone may have signed, and then the check `signature` is null and the report proves nothing. The verifier
    /// still tells whether one of these keys did.
    Anyone(Vec<LogKey>),
}

impl Trust {
    /// The trusted key that signed the note.
    pub(super) fn signer(&self, note: &[u8]) -> Result<Option<&LogKey>, CheckpointError> {
        Checkpoint::read_unverified(note)?;
        let has_signed = |key: &&LogKey| Checkpoint::open(note, key).is_ok();
        match self {
            Self::Anyone(known) => Ok(known.iter().find(has_signed)),
            Self::Keys(keys) => keys.iter().find(has_signed).map(Some).ok_or_else(|| {
                CheckpointError::Untrusted(keys.iter().map(LogKey::to_string).collect::<Vec<_>>().join(" or "))
            }),
        }
    }
}
