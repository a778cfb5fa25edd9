//! What decides whether a node with `cache` may have the result of another run.

mod images;
mod paths;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use self::{
    images::{ImageIdentity, image_names, mixed_image, stale_image},
    paths::{Folder, MOST_FOLDER_BYTES, narrowed_id, prove},
};
use crate::{Digest, RelPath, Source, Time, Tree, TreeId, to_json};

/// The part of a node's key that its run's log gives. The rest is the tree that it sees, and its images.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CacheKey {
    /// Covers the node, its pool, the parameters that it sees and its inputs.
    pub key: Digest,
    /// The submitter.
    pub by: String,
}

impl CacheKey {
    /// What results are filed under.
    pub fn digest(&self) -> Digest {
        Digest::of(to_json(self).as_bytes())
    }
}

/// A result that a run holds, and that later runs may reuse.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CacheEntry {
    /// The [`CacheKey::digest`] of the attempt that did the work.
    pub key: Digest,
    /// The tree that the node saw.
    pub tree: TreeId,
    /// When the work was done, however often it has been reused since.
    pub finished_at: Time,
}

/// Asks a worker for the part of a key that only it can tell.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CacheQuestion {
    pub source: Source,
    pub start: Tree,
    pub paths: Vec<RelPath>,
    pub images: BTreeSet<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CacheFacts {
    /// The proof of what the start tree has at the paths.
    pub folders: Vec<Folder>,
    pub images: BTreeMap<String, ImageIdentity>,
}
