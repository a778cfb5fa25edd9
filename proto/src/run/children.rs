//! The run that each `plan` node has started.

use super::{grants::Grants, nodes::NodeIx, tree_uses::result_holds_agents};
use crate::{Amount, RunId, family::Overview, log::Submission, plan::Node};

/// By the node's index, as a family's page looks up every child several times.
#[derive(Debug, Clone, Default)]
pub(super) struct Children(Vec<Option<Box<Child>>>);

#[derive(Debug, Clone)]
pub struct Child {
    pub run: RunId,
    /// This log does not hold its end yet.
    pub is_open: bool,
    /// As of its latest wait, or its end.
    pub overview: Overview,
    pub(super) grants: Grants,
    /// It began a write, or may have.
    pub(super) wrote: bool,
    /// Too many other items failed while it was idle. It stays so, though it may then be given a place.
    pub(super) is_given_up: bool,
    pub(super) plan: PlanOutline,
}

/// What a parent keeps of its child's plan.
#[derive(Debug, Clone, Copy)]
pub(super) struct PlanOutline {
    pub has_result: bool,
    pub pushes: bool,
    /// It has an agent, or a `plan` node whose child may have one.
    pub has_agents: bool,
    /// The tree of its `result` node holds the change of each of those.
    pub result_holds_agents: bool,
}

impl Children {
    pub fn on_start(&mut self, node: NodeIx, Submission { run, parent, plan, .. }: Submission) {
        let child = Child {
            run,
            is_open: true,
            overview: Overview::default(),
            grants: Grants::new(parent.map(|parent| parent.grant).unwrap_or_default()),
            wrote: false,
            is_given_up: false,
            plan: PlanOutline {
                has_result: plan.result.is_some(),
                pushes: plan.nodes.values().any(|node| node.pushes().is_some()),
                has_agents: plan.nodes.values().any(Node::may_run_agent),
                result_holds_agents: result_holds_agents(&plan),
            },
        };
        self.0.resize_with(self.0.len().max(node.0 + 1), || None);
        self.0[node.0] = Some(Box::new(child));
    }

    pub fn give_up(&mut self, node: NodeIx) {
        if let Some(child) = self.get_mut(node) {
            child.is_given_up = true;
        }
    }

    pub fn on_grant(&mut self, node: NodeIx, grant: Amount) {
        if let Some(child) = self.get_mut(node) {
            child.grants.push(grant);
        }
    }

    pub fn on_overview(&mut self, node: NodeIx, overview: Overview) {
        if let Some(child) = self.get_mut(node) {
            child.overview = overview;
        }
    }

    pub fn on_end(&mut self, node: NodeIx, wrote: bool) {
        if let Some(child) = self.get_mut(node) {
            child.is_open = false;
            child.wrote = wrote;
        }
    }

    pub fn get(&self, node: NodeIx) -> Option<&Child> {
        self.0.get(node.0)?.as_deref()
    }

    fn get_mut(&mut self, node: NodeIx) -> Option<&mut Child> {
        self.0.get_mut(node.0)?.as_deref_mut()
    }

    pub fn all(&self) -> impl Iterator<Item = (NodeIx, &Child)> {
        self.0.iter().enumerate().filter_map(|(node, child)| Some((NodeIx(node), child.as_deref()?)))
    }
}
