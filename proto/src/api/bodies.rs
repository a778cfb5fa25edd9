//! The bodies of the HTTP API. The command line prints the same values for `--json`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Approver, Blob, Caveat, CaveatCode, Change, Check, Code, CommitId, Diagnostic, Digest, Failure, Gate, Mandate,
    NodeId, NodeStatus, Offer, Pool, RunId, RunStatus, Source, TestCounts, Time, Tree, TreeId, Usage, WaitReason,
    abilities::Abilities, handoff::Handoff, merge::MergeReport, message::Rest, plan::PlanFile, run::AttemptView,
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Submit {
    /// The plan file's text.
    pub plan: String,
    /// The run's name if the plan has none.
    #[serde(default)]
    pub name: Option<String>,
    #[serde(default)]
    pub params: BTreeMap<String, String>,
    /// Takes the place of the plan's `defaults.image`.
    #[serde(default)]
    pub image: Option<String>,
    /// Required if the plan has a `source`. Upload its pack first.
    #[serde(default)]
    pub source: Option<Source>,
    /// What each `{file: PATH}` of the plan holds, by the path as the plan writes it. Upload the blobs first.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, PlanFile>,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// The same key and submission give the first run again; the same key with another submission is refused.
    #[serde(default)]
    pub idempotency_key: Option<String>,
}

/// Makes a new run from one that has ended.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Resubmit {
    /// These nodes or instances, and all that comes after them, run again even if nothing has changed.
    pub from: Vec<NodeId>,
    /// The text of an edited plan. Without it the first run's plan, params and image stand.
    pub plan: Option<String>,
    /// Only with `plan`, and as for a new run.
    pub params: BTreeMap<String, String>,
    /// Only with `plan`, and as for a new run.
    pub image: Option<String>,
    /// Only with `plan`, and as for a new run.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, PlanFile>,
    /// Without it the first run's source stands. With another tree, only nodes with `cache` can be reused.
    pub source: Option<Source>,
    /// A person's words for the agents in `from`. With no `from`, they are for every agent that runs again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The tree that the source has now, if the caller knows that it has moved on. The run gets `stale_source`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_now: Option<crate::TreeId>,
    /// Children that failed before any write, and those in `from`, fetch their sources anew.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub refetch: bool,
    /// Added to the first run's.
    pub labels: BTreeMap<String, String>,
    pub idempotency_key: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Submitted {
    pub id: RunId,
    /// False if the idempotency key already had a run.
    pub created: bool,
    /// The reads and effects of a version 1 plan that no enrolled worker could do. They refuse a version 2 plan.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Diagnostic>,
}

/// A run without its nodes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RunSummary {
    pub id: RunId,
    pub status: RunStatus,
    pub name: String,
    pub labels: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rerun_of: Option<RunId>,
    /// The run whose `plan` node started this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<RunId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_node: Option<NodeId>,
    /// For a child: the node whose change and tests its parent shows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result_node: Option<NodeId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trigger: Option<crate::trigger::Triggered>,
    pub submitted_at: Time,
    pub ended_at: Option<Time>,
    /// How many nodes have each status.
    pub counts: BTreeMap<NodeStatus, u64>,
    /// Absent until a model is used.
    pub usage: Option<Usage>,
    /// Some result came from a connector or a worker that only pretends.
    pub fixture: bool,
    /// What makes the run weaker than its status looks. Null only in a list, for a run that an earlier release ended.
    #[serde(default)]
    pub caveats: Option<Vec<Caveat>>,
    /// Once the run has ended, if runs are anchored. Only a run's own route and the list give it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub anchor: Option<Anchor>,
    /// Only in a list. Such a run shows as failed, whatever its log once said.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub set_aside: Option<SetAside>,
}

/// An operator has given up a run whose log cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SetAside {
    pub by: String,
    pub at: Time,
    pub fault: String,
}

impl RunSummary {
    /// Whether the run succeeded, and is not known to be free of caveats.
    pub fn is_weak_success(&self) -> bool {
        self.status == RunStatus::Succeeded && self.caveats.as_ref().is_none_or(|caveats| !caveats.is_empty())
    }

    /// The status for a person, in which a success with caveats does not read as a clean one.
    pub fn standing(&self) -> String {
        match &self.caveats {
            _ if self.set_aside.is_some() => format!("{}, set aside", self.status),
            _ if !self.is_weak_success() => self.status.to_string(),
            Some(_) => format!("{} with caveats", self.status),
            None => format!("{}, caveats unknown", self.status),
        }
    }

