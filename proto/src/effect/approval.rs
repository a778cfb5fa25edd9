//! Which writes of a connector wait for a person.

use std::collections::BTreeSet;

use serde::Deserialize;

/// The plan's key for a write. A pull request and a status are steps of a push.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WriteKind {
    Append,
    Push,
    Comment,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RequiredApproval(pub BTreeSet<WriteKind>);

impl RequiredApproval {
    pub fn covers(&self, kind: WriteKind) -> bool {
        self.0.contains(&kind)
    }
}

impl From<bool> for RequiredApproval {
    fn from(always: bool) -> Self {
        Self([WriteKind::Append, WriteKind::Push, WriteKind::Comment].into_iter().filter(|_| always).collect())
    }
}
