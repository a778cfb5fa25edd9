//! What an audit holds against a bundle, and the errors that keep it from telling.

use std::fmt;

use baton_backends::BlobError;
use baton_proto::{CommitId, NodeId, RunId, text};
use baton_trees::{clone, git, source};
use serde::Serialize;

use crate::error::{Error, Kind};

#[derive(Debug, Clone, Serialize)]
pub struct Problem {
    pub code: ProblemCode,
    /// Present in an audit of commits, if the problem is about one of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<CommitId>,
    /// Present if the problem is in a run below the bundle's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub child: Option<ChildName>,
    /// Null, as are `attempt` and `line`, if the problem is about a whole run.
    pub node: Option<NodeId>,
    pub attempt: Option<u32>,
    /// The line of the log that seals the attempt, from 1.
    pub line: Option<u64>,
    pub message: String,
}

#[derive(Debug, Clone, Serialize)]
pub struct ChildName {
    pub run: RunId,
    /// The node of its parent that started it.
    pub node: NodeId,
}

impl fmt::Display for ChildName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (run {})", text::line(self.node.as_str()), self.run)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ProblemCode {
    NotIntact,
    UnknownKey,
    BadSignature,
    Withheld,
    Incomplete,
    ChildLost,
    NotSucceeded,
    Commit,
    Pack,
    Patch,
    Change,
    Writes,
    Merge,
    Handoff,
    Exit,
    Evidence,
    Contract,
    Observed,
    Tests,
    NoProof,
    NoCommits,
}

impl Problem {
    pub fn of_bundle(code: ProblemCode, message: impl ToString) -> Self {
        Self { code, commit: None, child: None, node: None, attempt: None, line: None, message: message.to_string() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.code.serialize(&mut *f)?;
        if let Some(commit) = &self.commit {
            write!(f, " at {commit}")?;
        }
        if let Some(child) = &self.child {
            write!(f, " in {child}")?;
        }
        if let (Some(node), Some(attempt), Some(line)) = (&self.node, self.attempt, self.line) {
            write!(f, " (node {}, attempt {attempt}, line {line})", text::line(node.as_str()))?;
        }
        write!(f, ": {}", text::line(&self.message))
    }
}

impl From<clone::Error> for Error {
    fn from(error: clone::Error) -> Self {
        match error {
            clone::Error::Git(error) => source::Error::Git(error).into(),
            clone::Error::Fetch { .. } => Self::new(Kind::Unreachable, error)
                .hint("to audit by the proofs that this clone has fetched before, add --offline"),
            clone::Error::Missing(_) | clone::Error::LongRange(_) => Self::input(error),
        }
    }
}

/// Why one of the audit's checks did not pass.
pub(super) enum Fault {
    /// The bundle is at fault.
    Found(ProblemCode, String),
    /// This machine is, so the audit has no verdict.
    Broken(Error),
}

impl Fault {
    pub(super) fn into_problem(self) -> Result<Problem, Error> {
        match self {
            Self::Found(code, message) => Ok(Problem::of_bundle(code, message)),
            Self::Broken(error) => Err(error),
        }
    }
}

pub(super) type Checked<T = ()> = Result<T, Fault>;

impl ProblemCode {
    pub(super) fn fault(self, message: impl ToString) -> Fault {
        Fault::Found(self, message.to_string())
    }

    pub(super) fn unless(self, holds: bool, message: impl FnOnce() -> String) -> Checked {
        if holds { Ok(()) } else { Err(self.fault(message())) }
    }

    /// Makes a function for `map_err`, for an error in reading `what` from the bundle.
    pub(super) fn reading<E: Into<git::Error>>(self, what: &str) -> impl FnOnce(E) -> Fault {
        move |error| match error.into() {
            error @ (git::Error::Corrupt(_)
            | git::Error::Unsealable(_)
            | git::Error::Git { refused: true, .. }
            | git::Error::Blobs(BlobError::Missing(_) | BlobError::TooLarge { .. })) => {
                self.fault(format!("{what}: {error}"))
            }
            git::Error::Blobs(error) => Fault::Broken(error.into()),
            error => Fault::Broken(source::Error::Git(error).into()),
        }
    }
}
