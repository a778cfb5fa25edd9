//! When a result of an earlier run may stand for a node of this one.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    nodes::{NodeIx, Phase},
    results::{check_success, makes_done},
    state::RunState,
    violation::{Violation, broken, require},
};
use crate::{
    Code, Feedback, Isolation, Manifest, NodeId, Time, TreeId,
    log::{Origin, Rejection, Rerun, Reuse},
    merge::Lineage,
    plan::Work,
};

impl RunState {
    /// Whether an earlier run began this node's write, so that this one may reuse it or fail, and nothing else.
    /// That does not hold while steps are left to finish.
    pub fn was_written(&self, node: NodeIx) -> bool {
        matches!(self.spec(node).work, Work::Effect(_))
            && self.rerun().is_some_and(|rerun| rerun.written.contains(self.name(node)))
            && self.to_finish(node).is_none()
    }

    pub(super) fn is_forced(&self, node: NodeIx, rerun: &Rerun) -> bool {
        let forced = |node| self.follows_rerun_start(node) || rerun.from.contains(self.name(node));
        !self.was_written(node) && (forced(node) || self.parent(node).is_some_and(forced))
    }

    /// Whether the node is ready for its first attempt, and no rerun forces that.
    pub(super) fn may_reuse(&self, node: NodeIx) -> bool {
        matches!(self.phase(node), Phase::Ready { .. })
            && self.attempts(node) == 0
            && self.for_each(node).is_none()
            && !self.rerun().is_some_and(|rerun| self.is_forced(node, rerun))
    }

    pub(super) fn check_reuse(&self, node: NodeIx, reuse: &Reuse, at: Time) -> Result<(), Violation> {
        let name = self.name(node);
        let spec = self.spec(node);
        require!(self.may_reuse(node), "node {name} is reused, and it is not ready or must run again");
        let Some(origin) = reuse.origin() else {
            return broken!("node {name} is reused with no proof that the earlier log holds its result");
        };
        let Origin { start, outcome, .. } = &origin;
        let done = makes_done(spec, outcome)
            && self.check_format(outcome).is_ok()
            && check_success(spec, start.manifest.step.as_deref(), outcome).is_ok();
        require!(done, "node {name} reuses a result that was not done, or cannot count here");
        if let Some(cache) = &spec.cache {
            let fault = self.why_no_hit(node, cache, &origin, &reuse.folders, at);
            return fault
                .map_or(Ok(()), |why| Err(Violation::Binding(format!("node {name}: its cached result {why}"))));
        }
        let Some(rerun) = self.rerun() else { return broken!("node {name} is reused, and the run is not a rerun") };
        require!(reuse.folders.is_empty(), "node {name} is reused with `folders`, and has no `cache`");
        let is_current = |image: &String, id: &String, content: &Option<crate::Digest>| {
            rerun.images.get(image) == Some(id)
                || content.is_some_and(|content| rerun.image_contents.get(image) == Some(&content))
        };
        let same_image = |image: Option<&String>, ran_in: Option<&Isolation>| match ran_in {
            Some(Isolation::Container { image_id, image_content, services, .. }) => {
                // `check_success` has held the names against each other.
                let mut services = spec.services.values().zip(services.values());
                image.is_none_or(|image| is_current(image, image_id, image_content))
                    && services.all(|(service, ran)| is_current(&service.image, &ran.image_id, &ran.image_content))
            }
            _ => true,
        };
        let check_image = spec.verify.as_ref().and_then(|verify| verify.image.as_ref());
        let workspace = outcome.workspace();
        let unchanged = same_image(spec.image.as_ref(), workspace.and_then(|it| it.sandbox.as_ref()))
            && same_image(check_image, workspace.and_then(|it| Some(&it.check.as_ref()?.sandbox)))
            && self.definition(node).had(self.version(), start.manifest.definition)
            && self.manifest_like(node, &start.manifest).is_ok_and(|ours| same_bindings(&ours, &start.manifest));
        if !unchanged {
            return Err(Violation::Binding(format!(
                "node {name}: it reuses a result of another definition, image, start tree or input"
            )));
        }
        Ok(())
    }

