//! Why a source cannot be sealed, or a tree cannot be shown.

use std::path::PathBuf;

use crate::git::{self, Paths};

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
    #[error("{0} was written to while the change was being applied, and is left as it is; apply again for the rest")]
    Edited(String),
    #[error("{0:?} is not a folder")]
    NoTarget(PathBuf),
    #[error("{0:?} is not a revision: name a branch, a tag or a commit")]
    BadRevision(String),
    #[error("{0:?} fits several objects of this repository, or one that is no commit: give more of the commit's id")]
    NotOneCommit(String),
    #[error("cannot fetch {rev:?} from {url:?}: {reason}")]
    Fetch { url: String, rev: String, reason: String },
    #[error(
        "`history` needs a commit, and the source is in no SHA-1 repository that has one; commit, or remove `history`"
    )]
    NoHistory,
    #[error(
        "cannot read the source's history: {0}; a partial clone lacks old files, so clone without `--filter`, or use `source: {{git: URL}}`"
    )]
    History(String),
    #[error("{0:?} is not empty: name a new or empty folder")]
    NotEmpty(PathBuf),
}