    /// The code of each caveat, once.
    pub fn caveat_codes(&self) -> BTreeSet<CaveatCode> {
        self.caveats.iter().flatten().map(|caveat| caveat.code).collect()
    }
}

/// The coordinator's word on a run's anchor. Only `baton verify --anchor` proves anything.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum Anchor {
    /// With why the latest try failed, if there was one.
    Pending {
        error: Option<String>,
    },
    Anchored {
        url: String,
        locked_until: Time,
    },
}

/// A run. In a watch, the first value has every node and later ones only those that changed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RunView {
    #[serde(flatten)]
    pub summary: RunSummary,
    /// In the plan's order, then the instances of each `for_each`.
    #[schema(value_type = BTreeMap<String, NodeView>)]
    pub nodes: IndexMap<NodeId, NodeView>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct NodeView {
    pub status: NodeStatus,
    pub attempts: u32,
    /// The digest of the patch, once the node is done.
    pub result_ref: Option<Digest>,
    /// The tree that the node left, once it is done.
    pub tree: Option<TreeId>,
    /// The size of the latest sealed patch. Null if there is none, or if an earlier release sealed it.
    #[serde(default)]
    pub change: Option<Change>,
    /// The tests of the latest check that left a report.
    #[serde(default)]
    pub tests: Option<TestCounts>,
    /// It is a `plan` node, or an item of one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub plan: bool,
    /// It has a `for_each` and no `items`: its list is not read yet, or never was.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unexpanded: bool,
    /// The child that a `plan` node started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<RunId>,
    /// The codes of that child's caveats, as of its latest wait or its end.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub caveat_codes: BTreeSet<CaveatCode>,
    /// Why there was nothing to do, for a node that is skipped with no error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skipped: Option<String>,
    /// It has failed, and has `allow_failure`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub failure_allowed: bool,
    /// For the node that fetches the source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fetch: Option<Box<FetchView>>,
    /// The latest sealed attempt ran a check. The gate of an agent with no role can close without one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub checked: bool,
    /// The node runs another's check before the change, so tests that fail here fail nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub baseline: bool,
    /// The nodes whose patch this one needs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub patches_from: Vec<NodeId>,
    pub gate: Option<Gate>,
    pub fix_prompt: Option<String>,
    /// Where the fix prompt is, if the log does not hold its text. The coordinator fills in `fix_prompt` from it.
    #[serde(skip)]
    pub fix_prompt_blob: Option<Blob>,
    pub waiting: Option<Waiting>,
    /// Why the node is not done. A node that will be tried again shows its last attempt's error.
    pub error: Option<Failure>,
    /// The worker of the latest attempt.
    pub worker: Option<String>,
    /// When the latest attempt started.
    pub started_at: Option<Time>,
    pub ended_at: Option<Time>,
    pub usage: Option<Usage>,
    pub fixture: bool,
    /// For a node with a `for_each`: how many of its instances have each status.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub items: Option<BTreeMap<NodeStatus, u64>>,
    /// The failed and rejected items that this node, or a `for_each` before it, went on without.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<NodeId>,
    /// Those of them that a person rejected.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rejected: Vec<NodeId>,
    /// The run that did the work, if this one reused it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reused_from: Option<RunId>,
    /// The node has `cache`, and its result is reused.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cached: bool,
    /// Who approved the node's write, and what stood behind that name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approver: Option<Box<Approver>>,
    /// The page of the node's pull request or comment, or of its child's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
}

impl NodeView {
    /// Whether this is an item that is left out, as a person rejected its child.
    pub fn is_rejected_item(&self) -> bool {
        self.plan
            && self.status == NodeStatus::Skipped
            && self.error.as_ref().is_some_and(|it| it.code == Code::Rejected)
    }

