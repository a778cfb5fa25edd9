//! What the plan does later with each node's tree and results.

use crate::{
    NodeId,
    plan::{Node, Plan, Product, When, Work},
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
    /// Another node's `when` asks what it changed or left.
    pub inspected: Vec<bool>,
}

impl TreeUses {
    pub fn new(plan: &Plan) -> Self {
        let pushed = || plan.nodes.values().filter_map(Node::pushes).collect::<Vec<_>>();
        // The check of a node with `cache` sees only a part of the tree.
        let checks_tree = |node: &Node| node.verify.is_some() && node.work != Work::Baseline && node.cache.is_none();
        let checked = plan.nodes.iter().filter(|(_, node)| checks_tree(node));
        let results = plan.nodes.values().flat_map(Node::needed_products).filter(|it| it.select == Product::Results);
        let conditions = plan.nodes.values().filter_map(|node| node.when.as_ref());
        let inspected = conditions.filter(|when| matches!(when, When::Changed(_) | When::Exists { .. }));
        Self {
            checked: reach(plan, checked.map(|(name, _)| name).collect(), |node| node.tree_parents().iter().collect()),
            shipped: match pushed() {
                none if none.is_empty() => vec![true; plan.nodes.len()],
                // A node that needs a patch may well apply it.
                pushed => reach(plan, pushed, |node| node.tree_parents().iter().chain(node.tested()).collect()),
            },
            pushed: reach(plan, pushed(), |_| Vec::new()),
            tallied: reach(plan, results.map(|need| &need.from).collect(), |_| Vec::new()),
            inspected: reach(plan, inspected.map(When::node).collect(), |_| Vec::new()),
        }
    }
}

/// Whether the plan's `result` node is, builds on or merges each node that may run an agent.
pub(super) fn result_holds_agents(plan: &Plan) -> bool {
    let held = reach(plan, plan.result.iter().collect(), |node| node.tree_parents().iter().collect());
    plan.nodes.values().zip(held).all(|(node, is_held)| is_held || !node.may_run_agent())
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
