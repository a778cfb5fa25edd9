//! Why a clone cannot answer. None of these says anything against a commit or a proof.

use crate::git::{self, ObjectId};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Git(#[from] git::Error),
    #[error("this clone lacks the object {0}")]
    Missing(ObjectId),
    #[error("the range has more than {0} commits; audit it in parts")]
    LongRange(usize),
    #[error("cannot fetch the proofs from the remote {remote:?}: {reason}")]
    Fetch { remote: String, reason: String },
}