    /// The words that end "left out, as they".
    pub fn why_left_out(&self) -> &'static str {
        match self.rejected.len() {
            0 => "failed",
            rejected if rejected == self.left_out.len() => "were rejected",
            _ => "failed or were rejected",
        }
    }

    /// Whether it went on without some items, or has none.
    pub fn lacks_items(&self) -> bool {
        let is_short = |items: &BTreeMap<NodeStatus, u64>| items.is_empty() || items.contains_key(&NodeStatus::Failed);
        !self.left_out.is_empty() || self.items.as_ref().is_some_and(is_short)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct FetchView {
    pub connector: String,
    /// Null for a connector that has one repository.
    pub repo: Option<String>,
    /// Null for the repository's `HEAD`.
    pub rev: Option<String>,
    /// Null until the node is done.
    pub commit: Option<CommitId>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Waiting {
    pub reason: WaitReason,
    /// The contract, for `approval` and `unknown`.
    pub digest: Option<Digest>,
    /// The agent's question, or what the re-read found.
    pub message: Option<String>,
    pub since: Time,
    pub expires_at: Option<Time>,
}

/// All about one node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct NodeDetail {
    #[serde(flatten)]
    pub node: NodeView,
    pub why: Why,
    /// Those of the run's caveats that name this node, or its `for_each`.
    #[serde(default)]
    pub caveats: Vec<Caveat>,
    pub role: Option<crate::plan::Role>,
    /// What the latest sealed attempt left, whether or not the node is done, by the names that `baton get` takes.
    pub products: BTreeMap<String, Blob>,
    pub source: Source,
    /// The tree of the latest sealed attempt, whether or not the node is done.
    pub sealed_tree: Option<Tree>,
    pub check: Option<Check>,
    pub handoff: Option<Handoff>,
    pub offer: Option<Offer>,
    pub mandate: Option<Mandate>,
    pub merge: Option<MergeReport>,
    /// Oldest first.
    pub history: Vec<AttemptView>,
}

/// Why a node is where it is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Why {
    /// One sentence that says what `cause` holds.
    pub message: String,
    #[serde(flatten)]
    pub cause: Cause,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "cause", rename_all = "snake_case")]
pub enum Cause {
    /// These dependencies are not done.
    Dependencies {
        nodes: Vec<NodeId>,
    },
    Backoff {
        until: Time,
    },
    Lock {
        lock: String,
        run: RunId,
        node: NodeId,
    },
    /// As many instances as `max_parallel` allows are under way.
    Width {
        max_parallel: u32,
    },
    /// The node's instances have not all ended.
    Items,
    /// The node's child has not ended. It has no `run` until it starts.
    Child {
        run: Option<RunId>,
    },
    /// The run has waited for a person, and that run has no place for it again yet.
    Parent {
        run: RunId,
    },
    /// Running nodes hold what is left of the run's budget.
    Budget,
    NoWorker {
        pool: Pool,
    },
    /// The pool has workers, and none has taken the node yet.
    Queued {
        pool: Pool,
        /// The slots of the workers that may take the node.
        slots: u64,
        /// The pool's workers that will not take the node now.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        excluded: Vec<Exclusion>,
        /// What the node waits for, if no worker may take it now.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        awaited: Option<Awaited>,
    },
    /// No process is carrying the run on.
    Dormant,
    Running {
        worker: String,
    },
    Person {
        reason: WaitReason,
    },
    Ended,
}

/// Workers that will not take a node, for one reason.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Exclusion {
    /// For a person, such as `no secret NPM_TOKEN`.
    pub reason: String,
    pub workers: BTreeSet<String>,
}

impl fmt::Display for Exclusion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", crate::text::some_of(self.workers.iter().cloned()), self.reason)
    }
}

/// What a ready node waits for, when none of its pool's workers may take it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Awaited {
    /// This worker could run the node lately. The wait has no end yet while the worker drains.
    Worker { name: String, until: Option<Time> },
    /// Workers may not have enrolled with the leading coordinator yet.
    Enrolment { until: Time },
    /// A worker could run the node if it were of a later release.
    Upgrade,
    /// The node's write has begun, so it waits without limit for a worker that can re-read it.
    Reread,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Decision {
    /// The answer, or a comment. It is logged.
    #[serde(default)]
    pub message: Option<String>,
    /// The contract's digest, or that of a family's contracts. Required to approve; with a rejection, it must be the waiting one.
    #[serde(default)]
    pub digest: Option<Digest>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ServerInfo {
    pub version: String,
    /// The key that signs checkpoints, as `baton key` prints it.
    pub key: String,
    /// The keys that signed before it, newest first.
    #[serde(default)]
    pub retired_keys: Vec<String>,
    pub workers: Vec<WorkerView>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct WorkerView {
    pub name: String,
    pub version: String,
    pub pools: Vec<Pool>,
    pub slots: u32,
    pub running: u32,
    pub last_contact: Time,
    /// Null for a worker of level 1, which declares nothing.
    #[serde(default)]
    pub abilities: Option<Abilities>,
    #[serde(default)]
    pub resting: Option<Rest>,
    /// The worker is leaving, and takes no more nodes.
    #[serde(default)]
    pub draining: bool,
}

/// The body of every response that is not a success.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub error: String,
}
