//! What lets a later run reuse a node's result.

use serde::{Deserialize, Serialize};

use crate::RelPath;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cache {
    /// The files and folders of the tree that the node sees.
    pub paths: Vec<RelPath>,
    /// How long after its first finish a result may be reused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub for_ms: Option<u64>,
}
