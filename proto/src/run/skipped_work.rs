//! The caveats of a change whose check or push was skipped without failing the run.
//!
//! The change may be made only after the skip, so they are worked out when they are asked for.

use std::collections::HashSet;

use super::{
    nodes::{NodeIx, Phase},
    state::RunState,
};
use crate::{Caveat, CaveatCode, TreeId, plan::Work};

const CODES: [CaveatCode; 2] = [CaveatCode::NoCheck, CaveatCode::NotShipped];

impl RunState {
    pub(super) fn note_needless(&mut self, node: NodeIx) {
        if CODES.iter().any(|&code| self.omission(node, code).is_some()) {
            self.caveats.skipped.push(node);
        }
    }

    /// At most `most` for each code. Of the skipped nodes that would have had the same change, one is named.
    pub(super) fn skipped_work(&self, most: usize) -> impl Iterator<Item = Caveat> {
        CODES.into_iter().flat_map(move |code| {
            let mut seen = HashSet::new();
            let caveat = move |&node: &NodeIx| {
                let what = self.omission(node, code)?;
                let is_lacking = |tree| code == CaveatCode::NotShipped || !self.checks.has_passed(tree);
                self.would_have_had(node, &mut seen, |tree| tree != self.source().tree && is_lacking(tree)).then(|| {
                    let message = format!("{}, so {what}", self.needless(node).unwrap_or_default());
                    Caveat { code, node: Some(self.name(node).clone()), message }
                })
            };
            self.caveats.skipped.iter().filter_map(caveat).take(most)
        })
    }

    /// What is left undone if the node is skipped, for a caveat with this code.
    fn omission(&self, node: NodeIx, code: CaveatCode) -> Option<&'static str> {
        let spec = self.spec(node);
        if code == CaveatCode::NoCheck {
            return (spec.verify.is_some() && spec.work != Work::Baseline)
                .then_some("its check did not run on the change");
        }
        if self.started_by().is_some() && self.plan().result.as_ref() == Some(self.name(node)) {
            return Some("the change did not reach the run's parent");
        }
        spec.pushes().map(|_| "its change was not pushed")
    }

    /// Whether the node would have got such a tree, directly or by way of other nodes that are not done.
    fn would_have_had(&self, node: NodeIx, seen: &mut HashSet<NodeIx>, is_such: impl Fn(TreeId) -> bool) -> bool {
        let mut open = vec![node];
        while let Some(next) = open.pop() {
            let spec = self.spec(next);
            let parents = spec.tree_parents().iter().chain(spec.tested()).filter_map(|name| self.find(name));
            for parent in parents.filter(|&parent| seen.insert(parent)) {
                let done = self.members(parent).into_iter().filter(|&member| *self.phase(member) == Phase::Done);
                if done.filter_map(|member| self.sealed(member)?.tree()).any(|tree| is_such(tree.id)) {
                    return true;
                }
                open.extend((*self.phase(parent) != Phase::Done).then_some(parent));
            }
        }
        false
    }
}
