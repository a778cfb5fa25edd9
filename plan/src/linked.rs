//! A plan whose references all hold, for the last steps, which look along its edges.

use std::collections::{HashMap, HashSet};

use baton_proto::{NodeId, plan::Node};
use indexmap::IndexMap;
use serde::Serialize;

use crate::{
    child::ChildResult,
    diagnostic::{DiagnosticSink, Position},
    limits::MAX_SEARCH_STEPS,
    size::SizeCounter,
};

pub(crate) struct LinkedPlan {
    pub nodes: IndexMap<NodeId, Node>,
    /// Where each of `nodes` stands.
    pub positions: Vec<Position>,
    pub size: SizeCounter,
    /// What each `plan` node takes from its child.
    pub results: HashMap<NodeId, ChildResult>,
}

impl LinkedPlan {
    pub fn index(&self, name: &NodeId) -> usize {
        self.nodes.get_index_of(name).expect("the linker has followed every reference")
    }

    /// The node at `start`, and all that `next` leads to from it.
    pub fn reach<'a, N: IntoIterator<Item = &'a NodeId>>(
        &'a self,
        start: usize,
        next: impl Fn(&'a Node) -> N,
        budget: &mut SearchBudget,
        report: &mut DiagnosticSink,
    ) -> Option<Vec<usize>> {
        let mut seen = HashSet::from([start]);
        let mut found = vec![start];
        let mut visited = 0;
        while let Some(&index) = found.get(visited) {
            visited += 1;
            for other in next(&self.nodes[index]).into_iter().map(|name| self.index(name)) {
                budget.spend(1, self.positions[start], report)?;
                if seen.insert(other) {
                    found.push(other);
                }
            }
        }
        Some(found)
    }

    /// Counts a part that the node at `index` has gained. `None` means that there is no point in going on.
    pub fn count_growth(&mut self, index: usize, part: &impl Serialize, report: &mut DiagnosticSink) -> Option<()> {
        let at = self.positions[index];
        self.size.add(part, at, report)?;
        SizeCounter::default().add_node(&self.nodes.keys()[index], Some(&self.nodes[index]), at, report)
    }
}

/// Bounds searches that each start at one node and may cover the plan, which would otherwise take quadratic time.
#[derive(Default)]
pub(crate) struct SearchBudget(usize);

impl SearchBudget {
    pub fn spend(&mut self, steps: usize, at: Position, report: &mut DiagnosticSink) -> Option<()> {
        self.0 += steps;
        if self.0 > MAX_SEARCH_STEPS {
            let message = format!("following the plan's dependencies passes the limit of {MAX_SEARCH_STEPS} edges");
            report.hinted(at, message, "split the plan");
            return None;
        }
        Some(())
    }
}
