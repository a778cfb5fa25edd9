//! The work of an agent, as the plan describes it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Command, Template};
use crate::{File, RelPath, records::Records};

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
    /// A round that leaves the tree as the agent was given it has the gate `no_change`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub require_change: bool,
    /// The node fails unless the handoff's verdict is `pass`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub require_verdict: bool,
    /// A change outside `writes` has the gate `outside_writes`, and does not fail the attempt.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fix_strays: bool,
    /// The outputs from which other nodes take their items. A round that leaves one bad has the gate `bad_list`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lists: Vec<ListRule>,
}

/// What a `for_each` asks of an agent's output.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListRule {
    /// Below `outputs/`.
    pub path: RelPath,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub records: Option<Records>,
    #[serde(default, skip_serializing_if = "crate::is_zero")]
    pub min_items: u32,
}

impl AgentWork {
    /// Work with no role, and with the gates of version 1.
    pub fn new(agent: Agent, prompt: Template, fix: Fix) -> Self {
        Self {
            agent,
            role: None,
            prompt,
            consumes: Vec::new(),
            review: None,
            fix,
            require_change: false,
            require_verdict: false,
            fix_strays: false,
            lists: Vec::new(),
        }
    }

    /// The agent, and its reviewer if it has one.
    pub fn agents(&self) -> impl Iterator<Item = &Agent> {
        [&self.agent].into_iter().chain(self.review.as_ref().map(|review| &review.agent))
    }

    pub fn changes_code(&self) -> bool {
        matches!(self.role, Some(Role::Implement | Role::Fix))
    }
}

/// An entry of the plan's `agents`, copied into each node that uses it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Agent {
    pub name: String,
    pub program: Program,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// How many answers of a model one run of the program may have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_turns: Option<u32>,
    /// Further arguments for the program.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub mcp: BTreeMap<String, McpServer>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub home: Option<AgentHome>,
}

impl Agent {
    /// An agent that sets nothing but its program.
    pub fn new(name: &str, program: Program) -> Self {
        let (args, mcp) = Default::default();
        Self { name: name.to_owned(), program, model: None, max_turns: None, args, mcp, home: None }
    }

    /// Whether it sets a key that a task of version 1 cannot hold.
    pub fn is_configured(&self) -> bool {
        let Self { name: _, program: _, model: _, max_turns, args, mcp, home } = self;
        max_turns.is_some() || !args.is_empty() || !mcp.is_empty() || home.is_some()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, untagged)]
pub enum McpServer {
    /// Runs in the sandbox, and speaks on its standard input and output.
    Local {
        command: Command,
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        env: BTreeMap<String, String>,
    },
    Remote {
        url: String,
        /// The name of the variable that holds a bearer token.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        token: Option<String>,
    },
}

/// A folder of the plan's `files`, which is laid over `HOME`. The node holds its files, so its definition covers them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AgentHome {
    /// As the plan writes it.
    pub path: String,
    pub files: BTreeMap<RelPath, File>,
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
