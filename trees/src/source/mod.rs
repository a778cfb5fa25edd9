//! Trees on the user's machine: sealing a run's source, and reading back what a node left.
//!
//! Packs are local files here, because the command line moves them over HTTP.

mod fetch;
mod folder;
mod repository;
mod view;
mod walk;

#[cfg(test)]
mod tests;

use std::path::PathBuf;

use baton_proto::Source;
pub use fetch::seal_revision;
pub use folder::seal_folder;
pub use view::{Packs, checkout, diff, differences};

use crate::git::{self, Listing, Paths};

/// The names that a workspace gives to a node's inputs and outputs, unless the tree has them.
pub const RESERVED: [(&str, &str); 2] = [("inputs", "BATON_INPUTS"), ("outputs", "BATON_OUTPUTS")];

/// The start of the small file that stands for a Git LFS file, and the most that it may weigh.
const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/v1";
const LARGEST_LFS_POINTER: u64 = 1024;

#[derive(Debug)]
pub struct Sealed {
    /// The pack file was written if and only if `source.pack` is present.
    pub source: Source,
    /// Each is one line, safe for a terminal.
    pub warnings: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Git(#[from] git::Error),
    #[error("the source {0:?} is not a folder")]
    NotAFolder(PathBuf),
    #[error(
        "these submodules are not checked out: {0}; run `git submodule update --init --recursive` in a clone and use that folder as the source"
    )]
    Submodules(Paths),
    #[error(
        "these Git LFS files have no content here: {0}; run `git lfs pull` in a clone and use that folder as the source"
    )]
    Lfs(Paths),
    #[error(
        "a sparse checkout leaves out these tracked files: {0}; run `git sparse-checkout disable`, or use `source: {{git: PATH}}`"
    )]
    Sparse(Paths),
    #[error("{0} changed while the source was being sealed; try again once nothing writes to it, or ignore it")]
    Changed(String),
    #[error("{0:?} is not a revision: name a branch, a tag or a commit")]
    BadRevision(String),
    #[error("cannot fetch {rev:?} from {url:?}: {reason}")]
    Fetch { url: String, rev: String, reason: String },
    #[error("{0:?} is not empty: name a new or empty folder")]
    NotEmpty(PathBuf),
}

/// Warns of each name that `listing` takes from the workspace.
pub fn shadowed(listing: &Listing) -> impl Iterator<Item = String> {
    RESERVED.into_iter().filter(|(name, _)| listing.has(name.as_bytes())).map(|(name, variable)| {
        format!("the tree has its own `{name}`, which is part of the patch; the node's {name} are only at ${variable}")
    })
}
