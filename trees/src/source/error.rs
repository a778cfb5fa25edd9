//! Why a source cannot be sealed, or a tree cannot be shown.

use std::path::PathBuf;

use crate::git::{self, Paths};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Git(#[from] git::Error),
    #[error("the source {0:?} is not a folder")]
    NotAFolder(PathBuf),
    #[error("these submodules are not checked out: {0}; run `git submodule update --init --recursive`")]
    Submodules(Paths),
    #[error("`.gitmodules` gives no URL for the submodule {0}; add it, or remove the submodule with `git rm`")]
    NoSubmoduleUrl(String),
    #[error(
        "the submodule {path} is at {url:?}, and {why}. Or leave it out with the source's `path`, or submit from a clone"
    )]
    SubmoduleOutside { path: String, url: String, why: String },
    #[error(
        "these files are in Git LFS: {0}. But `.lfsconfig` names another server than the connector's; leave them out with the source's `path`, or submit from a clone"
    )]
    LfsOutside(Paths),
    #[error("the revision has more than {0} submodules, counting those inside others; clone it, and name the folder")]
    TooManySubmodules(usize),
    #[error(
        "cannot fetch these Git LFS files: {0}; install git-lfs if it is missing, or run `git lfs pull` in a clone and use that folder as the source. Git says: {1}"
    )]
    LfsFetch(Paths, String),
    #[error(
        "the revision has no folder {0}; `path` starts at the root of the repository, and does not enter a submodule"
    )]
    NoFolder(String),
    #[error(
        "a run cannot record the folder {0} of its repository; give it a name in UTF-8, with no backslash or control character"
    )]
    FolderName(String),
    #[error("{0:?} has more than 64 KiB of attributes, which a run cannot record; move them into `.gitattributes`")]
    LongAttributes(PathBuf),
    #[error(
        "the plan pushes, and the source has uncommitted changes: {0}; commit, stash or ignore them. If `git status` shows none, run again, or look for `--assume-unchanged` and `--skip-worktree` with `git ls-files -v`"
    )]
    Uncommitted(Paths),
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
