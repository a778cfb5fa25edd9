//! Whether a node goes on after a dependency that is not done, and whether its `when` holds.

use super::{
    nodes::{Needless, NodeIx, Phase},
    state::RunState,
};
use crate::{
    NodeStatus, Outcome, RelPath,
    plan::{When, Work},
};

fn has_output(outcome: &Outcome, path: &RelPath) -> bool {
    let mut outputs = outcome.workspace().into_iter().flat_map(|workspace| workspace.outputs.keys());
    outputs.any(|output| output == path || output.below(path).is_some())
}

impl RunState {
    pub(super) fn is_allowed_failure(&self, node: NodeIx) -> bool {
        *self.phase(node) == Phase::Failed && self.spec(node).allow_failure
    }

    /// Whether `node` is there for the case that `other` is not done, and so gets what failed attempts sealed too.
    pub(super) fn outlasts(&self, node: NodeIx, other: NodeIx) -> bool {
        self.spec(node).when.as_ref().is_some_and(|when| when.outlasts(self.name(other)))
    }

    /// Nothing builds on, restores, merges or pushes the files of a node that is not done.
    pub(super) fn goes_on_without(&self, node: NodeIx, dependency: NodeIx) -> bool {
        let spec = self.spec(node);
        let name = self.name(dependency);
        (self.is_allowed_failure(dependency) || self.outlasts(node, dependency))
            && !spec.tree_parents().contains(name)
            && !spec.restore.contains(name)
            && !matches!(self.spec(dependency).work, Work::Fetch(_))
    }

    /// Why the node's `when` does not hold. Call it when the node's dependencies have ended.
    pub(super) fn unmet_condition(&self, node: NodeIx) -> Option<Needless> {
        let when = self.spec(node).when.as_ref()?;
        let name = when.node();
        let other = self.find(name)?;
        let mut members = self.members(other).into_iter();
        let (holds, otherwise) = match when {
            When::Changed(_) => (members.any(|member| self.has_changed(member)), "changed nothing".to_owned()),
            When::Exists { path, .. } => {
                let mut sealed = members.filter_map(|member| self.sealed(member));
                (sealed.any(|outcome| has_output(outcome, path)), format!("left no outputs/{path}"))
            }
            When::Failed(_) => (self.has_failure(other), "did not fail".to_owned()),
            When::Ended(_) => return None,
        };
        (!holds).then(|| match self.is_allowed_failure(other) {
            true => Needless::after_failure_of(name),
            false => Needless::because(format!("{name} {otherwise}")),
        })
    }

    /// A child's `result` node may only have checked the change, so a `plan` node's tree counts as its patch does.
    pub(super) fn has_changed(&self, node: NodeIx) -> bool {
        let Some(outcome) = self.sealed(node).filter(|_| *self.phase(node) == Phase::Done) else { return false };
        outcome.patch().is_some_and(|patch| patch.size > 0)
            || (self.child(node).is_some() && outcome.tree().is_some_and(|tree| tree.id != self.source().tree))
    }

    fn has_failure(&self, node: NodeIx) -> bool {
        self.error(node).is_some()
            || self.nodes.needless(node).is_some_and(|needless| needless.follows_failure)
            || self.instance_counts(node).is_some_and(|counts| counts.contains_key(&NodeStatus::Failed))
    }
}
