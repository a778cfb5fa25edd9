//! What can go wrong with a tree, and which failure of a node that is.

use std::{fmt, io};

use baton_backends::BlobError;
use baton_proto::{Code, Failure, text};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot start git: {0}; install git 2.39 or later and put it on PATH")]
    NoGit(io::Error),
    #[error("git {verb} failed: {message}")]
    Git {
        verb: &'static str,
        message: String,
        /// Whether git rejected its input, as opposed to being killed or running out of room.
        refused: bool,
    },
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
    #[error(transparent)]
    Blobs(#[from] BlobError),
    #[error("{0}")]
    Corrupt(String),
    /// Files that cannot be sealed as they are, or that pass a limit.
    #[error("{0}")]
    Unsealable(String),
}

impl Error {
    /// Makes a function for `map_err`. In the message, `action` follows "cannot".
    pub fn io(action: impl fmt::Display) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action: text::line(&action.to_string()), cause }
    }

    pub(crate) fn unreadable(verb: &'static str) -> Self {
        Self::Git { verb, message: "its output is cut short or has an unknown form".into(), refused: false }
    }

    /// Turns git's refusal of its input into the error that `meaning` makes of git's message.
    pub(crate) fn if_refused(self, meaning: impl FnOnce(String) -> Self) -> Self {
        match self {
            Self::Git { message, refused: true, .. } => meaning(message),
            other => other,
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match &error {
            Error::Corrupt(_) | Error::Blobs(BlobError::Missing(_) | BlobError::Corrupt { .. }) => {
                Code::CorruptArtifact
            }
            Error::NoGit(_) | Error::Git { .. } | Error::Io { .. } | Error::Blobs(_) => Code::WorkerFault,
            Error::Unsealable(_) => Code::CaptureFailed,
        };
        Failure::new(code, error.to_string())
    }
}

/// Paths for a message: the first few by name, and a count of the rest.
#[derive(Debug, Default)]
pub struct Paths {
    named: Vec<String>,
    more: usize,
}

impl Paths {
    const MOST_NAMED: usize = 20;

    pub fn is_empty(&self) -> bool {
        self.named.is_empty()
    }
}

impl<P: AsRef<[u8]>> FromIterator<P> for Paths {
    fn from_iter<I: IntoIterator<Item = P>>(paths: I) -> Self {
        let mut paths = paths.into_iter();
        let named = paths.by_ref().take(Self::MOST_NAMED).map(|path| super::path::show(path.as_ref())).collect();
        Self { named, more: paths.count() }
    }
}

impl fmt::Display for Paths {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.named.join(", "))?;
        if self.more > 0 {
            write!(f, " and {} more", self.more)?;
        }
        Ok(())
    }
}
