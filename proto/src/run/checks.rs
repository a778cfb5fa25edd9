//! Which trees have passed a check, on which a node's check has failed, and which changes no report has covered.

use std::collections::{BTreeMap, BTreeSet};

use super::nodes::NodeIx;
use crate::TreeId;

#[derive(Debug, Clone, Default)]
pub(super) struct Checks {
    /// By nodes that are done.
    passed: BTreeSet<TreeId>,
    failed: BTreeSet<(NodeIx, TreeId)>,
    /// For a node whose tree holds an agent's change that no report has covered: that agent's node.
    unreported: BTreeMap<NodeIx, NodeIx>,
}

impl Checks {
    pub fn on_pass(&mut self, tree: TreeId) {
        self.passed.insert(tree);
    }

    pub fn on_failure(&mut self, node: NodeIx, tree: TreeId) {
        self.failed.insert((node, tree));
    }

    pub fn on_unreported(&mut self, node: NodeIx, agent: NodeIx) {
        self.unreported.insert(node, agent);
    }

    pub fn unreported(&self, node: NodeIx) -> Option<NodeIx> {
        self.unreported.get(&node).copied()
    }

    pub fn failures(&self) -> impl Iterator<Item = (NodeIx, TreeId)> {
        self.failed.iter().copied()
    }

    pub fn has_passed(&self, tree: TreeId) -> bool {
        self.passed.contains(&tree)
    }

    pub fn has_failed(&self, node: NodeIx, tree: TreeId) -> bool {
        self.failed.contains(&(node, tree))
    }
}
