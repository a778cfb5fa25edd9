//! A plan with its defaults resolved, as the first event of a run holds it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Action, Agent, AgentWork, Cache, ChildPlan, Effect, Fetch, Read, Service, Template, Verify, When};
use crate::{Amount, Blob, File, NodeId, Pool, RelPath, Version, records::Records};

/// The least `memory` that a container can start with.
pub const MIN_MEMORY_BYTES: u64 = 16 << 20;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    pub version: u32,
    pub name: String,
    /// The value of every parameter. Templates stay unfilled until an attempt starts.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub params: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Amount::is_unlimited")]
    pub budget: Amount,
    /// What each `{file: PATH}` held at submit, by the path as the plan writes it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, PlanFile>,
    /// The node whose products a parent's `plan` node takes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<NodeId>,
    pub nodes: IndexMap<NodeId, Node>,
}

impl Plan {
    /// What a worker fetches as the source, before all else. Only the first node can be a fetch.
    pub fn fetch(&self) -> Option<&Fetch> {
        if let Work::Fetch(fetch) = &self.nodes.first()?.1.work { Some(fetch) } else { None }
    }
}

/// A file or a folder beside the plan, which the submitter has sealed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum PlanFile {
    File(File),
    /// Keyed by the path below the folder.
    Folder(BTreeMap<RelPath, File>),
}

