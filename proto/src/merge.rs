//! What a merge is given, and what it reports.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Blob, NodeId, RunId, SomePaths, Tree, records::Fields, text};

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
    /// Since version 2: the fields that fill the node's `writes`, where those bound the merge's fixer.
    #[serde(default, skip_serializing_if = "Fields::is_empty")]
    pub fields: Fields,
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
    /// The paths that the merge changed, and that the fixer put back as the source has them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undone: Option<SomePaths>,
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
    /// Together they fail the check. Empty if the source fails it alone, or if no change is at fault.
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
    /// Under `max_failures`: further sets, each of which fails the check without the sets before it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<Culprits>,
    /// The check also fails without all the changes that are blamed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rest_fails: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Culprits {
    pub culprits: Vec<NodeId>,
    pub findings: Blob,
}

impl Blame {
    /// Each node that is blamed, with what failed.
    pub fn accused(&self) -> impl Iterator<Item = (&NodeId, Option<Blob>)> {
        let others = self.others.iter().flat_map(|set| set.culprits.iter().map(|node| (node, Some(set.findings))));
        self.culprits.iter().map(|node| (node, self.findings)).chain(others)
    }

    /// Whether the format of version 1 can hold this blame.
    pub fn is_plain(&self) -> bool {
        !self.flaky && self.findings.is_none() && self.others.is_empty() && !self.rest_fails
    }
}

impl MergeReport {
    /// Whether the format of version 1 can hold this report.
    pub(crate) fn is_plain(&self) -> bool {
        self.left_out.is_empty()
            && self.dropped.is_empty()
            && self.undone.is_none()
            && self.blame.as_ref().is_none_or(Blame::is_plain)
    }

    /// The nodes to run again: those that conflict, are blamed or were left out.
    pub fn at_fault(&self) -> BTreeSet<&NodeId> {
        let accused = self.blame.iter().flat_map(Blame::accused).map(|(node, _)| node);
        self.conflicts.iter().map(|conflict| &conflict.node).chain(accused).chain(&self.left_out).collect()
    }

    /// The blame, the first conflicts, and what the tree lacks, in words.
    pub fn lines(&self) -> Vec<String> {
        const NAMED: usize = 20;
        let more =
            (self.conflicts.len() > NAMED).then(|| format!("and {} more conflicts", self.conflicts.len() - NAMED));
        let conflicts = self.conflicts.iter().take(NAMED).map(|conflict| format!("conflict: {conflict}"));
        let left_out = (!self.left_out.is_empty()).then(|| format!("left out: {}", named(&self.left_out)));
        let dropped = text::some_of(self.dropped.iter().map(Dropped::to_string));
        let dropped = (!self.dropped.is_empty()).then(|| format!("the fixer dropped {dropped}"));
        let undone = self.undone.as_ref().map(|paths| format!("the fixer undid every merged change to {paths}"));
        let lacks = [left_out, dropped, undone].into_iter().flatten();
        self.blame.iter().map(Blame::to_string).chain(conflicts).chain(more).chain(lacks).collect()
    }
}

/// The command that runs these nodes again. Their agents are told what a merge blamed them for.
pub fn rerun_command<'a>(run: &RunId, nodes: impl IntoIterator<Item = &'a NodeId>) -> String {
    let from: String = nodes.into_iter().map(|node| format!(" --from {}", text::word(node))).collect();
    format!("baton rerun {run}{from}")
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
        let breaks = |culprits: &[NodeId]| match culprits {
            [culprit] => format!("{culprit} breaks the check"),
            _ => format!("{} break the check only together", named(culprits)),
        };
        let finding = if self.flaky {
            "the check is flaky: it both passed and failed on one tree, so no change is blamed; mend the check, or \
             raise `retries` in `verify`"
                .to_owned()
        } else if self.source_fails {
            "the source fails the check alone, before any change".to_owned()
        } else if self.culprits.is_empty() {
            "no change broke the check: it fails only for what fails on the source too, or for what `must_fix`, \
             `must_pass` or `new_tests` asks"
                .to_owned()
        } else if !self.minimal {
            format!("the search met its limit; the check fails with {}", named(&self.culprits))
        } else {
            let others = self.others.iter().map(|set| breaks(&set.culprits));
            let rest = self.rest_fails.then(|| "the other changes fail it too".to_owned());
            [breaks(&self.culprits)].into_iter().chain(others).chain(rest).collect::<Vec<_>>().join("; ")
        };
        write!(f, "blame: {finding}")
    }
}