    /// What the rerun tells the node's agent.
    pub(super) fn feedback(&self, node: NodeIx) -> Option<Feedback> {
        self.spec(node).agent()?;
        let message = self.message_for(node);
        let blame = self.rerun().and_then(|rerun| rerun.blamed.get(self.name(node)).copied());
        (message.is_some() || blame.is_some()).then_some(Feedback { message, blame })
    }

    pub(super) fn message_for(&self, node: NodeIx) -> Option<String> {
        let Some(rerun) = self.rerun() else { return self.started_by()?.message.clone() };
        let is_named = |node| rerun.from.contains(self.name(node));
        rerun.message.clone().filter(|_| rerun.from.is_empty() || is_named(node) || is_named(self.planned(node)))
    }

    /// The trees that a person or an agent rejected in this run, or in one that it reruns. The oldest come first.
    pub fn rejections(&self) -> Vec<Rejection> {
        const LONGEST_REASON: usize = 1000;
        let mut all = self.rerun().map(|rerun| rerun.rejected.clone()).unwrap_or_default();
        for node in self.nodes() {
            let tree = self.pushed_tree(node).or_else(|| Some(self.sealed(node)?.tree()?.id));
            let ending = self.error(node).and_then(|error| match error.code {
                Code::Rejected => Some(error.message.clone()),
                Code::Verdict => Some(format!("rejected, as {error}")),
                _ => None,
            });
            let reviews = self.rounds.rejected(node).iter();
            let reviews = reviews.map(|(tree, summary)| (*tree, format!("rejected by the reviewer: {summary}")));
            for (tree, mut reason) in reviews.chain(tree.zip(ending)) {
                if reason.len() > LONGEST_REASON {
                    reason = format!("{}…", &reason[..reason.floor_char_boundary(LONGEST_REASON)]);
                }
                all.push(Rejection { run: self.id().clone(), node: self.name(node).clone(), tree, reason });
            }
        }
        all
    }

    /// The trees on which each node's check failed in this run, or in one that it reruns.
    pub fn failed_checks(&self) -> BTreeMap<NodeId, BTreeSet<TreeId>> {
        let mut all = self.rerun().map(|rerun| rerun.failed.clone()).unwrap_or_default();
        for (node, tree) in self.checks.failures().filter(|(node, _)| self.spec(*node).work != Work::Baseline) {
            all.entry(self.name(node).clone()).or_default().insert(tree);
        }
        all
    }

    /// The nodes whose write this run, or one that it reruns, has begun.
    pub fn written(&self) -> impl Iterator<Item = &NodeId> {
        let here = self.nodes().filter(|&node| self.has_written(node));
        let here = here.chain(self.children().filter(|(_, child)| child.wrote).map(|(node, _)| node));
        here.map(|node| self.name(node)).chain(self.rerun().into_iter().flat_map(|rerun| &rerun.written))
    }
}

/// Trees count by their ids: two packs can hold the same tree. Locks and the step follow from the rest, and the
/// definition is compared apart, since an earlier version has another. Feedback is for work that runs again.
fn same_bindings(ours: &Manifest, theirs: &Manifest) -> bool {
    let Manifest {
        plan: _,
        locks: _,
        step: _,
        definition: _,
        start,
        inputs,
        restore,
        secrets,
        merge,
        left_out,
        check,
        feedback: _,
        lists,
        cache: _,
        item,
    } = ours;
    let shape = |lineage: &Lineage| {
        let trees = lineage.trees.iter().map(|tree| (tree.node.clone(), tree.tree.id, tree.parents.clone()));
        (trees.collect::<Vec<_>>(), lineage.heads.clone())
    };
    (start.id, inputs, restore, secrets, left_out, check)
        == (theirs.start.id, &theirs.inputs, &theirs.restore, &theirs.secrets, &theirs.left_out, &theirs.check)
        && (lists, item) == (&theirs.lists, &theirs.item)
        && merge.as_deref().map(shape) == theirs.merge.as_deref().map(shape)
}
