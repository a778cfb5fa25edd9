//! When a result of an earlier run may stand for a node of this one.

use super::{
    nodes::{NodeIx, Phase},
    results::{check_success, makes_done},
    state::RunState,
    violation::{Violation, broken, require},
};
use crate::{
    Isolation, Manifest, NodeId,
    log::{Origin, Rerun, Reuse},
    merge::Lineage,
    plan::Work,
};

impl RunState {
    /// Whether an earlier run began this node's write, so that this one may reuse it or fail, and nothing else.
    pub fn was_written(&self, node: NodeIx) -> bool {
        matches!(self.spec(node).work, Work::Effect(_))
            && self.rerun().is_some_and(|rerun| rerun.written.contains(self.name(node)))
    }

    fn is_forced(&self, node: NodeIx, rerun: &Rerun) -> bool {
        let forced = |node| self.follows_rerun_start(node) || rerun.from.contains(self.name(node));
        !self.was_written(node) && (forced(node) || self.parent(node).is_some_and(forced))
    }

    pub(super) fn check_reuse(&self, node: NodeIx, reuse: &Reuse) -> Result<(), Violation> {
        let name = self.name(node);
        let spec = self.spec(node);
        let Some(rerun) = self.rerun() else { return broken!("node {name} is reused, and the run is not a rerun") };
        let fresh = matches!(self.phase(node), Phase::Ready { .. })
            && self.attempts(node) == 0
            && self.for_each(node).is_none();
        require!(fresh && !self.is_forced(node, rerun), "node {name} is reused, and it is not ready or must run again");
        let Some(Origin { start, outcome, .. }) = reuse.origin() else {
            return broken!("node {name} is reused with no proof that the earlier log holds its result");
        };
        let done = makes_done(spec, &outcome)
            && self.check_format(&outcome).is_ok()
            && check_success(spec, start.manifest.step.as_deref(), &outcome).is_ok();
        require!(done, "node {name} reuses a result that was not done, or cannot count here");
        let same_image = |image: Option<&String>, ran_in: Option<&Isolation>| match (image, ran_in) {
            (Some(image), Some(Isolation::Container { image_id })) => rerun.images.get(image) == Some(image_id),
            _ => true,
        };
        let check_image = spec.verify.as_ref().and_then(|verify| verify.image.as_ref());
        let workspace = outcome.workspace();
        let unchanged = same_image(spec.image.as_ref(), workspace.and_then(|it| it.sandbox.as_ref()))
            && same_image(check_image, workspace.and_then(|it| Some(&it.check.as_ref()?.sandbox)))
            && self.definition(node).had(self.version(), start.manifest.definition)
            && self.manifest(node).is_ok_and(|manifest| same_bindings(&manifest, &start.manifest));
        if !unchanged {
            return Err(Violation::Binding(format!(
                "node {name}: it reuses a result of another definition, image, start tree or input"
            )));
        }
        Ok(())
    }

    /// The nodes whose write this run, or one that it reruns, has begun.
    pub fn written(&self) -> impl Iterator<Item = &NodeId> {
        let here = self.nodes().filter(|&node| self.contracts.has_begun_write(node));
        here.map(|node| self.name(node)).chain(self.rerun().into_iter().flat_map(|rerun| &rerun.written))
    }
}

/// Trees count by their ids: two packs can hold the same tree. Locks and the step follow from the rest, and the
/// definition is compared apart, since an earlier version has another.
fn same_bindings(ours: &Manifest, theirs: &Manifest) -> bool {
    let Manifest { plan: _, locks: _, step: _, definition: _, start, inputs, restore, secrets, merge, left_out } = ours;
    let shape = |lineage: &Lineage| {
        let trees = lineage.trees.iter().map(|tree| (tree.node.clone(), tree.tree.id, tree.parents.clone()));
        (trees.collect::<Vec<_>>(), lineage.heads.clone())
    };
    (start.id, inputs, restore, secrets, left_out)
        == (theirs.start.id, &theirs.inputs, &theirs.restore, &theirs.secrets, &theirs.left_out)
        && merge.as_deref().map(shape) == theirs.merge.as_deref().map(shape)
}
