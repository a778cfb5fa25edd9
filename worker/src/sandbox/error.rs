//! What can go wrong with a sandbox, and what that means for the attempt.

use std::io;

use baton_proto::{Code, Failure};

use crate::guest::message::{FaultKind, GuestReply};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the image {image:?} is not on this worker's Docker engine: {advice}")]
    ImageMissing { image: String, advice: String },
    /// The pull may work later, or on another worker.
    #[error("this worker's Docker engine could not pull the image {image:?}: {cause}")]
    Pull { image: String, cause: String },
    /// The sandbox cannot be made as asked, and trying again will not help.
    #[error("{0}")]
    Unavailable(String),
    #[error("the Docker engine failed to {action}: {cause}")]
    DockerEngine { action: &'static str, cause: String },
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
    /// The guest is gone, or broke the protocol.
    #[error("the sandbox was lost: {0}")]
    Lost(String),
    /// Nothing is at the path.
    #[error("{0}")]
    NotFound(String),
    /// Under gVisor, the kernel ends the whole sandbox, and not one of its processes.
    #[error("the sandbox ran out of memory; raise the node's `memory`")]
    OutOfMemory,
    #[error("{0}")]
    OutOfDisk(String),
    #[error("the worker's disk is full: {0}; free space in its `home` or on its Docker engine")]
    NoSpace(String),
    /// The request cannot be met, such as reading a link as a file. The sandbox is still usable.
    #[error("{0}")]
    Refused(String),
    /// One of the sandbox's services did not become ready, or has ended.
    #[error(transparent)]
    Service(Failure),
}

impl Error {
    pub fn code(&self) -> Code {
        match self {
            Error::ImageMissing { .. } => Code::ImageMissing,
            Error::Unavailable(_) => Code::SandboxUnavailable,
            Error::Pull { .. } | Error::DockerEngine { .. } | Error::Io { .. } | Error::Lost(_) | Error::NoSpace(_) => {
                Code::WorkerFault
            }
            Error::OutOfMemory => Code::OutOfMemory,
            Error::OutOfDisk(_) => Code::OutOfDisk,
            Error::NotFound(_) | Error::Refused(_) => Code::CaptureFailed,
            Error::Service(failure) => failure.code,
        }
    }

    pub(super) fn closed() -> Self {
        Error::Lost("it was closed".into())
    }

    pub(super) fn io(action: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        move |cause| Error::Io { action: action.into(), cause }
    }

    /// The error for a reply other than the expected one.
    pub(super) fn from_reply(reply: GuestReply) -> Self {
        match reply {
            GuestReply::Failed { fault: FaultKind::Missing, text } => Error::NotFound(printable(&text)),
            GuestReply::Failed { fault: FaultKind::Full, text } => Error::OutOfDisk(printable(&text)),
            GuestReply::Failed { fault: FaultKind::NoSpace, text } => Error::NoSpace(printable(&text)),
            GuestReply::Failed { fault: FaultKind::Other, text } => Error::Refused(printable(&text)),
            _ => Error::Lost("the guest replied out of turn".into()),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Failure::new(error.code(), error.to_string())
    }
}

/// A guest's text, made safe for a terminal or a log.
pub(super) fn printable(text: &str) -> String {
    text.trim().chars().map(|c| if c.is_control() { ' ' } else { c }).collect()
}
