//! The names of the entries in a bundle's tar.

use std::fmt;

use baton_proto::{Digest, RunId};

#[derive(Debug, PartialEq, Eq)]
pub enum EntryName {
    /// Of that child, or else of the bundle's own run.
    Checkpoint(Option<RunId>),
    Log(Option<RunId>),
    Withheld,
    Blob(Digest),
}

impl EntryName {
    pub(super) fn parse(name: &str) -> Option<Self> {
        Some(match name.splitn(3, '/').collect::<Vec<_>>()[..] {
            ["checkpoint"] => Self::Checkpoint(None),
            ["log.jsonl"] => Self::Log(None),
            ["children", run, "checkpoint"] => Self::Checkpoint(Some(run.parse().ok()?)),
            ["children", run, "log.jsonl"] => Self::Log(Some(run.parse().ok()?)),
            ["withheld"] => Self::Withheld,
            ["blobs", "sha256", hex] => Self::Blob(Digest::from_hex(hex).ok()?),
            _ => return None,
        })
    }
}

impl fmt::Display for EntryName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Checkpoint(None) => f.write_str("checkpoint"),
            Self::Log(None) => f.write_str("log.jsonl"),
            Self::Checkpoint(Some(run)) => write!(f, "children/{run}/checkpoint"),
            Self::Log(Some(run)) => write!(f, "children/{run}/log.jsonl"),
            Self::Withheld => f.write_str("withheld"),
            Self::Blob(digest) => write!(f, "blobs/sha256/{}", digest.hex()),
        }
    }
}
