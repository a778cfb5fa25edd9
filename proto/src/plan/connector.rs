//! The work that goes through a connector, as the plan describes it: fetches, reads and effects.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::Template;
use crate::{HistoryDepth, Intent, RelPath};

/// Seals the run's source on a worker. Its parameters are filled in already.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fetch {
    pub connector: String,
    /// Absent for a connector that has one repository.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repo: Option<String>,
    /// Absent for the repository's `HEAD`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rev: Option<String>,
    /// The part of the revision that is the source, if not all of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder: Option<RelPath>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<HistoryDepth>,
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
    /// For a connector that has several repositories: the one to write to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repo: Option<String>,
    pub action: Action,
    /// A push of the source's own tree is skipped, and the run can still succeed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skip_unchanged: bool,
    /// A push fails unless a node that is done has passed a check on that very tree.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub require_check: bool,
}

impl Effect {
    /// An effect with the gates of version 1.
    pub fn new(connector: String, action: Action) -> Self {
        Self { connector, repo: None, action, skip_unchanged: false, require_check: false }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, tag = "kind", rename_all = "snake_case")]
pub enum Action {
    /// Appends a proposal. The node's `needs` hold the proposer's handoff as `handoff`, and each evidence product that
    /// the proposer needed as `evidence/NAME`. `task` is the proposer's prompt, empty if it has none.
    Append { target: Template, task: Template },
    /// Pushes the tree of the node's `base`.
    Push {
        branch: Template,
        message: Template,
        /// The branch may lose commits, if Baton pushed them all.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        update: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pull_request: Option<Box<PullRequest>>,
    },
    /// Comments on an issue or a pull request, with the input [`QUOTED_INPUT`].
    Comment { issue: Template },
}

/// The name under which an effect needs the product that its pull request or its comment quotes.
pub const QUOTED_INPUT: &str = "quoted";

/// Each value in its templates passes through [`crate::forge::inert`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PullRequest {
    pub title: Template,
    /// The plan's own words, which come first.
    pub text: Template,
    /// The branch to merge into. If absent, the worker finds the one that the source is on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<Template>,
    pub draft: bool,
}

impl Action {
    /// The URN, the branch or the issue's number.
    pub fn target(&self) -> &Template {
        let (Self::Append { target, .. } | Self::Push { branch: target, .. } | Self::Comment { issue: target }) = self;
        target
    }

    pub fn pull_request(&self) -> Option<&PullRequest> {
        if let Self::Push { pull_request, .. } = self { pull_request.as_deref() } else { None }
    }

    pub fn updates(&self) -> bool {
        matches!(self, Self::Push { update: true, .. })
    }

    pub fn needs_forge(&self) -> bool {
        self.pull_request().is_some() || matches!(self, Self::Comment { .. })
    }

    pub(super) fn is_of_first_version(&self) -> bool {
        !self.needs_forge() && !self.updates()
    }

    /// The intents that a contract for it can have, in their order.
    pub fn intents(&self) -> &'static [Intent] {
        match self {
            Self::Append { .. } => &[Intent::Write, Intent::Record],
            Self::Push { pull_request: Some(_), .. } => &[Intent::Write, Intent::PullRequest, Intent::Status],
            Self::Push { pull_request: None, .. } => &[Intent::Write, Intent::Status],
            Self::Comment { .. } => &[Intent::Write],
        }
    }
}
