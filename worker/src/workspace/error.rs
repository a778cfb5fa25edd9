//! Why a workspace could not be staged or captured, and which failure of the node that is.

use std::io;

use baton_backends::BlobError;
use baton_proto::{Code, Failure, plan::BadGlob};
use baton_trees::git::{self, Paths};

use super::Captured;
use crate::sandbox;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Git(#[from] git::Error),
    #[error(transparent)]
    Sandbox(sandbox::Error),
    #[error(transparent)]
    BadGlob(#[from] BadGlob),
    #[error("these changes lie outside `writes`: {paths}")]
    OutsideWrites {
        paths: Paths,
        /// The work is sealed all the same, so that a person can see what the node did.
        captured: Box<Captured>,
    },
    #[error("{place} holds the secret {name}, so it was not sealed")]
    Secret { name: String, place: String },
}

impl Error {
    pub(super) fn unsealable(why: impl Into<String>) -> Self {
        Self::Git(git::Error::Unsealable(why.into()))
    }

    /// The error for a stream from the guest that broke off.
    pub(super) fn lost(cause: io::Error) -> Self {
        Self::Sandbox(sandbox::Error::Lost(cause.to_string()))
    }
}

impl From<BlobError> for Error {
    fn from(error: BlobError) -> Self {
        Self::Git(error.into())
    }
}

impl From<sandbox::Error> for Error {
    /// A blob that fails on its way into a sandbox is the blob's failure.
    fn from(error: sandbox::Error) -> Self {
        match error {
            sandbox::Error::Io { action, cause } => match cause.downcast::<BlobError>() {
                Ok(blob) => blob.into(),
                Err(cause) => Self::Sandbox(sandbox::Error::Io { action, cause }),
            },
            other => Self::Sandbox(other),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Git(error) => error.into(),
            Error::Sandbox(error) => error.into(),
            Error::BadGlob(_) | Error::OutsideWrites { .. } => Failure::new(Code::OutsideWrites, error.to_string()),
            Error::Secret { .. } => Failure::new(Code::SecretLeaked, error.to_string()),
        }
    }
}
