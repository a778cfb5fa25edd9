//! One step of a contract: a single write, with its intent and the value that its re-read must give.

use serde_json::json;

use super::{commit::Commit, committed::Committed, format::Arguments};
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
}

impl Push {
    /// The tree that the commit holds.
    pub fn committed_tree(&self) -> TreeId {
        self.committed.as_ref().map_or(self.tree, |committed| committed.tree)
    }
}

impl WriteStep {
    /// Refuses a push that would have to be forced.
    pub fn push(branch: &str, push: Push) -> Result<Self, Failure> {
        let Push { before, parent, .. } = push;
        if let Some(at) = before.filter(|at| *at != parent) {
            let message = format!(
                "branch {branch} is at {at}, not at the source's commit {parent}, and Baton never forces; name a new \
                 branch, or start from this one"
            );
            return Err(Failure::new(Code::Refused, message));
        }
        let id = push.commit.id();
        let arguments = [("ref", json!(format!("refs/heads/{branch}"))), ("old", json!(before)), ("new", json!(id))];
        let arguments = arguments.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        let call = WriteCall { tool: "git push".into(), arguments };
        Ok(Self { operation: Operation::Push(push), call, expected: id.to_string() })
    }

    /// The intent that the log must hold before the call is sent. The log accepts each intent once for a contract.
    pub fn intent(&self) -> Intent {
        match self.operation {
            Operation::Append(_) | Operation::Push(_) => Intent::Write,
            Operation::SaveRecord => Intent::Record,
        }
    }

    /// The change in the target that stops this step, as its approver reads it.
    pub(super) fn stop_condition(&self) -> Option<&'static str> {
        match self.operation {
            Operation::Append(_) => Some("No write if the description is no longer the value before."),
            Operation::Push(_) => Some("No write if the branch has moved."),
            Operation::SaveRecord => None,
        }
    }
}
