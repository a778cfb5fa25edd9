//! How a run names file trees: the source, and each tree that a node left.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Blob, Checkout, CommitId, History, TreeId};

/// The files that a run starts from, sealed at submit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Source {
    pub tree: TreeId,
    /// A git pack with every object of the tree. Absent only for the empty tree.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pack: Option<Blob>,
    /// The commit that the files came from, if they are in a repository.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<CommitId>,
    /// That commit's own tree. It differs from `tree` for a subfolder, submodules, LFS files or uncommitted changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit_tree: Option<TreeId>,
    /// Whether the files had uncommitted changes.
    pub dirty: bool,
    /// Since version 2: the commit's ancestors and their tags, if the plan asks for them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<History>,
    /// What a push or a merge must know of the repository. With it, `pack` also has the parts of `commit_tree` that
    /// they read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkout: Option<Box<Checkout>>,
}

impl Source {
    pub const EMPTY: Self = Self {
        tree: TreeId::EMPTY,
        pack: None,
        commit: None,
        commit_tree: None,
        dirty: false,
        history: None,
        checkout: None,
    };

    pub fn as_tree(&self) -> Tree {
        Tree { id: self.tree, pack: None }
    }

    /// Whether a node finds the same in both, however they were packed.
    pub fn gives_the_same(&self, other: &Self) -> bool {
        self.tree == other.tree && self.history.map(|it| it.id()) == other.history.map(|it| it.id())
    }
}

/// Any tree of a run. The source's pack and this one hold all of it, however long the chain of nodes behind it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Tree {
    pub id: TreeId,
    /// A git pack, not thin, with the objects that the source lacks. Absent when it lacks none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pack: Option<Blob>,
}
