//! The request to remove old runs and unreferenced blobs, and its report.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::RunId;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Collect {
    /// Runs that ended at least this long ago are removed.
    pub older_than_ms: u64,
    /// Report, and remove nothing.
    #[serde(default)]
    pub dry_run: bool,
}

/// What was removed, or in a dry run would be.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Collected {
    pub dry_run: bool,
    /// Each with all the runs below it.
    pub runs: Vec<RunId>,
    /// Runs that are old enough, and stay all the same.
    pub kept: Vec<Kept>,
    pub blobs: u64,
    pub bytes: u64,
    /// Blobs that nothing references, but that an upload or a running attempt may be about to.
    pub recent_blobs: u64,
    /// The bucket keeps the removed blobs as old versions. A dry run cannot tell.
    pub versioned: bool,
    /// If any run is listed here, no blob was removed.
    pub faults: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = KeptRun)]
pub struct Kept {
    pub run: RunId,
    #[schema(inline)]
    pub reason: Reason,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    BeingRerun,
    NotAnchored,
    /// A run below it has not ended, was set aside too lately, or cannot be read.
    ChildStays,
}
