//! The caveats that a `plan` node has from its child.

use super::{nodes::NodeIx, state::RunState};
use crate::{CaveatCode, Outcome};

impl RunState {
    /// Counts a child's caveats as the node's. The verifier adds those that it finds in the child's own log.
    pub fn count_child_caveats(&mut self, node: NodeIx, codes: impl IntoIterator<Item = CaveatCode>) {
        let Some(run) = self.child(node).map(|child| child.run.clone()) else { return };
        for code in codes {
            match code {
                CaveatCode::Fixture => self.attempts.on_child_fixture(),
                CaveatCode::NoCheck if self.checks_for_child(node) => {}
                _ => self.note(node, vec![(code, format!("its run {run} has this caveat"))]),
            }
        }
    }

    /// Whether a check of this run covers all that the child's agents changed, as after a merge of subtasks.
    fn checks_for_child(&self, node: NodeIx) -> bool {
        self.child(node).is_some_and(|child| child.plan.result_holds_agents && !child.plan.pushes)
            && self.sealed(node).and_then(Outcome::tree).is_some()
            && self.tree_uses().checked[self.planned(node).0]
    }

    /// A child that has a push answers for its own changes.
    pub(super) fn unshipped_child(&self, node: NodeIx) -> Option<(CaveatCode, String)> {
        let is_shipped = self.child(node)?.plan.pushes || self.tree_uses().shipped[self.planned(node).0];
        (!is_shipped && self.has_changed(node))
            .then(|| (CaveatCode::NotShipped, "it changed files, and no push holds that change".into()))
    }
}
