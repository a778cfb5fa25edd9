//! The parts that outcomes are made of.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Blob, CommitId, Tree, Version, handoff::Handoff};

/// An attempt's one log: its setup, work, check and review, in order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Log {
    pub blob: Blob,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cut: Option<Cut>,
}

impl Default for Log {
    fn default() -> Self {
        Self { blob: Blob::of(b""), cut: None }
    }
}

/// A log that was too long is its first `head` bytes, a line that says so, and its last `tail` bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Cut {
    pub head: u64,
    pub dropped: u64,
    pub tail: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Gate {
    Conflict,
    OutsideWrites,
    NoChange,
    VerifyFailed,
    BadList,
    Unverified,
    ReviewFailed,
    NoHandoff,
    Closed,
}

impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The files from which the work's own change counts: those that `setup` left, or a merge before its fixer ran.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Given {
    pub tree: Tree,
    /// The kept paths as `setup` left them, if the check gets those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept: Option<Blob>,
}

/// How many paths of some kind a change has, and the first of them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SomePaths {
    pub count: u64,
    pub first: Vec<String>,
}

impl SomePaths {
    const NAMED: usize = 10;

    /// `None` if there are no paths.
    pub fn of(paths: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Option<Self> {
        let mut paths = paths.into_iter();
        let first = paths.by_ref().take(Self::NAMED).map(|path| String::from_utf8_lossy(path.as_ref()).into_owned());
        let first: Vec<String> = first.collect();
        (!first.is_empty()).then(|| Self { count: (first.len() + paths.count()) as u64, first })
    }
}

impl fmt::Display for SomePaths {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::text::line(&self.first.join(", ")))?;
        match self.count.saturating_sub(self.first.len() as u64) {
            0 => Ok(()),
            more => write!(f, ", and {more} more"),
        }
    }
}

/// What an agent is told to mend. It quotes the check's output, which version 2 keeps out of the log's lines.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum FixPrompt {
    /// The answer to a task of version 1, which is all that a worker of level 1 is given.
    Inline(String),
    Stored(Blob),
}

impl FixPrompt {
    pub fn text(&self) -> Option<&str> {
        if let Self::Inline(text) = self { Some(text) } else { None }
    }

    pub fn blob(&self) -> Option<Blob> {
        if let Self::Stored(blob) = self { Some(*blob) } else { None }
    }

    pub(crate) fn least_version(&self) -> Version {
        match self {
            Self::Inline(_) => Version::V1,
            Self::Stored(_) => Version::V2,
        }
    }
}

/// One run of an agent's program.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Session {
    pub mission: Blob,
    pub transcript: Blob,
    /// Only a valid handoff is here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handoff: Option<SealedHandoff>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SealedHandoff {
    pub blob: Blob,
    /// What the blob parses to, so that the rules need no blob.
    pub document: Handoff,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum EffectReport {
    /// The gate passed, and this is the contract.
    Proposed(Offer),
    /// A fresh re-read gave the whole expected value, and the continuity record is in place.
    Verified {
        observed: Blob,
        /// Since version 2: the page of the pull request or the comment.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        url: Option<String>,
    },
    /// An intent is spent, and the re-read gave something else, or nothing.
    Unknown {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        observed: Option<Blob>,
        reason: String,
    },
    /// Since version 2: the target said no to this attempt's write, and a re-read did not find it.
    Refused { observed: Blob, reason: String },
    /// Since version 2: the tip of the branch that `update` would replace has the same tree and parent.
    UpToDate {
        tip: CommitId,
        /// The page of the branch's latest pull request.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        url: Option<String>,
    },
}

impl EffectReport {
    /// Whether version 1 can hold it.
    pub(crate) fn is_plain(&self) -> bool {
        match self {
            Self::Proposed(offer) => offer.change.is_none() && offer.is_for_any_worker(),
            Self::Verified { url, .. } => url.is_none(),
            Self::Unknown { .. } => true,
            Self::Refused { .. } | Self::UpToDate { .. } => false,
        }
    }

    pub fn url(&self) -> Option<&String> {
        match self {
            Self::Verified { url, .. } | Self::UpToDate { url, .. } => url.as_ref(),
            Self::Proposed(_) | Self::Unknown { .. } | Self::Refused { .. } => None,
        }
    }
}

/// What the rules need to know of a contract. A person approves the digest of `contract`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Offer {
    pub contract: Blob,
    /// Writes to one target never overlap.
    pub target: String,
    pub requires_approval: bool,
    /// How long after it is logged the contract may still be approved and written.
    pub valid_for_ms: u64,
    /// For a push: the commit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<CommitId>,
    /// For a push of a tree that builds on another node's: the whole patch from the source. The contract does not name it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<Blob>,
    /// For a push whose contract names a committed tree beside the checked one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub committed_tree: Option<crate::TreeId>,
    /// The new files of the checked tree that the commit lacks, as git ignores them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uncommitted: Option<SomePaths>,
    /// The steps on a forge that follow the push, in their order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Intent>,
    /// The push publishes its proof.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub proof: bool,
}

impl Offer {
    /// One for a single write that is not a push.
    pub fn new(contract: Blob, target: String, requires_approval: bool, valid_for_ms: u64) -> Self {
        let (commit, change, committed_tree, uncommitted, steps, proof) = Default::default();
        Self {
            contract,
            target,
            requires_approval,
            valid_for_ms,
            commit,
            change,
            committed_tree,
            uncommitted,
            steps,
            proof,
        }
    }

    /// Whether a worker of level 1 can read its contract.
    pub(crate) fn is_for_any_worker(&self) -> bool {
        self.committed_tree.is_none() && self.steps.is_empty() && !self.proof
    }
}

/// The writes that a contract can allow, once each. Its first step is always `write`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Intent {
    Write,
    Record,
    PullRequest,
    Status,
}
