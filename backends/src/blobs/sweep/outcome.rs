//! Whether a sweep removes blobs, and what became of each.

use baton_proto::Blob;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SweepMode {
    Remove,
    /// Only counts what would be removed.
    DryRun,
}

/// What a sweep did, or would do.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Swept {
    pub blobs: u64,
    pub bytes: u64,
    /// How many blobs were used too recently to be removed.
    pub spared: u64,
    /// The bucket keeps what was removed as old versions.
    pub versioned: bool,
}

impl Swept {
    pub(super) fn count(&mut self, blob: Blob, removal: Removal) {
        match removal {
            Removal::Removed { versioned } => {
                self.blobs += 1;
                self.bytes += blob.size;
                self.versioned |= versioned;
            }
            Removal::Spared => self.spared += 1,
            Removal::Absent => {}
        }
    }
}

pub(super) enum Removal {
    Removed { versioned: bool },
    Spared,
    Absent,
}
