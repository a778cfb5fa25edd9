//! The condition under which a node runs.

use serde::{Deserialize, Serialize};

use crate::{NodeId, RelPath};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum When {
    /// The node, or one of its items, is done with a patch that is not empty.
    Changed(NodeId),
    /// The node, or one of its items, left this file or folder below its outputs.
    Exists { node: NodeId, path: RelPath },
    /// The node or one of its items failed, or a failure skipped it.
    Failed(NodeId),
    /// The node has ended in any way.
    Ended(NodeId),
}

impl When {
    pub fn node(&self) -> &NodeId {
        match self {
            Self::Changed(node) | Self::Exists { node, .. } | Self::Failed(node) | Self::Ended(node) => node,
        }
    }

    /// Whether the condition can hold though `node` is not done.
    pub fn outlasts(&self, node: &NodeId) -> bool {
        matches!(self, Self::Failed(own) | Self::Ended(own) if own == node)
    }
}
