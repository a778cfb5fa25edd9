//! What an attempt is given.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Blob, CaveatCode, Digest, FixPrompt, Given, Intent, NodeId, RelPath, RunId, Source, Time, Tree, TreeId, Version,
    cache::CacheKey,
    merge::{Blame, Conflict, Lineage},
    plan::{ListKey, Node, Values},
    records::Item,
};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AttemptId {
    pub run: RunId,
    pub node: NodeId,
    /// Counts from 1.
    pub number: u32,
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}#{}", self.run, self.node, self.number)
    }
}

/// All that a worker needs for one attempt.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Task {
    /// The version whose rules fill the templates, and in whose format the outcome is sealed. A worker of level 1
    /// refuses a task that has this field.
    #[serde(default = "Version::first", skip_serializing_if = "Version::is_first")]
    pub version: Version,
    pub id: AttemptId,
    pub node: Node,
    pub params: BTreeMap<String, String>,
    pub source: Source,
    pub manifest: Manifest,
}

impl Task {
    pub fn values(&self) -> Values<'_> {
        let fields = self.manifest.item.as_ref().map(|item| &item.fields);
        Values { version: self.version, run: &self.id.run, params: &self.params, item: self.id.node.item(), fields }
    }
}

/// What the run's state binds an attempt to. Only one manifest is legal for each start, with its lists either
/// in full or as their digest.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    /// The SHA-256 of the log's first line, which holds the plan and the source.
    pub plan: Digest,
    /// A digest of what the plan says of this node, which is the same in a rerun if that has not changed.
    pub definition: Digest,
    /// The tree that the patch is taken against.
    pub start: Tree,
    /// Keyed by the path below `inputs/`, one entry for each file.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub inputs: BTreeMap<RelPath, File>,
    /// The kept paths of the nodes in `restore`, in that order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub restore: Vec<Blob>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    /// Filled, sorted and without repeats.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub locks: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub merge: Option<Box<Lineage>>,
    /// Every failed item that a `for_each` before this node tolerated.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<NodeId>,
    /// Absent for the node's first piece of work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<Box<Step>>,
    /// What only the check gets. Absent if it gets nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<Box<CheckBindings>>,
    /// What a rerun tells the node's agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub feedback: Option<Box<Feedback>>,
    /// Since version 2: names the [`crate::ManifestLists`], which the manifest then lacks. No blob holds them, since
    /// the rules work them out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lists: Option<Blob>,
    /// Present if other runs may reuse the result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache: Option<Box<CacheKey>>,
    /// Since version 2: what an instance gets of its record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item: Option<Box<Item>>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CheckBindings {
    /// Keyed by the path below `inputs/`, one entry for each file.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub inputs: BTreeMap<RelPath, File>,
    /// The lists of tests that are files.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub lists: BTreeMap<ListKey, Blob>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Baseline>,
    /// For a merge with a fixer: the findings of each member that added tests under the same check. After a fix round,
    /// those must still run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<Blob>,
}

/// How the check ended on the start tree.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Baseline {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit: Option<i32>,
    /// A [`crate::report::TestResults`]. Absent if no report could be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub results: Option<Blob>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Feedback {
    /// A person's words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// What failed when a merge blamed the node's earlier change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blame: Option<Blob>,
}

impl Manifest {
    /// Starts from a tree, and binds nothing else.
    pub fn new(plan: Digest, start: Tree) -> Self {
        let (inputs, restore, secrets, locks, left_out) = Default::default();
        Self {
            plan,
            definition: plan,
            start,
            inputs,
            restore,
            secrets,
            locks,
            merge: None,
            left_out,
            step: None,
            check: None,
            feedback: None,
            lists: None,
            cache: None,
            item: None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub blob: Blob,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub executable: bool,
}

/// Work that follows an earlier attempt of the same node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "a manifest holds its step in a box")]
pub enum Step {
    /// An agent goes on after a gate that did not close, or after an answer.
    Round(Round),
    /// Re-check the value before, take the intent, write once, re-read.
    Write(Mandate),
    /// The write's intent is spent: re-read, and never write to the target.
    Settle(Mandate),
    /// Since version 2: draft a contract for the steps that an earlier run left.
    Finish(Unfinished),
}

/// A push that an earlier run began, with the later steps that no run has made or may have made.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Unfinished {
    /// The contract whose push it is.
    pub contract: Blob,
    pub steps: Vec<Intent>,
}

/// A further round starts from what the last one left, and does not run `setup` again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Round {
    pub tree: Tree,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub outputs: BTreeMap<RelPath, File>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept: Option<Blob>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handoff: Option<Blob>,
    /// The fix prompt of the latest gate that did not close.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix_prompt: Option<FixPrompt>,
    /// The merge's conflicts that are still not resolved.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conflicts: Vec<Conflict>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blame: Option<Blame>,
    /// All that people have told this node, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<Note>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub given: Option<Given>,
    /// The trees that the reviewer has rejected. No later verdict on one of them counts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rejected: Vec<TreeId>,
    /// Each verdict `fail` that the reviewer has given, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub objections: Vec<Objection>,
    /// What the earlier rounds changed in `HOME`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub home: Option<Blob>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Objection {
    pub tree: TreeId,
    /// The reviewer's handoff.
    pub handoff: Blob,
}

impl Round {
    pub(crate) fn least_version(&self) -> Version {
        let recalls_reviews = !self.rejected.is_empty() || !self.objections.is_empty();
        let has_new_blame = self.blame.as_ref().is_some_and(|blame| !blame.is_plain());
        if self.given.is_some() || self.home.is_some() || recalls_reviews || has_new_blame {
            return Version::V2;
        }
        self.fix_prompt.as_ref().map_or(Version::V1, FixPrompt::least_version)
    }
}

/// An answer to `question`, or a comment given with `baton fix`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Note {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub question: Option<String>,
    pub text: String,
}

/// An approved contract.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Mandate {
    pub contract: Blob,
    /// Absent where the operator set `require_approval = false`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approved_by: Option<String>,
    pub approved_at: Time,
    /// The log's size and root, up to and with the event that approved it.
    pub log_size: u64,
    pub log_root: Digest,
    /// Whether an earlier attempt spent the continuity record's intent.
    pub record_intended: bool,
    /// Since version 2: the steps on a forge whose intents earlier attempts spent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub intended: Vec<Intent>,
    /// Since version 2, and only for a write to a forge, which shows them: the caveats of the approval itself.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub caveats: Vec<CaveatCode>,
}
