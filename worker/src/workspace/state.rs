//! What a sandbox was given, and which of its paths belong to the tree.

use std::{collections::BTreeMap, sync::Arc};

use baton_backends::Blobs;
use baton_proto::{File, RelPath, Tree, plan::Writes};
use baton_trees::git::{Pack, Snapshot, Trees, history::SandboxRepo};

use super::{SharedFiles, dates::Dates, home::StagedHome, roots::Roots};

/// What was put into one sandbox, which is what its files are later compared with.
#[derive(Debug)]
pub struct Workspace {
    pub(super) blobs: Blobs,
    pub(super) trees: Trees,
    /// The tree that the patch is taken against.
    pub(super) start: (Tree, Snapshot),
    /// The tree that the sandbox was given. In a further round, it differs from `start`.
    pub(super) staged: (Tree, Snapshot),
    /// What git in the sandbox makes of `staged`.
    pub(super) repo: SandboxRepo,
    pub(super) outputs: BTreeMap<RelPath, File>,
    pub(super) keep: Roots,
    /// The paths in `keep` and the restored ones. New files there are not in the patch.
    pub(super) outside: Roots,
    /// The paths in `workdir` that stayed from the image, as the tree ignores them.
    pub(super) from_image: Roots,
    pub(super) dates: Dates,
    /// Held so that the sandbox's layer counts as in use.
    pub(super) _shared: Option<Arc<SharedFiles>>,
    pub(super) writes: Option<Writes>,
    /// Whether `inputs` and `outputs` are links, where the tree lacks those names.
    pub(super) has_links: bool,
    /// Present if a further round is to get what changes in `HOME`.
    pub(super) home: Option<StagedHome>,
    pub(super) warnings: Vec<String>,
}

impl Workspace {
    /// Lines for the attempt's log.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub(super) fn snapshots(&self) -> [&Snapshot; 2] {
        [&self.staged.1, &self.start.1]
    }

    pub(super) fn packs(&self) -> Vec<Arc<Pack>> {
        self.snapshots().iter().flat_map(|snapshot| snapshot.packs.clone()).chain(self.repo.packs.clone()).collect()
    }

    /// Whether a file at `path` is captured whatever the ignore rules say.
    pub(super) fn tracks(&self, path: &[u8]) -> bool {
        self.snapshots().iter().any(|snapshot| snapshot.listing.get(path).is_some())
    }

    /// Whether the tree has a file or a folder of its own at `path`.
    pub(super) fn owns(&self, path: &[u8]) -> bool {
        self.snapshots().iter().any(|snapshot| snapshot.listing.has(path))
    }

    /// Whether `path` is `inputs` or `outputs`, and is Baton's to use.
    pub(super) fn is_link(&self, path: &[u8]) -> bool {
        self.has_links && matches!(path, b"inputs" | b"outputs") && !self.owns(path)
    }
}
