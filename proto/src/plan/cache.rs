//! What lets a later run reuse a node's result.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{RelPath, Time};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cache {
    /// The files and folders of the tree that the node sees.
    pub paths: Vec<RelPath>,
    /// How long after its first finish a result may be reused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub for_ms: Option<u64>,
}

impl Cache {
    pub fn has_expired(&self, finished_at: Time, now: Time) -> bool {
        self.for_ms.is_some_and(|most| now.since(finished_at) >= Duration::from_millis(most))
    }
}
