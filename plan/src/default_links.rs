//! Applies the defaults that name nodes. Each passes over those nodes and all that they wait for, so no cycle can form.

use baton_proto::{NodeId, plan::Work};

use crate::{
    decode::Positioned,
    diagnostic::{DiagnosticSink, Position},
    graph::{Edges, Linker, NodeReference},
    node::report_no_check,
};

/// The references that `defaults` holds.
pub(crate) struct DefaultLinks {
    pub restore: Vec<Positioned<NodeId>>,
    pub check: Vec<NodeReference>,
}

/// For each node, whether it is one of `pending`, or one of those waits for it.
fn awaited(edges: &Edges, mut pending: Vec<usize>) -> Vec<bool> {
    let mut awaited = vec![false; edges.len()];
    while let Some(index) = pending.pop() {
        if !std::mem::replace(&mut awaited[index], true) {
            pending.extend(edges[index].iter().map(|edge| edge.0));
        }
    }
    awaited
}

impl Linker {
    pub fn restore_by_default(
        &mut self,
        keeper: usize,
        at: Position,
        edges: &mut Edges,
        report: &mut DiagnosticSink,
    ) -> Option<()> {
        let awaited = awaited(edges, vec![keeper]);
        let name = self.drafts.keys()[keeper].clone();
        for (index, draft) in self.drafts.values_mut().enumerate().filter(|(index, _)| !awaited[*index]) {
            let Some(draft) = draft.value.as_mut() else { continue };
            if draft.takes_default_restore && !draft.node.restore.contains(&name) {
                self.size.add(&("restore", [&name]), at, report)?;
                draft.node.restore.push(name.clone());
                edges[index].push((keeper, at));
            }
        }
        Some(())
    }

    /// Takes the default check back from the nodes that come before what it needs.
    pub fn withdraw_default_check(&mut self, needed: Vec<usize>, edges: &Edges, report: &mut DiagnosticSink) {
        let awaited = awaited(edges, needed);
        for ((name, Positioned { at, value }), _) in self.drafts.iter_mut().zip(awaited).filter(|(_, is)| *is) {
            let Some(draft) = value.as_mut().filter(|draft| draft.takes_default_check) else { continue };
            draft.node.verify = None;
            let hint = "the default `verify` needs what it makes, so give it a `verify` of its own";
            if matches!(&draft.node.work, Work::Merge(merge) if merge.fix.is_none()) {
                report.warn(*at, format!("`{name}` has no check"), hint);
            }
            report_no_check(name, *at, &draft.node, hint, report);
        }
    }
}
