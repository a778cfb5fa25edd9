//! What the logs of a parent and its child hold of each other.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    Amount, CaveatCode, Change, Digest, Failure, NodeId, Outcome, RunId, RunStatus, Source, Spend, TestCounts, Usage,
    log::Submission,
    plan::{Plan, PlanFile},
};

/// The node that started a run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Parent {
    pub run: RunId,
    pub node: NodeId,
    /// Zero in each measure that a budget above the child bounds. The child asks for more as its agents need it.
    #[serde(default, skip_serializing_if = "Amount::is_unlimited")]
    pub grant: Amount,
    /// The words of the parent's rerun, for a child that reruns nothing and so has no `rerun` to hold them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// All that a parent's log fixes of a child. The rest is what the child's plan resolves to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ChildTerms {
    pub run: RunId,
    pub parent: Parent,
    pub by: String,
    pub labels: BTreeMap<String, String>,
    /// The path of the child's plan, and its text.
    pub path: String,
    pub text: crate::Blob,
    pub params: BTreeMap<String, String>,
    /// See [`crate::plan::ChildPlan::text_params`].
    pub text_params: BTreeSet<String>,
    /// The files that the child's plan names by their paths, and those that it is given.
    pub files: BTreeMap<String, PlanFile>,
    /// The parent's source.
    pub source: Source,
    /// The child of the same node in an earlier run of the parent.
    pub predecessor: Option<RunId>,
    /// The predecessor, or a run that it reruns, began a write.
    pub wrote_before: bool,
    /// The parent's rerun starts from this node or one before it.
    pub is_forced: bool,
    /// See [`crate::log::Rerun::refetch`].
    pub refetch: bool,
    /// A person's words for the child's agents, from the parent's rerun.
    pub message: Option<String>,
    pub trigger: Option<crate::trigger::Triggered>,
}

impl ChildTerms {
    /// The child's submission, as a first run.
    pub fn submission(&self, plan: Plan) -> Submission {
        Submission {
            run: self.run.clone(),
            by: self.by.clone(),
            labels: self.labels.clone(),
            source: if plan.fetch().is_some() { Source::EMPTY } else { self.source.clone() },
            rerun: None,
            parent: Some(self.parent.clone()),
            trigger: self.trigger.clone(),
            plan,
        }
    }
}

/// What a child and the runs below it have been charged.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Charges {
    pub spent: Spend,
    /// Absent until a model is used. A lost attempt adds to `spent` only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

/// What a parent shows of a child.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Overview {
    /// This and `tests` are those of the child's `result` node, or else of the first node that it pushes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<Change>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tests: Option<TestCounts>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub caveats: BTreeSet<CaveatCode>,
    /// The page of its first pull request, or else of its first comment.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
}

/// How a child ended. Its own log gives all of this.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ending {
    pub status: RunStatus,
    /// The size and the root of the child's whole log.
    pub size: u64,
    pub root: Digest,
    /// Why it did not succeed. The code is `rejected` if nothing else went wrong.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    /// What its `result` node sealed. It has no tree if the child fetched its own source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<Box<Outcome>>,
    pub overview: Overview,
    pub charges: Charges,
    /// A hash chain over its grants, which the parent works out from its own log too.
    pub grants: Digest,
    /// It began a write, or a run that it reruns did.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub wrote: bool,
}

impl Ending {
    /// Whether both tell of the same log. Caveats and the words of an error are not format, so they may differ.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let Self { status, size, root, error, result, overview, charges, grants, wrote } = self;
        let Overview { change, tests, url, caveats: _ } = overview;
        (status, size, root, result) == (&other.status, &other.size, &other.root, &other.result)
            && (charges, grants, wrote) == (&other.charges, &other.grants, &other.wrote)
            && (change, tests, url) == (&other.overview.change, &other.overview.tests, &other.overview.url)
            && error.as_ref().map(|error| error.code) == other.error.as_ref().map(|error| error.code)
    }
}
