//! Errors with a kind, a cause and a hint, and the exit code of each outcome.

use std::{fmt, io, process::ExitCode};

use baton_backends::{AnchorError, BlobError, BusError};
use baton_plan::Diagnostic;
use baton_proto::api::RunStatus;
use baton_trees::{git, source};
use serde::Serialize;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Success,
    Failed,
    BadInput,
    Waiting,
    Unreachable,
    Interrupted,
    /// The status of a person's own shell.
    Shell(u8),
}

impl Exit {
    pub fn code(self) -> u8 {
        match self {
            Self::Success => 0,
            Self::Failed => 1,
            Self::BadInput => 2,
            Self::Waiting => 3,
            Self::Unreachable => 4,
            Self::Interrupted => 130,
            Self::Shell(status) => status,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit.code())
    }
}

impl From<RunStatus> for Exit {
    fn from(status: RunStatus) -> Self {
        match status {
            RunStatus::Succeeded => Self::Success,
            RunStatus::Waiting => Self::Waiting,
            RunStatus::Failed | RunStatus::Cancelled | RunStatus::Running => Self::Failed,
        }
    }
}

impl From<Kind> for Exit {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Input | Kind::Plan | Kind::Settings | Kind::NotFound | Kind::Conflict | Kind::Denied | Kind::Io => {
                Self::BadInput
            }
            Kind::Corrupt => Self::Failed,
            Kind::Unreachable => Self::Unreachable,
            Kind::Interrupted => Self::Interrupted,
            Kind::ClosedPipe => Self::Success,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Input,
    Plan,
    Settings,
    NotFound,
    Conflict,
    Denied,
    Io,
    Corrupt,
    Unreachable,
    Interrupted,
    /// The reader of stdout closed it, which is no failure.
    ClosedPipe,
}

/// How a request failed, when sending it again may work.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Transient {
    /// The request reached no server.
    Unsent,
    /// The server said "not now", or said nothing for too long.
    Unavailable,
    /// The connection ended before the answer did.
    Broken,
}

#[derive(Debug, Serialize)]
pub struct Error {
    pub kind: Kind,
    pub message: String,
    pub hint: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<Located>,
    #[serde(skip)]
    pub transient: Option<Transient>,
}

impl fmt::Display for Located {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}\n{}", baton_proto::text::line(&self.file), self.diagnostic, self.excerpt)
    }
}

/// An error at a position in a file.
#[derive(Debug, Serialize)]
pub struct Located {
    pub file: String,
    #[serde(flatten)]
    pub diagnostic: Diagnostic,
    /// The line, with a mark under the position. It is safe for a terminal.
    #[serde(skip)]
    pub excerpt: String,
}

impl Error {
    pub fn new(kind: Kind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string(), hint: None, problems: Vec::new(), transient: None }
    }

    pub fn input(message: impl fmt::Display) -> Self {
        Self::new(Kind::Input, message)
    }

    pub fn settings(message: impl fmt::Display) -> Self {
        Self::new(Kind::Settings, message)
    }

    pub fn transient(how: Transient, message: impl fmt::Display) -> Self {
        Self { transient: Some(how), ..Self::new(Kind::Unreachable, message) }
    }

    /// Makes a function for `map_err`. `action` follows "cannot".
    pub fn io(action: impl fmt::Display) -> impl FnOnce(io::Error) -> Self {
        move |cause| {
            let kind = if cause.kind() == io::ErrorKind::BrokenPipe { Kind::ClosedPipe } else { Kind::Io };
            Self::new(kind, format!("cannot {action}: {cause}"))
        }
    }

    pub fn was_not_sent(&self) -> bool {
        self.transient == Some(Transient::Unsent)
    }

    pub fn hint(self, hint: impl fmt::Display) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }
}

impl From<BlobError> for Error {
    fn from(error: BlobError) -> Self {
        let kind = match error {
            BlobError::Unreachable(_) => Kind::Unreachable,
            BlobError::Unusable(_) => Kind::Settings,
            BlobError::Io { .. } | BlobError::TooLarge { .. } => Kind::Io,
            BlobError::Missing(_) | BlobError::Corrupt { .. } | BlobError::Mismatch { .. } => Kind::Corrupt,
        };
        Self::new(kind, error)
    }
}

impl From<AnchorError> for Error {
    fn from(error: AnchorError) -> Self {
        let kind = match error {
            AnchorError::Unreachable(_) => Kind::Unreachable,
            AnchorError::Unusable(_) => Kind::Settings,
            AnchorError::Flooded(_) => Kind::Corrupt,
        };
        Self::new(kind, error)
    }
}

impl From<BusError> for Error {
    fn from(error: BusError) -> Self {
        Self::new(if matches!(error, BusError::Unusable(_)) { Kind::Settings } else { Kind::Unreachable }, error)
    }
}

impl From<baton_coordinator::Error> for Error {
    fn from(error: baton_coordinator::Error) -> Self {
        Self::new(if error.is_unreachable() { Kind::Unreachable } else { Kind::Settings }, error)
    }
}

impl From<baton_worker::Error> for Error {
    fn from(error: baton_worker::Error) -> Self {
        let kind = match error {
            baton_worker::Error::Refused(_) => Kind::Denied,
            baton_worker::Error::Machine(_) => Kind::Unreachable,
            _ if error.is_unreachable() => Kind::Unreachable,
            _ => Kind::Settings,
        };
        Self::new(kind, error)
    }
}

impl From<source::Error> for Error {
    fn from(error: source::Error) -> Self {
        let kind = match &error {
            source::Error::Git(git::Error::Io { .. }) => Kind::Io,
            source::Error::Git(git::Error::Corrupt(_)) => Kind::Corrupt,
            source::Error::Git(git::Error::NoGit(_)) | source::Error::Fetch { .. } => Kind::Unreachable,
            _ => Kind::Input,
        };
        Self::new(kind, error)
    }
}
