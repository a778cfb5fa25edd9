//! A node that starts a run of another plan.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Need, Template};

/// How many runs may be above a child.
pub const MAX_NESTING: usize = 3;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ChildPlan {
    /// The entry of the plan's `files` that holds the child's plan, as its author wrote it.
    pub path: String,
    /// For each path that the child's plan names, as it writes it: the entry of this plan's `files`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub attached: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub params: BTreeMap<String, Template>,
    /// Those of `params` that hold some of an event's texts, and so are data in the child too.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub text_params: BTreeSet<String>,
    /// What the child names as `files.NAME`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, ChildFile>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum ChildFile {
    /// A field of the instance's record.
    Field(String),
    Product(Need),
    /// An entry of the plan's `files`.
    File(String),
}

/// The entry of a plan's `files` that holds what the plan names as `files.NAME`.
pub fn given_file_key(name: &str) -> String {
    format!("files:{name}")
}

impl ChildPlan {
    pub fn needs(&self) -> impl Iterator<Item = &Need> {
        self.files.values().filter_map(|file| if let ChildFile::Product(need) = file { Some(need) } else { None })
    }
}
