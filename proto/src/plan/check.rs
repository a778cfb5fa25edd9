//! A node's check, as the plan describes it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Command, Need, Template};
use crate::{NodeId, RelPath};

/// The check that the platform runs on the result tree.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Verify {
    /// Absent means `from: agent`: the handoff's command serves.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<Command>,
    /// The node's own image is filled in here, unless the plan names another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub network: Vec<String>,
    pub timeout_ms: u64,
    /// Globs of the JUnit reports that the command writes. `outputs/` stands for the check's outputs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub report: Vec<Template>,
    /// The keys `must_fix`, `must_pass`, `may_fail` and `may_drop`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub lists: BTreeMap<ListKey, TestList>,
    /// `must_fix: true`: the command must fail in the baseline.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub must_fix_command: bool,
    /// The paths that hold tests, written as for `writes`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub new_tests: Vec<Template>,
    /// Inputs that only the check gets, keyed by the path below `inputs/`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub needs: BTreeMap<RelPath, CheckInput>,
    /// The agent learns nothing of the command, its output or the tests' names.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hidden: bool,
    /// How often a check that fails is run again on the same tree.
    #[serde(default, skip_serializing_if = "crate::is_zero")]
    pub retries: u32,
    /// Of the outputs and kept paths that the agent left, the check sees only those in `needs`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tree_only: bool,
    /// The node that runs this check on the start tree. It is there if, and only if, [`Self::wants_baseline`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<NodeId>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ListKey {
    MustFix,
    MustPass,
    MayFail,
    MayDrop,
}

impl std::fmt::Display for ListKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum TestList {
    /// Only `*` is special in these.
    Patterns(Vec<Template>),
    /// One file of literal ids, of a node that has no `for_each`.
    Product(Need),
    /// An entry of the plan's `files`, which is one file of literal ids.
    File(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum CheckInput {
    Product(Need),
    /// An entry of the plan's `files`.
    File(String),
    /// A file or folder below the outputs of the work that is checked.
    OwnOutput(RelPath),
    /// The node's kept paths as the work left them. They lie in the workspace, and not below `inputs/`.
    OwnKept,
}

impl CheckInput {
    pub fn is_own(&self) -> bool {
        matches!(self, Self::OwnOutput(_) | Self::OwnKept)
    }
}

impl Verify {
    /// Only the keys that say what runs, and where.
    pub fn plain(&self) -> Self {
        let Self { run, image, network, timeout_ms, .. } = self;
        Self {
            run: run.clone(),
            image: image.clone(),
            network: network.clone(),
            timeout_ms: *timeout_ms,
            ..Self::default()
        }
    }

    pub fn wants_baseline(&self) -> bool {
        !self.report.is_empty() || self.must_fix_command
    }

    /// The products of other nodes that the check needs.
    pub fn needed_products(&self) -> impl Iterator<Item = &Need> {
        let inputs = self.needs.values().filter_map(|input| match input {
            CheckInput::Product(need) => Some(need),
            _ => None,
        });
        let lists = self.lists.values().filter_map(|list| match list {
            TestList::Product(need) => Some(need),
            _ => None,
        });
        inputs.chain(lists)
    }
}
