//! Tells each agent that writes a `for_each`'s list what that list must be, so that a bad one costs it a fix round.

use baton_proto::plan::{Items, ListRule, Need, Product, When, Work};

use crate::{diagnostic::DiagnosticSink, linked::LinkedPlan};

impl LinkedPlan {
    pub fn ask_for_lists(&mut self, report: &mut DiagnosticSink) -> Option<()> {
        for index in 0..self.nodes.len() {
            let node = &self.nodes[index];
            let Some(each) = &node.for_each else { continue };
            let Items::Product(Need { from, select: Product::Output { path } }) = &each.items else { continue };
            // Under these conditions the plan expects that the list may be missing.
            if matches!(&node.when, Some(When::Exists { node, .. } | When::Failed(node)) if node == from) {
                continue;
            }
            let rule = ListRule { path: path.clone(), records: each.records.clone(), min_items: each.min_items };
            let writer = self.index(from);
            let Work::Agent(work) = &mut self.nodes[writer].work else { continue };
            if !work.lists.contains(&rule) {
                work.lists.push(rule.clone());
                self.count_growth(writer, &rule, report)?;
                report.clean()?;
            }
        }
        Some(())
    }
}
