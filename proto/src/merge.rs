//! What a merge is given, and what it reports.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Blob, NodeId, Tree, text};

/// The trees to merge, with all that they descend from, so that each pair has its true base.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lineage {
    /// Parents come before their children.
    pub trees: Vec<Ancestor>,
    /// Indexes into `trees`, in the order of the plan and of the items. It is empty if no item is done.
    pub heads: Vec<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ancestor {
    pub node: NodeId,
    pub tree: Tree,
    /// Indexes into `trees`: the node's `base`, or what it merged. With none, its parent is the source.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parents: Vec<usize>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct MergeReport {
    /// After a fix round, this holds only the conflicts that are still not resolved.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conflicts: Vec<Conflict>,
    /// The blame for the tree as it was merged, before any fix round.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blame: Option<Blame>,
    /// The members that `max_failures` let the merge go on without.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<NodeId>,
    /// The conflicts that the fixer settled by dropping a change.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dropped: Vec<Dropped>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Dropped {
    pub path: String,
    /// Neither side is left. Otherwise one is left, just as it was.
    pub both: bool,
}

impl fmt::Display for Dropped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sides = if self.both { "both sides" } else { "one side" };
        write!(f, "{sides} of the conflict in {}", text::line(&self.path))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Conflict {
    pub path: String,
    /// The node whose change did not fit.
    pub node: NodeId,
    /// The nodes before it that had changed the path.
    pub against: Vec<NodeId>,
}

/// Which changes make the merged tree fail its check.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Blame {
    /// Together they fail the check. Empty if the source fails it alone.
    pub culprits: Vec<NodeId>,
    pub source_fails: bool,
    /// False if the search met its limit, so that some of `culprits` may be innocent.
    pub minimal: bool,
    /// How many checks the search ran, after the one that failed.
    pub checks: u32,
    /// The check both passed and failed on one tree, so nobody is blamed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub flaky: bool,
    /// What failed with the culprits, as text that their agents may be shown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub findings: Option<Blob>,
}

impl MergeReport {
    /// Whether the format of version 1 can hold this report.
    pub(crate) fn is_plain(&self) -> bool {
        let is_plain = |blame: &Blame| !blame.flaky && blame.findings.is_none();
        self.left_out.is_empty() && self.dropped.is_empty() && self.blame.as_ref().is_none_or(is_plain)
    }

    /// The blame and the first conflicts, in words.
    pub fn lines(&self) -> Vec<String> {
        const NAMED: usize = 20;
        let more =
            (self.conflicts.len() > NAMED).then(|| format!("and {} more conflicts", self.conflicts.len() - NAMED));
        let conflicts = self.conflicts.iter().take(NAMED).map(|conflict| format!("conflict: {conflict}"));
        self.blame.iter().map(Blame::to_string).chain(conflicts).chain(more).collect()
    }
}

fn named(nodes: &[NodeId]) -> String {
    text::some_of(nodes.iter().map(NodeId::to_string))
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let against = if self.against.is_empty() { "the changes before it".to_owned() } else { named(&self.against) };
        write!(f, "in {}, {} against {against}", text::line(&self.path), self.node)
    }
}

impl fmt::Display for Blame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let culprits = named(&self.culprits);
        match self.culprits.len() {
            _ if self.source_fails => write!(f, "blame: the source fails the check alone, before any change"),
            _ if !self.minimal => write!(f, "blame: the search met its limit; the check fails with {culprits}"),
            1 => write!(f, "blame: {culprits} breaks the check"),
            _ => write!(f, "blame: {culprits} break the check only together"),
        }
    }
}