impl PlanFile {
    pub fn blobs(&self) -> Vec<Blob> {
        match self {
            Self::File(file) => vec![file.blob],
            Self::Folder(files) => files.values().map(|file| file.blob).collect(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Node {
    pub work: Work,
    /// A task's node has no `for_each`: the task's id holds its item.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub for_each: Option<Arc<ForEach>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub when: Option<When>,
    /// The run can succeed, and the nodes after this one go on, though it fails.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allow_failure: bool,
    /// Keyed by the path below `inputs/`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub needs: BTreeMap<RelPath, Need>,
    /// Entries of the plan's `files`, keyed by the path below `inputs/`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<RelPath, String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<NodeId>,
    /// The node whose tree this one starts from, or pushes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<NodeId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setup: Option<Command>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keep: Vec<RelPath>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub restore: Vec<NodeId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verify: Option<Verify>,
    /// With no list any change is allowed, and with an empty list none is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub writes: Option<Vec<Template>>,
    /// Globs of files that the node's agent may change only if an entry of `writes` names that very file.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub harness: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub locks: Vec<Template>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retries: Option<Retries>,
    /// Bounds `setup` and the work together.
    pub timeout_ms: u64,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, Template>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The absolute path of the workspace in the container.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workdir: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub services: BTreeMap<String, Service>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache: Option<Cache>,
    /// The workspace has no `inputs` and `outputs` links.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub no_links: bool,
    /// `HOME` starts as the image's, and carries over between rounds.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub image_home: bool,
    /// What `setup` left running lives until the work ends.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub setup_lives: bool,
    /// The node fails if its image holds a copy of the project outside the workspace.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub refuse_image_copy: bool,
    /// The workspace may be an overlay on files that sandboxes share, and so a file system of its own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub overlay: bool,
    pub pool: Pool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub millicpus: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    /// Hosts, each `NAME` or `NAME:PORT`, where a name may start with `*.`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub network: Vec<String>,
    /// The budget for all of the node's attempts together.
    #[serde(default, skip_serializing_if = "Amount::is_unlimited")]
    pub budget: Amount,
}

impl Work {
    /// The key that makes a node of this kind.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Run(_) => "run",
            Self::Agent(_) => "agent",
            Self::Read(_) => "read",
            Self::Effect(_) => "effect",
            Self::Merge(_) => "merge",
            Self::Baseline => "baseline",
            Self::Plan(_) => "plan",
            Self::Fetch(_) => "fetch",
        }
    }
}

impl Node {
    /// A node that does `work` and sets nothing else.
    pub fn new(work: Work) -> Self {
        Self {
            work,
            for_each: None,
            when: None,
            allow_failure: false,
            needs: BTreeMap::new(),
            files: BTreeMap::new(),
            depends_on: Vec::new(),
            base: None,
            setup: None,
            keep: Vec::new(),
            restore: Vec::new(),
            verify: None,
            writes: None,
            harness: Vec::new(),
            locks: Vec::new(),
            retries: None,
            timeout_ms: 60 * 60 * 1000,
            env: BTreeMap::new(),
            image: None,
            user: None,
            workdir: None,
            services: BTreeMap::new(),
            cache: None,
            no_links: false,
            image_home: false,
            setup_lives: false,
            refuse_image_copy: false,
            overlay: false,
            pool: Pool::default(),
            millicpus: None,
            memory_bytes: None,
            secrets: Vec::new(),
            network: Vec::new(),
            budget: Amount::default(),
        }
    }

    /// Every node that this one refers to, and so depends on. A node may come more than once.
    pub fn references(&self) -> impl Iterator<Item = &NodeId> {
        let merged: &[NodeId] = if let Work::Merge(merge) = &self.work { &merge.nodes } else { &[] };
        let baseline = self.verify.iter().flat_map(|verify| &verify.baseline);
        let needed = self.needed_products().map(|need| &need.from).chain(baseline);
        let ordered = self.depends_on.iter().chain(self.when.as_ref().map(When::node));
        needed.chain(ordered).chain(&self.base).chain(&self.restore).chain(merged)
    }

    /// Every product of another node that this one, its check or its child gets.
    pub fn needed_products(&self) -> impl Iterator<Item = &Need> {
        let items = self.for_each.as_deref().and_then(|each| match &each.items {
            Items::Product(need) => Some(need),
            Items::List(_) | Items::File(_) | Items::Text(_) => None,
        });
        let checked = self.verify.iter().flat_map(Verify::needed_products);
        self.needs.values().chain(checked).chain(items).chain(self.child().into_iter().flat_map(ChildPlan::needs))
    }

    /// The plan that this node starts a run of.
    pub fn child(&self) -> Option<&ChildPlan> {
        if let Work::Plan(child) = &self.work { Some(child) } else { None }
    }

    /// The nodes whose trees this one starts from or joins.
    pub fn tree_parents(&self) -> &[NodeId] {
        if let Work::Merge(merge) = &self.work { &merge.nodes } else { self.base.as_slice() }
    }

    pub fn effect(&self) -> Option<&Effect> {
        if let Work::Effect(effect) = &self.work { Some(effect) } else { None }
    }

    /// The node whose tree this one pushes.
    pub fn pushes(&self) -> Option<&NodeId> {
        let is_push = self.effect().is_some_and(|effect| matches!(effect.action, Action::Push { .. }));
        self.base.as_ref().filter(|_| is_push)
    }

    /// The nodes whose tree this one works on without pushing it: its `base`, and those whose patch it needs.
    pub fn tested(&self) -> impl Iterator<Item = &NodeId> {
        let patches = self.needs.values().filter(|need| need.select == Product::Patch).map(|need| &need.from);
        self.base.iter().chain(patches).filter(|_| matches!(self.work, Work::Run(_) | Work::Agent(_)))
    }

    /// The lowest version whose tasks can hold this node. A task has no `for_each`, `when` or `allow_failure`.
    pub fn least_version(&self) -> Version {
        let is_new_work = match &self.work {
            Work::Run(_) | Work::Agent(_) | Work::Read(_) => false,
            Work::Effect(effect) => {
                effect.skip_unchanged
                    || effect.require_check
                    || effect.repo.is_some()
                    || !effect.action.is_of_first_version()
            }
            Work::Merge(merge) => merge.max_failures > 0 || merge.member_writes.is_some() || merge.refuse_dropped,
            Work::Baseline | Work::Plan(_) | Work::Fetch(_) => true,
        };
        let is_new_agent = |work: &AgentWork| {
            let has_gates = work.require_change || work.require_verdict || work.fix_strays || !work.lists.is_empty();
            has_gates || work.agents().any(Agent::is_configured)
        };
        let is_new = is_new_work
            || !self.files.is_empty()
            || self.needs.values().any(|need| need.select == Product::Results)
            || !self.harness.is_empty()
            || self.workdir.is_some()
            || !self.services.is_empty()
            || self.cache.is_some()
            || self.no_links
            || self.image_home
            || self.setup_lives
            || self.refuse_image_copy
            || self.overlay
            || self.agent().is_some_and(is_new_agent)
            || self.verify.as_ref().is_some_and(|verify| *verify != verify.plain());
        if is_new { Version::V2 } else { Version::V1 }
    }

    /// Whether the node has an agent, or a child that may have one.
    pub(crate) fn may_run_agent(&self) -> bool {
        self.agent().is_some() || self.child().is_some()
    }

    /// An agent node's work, or the agent that mends a merge.
    pub fn agent(&self) -> Option<&AgentWork> {
        match &self.work {
            Work::Agent(work) => Some(work),
            Work::Merge(merge) => merge.fix.as_ref(),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Work {
    Run(Command),
    Agent(Box<AgentWork>),
    Read(Box<Read>),
    Effect(Box<Effect>),
    Merge(Box<Merge>),
    /// Runs `setup` and another node's check on that node's start tree. It is done however the check ends.
    Baseline,
    /// Starts a run, and ends as that does. No worker gets it.
    Plan(Box<ChildPlan>),
    Fetch(Box<Fetch>),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ForEach {
    pub items: Items,
    /// Present if the items are records.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub records: Option<Records>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_parallel: Option<u32>,
    pub max_failures: u32,
    /// With fewer items the node fails.
    #[serde(default, skip_serializing_if = "crate::is_zero")]
    pub min_items: u32,
    /// The node fails if it has items and none is done, whatever `max_failures` allows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub require_done: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Items {
    List(Vec<String>),
    /// One file, of a node that has no `for_each` itself.
    Product(Need),
    /// An entry of the plan's `files`.
    File(String),
    /// Records that the plan lists, as a JSON array.
    Text(String),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Merge {
    /// A node with a `for_each` stands for its instances that are done.
    pub nodes: Vec<NodeId>,
    /// An agent with the role `fix` and a number of rounds, which runs only after a conflict or a failed check.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix: Option<AgentWork>,
    /// How many members may be left out, because they conflict or break the check.
    #[serde(default, skip_serializing_if = "crate::is_zero")]
    pub max_failures: u32,
    /// The `writes` of the members and of the nodes that they build on, by the name that the plan gives each. The fixer
    /// may change a path that is in conflict, or that one of these allows a tree of the lineage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member_writes: Option<BTreeMap<NodeId, Vec<Template>>>,
    /// A conflict is not resolved if the fixer has dropped both of its sides.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub refuse_dropped: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum Command {
    Script(String),
    Argv(Vec<String>),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Need {
    pub from: NodeId,
    pub select: Product,
}

/// Something that a node seals and another can need.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, tag = "kind", rename_all = "snake_case")]
pub enum Product {
    Patch,
    Handoff,
    Evidence,
    Log,
    /// Of a node with a `for_each`: a line of JSON for each item.
    Results,
    /// A file, or a folder with all below it.
    Output {
        path: RelPath,
    },
}

impl std::fmt::Display for Product {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Patch => f.write_str("patch"),
            Self::Handoff => f.write_str("handoff"),
            Self::Evidence => f.write_str("evidence"),
            Self::Log => f.write_str("log"),
            Self::Results => f.write_str("results"),
            Self::Output { path } => write!(f, "outputs/{path}"),
        }
    }
}

/// Further attempts after the node's own failures.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Retries {
    pub count: u32,
    /// The first wait. It doubles with each failure, up to `max_backoff_ms`.
    pub backoff_ms: u64,
    pub max_backoff_ms: u64,
}

impl Retries {
    /// The wait after the `failures`-th failure.
    pub fn backoff(&self, failures: u32) -> Duration {
        let doubled = self.backoff_ms.saturating_mul(2u64.saturating_pow(failures.saturating_sub(1)));
        Duration::from_millis(doubled.min(self.max_backoff_ms))
    }
}
