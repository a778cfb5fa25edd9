//! A node's files: putting them into a sandbox, and sealing what its commands left there.

mod archive;
mod capture;
mod change;
mod dot_git;
mod error;
mod kept;
mod outputs;
mod secrets;
mod stage;
mod survey;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use baton_backends::Blobs;
use baton_proto::{File, RelPath, Tree, plan::Writes};
use baton_trees::git::Snapshot;

use self::kept::Roots;

pub use capture::Captured;
pub(crate) use change::write_patch;
pub use error::Error;
pub use secrets::Secrets;
pub use stage::{Content, stage};

/// The most that is read from a stream at a time.
const CHUNK: usize = 256 * 1024;

/// What was put into one sandbox, which is what its files are later compared with.
#[derive(Debug)]
pub struct Workspace {
    blobs: Blobs,
    /// What the patch is taken against, and what the sandbox was given. They differ in a further round.
    start: (Tree, Snapshot),
    staged: (Tree, Snapshot),
    outputs: BTreeMap<RelPath, File>,
    keep: Roots,
    /// The paths in `keep` and the restored ones. New files there are not in the patch.
    outside: Roots,
    writes: Option<Writes>,
    warnings: Vec<String>,
}

impl Workspace {
    /// Lines for the attempt's log.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    fn snapshots(&self) -> [&Snapshot; 2] {
        [&self.staged.1, &self.start.1]
    }

    /// Whether a file at `path` is captured whatever the ignore rules say.
    fn tracks(&self, path: &[u8]) -> bool {
        self.snapshots().iter().any(|snapshot| snapshot.listing.get(path).is_some())
    }

    /// Whether the tree has a file or a folder of its own at `path`.
    fn owns(&self, path: &[u8]) -> bool {
        self.snapshots().iter().any(|snapshot| snapshot.listing.has(path))
    }

    /// Whether `path` is `inputs` or `outputs`, and is Baton's to use.
    fn is_link(&self, path: &[u8]) -> bool {
        matches!(path, b"inputs" | b"outputs") && !self.owns(path)
    }
}
