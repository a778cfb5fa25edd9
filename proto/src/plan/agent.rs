//! The work of an agent, as the plan describes it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Command, Template};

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
        }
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
