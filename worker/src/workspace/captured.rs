//! The products that a capture sealed.

use std::collections::BTreeMap;

use baton_proto::{Blob, Change, File, RelPath, Tree};

/// What a node left. Every blob named here is in the store.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Captured {
    pub tree: Tree,
    /// The patch from the task's start tree to `tree`, over all rounds.
    pub patch: Blob,
    /// The paths that the patch adds, changes or deletes, in order.
    pub changed: Vec<Vec<u8>>,
    pub size: Change,
    pub outputs: BTreeMap<RelPath, File>,
    pub kept: Option<Blob>,
    /// Lines for the attempt's log, on ignored files.
    pub warnings: Vec<String>,
}
