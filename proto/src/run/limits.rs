//! The limits that decide whether an event is legal or a node fails. A replay meets them again, so they are format.

use crate::Version;

pub(super) struct RunLimits {
    /// The plan's nodes and their instances together.
    pub nodes: usize,
    /// This limit and the next two keep a task, and its seal, within one message.
    pub input_files: usize,
    pub input_name_mib: usize,
    /// The trees of a merge, with those that they descend from.
    pub merge_trees: usize,
}

impl RunLimits {
    pub fn of(version: Version) -> Self {
        match version {
            Version::V1 | Version::V2 => {
                Self { nodes: 200_000, input_files: 50_000, input_name_mib: 4, merge_trees: 20_000 }
            }
        }
    }
}
