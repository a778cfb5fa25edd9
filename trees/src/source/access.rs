//! Whose credentials fetch a source: the user's own, or those of a worker's connector.

use std::{
    env,
    path::{Path, PathBuf},
};

use crate::git::{Git, Repo};

/// A worker's way to repositories. A commit names further places itself, and none is reached unless this allows it.
pub trait ConnectorAccess: Sync {
    /// Git in `repo`, with the network and the connector's credentials.
    fn git(&self, repo: &Repo, verb: &'static str) -> Git;

    /// The connector's own URL for the repository that a submodule names, or why it has none.
    fn submodule_url(&self, named: &str) -> Result<String, String>;

    /// Whether `server` is where Git LFS goes for the repository `url` by default.
    fn is_lfs_server(&self, url: &str, server: &str) -> bool;
}

#[derive(Clone, Copy)]
pub(super) enum Access<'a> {
    User {
        /// Where a URL that is a path starts.
        base: &'a Path,
        /// False for a submodule of a repository on another machine, which must not lead to this machine's files.
        may_be_local: bool,
    },
    Connector {
        connector: &'a dyn ConnectorAccess,
        scratch: &'a Path,
    },
}

impl<'a> Access<'a> {
    pub fn user(base: &'a Path) -> Self {
        Self::User { base: if base.as_os_str().is_empty() { Path::new(".") } else { base }, may_be_local: true }
    }

    /// The folder for scratch repositories.
    pub fn scratch(self) -> PathBuf {
        match self {
            Self::User { .. } => env::temp_dir(),
            Self::Connector { scratch, .. } => scratch.to_owned(),
        }
    }

    /// Git with the network and the credentials, in a scratch repository.
    pub fn git(self, repo: &Repo, verb: &'static str) -> Git {
        match self {
            Self::User { base, may_be_local } => {
                let git = Git::as_user(repo.root(), verb).env("GIT_IMPLICIT_WORK_TREE", "0").within(base);
                if may_be_local { git } else { git.env("GIT_ALLOW_PROTOCOL", "git:http:https:ssh") }
            }
            Self::Connector { connector, .. } => connector.git(repo, verb),
        }
    }
}
