//! The edges between a plan's nodes, and what has passed along them so far.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    nodes::NodeIx,
    violation::{Violation, broken},
};
use crate::{NodeId, plan::Plan};

/// An instance has no edges: its parent has them.
#[derive(Debug, Clone)]
pub(super) struct Graph(Vec<Vertex>);

#[derive(Debug, Clone, Default)]
struct Vertex {
    dependencies: Vec<NodeIx>,
    dependents: Vec<NodeIx>,
    /// How many of the dependencies are not done.
    open: usize,
    /// The failed items that the node goes on without. A chain shares one set, so that it is not copied for each node.
    left_out: Option<Arc<BTreeSet<NodeId>>>,
}

impl Graph {
    /// A log need not come from the plan parser, so this checks again that every node can be reached.
    pub fn new(plan: &Plan) -> Result<Self, Violation> {
        let mut vertices = vec![Vertex::default(); plan.nodes.len()];
        for (index, (name, node)) in plan.nodes.iter().enumerate() {
            if name.item().is_some() {
                return broken!("the plan's node {name} has the name of an instance");
            }
            let find = |other| match plan.nodes.get_index_of(other) {
                Some(found) => Ok(NodeIx(found)),
                None => broken!("node {name} refers to {other}, which the plan does not have"),
            };
            let mut dependencies = node.references().map(find).collect::<Result<Vec<_>, _>>()?;
            // Every other node comes after the fetch by way of a dependency that must be done.
            if index > 0 && plan.fetch().is_some() && (dependencies.is_empty() || node.when.is_some()) {
                dependencies.push(NodeIx(0));
            }
            dependencies.sort_unstable();
            dependencies.dedup();
            for dependency in &dependencies {
                vertices[dependency.0].dependents.push(NodeIx(index));
            }
            vertices[index].open = dependencies.len();
            vertices[index].dependencies = dependencies;
        }
        let mut open: Vec<usize> = vertices.iter().map(|vertex| vertex.open).collect();
        let mut free: Vec<usize> = (0..open.len()).filter(|&node| open[node] == 0).collect();
        while let Some(node) = free.pop() {
            for dependent in &vertices[node].dependents {
                open[dependent.0] -= 1;
                if open[dependent.0] == 0 {
                    free.push(dependent.0);
                }
            }
        }
        if plan.nodes.is_empty() || open.iter().any(|&count| count > 0) {
            return broken!("the plan has no nodes, or has a cycle");
        }
        Ok(Self(vertices))
    }

    /// Passes on what the dependency left out, and says whether it was the last that the node waited for.
    pub fn on_dependency_done(&mut self, dependency: NodeIx, node: NodeIx) -> bool {
        let theirs = self.0[dependency.0].left_out.clone();
        let vertex = &mut self.0[node.0];
        if let Some(theirs) = theirs {
            let ours = vertex.left_out.get_or_insert_with(|| theirs.clone());
            if !Arc::ptr_eq(ours, &theirs) {
                Arc::make_mut(ours).extend(theirs.iter().cloned());
            }
        }
        vertex.open -= 1;
        vertex.open == 0
    }

    pub fn leave_out(&mut self, node: NodeIx, failed: Vec<NodeId>) {
        if !failed.is_empty() {
            Arc::make_mut(self.0[node.0].left_out.get_or_insert_default()).extend(failed);
        }
    }

    pub fn left_out(&self, node: NodeIx) -> Vec<NodeId> {
        let items = self.0.get(node.0).and_then(|vertex| vertex.left_out.as_deref());
        items.into_iter().flatten().cloned().collect()
    }

    pub fn dependencies(&self, node: NodeIx) -> &[NodeIx] {
        self.0.get(node.0).map_or(&[], |vertex| &vertex.dependencies)
    }

    pub fn dependents(&self, node: NodeIx) -> &[NodeIx] {
        self.0.get(node.0).map_or(&[], |vertex| &vertex.dependents)
    }

    /// Every node that comes after one of `nodes`.
    pub fn descendants(&self, nodes: &[NodeIx]) -> BTreeSet<NodeIx> {
        let mut open: Vec<NodeIx> = nodes.iter().flat_map(|&node| self.dependents(node)).copied().collect();
        let mut found = BTreeSet::new();
        while let Some(node) = open.pop() {
            if found.insert(node) {
                open.extend(self.dependents(node));
            }
        }
        found
    }
}
