//! What a rerun's submission holds of the runs before it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Blob, NodeId, RunId, TreeId, Unfinished};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rerun {
    pub of: RunId,
    /// These nodes, and all that comes after them, run again whatever has changed.
    pub from: BTreeSet<NodeId>,
    /// The id that each image had at submit. A result from any other is not reused, unless its content is the same.
    pub images: BTreeMap<String, String>,
    /// The digest of each image's layers and configuration at submit, where the worker gave it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub image_contents: BTreeMap<String, crate::Digest>,
    /// The effects whose write an earlier run began, and the `plan` nodes whose child did.
    pub written: BTreeSet<NodeId>,
    /// Those of them whose push is made, and whose later steps a rerun may make.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unfinished: BTreeMap<NodeId, Unfinished>,
    /// A person's words for the agents in `from`, or for all agents that run again if `from` is empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// For each node that a merge of the earlier run blamed: what failed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub blamed: BTreeMap<NodeId, Blob>,
    /// The trees that a person or an agent rejected in the runs before this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rejected: Vec<Rejection>,
    /// The trees on which a node's check failed in the runs before this one, if the plan still has that check.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub failed: BTreeMap<NodeId, BTreeSet<TreeId>>,
    /// The tree that the source had at submit, if that is not the tree that the run uses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source_now: Option<TreeId>,
    /// The latest child of each `plan` node, in the runs before this one.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub children: BTreeMap<NodeId, RunId>,
    /// A child that failed before any write, or that the rerun starts from, fetches its source anew.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub refetch: bool,
}

impl Rerun {
    /// A rerun that forces nothing, and knows nothing of the earlier run.
    pub fn of(of: RunId) -> Self {
        let (from, images, image_contents, written, blamed, rejected, failed, children) = Default::default();
        Self {
            of,
            from,
            images,
            image_contents,
            written,
            unfinished: BTreeMap::new(),
            message: None,
            blamed,
            rejected,
            failed,
            source_now: None,
            children,
            refetch: false,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rejection {
    pub run: RunId,
    pub node: NodeId,
    pub tree: TreeId,
    /// Who rejected it, and their words.
    pub reason: String,
}
