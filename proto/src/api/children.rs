//! A run's children as rows of a table, with their totals. A row comes from the parent's own view, so no child is read.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::NodeView;
use crate::{CaveatCode, Change, Failure, NodeId, NodeStatus, RunId, TestCounts, Usage, WaitReason};

/// The status of a child's node, but for an item that is skipped as a person rejected it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChildState {
    Pending,
    Ready,
    Running,
    Waiting,
    Done,
    Failed,
    Rejected,
    Skipped,
    Cancelled,
}

impl ChildState {
    fn of(node: &NodeView) -> Self {
        match node.status {
            _ if node.is_rejected_item() => Self::Rejected,
            NodeStatus::Pending => Self::Pending,
            NodeStatus::Ready => Self::Ready,
            NodeStatus::Running => Self::Running,
            NodeStatus::Waiting => Self::Waiting,
            NodeStatus::Done => Self::Done,
            NodeStatus::Failed => Self::Failed,
            NodeStatus::Skipped => Self::Skipped,
            NodeStatus::Cancelled => Self::Cancelled,
        }
    }
}

impl fmt::Display for ChildState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for ChildState {
    /// Its text lists the states that there are.
    type Err = serde_json::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        serde_json::from_value(text.into())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ChildRow {
    /// The parent's node, which is `NODE[KEY]` for an item.
    pub node: NodeId,
    pub state: ChildState,
    /// Null until the child has started.
    pub run: Option<RunId>,
    pub waits_for: Option<WaitReason>,
    pub error: Option<Failure>,
    pub failure_allowed: bool,
    /// Why there was nothing to do.
    pub skipped: Option<String>,
    /// This, `tests` and `caveats` are as of the child's latest wait, or its end.
    pub change: Option<Change>,
    pub tests: Option<TestCounts>,
    pub caveats: BTreeSet<CaveatCode>,
    /// That of the child and the runs below it.
    pub usage: Option<Usage>,
    /// The page of its first pull request, or else of its first comment, as of its latest wait or its end.
    pub url: Option<String>,
}

impl ChildRow {
    /// Absent unless the node stands for one child.
    pub fn of(name: &NodeId, node: &NodeView) -> Option<Self> {
        (node.plan && node.items.is_none() && !node.unexpanded).then(|| Self {
            node: name.clone(),
            state: ChildState::of(node),
            run: node.run.clone(),
            waits_for: node.waiting.as_ref().map(|waiting| waiting.reason),
            error: node.error.clone(),
            failure_allowed: node.failure_allowed,
            skipped: node.skipped.clone(),
            change: node.change.clone(),
            tests: node.tests,
            caveats: node.caveat_codes.clone(),
            usage: node.usage,
            url: node.url.clone(),
        })
    }
}

/// A row must fit every part that is given.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ChildFilter {
    pub state: Option<ChildState>,
    pub caveat: Option<CaveatCode>,
    /// Text that the item's key holds, in any case. A node that is no item has its name as its key.
    pub item: Option<String>,
}

impl ChildFilter {
    pub fn admits(&self, row: &ChildRow) -> bool {
        let key = || row.node.item().unwrap_or(row.node.as_str()).to_lowercase();
        self.state.is_none_or(|state| row.state == state)
            && self.caveat.is_none_or(|code| row.caveats.contains(&code))
            && self.item.as_ref().is_none_or(|text| key().contains(&text.to_lowercase()))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ChildTotals {
    pub count: u64,
    pub states: BTreeMap<ChildState, u64>,
    /// How many children have each caveat.
    pub caveats: BTreeMap<CaveatCode, u64>,
    /// How many of those that are done have some caveat.
    pub done_with_caveats: u64,
    /// How many of those that are done or wait have changed files. Failed and rejected work counts for nothing.
    pub changed: u64,
    /// The sum of those changes.
    pub change: Change,
    /// Null until a child has some.
    pub tests: Option<TestCounts>,
    pub usage: Option<Usage>,
}

impl ChildTotals {
    pub fn add(&mut self, row: &ChildRow) {
        self.count += 1;
        *self.states.entry(row.state).or_default() += 1;
        row.caveats.iter().for_each(|&code| *self.caveats.entry(code).or_default() += 1);
        self.done_with_caveats += u64::from(row.state == ChildState::Done && !row.caveats.is_empty());
        let is_kept = matches!(row.state, ChildState::Done | ChildState::Waiting);
        if let Some(change) = row.change.as_ref().filter(|change| is_kept && change.files > 0) {
            self.changed += 1;
            self.change.files = self.change.files.saturating_add(change.files);
            self.change.added = self.change.added.saturating_add(change.added);
            self.change.removed = self.change.removed.saturating_add(change.removed);
        }
        if let Some(tests) = row.tests {
            self.tests.get_or_insert_default().add(tests);
        }
        if let Some(usage) = &row.usage {
            self.usage.get_or_insert_default().add(usage);
        }
    }
}
