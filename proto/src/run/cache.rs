//! The rules for a node with `cache`: its key, when another run's result may stand for it, and which tree it leaves.

use super::{
    nodes::NodeIx,
    state::RunState,
    violation::{Violation, broken, require},
};
use crate::{
    Digest, NodeId, Outcome, Time,
    cache::{self, CacheEntry, CacheKey, Folder},
    log::Origin,
    plan::{Cache, Node, Work},
    to_json,
};

/// A baseline sees the whole tree, so it says nothing of a check that does not.
pub(super) fn check_cacheable(name: &NodeId, node: &Node) -> Result<(), Violation> {
    let is_cacheable = matches!(node.work, Work::Run(_))
        && node.image.is_some()
        && node.secrets.is_empty()
        && node.baseline().is_none();
    require!(
        node.cache.is_none() || is_cacheable,
        "node {name} has `cache`, and is not a `run` node with an image, no secrets and no baseline"
    );
    Ok(())
}

impl RunState {
    /// The key of a ready node that has `cache`.
    pub fn cache_key(&self, node: NodeIx) -> Option<CacheKey> {
        self.spec(node).cache.as_ref()?;
        let lists = self.manifest_lists(node).ok()?.blob().digest;
        let inputs = self.item(node).map_or(lists, |item| Digest::of(format!("{lists}{}", to_json(item)).as_bytes()));
        let key = self.definition(node).cache_key(inputs)?;
        Some(CacheKey { key, by: self.submitted_by().to_owned() })
    }

    /// Whether the node has `cache`, and nothing so far makes it run.
    pub fn may_hit(&self, node: NodeIx) -> bool {
        self.spec(node).cache.is_some() && self.may_reuse(node)
    }

    /// The node's result, if later runs may reuse it.
    pub fn cache_entry(&self, node: NodeIx) -> Option<CacheEntry> {
        self.attempts.cache_entry(node)
    }

    /// Why the result cannot stand for the node at the time `at`. Only the coordinator knows what the images' names
    /// stood for then, so the rules cannot hold those.
    pub(super) fn why_no_hit(
        &self,
        node: NodeIx,
        cache: &Cache,
        origin: &Origin,
        folders: &[Folder],
        at: Time,
    ) -> Option<&'static str> {
        let keys = self.cache_key(node).zip(origin.start.manifest.cache.as_deref());
        let Some((ours, theirs)) = keys.filter(|(ours, theirs)| ours.key == theirs.key) else {
            return Some("is of another definition, pool, parameter or input");
        };
        let seen = self.bound_start(node).ok().and_then(|start| cache::narrowed_id(start.id, &cache.paths, folders));
        // Whoever reruns a run takes over its results, as for any other node.
        if ours.by != theirs.by && self.rerun().is_none() {
            Some("is another submitter's")
        } else if seen.is_none() || seen != origin.outcome.tree().map(|tree| tree.id) {
            Some("is not shown to be of the files that this run has at `cache.paths`")
        } else {
            cache.has_expired(origin.finished_at, at).then_some("is older than `cache.for` allows")
        }
    }

    /// Files the result of a node with `cache`. Its seal names the tree that it saw, while the nodes after it get the
    /// whole of its start tree.
    pub(super) fn admit_to_cache(&mut self, node: NodeIx, key: Option<&CacheKey>, at: Time, outcome: &mut Outcome) {
        if self.spec(node).cache.is_none() || outcome.patch().is_none_or(|patch| patch.size > 0) {
            return;
        }
        if let (Some(key), Some(tree), None) = (key, outcome.tree(), &outcome.error) {
            self.attempts.on_cached(node, CacheEntry { key: key.digest(), tree: tree.id, finished_at: at });
        }
        if let Some(workspace) = outcome.work.workspace_mut() {
            workspace.tree = self.bound_start(node).ok();
        }
    }
}
