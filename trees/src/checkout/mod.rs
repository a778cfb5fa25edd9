//! The difference between a commit and its checkout: line ends, encodings, `ident`, LFS, submodules and subfolders.
//!
//! A run works on the checkout. This module leads from a commit to those files, and from changed files back to a commit.

mod commit_tree;
mod error;
pub(crate) mod lfs;
mod stage;
mod submodules;
mod work_tree;

#[cfg(test)]
mod tests;

pub(crate) use commit_tree::{CommitEntry, CommitTree};
pub use error::Error;
pub(crate) use stage::lfs_urls;
pub use stage::{Staged, stage};
pub(crate) use work_tree::{ATTRIBUTES, Filter, WorkTree, import_files, is_named};
