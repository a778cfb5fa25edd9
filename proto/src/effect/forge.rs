//! The steps of a contract that write to a forge, and their texts.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{CaveatCode, CommitId, Mandate, NodeId, RunId, TreeId, forge};

/// Stands for the approval, which comes after the contract. Only the marker follows it.
const APPROVAL_SLOT: &str = "{{approval}}";
/// GitHub refuses a longer one.
const LONGEST_DESCRIPTION: usize = 140;

/// What the coordinator says of a run, from its log.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    /// Markdown.
    pub text: String,
    pub state: CommitState,
    pub caveats: Vec<CaveatCode>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CommitState {
    /// A check has passed on that very tree, and nothing that judged it has failed.
    Success,
    /// No check has passed on it.
    Pending,
    Failure,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PullRequestWrite {
    pub base: String,
    pub title: String,
    /// It ends in `{{approval}}`, which is filled from the run's log, and the marker.
    pub body: String,
    pub draft: bool,
    /// The open pull request whose title and text are replaced. If absent, a new one is opened.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaces: Option<StandingPullRequest>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct StandingPullRequest {
    pub number: u64,
    pub title: String,
    pub body: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct StatusWrite {
    pub state: CommitState,
    /// Those of the approval itself are added to them.
    pub caveats: Vec<CaveatCode>,
}

/// A push that an earlier run made. It is only re-read.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct EarlierPush {
    pub commit: CommitId,
    /// The tree that was checked.
    pub tree: TreeId,
}

impl CommitState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::Pending => "pending",
            Self::Failure => "failure",
        }
    }
}

impl StatusWrite {
    /// It starts with the run, so that a re-read tells this status from an earlier one.
    pub fn description(&self, run: &RunId) -> String {
        let result = match self.state {
            CommitState::Success => "checked",
            CommitState::Pending => "NOT CHECKED",
            CommitState::Failure => "a check or a review failed",
        };
        let count = match self.caveats.len() {
            0 => return format!("{run}: {result}, with no caveat"),
            1 => format!("{run}: {result}, with 1 CAVEAT"),
            count => format!("{run}: {result}, with {count} CAVEATS"),
        };
        let codes: Vec<_> = self.caveats.iter().map(CaveatCode::to_string).collect();
        Some(format!("{count}: {}", codes.join(", "))).filter(|it| it.len() <= LONGEST_DESCRIPTION).unwrap_or(count)
    }

    pub(super) fn add_approval(&mut self, mandate: &Mandate) {
        self.caveats.extend(&mandate.caveats);
        self.caveats.sort_unstable();
        self.caveats.dedup();
    }
}

/// The whole text of a pull request or a comment. `above` is Markdown that leaves no block open.
pub fn forge_text(above: &str, account: &Account, run: &RunId, node: &NodeId) -> String {
    let text = format!("{above}\n\n{}\n\n{APPROVAL_SLOT}\n\n{}", account.text, forge::marker(run, node));
    text.trim_start().to_owned()
}

/// Whether `text` ends as [`forge_text`] ends it.
pub(crate) fn has_slot_and_marker(text: &str, run: &RunId, node: &NodeId) -> bool {
    text.ends_with(&format!("\n\n{APPROVAL_SLOT}\n\n{}", forge::marker(run, node)))
}

pub(super) fn fill_approval(text: &mut String, mandate: &Mandate) {
    let Some(at) = text.rfind(APPROVAL_SLOT) else { return };
    let mut words = match &mandate.approved_by {
        Some(by) => format!("**Approved** by {} at {}", forge::code(by), mandate.approved_at),
        None => "**No person approved this**".to_owned(),
    };
    words += &format!(", as contract `{}`.", mandate.contract.digest);
    if !mandate.caveats.is_empty() {
        let codes: Vec<_> = mandate.caveats.iter().map(|code| format!("`{code}`")).collect();
        words += &format!(" **Caveats of the approval:** {}.", codes.join(", "));
    }
    text.replace_range(at..at + APPROVAL_SLOT.len(), &words);
}
