//! The events of a run, each one line of JSON.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Rerun;
use crate::{
    Amount, Blob, Digest, Failure, Intent, Manifest, NameProof, NodeId, Nonce, Outcome, RunId, RunStatus, Source,
    Spend, Time, UnsupportedVersion, Verb, Version, WaitReason, WorkerKey,
    cache::Folder,
    family::{Charges, Ending, Overview, Parent},
    parse_json,
    plan::Plan,
    records::Item,
    trigger::Triggered,
};

/// The longest line of a log.
pub const LONGEST_LINE: usize = 256 << 20;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Record {
    /// On the first line only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<Version>,
    /// Counts from 0.
    pub seq: u64,
    /// The leaf hash of the line before. The root alone shows that a log was changed; this shows where.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prev: Option<Digest>,
    /// The time by the coordinator's clock, which never goes back within a run.
    pub at: Time,
    pub event: Event,
}

#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error("{}", UnsupportedVersion(*.0))]
    Unsupported(u32),
    #[error("it is not an event: {0}")]
    Malformed(#[from] serde_json::Error),
}

impl Record {
    pub fn parse(line: &[u8]) -> Result<Self, RecordError> {
        parse_json(line).map_err(|error| RecordError::of(error, line))
    }
}

impl RecordError {
    /// Why `line`, which gave `error`, is not a record.
    pub(super) fn of(error: serde_json::Error, line: impl std::io::Read) -> Self {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        match serde_json::from_reader(line) {
            Ok(Versioned { version }) if version > Version::CURRENT.into() => Self::Unsupported(version),
            Err(unread) if unread.is_io() => unread.into(),
            _ => error.into(),
        }
    }
}

/// Only what the rules cannot work out is an event. That a node is ready, skipped or due a retry follows from these.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Event {
    Submitted(Box<Submission>),
    /// A `for_each` has its instances. `from` is the file that lists them, unless the plan does.
    Expanded {
        node: NodeId,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        from: Option<Blob>,
        items: Vec<String>,
        /// Since version 2: one for each item, if the items are records.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        records: Vec<Item>,
    },
    /// Since version 2: the `results` of a `for_each` that has ended are stored, for the nodes that need them.
    Tallied {
        node: NodeId,
        results: Blob,
    },
    /// A `for_each` fails, because its items cannot be used.
    Unexpanded {
        node: NodeId,
        reason: String,
    },
    /// A node is done with the result that it had in an earlier run.
    Reused(Box<Reuse>),
    /// An effect that an earlier run began cannot be reused, and so fails.
    Barred {
        node: NodeId,
    },
    /// Since version 2: the pool of a ready node has workers, and none of them can run it.
    Unrunnable {
        node: NodeId,
        error: Failure,
    },
    Started(Box<Start>),
    /// An attempt that had used its allowance got more.
    Extended {
        node: NodeId,
        attempt: u32,
        used: Spend,
        allowance: Amount,
    },
    /// An attempt may now make that write.
    Intended {
        node: NodeId,
        attempt: u32,
        intent: Intent,
    },
    /// Since version 2: the database has lost the commit in which an attempt spent this intent, so that write may have
    /// begun.
    IntentLost {
        node: NodeId,
        intent: Intent,
    },
    Finished {
        node: NodeId,
        attempt: u32,
        seal: Blob,
        outcome: Box<Outcome>,
    },
    /// The attempt is fenced: no result of it will count.
    Lost {
        node: NodeId,
        attempt: u32,
        reason: String,
    },
    /// A ready node has no budget left to start with.
    Exhausted {
        node: NodeId,
    },
    /// A contract ran out before its write.
    Expired {
        node: NodeId,
    },
    /// Since version 2: a contract with `update` waited for a person, and that run has a newer result for its branch.
    Superseded {
        node: NodeId,
        by: RunId,
    },
    Decided(Box<Ruling>),
    /// Since version 2, as are the six that follow: a `plan` node starts the run that has this submission.
    ChildStarted {
        node: NodeId,
        child: Box<Submission>,
    },
    /// A `plan` node ends with no run, as its child cannot be started or a person has rejected the same work before.
    ChildRefused {
        node: NodeId,
        error: Failure,
    },
    /// The node's child may spend `grant` in all, and has been charged this much so far.
    Granted {
        node: NodeId,
        #[serde(default, skip_serializing_if = "Amount::is_unlimited")]
        grant: Amount,
        charges: Charges,
    },
    /// The same grant, in the child's log.
    Funded {
        grant: Amount,
    },
    /// Nothing in the node's child can go on until a person decides.
    ChildWaits {
        node: NodeId,
        reason: WaitReason,
        overview: Overview,
    },
    ChildResumed {
        node: NodeId,
    },
    ChildEnded {
        node: NodeId,
        ending: Box<Ending>,
    },
    /// Since version 2: the log of the node's child cannot be used, so nobody can tell what the child did.
    ChildLost {
        node: NodeId,
        reason: String,
    },
    Cancelled {
        by: String,
    },
    Ended {
        status: RunStatus,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Submission {
    pub run: RunId,
    pub by: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    pub source: Source,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rerun: Option<Rerun>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<Parent>,
    /// Since version 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trigger: Option<Triggered>,
    pub plan: Plan,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Start {
    pub node: NodeId,
    pub attempt: u32,
    pub worker: String,
    /// The one key whose seal counts for this attempt.
    pub key: WorkerKey,
    pub nonce: Nonce,
    /// The end of the first lease. Renewals are not events.
    pub deadline: Time,
    #[serde(default, skip_serializing_if = "Amount::is_unlimited")]
    pub allowance: Amount,
    pub manifest: Manifest,
}

/// What a person told a waiting node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ruling {
    pub node: NodeId,
    pub verb: Verb,
    pub by: String,
    /// Since version 2: what stood behind `by`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proof: Option<NameProof>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<Digest>,
    /// Since version 2: the digest of all the contracts of a family that the person approved at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub family: Option<Digest>,
}

/// A result from an earlier run, with the proof that that run's log holds it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reuse {
    pub node: NodeId,
    /// The signed note of the run that did the work.
    pub checkpoint: String,
    pub started: Proven,
    pub finished: Proven,
    /// For a node with `cache`: the proof of what this run's start tree has at its paths.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub folders: Vec<Folder>,
}

/// A line of a log, exactly as it is there, and its RFC 6962 inclusion proof.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Proven {
    pub line: String,
    pub proof: Vec<Digest>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_is_not_utf8_is_no_event() {
        let line = |by: &[u8]| [br#"{"seq":1,"at":0,"event":{"cancelled":{"by":""#, by, br#""}}}"#].concat();
        assert_eq!(Record::parse(&line("é".as_bytes())).unwrap().event, Event::Cancelled { by: "é".into() });
        assert!(matches!(Record::parse(&line(b"\xe9")), Err(RecordError::Malformed(_))));
    }
}
