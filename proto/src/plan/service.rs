//! A server that runs beside each of a node's sandboxes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Command, Template};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Service {
    pub image: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, Template>,
    /// Replaces the image's command.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<Command>,
    /// Runs in the service's container until it succeeds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ready: Option<Command>,
}
