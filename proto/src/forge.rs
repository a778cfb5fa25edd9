//! What Baton knows of forges with no connection to one: its own marks there, and what a worker can be asked.

mod text;

use serde::{Deserialize, Serialize};

use crate::{CommitId, Failure, NodeId, RunId};
pub use text::{code, fenced, inert, prose};

/// The context of the commit status that Baton sets. It is the same in every run, so that it can be required.
pub const STATUS_CONTEXT: &str = "baton/run";

const MARKER_START: &str = "<!-- Baton-Run: ";

/// The last line of a pull request's text or a comment that this node wrote.
pub fn marker(run: &RunId, node: &NodeId) -> String {
    format!("{MARKER_START}{run}/{node} -->")
}

/// Whether a text has the marker of some node as a line of its own. A quotation of it has not.
pub fn is_own_text(text: &str) -> bool {
    text.lines().any(|line| line.starts_with(MARKER_START))
}

/// Takes a number only as a forge writes it, so that one issue has one name.
pub fn issue_number(text: &str) -> Result<u64, Failure> {
    let number = text.parse::<u64>().ok().filter(|number| *number > 0 && number.to_string() == text);
    number.ok_or_else(|| {
        Failure::new(crate::Code::Refused, format!("{} is not an issue's number", crate::text::quoted(text)))
    })
}

pub fn is_own_status(context: &str) -> bool {
    context == STATUS_CONTEXT
}

/// The branch that an effect writes to.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Branch {
    pub connector: String,
    pub repo: Option<String>,
    pub name: String,
}

/// A commit whose push Baton has begun.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pushed {
    pub connector: String,
    pub repo: Option<String>,
    pub branch: String,
    pub commit: CommitId,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChecksQuestion {
    pub connector: String,
    pub repo: String,
    pub branch: String,
    pub commit: CommitId,
}

/// The checks of a commit, without Baton's own status.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChecksReport {
    /// Where the branch is now, unless it is gone.
    pub tip: Option<CommitId>,
    pub have_ended: bool,
    pub failed: Vec<FailedCheck>,
    /// The number of the branch's open pull request.
    pub number: Option<u64>,
    /// The branch has had a pull request, and none is open.
    pub is_closed: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailedCheck {
    pub name: String,
    pub url: Option<String>,
    /// The end of its log, or else all that the forge says of it.
    pub log: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PullRequestQuestion {
    pub connector: String,
    pub repo: String,
    pub number: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PullRequestHead {
    pub is_fork: bool,
    pub is_open: bool,
    pub branch: String,
    pub commit: CommitId,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LabelQuestion {
    pub connector: String,
    pub repo: String,
    pub number: u64,
    pub name: String,
}

/// The entry of an issue's timeline that last added a label.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LabelAdded {
    pub id: u64,
    pub actor: String,
    /// In RFC 3339, as the forge gives it.
    pub at: String,
}

/// None if the label was never added, or has been removed since.
pub type LabelAnswer = Result<Option<LabelAdded>, Failure>;
pub type ChecksAnswer = Result<ChecksReport, Failure>;
pub type PullRequestAnswer = Result<PullRequestHead, Failure>;
