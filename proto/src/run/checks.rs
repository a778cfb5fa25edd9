//! Which trees have passed a check, and on which a node's check has failed.

use std::collections::BTreeSet;

use super::nodes::NodeIx;
use crate::TreeId;

#[derive(Debug, Clone, Default)]
pub(super) struct Checks {
    /// By nodes that are done.
    passed: BTreeSet<TreeId>,
    failed: BTreeSet<(NodeIx, TreeId)>,
}

impl Checks {
    pub fn on_pass(&mut self, tree: TreeId) {
        self.passed.insert(tree);
    }

    pub fn on_failure(&mut self, node: NodeIx, tree: TreeId) {
        self.failed.insert((node, tree));
    }

    pub fn has_passed(&self, tree: TreeId) -> bool {
        self.passed.contains(&tree)
    }

    pub fn has_failed(&self, node: NodeIx, tree: TreeId) -> bool {
        self.failed.contains(&(node, tree))
    }
}
