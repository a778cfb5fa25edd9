//! The work that goes through a connector, as the plan describes it: fetches, reads and effects.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::Template;
use crate::{HistoryDepth, RelPath};

/// Seals the run's source on a worker. Its parameters are filled in already.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fetch {
    pub connector: String,
    /// Absent for a connector that has one repository.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repo: Option<String>,
    /// Absent for the repository's `HEAD`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rev: Option<String>,
    /// The part of the revision that is the source, if not all of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder: Option<RelPath>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<HistoryDepth>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Read {
    pub connector: String,
    /// Keyed by evidence id, in the order in which they are made.
    pub calls: IndexMap<String, Call>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Call {
    pub tool: String,
    /// Every string value in here is a template.
    pub args: serde_json::Map<String, serde_json::Value>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Effect {
    pub connector: String,
    /// For a connector that has several repositories: the one to write to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repo: Option<String>,
    pub action: Action,
    /// A push of the source's own tree is skipped, and the run can still succeed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skip_unchanged: bool,
    /// A push fails unless a node that is done has passed a check on that very tree.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub require_check: bool,
}

impl Effect {
    /// An effect with the gates of version 1.
    pub fn new(connector: String, action: Action) -> Self {
        Self { connector, repo: None, action, skip_unchanged: false, require_check: false }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, tag = "kind", rename_all = "snake_case")]
pub enum Action {
    /// Appends a proposal. The node's `needs` hold the proposer's handoff as `handoff`, and each evidence product that
    /// the proposer needed as `evidence/NAME`. `task` is the proposer's prompt, empty if it has none.
    Append { target: Template, task: Template },
    /// Pushes the tree of the node's `base`.
    Push { branch: Template, message: Template },
}
