//! A plan with its defaults resolved, as the first event of a run holds it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Template;
use crate::{Amount, NodeId, Pool, RelPath};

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
    pub nodes: IndexMap<NodeId, Node>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Node {
    pub work: Work,
    /// A task's node has no `for_each`: the task's id holds its item.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub for_each: Option<Arc<ForEach>>,
    /// Keyed by the path below `inputs/`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub needs: BTreeMap<RelPath, Need>,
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
        }
    }
}

impl Node {
    /// A node that does `work` and sets nothing else.
    pub fn new(work: Work) -> Self {
        Self {
            work,
            for_each: None,
            needs: BTreeMap::new(),
            depends_on: Vec::new(),
            base: None,
            setup: None,
            keep: Vec::new(),
            restore: Vec::new(),
            verify: None,
            writes: None,
            locks: Vec::new(),
            retries: None,
            timeout_ms: 60 * 60 * 1000,
            env: BTreeMap::new(),
            image: None,
            user: None,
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
        let needs = self.needs.values().map(|need| &need.from);
        let items = self.for_each.as_deref().and_then(|each| match &each.items {
            Items::Product(need) => Some(&need.from),
            Items::List(_) => None,
        });
        let merged: &[NodeId] = if let Work::Merge(merge) = &self.work { &merge.nodes } else { &[] };
        needs.chain(&self.depends_on).chain(&self.base).chain(&self.restore).chain(items).chain(merged)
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
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ForEach {
    pub items: Items,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_parallel: Option<u32>,
    pub max_failures: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Items {
    List(Vec<String>),
    /// One file, of a node that has no `for_each` itself.
    Product(Need),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Merge {
    /// A node with a `for_each` stands for its instances that are done.
    pub nodes: Vec<NodeId>,
    /// An agent with the role `fix` and a number of rounds, which runs only after a conflict or a failed check.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix: Option<AgentWork>,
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
            Self::Output { path } => write!(f, "outputs/{path}"),
        }
    }
}

/// The check that the platform runs on the result tree.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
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

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AgentWork {
    pub agent: Agent,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
    pub prompt: Template,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub consumes: Vec<crate::handoff::Artifact>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub review: Option<Review>,
    pub fix: Fix,
}

/// An entry of the plan's `agents`, copied into each node that uses it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Agent {
    pub name: String,
    pub program: Program,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, tag = "kind", rename_all = "kebab-case")]
pub enum Program {
    ClaudeCode,
    Codex,
    Command { run: Command },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Explore,
    Implement,
    Verify,
    Fix,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Review {
    pub agent: Agent,
    pub prompt: Template,
}

/// Who may start another round when the gate does not close.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fix {
    Ask,
    Rounds(u32),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Read {
    pub connector: String,
    /// Keyed by evidence id, in the order in which they are made.
    pub calls: IndexMap<String, Call>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Call {
    pub tool: String,
    /// Every string value in here is a template.
    pub args: serde_json::Map<String, serde_json::Value>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Effect {
    pub connector: String,
    pub action: Action,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, tag = "kind", rename_all = "snake_case")]
pub enum Action {
    /// Appends a proposal. The node's `needs` hold the proposer's handoff as `handoff`, and each evidence product that
    /// the proposer needed as `evidence/NAME`. `task` is the proposer's prompt, empty if it has none.
    Append { target: Template, task: Template },
    /// Pushes the tree of the node's `base`.
    Push { branch: Template, message: Template },
}
