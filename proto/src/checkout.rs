//! How a source's files follow from its commit, beyond what the files themselves say.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::RelPath;

/// Where the source lies in its commit, and the submitter's git settings that decide how a file is stored.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Checkout {
    /// Absent if the source is the whole commit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder: Option<RelPath>,
    /// `core.autocrlf`, unless it is false.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub autocrlf: Option<AutoCrlf>,
    /// Whether `core.eol` is `crlf`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub crlf: bool,
    /// The filters, other than `lfs`, for which the submitter's git runs a program.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub filters: BTreeSet<String>,
    /// The text of `core.attributesFile`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub user_attributes: String,
    /// The text of `.git/info/attributes`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub repository_attributes: String,
    /// The rules of `core.excludesFile`, and then those of `.git/info/exclude`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub excludes: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum AutoCrlf {
    True,
    Input,
}

impl Checkout {
    /// The folder as a path in a git tree, which is empty for the root.
    pub fn prefix(&self) -> &[u8] {
        self.folder.as_ref().map_or(&[], |folder| folder.as_str().as_bytes())
    }

    pub fn has_attributes(&self) -> bool {
        !self.user_attributes.is_empty() || !self.repository_attributes.is_empty()
    }
}
