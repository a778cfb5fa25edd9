//! Ties each push to the nodes that test its tree.

use std::collections::HashSet;

use baton_proto::{
    NodeId,
    plan::{Node, Work},
};

use crate::{
    diagnostic::DiagnosticSink,
    linked::{LinkedPlan, SearchBudget},
    version::PlanVersion,
};

fn requires_check(node: &Node) -> bool {
    matches!(&node.work, Work::Effect(effect) if effect.require_check)
}

impl LinkedPlan {
    /// Makes each push depend on the nodes that test its tree, but for those that come after the push.
    pub fn await_testers(&mut self, version: PlanVersion, report: &mut DiagnosticSink) -> Option<()> {
        let waits = |node: &Node| version.has_gates() || requires_check(node);
        let pushes = self.nodes.values().enumerate().filter(|(_, node)| waits(node));
        let pushes: Vec<_> = pushes.filter_map(|(push, node)| Some((push, self.index(node.pushes()?)))).collect();
        if pushes.is_empty() {
            return Some(());
        }
        let mut dependents = vec![Vec::new(); self.nodes.len()];
        let mut testers = dependents.clone();
        for (index, node) in self.nodes.values().enumerate() {
            node.references().for_each(|name| dependents[self.index(name)].push(index));
            node.tested().for_each(|name| testers[self.index(name)].push(index));
        }
        let mut budget = SearchBudget::default();
        for (push, pushed) in pushes.into_iter().filter(|(_, pushed)| !testers[*pushed].is_empty()) {
            let mut settled = HashSet::new();
            let mut pending = vec![push];
            while let Some(index) = pending.pop() {
                if settled.insert(index) {
                    budget.spend(dependents[index].len(), self.positions[push], report)?;
                    pending.extend(&dependents[index]);
                }
            }
            settled.extend(self.nodes[push].depends_on.iter().map(|name| self.index(name)));
            budget.spend(testers[pushed].len(), self.positions[push], report)?;
            let mut added = Vec::new();
            for &tester in testers[pushed].iter().filter(|&&tester| settled.insert(tester)) {
                dependents[tester].push(push);
                added.push(self.nodes.keys()[tester].clone());
            }
            self.nodes[push].depends_on.extend(added.iter().cloned());
            self.count_growth(push, &added, report)?;
        }
        Some(())
    }

    /// Refuses a push that could only fail for want of a check. The run itself catches what the plan does not show.
    pub fn refuse_unchecked(&self, report: &mut DiagnosticSink) {
        if !self.nodes.values().any(requires_check) {
            return;
        }
        let checked = self.may_be_checked();
        for ((name, node), at) in self.nodes.iter().zip(&self.positions).filter(|((_, node), _)| requires_check(node)) {
            if let Some(from) = node.pushes().filter(|from| !checked[self.index(from)]) {
                let message = format!("`{name}` pushes the tree of `{from}`, and no `verify` runs on that tree");
                report.hinted(
                    *at,
                    message,
                    format!("give `{from}` a `verify`, or set `unchecked: true` in the effect"),
                );
            }
        }
    }

    /// For each node, whether it has a check, or may leave the same tree as a node that has one.
    fn may_be_checked(&self) -> Vec<bool> {
        let mut alike = vec![Vec::new(); self.nodes.len()];
        for (index, node) in self.nodes.values().enumerate() {
            for other in self.may_repeat(node).into_iter().map(|name| self.index(name)) {
                alike[index].push(other);
                alike[other].push(index);
            }
        }
        let mut checked = vec![false; self.nodes.len()];
        let mut pending: Vec<_> = (0..self.nodes.len())
            .filter(|&index| self.nodes[index].verify.is_some() && self.nodes[index].cache.is_none())
            .collect();
        while let Some(index) = pending.pop() {
            if !std::mem::replace(&mut checked[index], true) {
                pending.extend(&alike[index]);
            }
        }
        checked
    }

    /// The nodes whose tree this one may leave as it is.
    fn may_repeat<'a>(&self, node: &'a Node) -> Vec<&'a NodeId> {
        match &node.work {
            Work::Merge(merge) => match &merge.nodes[..] {
                [only] if self.nodes[only].for_each.is_none() => vec![only],
                _ => Vec::new(),
            },
            Work::Agent(work) if work.require_change => Vec::new(),
            _ => node.tested().collect(),
        }
    }
}
