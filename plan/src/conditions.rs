//! Resolves `when`, and refuses a condition under which its node could never run.

use baton_proto::{
    NodeId,
    plan::{Node, Product, When},
};

use crate::{
    decode::Positioned,
    diagnostic::DiagnosticSink,
    file::WhenFile,
    graph::{NodeReference, ReferenceUse},
    keys::Keys,
    linked::{LinkedPlan, SearchBudget},
};

pub(crate) fn condition(
    file: &Positioned<WhenFile>,
    links: &mut Vec<NodeReference>,
    report: &mut DiagnosticSink,
) -> Option<When> {
    if file.given().count() != 1 {
        let message = "`when` needs exactly one of `changed`, `exists`, `failed` and `ended`";
        report.hinted(file.at, message, "for two conditions, put one on a node before this one");
        return None;
    }
    let (when, purpose) = if let Some(output) = &file.exists {
        let (node, path) = output.0.clone();
        (When::Exists { node, path: path.clone() }, ReferenceUse::Product(Product::Output { path }))
    } else if let Some(node) = &file.changed {
        (When::Changed(node.value.clone()), ReferenceUse::Changed)
    } else if let Some(node) = &file.failed {
        (When::Failed(node.value.clone()), ReferenceUse::Order)
    } else {
        (When::Ended(file.ended.as_ref()?.value.clone()), ReferenceUse::Order)
    };
    links.push(NodeReference { at: file.at, to: when.node().clone(), purpose });
    Some(when)
}

fn takes_files_of(node: &Node, other: &NodeId) -> bool {
    node.tree_parents().contains(other) || node.restore.contains(other)
}

/// The dependencies that must at least have run for the node to run.
fn must_have_run(node: &Node) -> impl Iterator<Item = &NodeId> {
    let outlasts = |other: &NodeId| node.when.as_ref().is_some_and(|when| when.outlasts(other));
    node.references().filter(move |other| !outlasts(other) || takes_files_of(node, other))
}

impl LinkedPlan {
    /// The conditions that must hold for the node to run: its own, and those of the nodes that can skip it.
    pub fn conditions_of(
        &self,
        index: usize,
        budget: &mut SearchBudget,
        report: &mut DiagnosticSink,
    ) -> Option<Vec<&When>> {
        let before = self.reach(index, must_have_run, budget, report)?;
        let conditions = before.into_iter().filter_map(|index| self.nodes[index].when.as_ref());
        Some(conditions.filter(|when| !matches!(when, When::Ended(_))).collect())
    }

    /// Refuses a node that runs only if another fails, and cannot run unless that one is done.
    pub fn refuse_impossible_conditions(&self, report: &mut DiagnosticSink) -> Option<()> {
        let mut budget = SearchBudget::default();
        for (index, (name, node)) in self.nodes.iter().enumerate() {
            let Some(When::Failed(failed)) = &node.when else { continue };
            let spec = &self.nodes[failed];
            // Such a node can be done though an item failed.
            if spec.for_each.as_ref().is_some_and(|each| each.max_failures > 0) {
                continue;
            }
            let needs_done = |other: &usize| {
                let other = &self.nodes[*other];
                takes_files_of(other, failed) || !spec.allow_failure && must_have_run(other).any(|it| it == failed)
            };
            let Some(other) = self.reach(index, must_have_run, &mut budget, report)?.into_iter().find(needs_done)
            else {
                continue;
            };
            let (why, hint) = if other == index {
                let hint =
                    format!("remove `{failed}` from its `base`, `merge`, `push` or `restore`, and need its patch");
                ("nothing builds on, merges, pushes or restores the files of a failed node".to_owned(), hint)
            } else {
                let other = &self.nodes.keys()[other];
                (format!("it waits for `{other}`, which that failure skips"), format!("do not wait for `{other}`"))
            };
            report.hinted(self.positions[index], format!("`{name}` runs only if `{failed}` fails, and {why}"), hint);
        }
        Some(())
    }
}
