//! The summary that a person reads before approving a contract. The terminal, the console and MCP all show this one.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Assessment, ChangedFiles};
use crate::{
    Blob, Caveat, Digest, NodeId, Outcome, TreeId,
    run::{NodeIx, RunState},
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Approval {
    /// The digest of the contract that this sums up.
    pub contract: Digest,
    /// All of the run's caveats so far.
    pub caveats: Vec<Caveat>,
    /// Null unless the contract is a push.
    pub push: Option<PushSummary>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct PushSummary {
    /// The node that left the tree.
    pub from: NodeId,
    pub tree: TreeId,
    pub patch: PushedPatch,
    /// What `patch` changes. Null only if the request asked to leave it out.
    pub change: Option<ChangedFiles>,
    /// A node that is done has passed a check on this very tree.
    pub checked: bool,
    /// What has checked, reviewed or tested the tree or a tree behind it. Failures come first.
    pub checks: Vec<Assessment>,
}

/// The patch that a summary reads, and where `baton get` finds it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct PushedPatch {
    pub blob: Blob,
    pub node: NodeId,
    /// Null only from the command line, if it made the patch itself as `baton diff` does.
    pub product: Option<String>,
    /// False if this is only the last node's patch, and the push holds more. An earlier release made such a contract,
    /// or the whole patch was too large to seal.
    pub from_source: bool,
}

impl RunState {
    /// Absent until the node has a contract. The files are in a blob, so `change` is left for the caller to fill in.
    pub fn approval(&self, node: NodeIx) -> Option<Approval> {
        let offer = self.offer(node)?;
        let push = match self.spec(node).pushes() {
            Some(from) => Some(self.push_summary(node, self.find(from)?, offer.change)?),
            None => None,
        };
        Some(Approval { contract: offer.contract.digest, caveats: self.all_caveats(), push })
    }

    fn push_summary(&self, node: NodeIx, from: NodeIx, whole: Option<Blob>) -> Option<PushSummary> {
        let tree = self.pushed_tree(node)?;
        let patch = match whole {
            Some(blob) => {
                PushedPatch { blob, node: self.name(node).clone(), product: Some("change".into()), from_source: true }
            }
            None => PushedPatch {
                blob: self.sealed(from)?.patch()?,
                node: self.name(from).clone(),
                product: Some("patch".into()),
                from_source: self.start_tree(from) == Some(self.source().tree),
            },
        };
        let checked = self.nodes().any(|node| self.has_passed_on(node, tree));
        let checks = self.assessments(from, tree);
        Some(PushSummary { from: self.name(from).clone(), tree, patch, change: None, checked, checks })
    }

    /// Absent while the node's `base` has left no tree.
    pub(super) fn start_tree(&self, node: NodeIx) -> Option<TreeId> {
        match &self.spec(node).base {
            Some(base) => self.sealed(self.find(base)?).and_then(Outcome::tree).map(|tree| tree.id),
            None => Some(self.source().tree),
        }
    }
}
