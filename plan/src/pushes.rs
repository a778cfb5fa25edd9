//! Ties each push to the nodes that test its tree.

use std::collections::HashSet;

use baton_proto::{
    NodeId,
    plan::{ChildPlan, Node, Product, When, Work},
};

use crate::{
    child::ChildResult,
    diagnostic::DiagnosticSink,
    linked::{LinkedPlan, SearchBudget},
    version::PlanVersion,
};

fn requires_check(node: &Node) -> bool {
    matches!(&node.work, Work::Effect(effect) if effect.require_check)
}

/// The nodes whose tree this one may test. A child may do that with a patch that it is given.
fn tested(node: &Node) -> impl Iterator<Item = &NodeId> {
    let patches = node.child().into_iter().flat_map(ChildPlan::needs).filter(|need| need.select == Product::Patch);
    node.tested().chain(patches.map(|need| &need.from))
}

impl LinkedPlan {
    /// Makes each push depend on the nodes that test its tree, but for those that come after the push, or run only
    /// after a failure that the push does not wait for.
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
            tested(node).for_each(|name| testers[self.index(name)].push(index));
        }
        let mut budget = SearchBudget::default();
        let has_conditions = self.nodes.values().any(|node| node.when.is_some());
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
                if has_conditions && !self.awaits(push, tester, &mut budget, report)? {
                    continue;
                }
                dependents[tester].push(push);
                added.push(self.nodes.keys()[tester].clone());
            }
            self.nodes[push].depends_on.extend(added.iter().cloned());
            self.count_growth(push, &added, report)?;
        }
        Some(())
    }

    /// Whether the push is to wait for a node that tests its tree, though a condition may skip that node.
    fn awaits(
        &self,
        push: usize,
        tester: usize,
        budget: &mut SearchBudget,
        report: &mut DiagnosticSink,
    ) -> Option<bool> {
        let shared = self.conditions_of(push, budget, report)?;
        let mut own = self.conditions_of(tester, budget, report)?;
        budget.spend(own.len() * shared.len(), self.positions[push], report)?;
        own.retain(|when| !shared.contains(when));
        if own.iter().any(|when| matches!(when, When::Failed(_))) {
            return Some(false);
        }
        // With no change there is nothing to push either.
        if own.iter().any(|when| !matches!(when, When::Changed(node) if Some(node) == self.nodes[push].pushes())) {
            let [push_name, tester] = [push, tester].map(|index| self.nodes.keys()[index].clone());
            let message = format!("`{push_name}` waits for `{tester}`, and is skipped if a condition skips that node");
            report.warn(self.positions[push], message, format!("if that is meant, add `depends_on: [{tester}]`"));
        }
        Some(true)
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
                let whom = if self.results.contains_key(from) { "the `result` of " } else { "" };
                let hint = format!("give {whom}`{from}` a `verify`, or set `unchecked: true` in the effect");
                report.hinted(*at, message, hint);
            }
        }
    }

    /// For each node, whether it has a check, or may leave the same tree as a node that has one.
    pub fn may_be_checked(&self) -> Vec<bool> {
        let mut alike = vec![Vec::new(); self.nodes.len()];
        for (index, node) in self.nodes.values().enumerate() {
            for other in self.may_repeat(node).into_iter().map(|name| self.index(name)) {
                alike[index].push(other);
                alike[other].push(index);
            }
        }
        let mut checked = vec![false; self.nodes.len()];
        let has_check = |&index: &usize| match self.results.get(&self.nodes.keys()[index]) {
            Some(result) => !matches!(result, ChildResult::Node { may_be_checked: false, .. }),
            None => self.nodes[index].verify.is_some() && self.nodes[index].cache.is_none(),
        };
        let mut pending: Vec<_> = (0..self.nodes.len()).filter(has_check).collect();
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
