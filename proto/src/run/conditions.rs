//! Whether a node goes on after a dependency that is not done, and whether its `when` holds.

use super::{
    nodes::{NodeIx, Phase},
    state::RunState,
};
use crate::{
    Code, NodeStatus, Outcome, RelPath,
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
    pub(super) fn unmet_condition(&self, node: NodeIx) -> Option<String> {
        let when = self.spec(node).when.as_ref()?;
        let name = when.node();
        let other = self.find(name)?;
        let members = self.members(other).into_iter();
        let (holds, otherwise) = match when {
            When::Changed(_) => {
                let mut done = members.filter(|&member| *self.phase(member) == Phase::Done);
                let has_patch = |member| self.sealed(member).and_then(Outcome::patch).is_some_and(|it| it.size > 0);
                (done.any(has_patch), "changed nothing".to_owned())
            }
            When::Exists { path, .. } => {
                let mut sealed = members.filter_map(|member| self.sealed(member));
                (sealed.any(|outcome| has_output(outcome, path)), format!("left no outputs/{path}"))
            }
            When::Failed(_) => (self.has_failure(other), "did not fail".to_owned()),
            When::Ended(_) => return None,
        };
        let otherwise = if *self.phase(other) == Phase::Failed { "failed, which is allowed" } else { &otherwise };
        (!holds).then(|| format!("{name} {otherwise}"))
    }

    fn has_failure(&self, node: NodeIx) -> bool {
        self.error(node).is_some_and(|error| error.code != Code::Cancelled)
            || self.instance_counts(node).is_some_and(|counts| counts.contains_key(&NodeStatus::Failed))
    }
}
