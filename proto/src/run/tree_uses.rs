//! What the plan does later with each node's tree and results.

use crate::{
    NodeId,
    plan::{Node, Plan, Product, Work},
};

/// Each list has an entry for each of the plan's nodes.
#[derive(Debug, Clone)]
pub(super) struct TreeUses {
    /// The node, or one that builds on it or merges it, has a check.
    pub checked: Vec<bool>,
    /// A push holds the node's change, or the plan has no push.
    pub shipped: Vec<bool>,
    /// A push holds just the node's tree.
    pub pushed: Vec<bool>,
    /// Another node needs its `results`.
    pub tallied: Vec<bool>,
}

impl TreeUses {
    pub fn new(plan: &Plan) -> Self {
        let pushed = || plan.nodes.values().filter_map(Node::pushes).collect::<Vec<_>>();
        // The check of a node with `cache` sees only a part of the tree.
        let checks_tree = |node: &Node| node.verify.is_some() && node.work != Work::Baseline && node.cache.is_none();
        let checked = plan.nodes.iter().filter(|(_, node)| checks_tree(node));
        let results = plan.nodes.values().flat_map(Node::needed_products).filter(|it| it.select == Product::Results);
        Self {
            checked: reach(plan, checked.map(|(name, _)| name).collect(), |node| node.tree_parents().iter().collect()),
            shipped: match pushed() {
                none if none.is_empty() => vec![true; plan.nodes.len()],
                // A node that needs a patch may well apply it.
                pushed => reach(plan, pushed, |node| node.tree_parents().iter().chain(node.tested()).collect()),
            },
            pushed: reach(plan, pushed(), |_| Vec::new()),
            tallied: reach(plan, results.map(|need| &need.from).collect(), |_| Vec::new()),
        }
    }
}

fn reach<'a>(plan: &'a Plan, mut open: Vec<&'a NodeId>, next: impl Fn(&'a Node) -> Vec<&'a NodeId>) -> Vec<bool> {
    let mut reached = vec![false; plan.nodes.len()];
    while let Some(name) = open.pop() {
        if let Some((index, _, node)) = plan.nodes.get_full(name)
            && !std::mem::replace(&mut reached[index], true)
        {
            open.extend(next(node));
        }
    }
    reached
}
