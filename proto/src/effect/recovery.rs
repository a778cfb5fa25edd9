//! What `baton recover` asks, and what it finds of a run in a target.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::record::{ContinuityRecord, RecordPlace};
use crate::{CommitId, RunId, TreeId};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RecoveryRequest {
    pub run: RunId,
    pub connector: String,
    /// The repository, for a connector that has several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repo: Option<String>,
    /// A URN or a branch.
    pub target: String,
}

/// What a target itself holds of a run. Anyone who can write there could have written it; a bundle is the proof.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Recovery {
    pub run: RunId,
    pub connector: String,
    /// The repository, for a connector that has several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repo: Option<String>,
    pub target: String,
    pub fixture: bool,
    /// The records found in a catalogue.
    pub records: Vec<RecoveredRecord>,
    /// The commits found on a branch.
    pub commits: Vec<RecoveredCommit>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = Recovered)]
pub struct RecoveredRecord {
    pub place: RecordPlace,
    /// The URN that holds the record.
    pub location: String,
    /// The note. Null if it no longer has the digest that the record gives.
    pub text: Option<String>,
    /// Whether the target still holds the note as it was written.
    pub in_target: bool,
    pub record: ContinuityRecord,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RecoveredCommit {
    pub commit: CommitId,
    pub tree: TreeId,
    pub message: String,
}
