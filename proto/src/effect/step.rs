//! One step of a contract: a single write, with its intent and the value that its re-read must give.

use serde_json::json;

use super::{
    commit::Commit,
    committed::Committed,
    forge::{EarlierPush, PullRequestWrite, StatusWrite},
    format::Arguments,
};
use crate::{Code, CommitId, Failure, Intent, NodeId, TreeId};

#[derive(Debug, Clone, PartialEq)]
pub struct WriteStep {
    pub operation: Operation,
    pub call: WriteCall,
    /// What a re-read must give. It may end in the record's open slots.
    pub expected: String,
}

/// The call that makes a write. It is exact, except that an argument may end in the record's open slots.
#[derive(Debug, Clone, PartialEq)]
pub struct WriteCall {
    pub tool: String,
    pub arguments: Arguments,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Operation {
    Append(Append),
    /// Saves the continuity record as a document of its own.
    SaveRecord,
    Push(Push),
    EarlierPush(EarlierPush),
    PullRequest(PullRequestWrite),
    Status(StatusWrite),
    /// The step's expected value is the comment's text.
    Comment {
        issue: u64,
    },
}

/// Adds a note to the end of a description.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Append {
    /// The whole description when the contract was made.
    pub before: String,
    pub note: String,
    /// The call sends `before` too, as the write would otherwise hide it.
    pub repeats_before: bool,
}

/// Whether `text` is the `expected` result of an append to `before`. A catalogue trims what it returns, so space that
/// ended the stored value shows only once text follows it.
pub fn shows_append(text: &str, before: &str, expected: &str) -> bool {
    let added = expected.strip_prefix(before);
    let between = text.strip_prefix(before).zip(added).and_then(|(rest, added)| rest.strip_suffix(added));
    between.is_some_and(|between| between.trim().is_empty())
}

/// Moves a branch to one new commit.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Push {
    /// Where the branch was when the contract was made, if it existed.
    pub before: Option<CommitId>,
    /// The node that left `tree`.
    pub from: NodeId,
    /// The tree that was checked.
    pub tree: TreeId,
    /// Absent if the source is its commit's very tree, and a clone of the new commit has exactly `tree`.
    pub committed: Option<Committed>,
    pub parent: CommitId,
    pub commit: Commit,
    /// With `update`: Baton's own earlier commits that the branch loses, from `before` downwards.
    pub drops: Option<Vec<CommitId>>,
    /// The proof is pushed with the branch, or neither is.
    pub proof: bool,
    /// The open pull request that the commit joins, if the contract has none of its own.
    pub onto: Option<u64>,
}

impl Push {
    /// The tree that the commit holds.
    pub fn committed_tree(&self) -> TreeId {
        self.committed.as_ref().map_or(self.tree, |committed| committed.tree)
    }
}

impl WriteStep {
    /// Refuses a push that would drop commits without naming them.
    pub fn push(branch: &str, push: Push) -> Result<Self, Failure> {
        let Push { before, parent, .. } = push;
        if let Some(at) = before.filter(|at| *at != parent && push.drops.is_none()) {
            let message = format!(
                "branch {branch} is at {at}, not at the source's commit {parent}, and Baton never forces; name a new \
                 branch, start from this one, or set `update: true` to replace Baton's own commits"
            );
            return Err(Failure::new(Code::Refused, message));
        }
        let id = push.commit.id();
        let arguments = [("ref", json!(format!("refs/heads/{branch}"))), ("old", json!(before)), ("new", json!(id))];
        let arguments = arguments.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        let call = WriteCall { tool: "git push".into(), arguments };
        Ok(Self { operation: Operation::Push(push), call, expected: id.to_string() })
    }

    pub fn earlier_push(push: EarlierPush) -> Self {
        let expected = push.commit.to_string();
        Self::on_forge(Operation::EarlierPush(push), "none", expected)
    }

    pub fn pull_request(write: PullRequestWrite) -> Self {
        let tool = if write.replaces.is_some() { "edit pull request" } else { "open pull request" };
        Self::on_forge(Operation::PullRequest(write), tool, String::new())
    }

    pub fn status(write: StatusWrite) -> Self {
        Self::on_forge(Operation::Status(write), "set commit status", String::new())
    }

    pub fn comment(issue: u64, text: String) -> Self {
        Self::on_forge(Operation::Comment { issue }, "comment", text)
    }

    /// Such a call follows from its operation, so it has no arguments of its own.
    fn on_forge(operation: Operation, tool: &str, expected: String) -> Self {
        Self { operation, call: WriteCall { tool: tool.into(), arguments: Arguments::new() }, expected }
    }

    /// The commit that this step pushes, or that an earlier run did.
    pub fn commit(&self) -> Option<CommitId> {
        match &self.operation {
            Operation::Push(push) => Some(push.commit.id()),
            Operation::EarlierPush(push) => Some(push.commit),
            _ => None,
        }
    }

    /// The intent that the log must hold before the call is sent. The log accepts each intent once for a contract.
    pub fn intent(&self) -> Intent {
        match self.operation {
            Operation::Append(_) | Operation::Push(_) | Operation::EarlierPush(_) | Operation::Comment { .. } => {
                Intent::Write
            }
            Operation::PullRequest(_) => Intent::PullRequest,
            Operation::Status(_) => Intent::Status,
            Operation::SaveRecord => Intent::Record,
        }
    }

    /// The change in the target that stops this step, as its approver reads it.
    pub(super) fn stop_condition(&self) -> Option<&'static str> {
        match self.operation {
            Operation::Append(_) => Some("No write if the description is no longer the value before."),
            Operation::Push(Push { onto: Some(_), .. }) => {
                Some("No write if the branch has moved, or its pull request is closed.")
            }
            Operation::Push(_) | Operation::EarlierPush(_) => Some("No write if the branch has moved."),
            Operation::PullRequest(_) => {
                Some("No write if a pull request of the branch has been opened, closed or edited.")
            }
            Operation::SaveRecord | Operation::Status(_) | Operation::Comment { .. } => None,
        }
    }
}
