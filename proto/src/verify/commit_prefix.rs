//! A commit as a reader names it: its whole id, or the start of that.

use std::{fmt, str::FromStr};

use crate::CommitId;

/// As many digits as git shows at the least.
const FEWEST_DIGITS: usize = 7;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CommitPrefix(String);

#[derive(Debug, thiserror::Error)]
#[error("a commit's id is {FEWEST_DIGITS} to 40 hex digits")]
pub struct BadCommitPrefix;

impl CommitPrefix {
    pub fn matches(&self, commit: CommitId) -> bool {
        commit.hex().starts_with(&self.0)
    }
}

impl FromStr for CommitPrefix {
    type Err = BadCommitPrefix;

    fn from_str(text: &str) -> Result<Self, BadCommitPrefix> {
        let fits = (FEWEST_DIGITS..=40).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        fits.then(|| Self(text.to_ascii_lowercase())).ok_or(BadCommitPrefix)
    }
}

impl From<CommitId> for CommitPrefix {
    fn from(commit: CommitId) -> Self {
        Self(commit.hex())
    }
}

impl fmt::Display for CommitPrefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
