//! Hands stored runs to the engine, so that no parent waits for a child that nothing drives, nor a child for a parent.

use std::collections::BTreeSet;

use baton_proto::{RunId, run::RunState};

use super::{loading::Loaded, state::TermState};
use crate::mode::PROCESS_ENDED;

/// What became of the workers that held the runs' attempts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holders {
    MayLive,
    /// They were in a process that has ended.
    Gone,
}

impl TermState {
    /// A family whose root cannot be driven is left as it is, until the root is restored or set aside.
    pub fn adopt(&mut self, Loaded { mut runs, faults }: Loaded, holders: Holders) {
        let ids = runs.iter().map(|(state, _)| state.id());
        let unusable: BTreeSet<RunId> =
            ids.filter(|id| self.stuck.contains_key(id)).chain(faults.keys()).cloned().collect();
        runs.retain(|(state, _)| {
            let id = state.id();
            !unusable.contains(id) && !unusable.contains(&id.root()) && self.engine.run(id).is_none()
        });
        // The engine places a child's nodes by what it knows of the parent.
        runs.sort_by_key(|(state, _)| state.id().depth());
        let adopted: Vec<RunId> = runs.iter().map(|(state, _)| state.id().clone()).collect();
        for (state, reusable) in runs {
            self.engine.adopt(state, reusable);
        }
        for id in &adopted {
            if self.engine.is_orphan(id) {
                tracing::warn!(run = %id, "cancelling a child whose parent no longer waits for it");
                self.engine.cancel(id, "baton".to_owned());
            }
            for child in self.missing_children(id) {
                let refusal =
                    self.stuck.get(&child).map(|cause| format!("the database refuses its next event: {cause}"));
                let why = refusal
                    .as_ref()
                    .or(faults.get(&child))
                    .map_or("it was set aside, or is not stored", String::as_str);
                tracing::error!(run = %child, why, "giving up a child");
                self.engine.lose_child(&child, format!("its run {child} cannot go on: {why}"));
            }
            if holders == Holders::Gone {
                self.engine.abandon(id, PROCESS_ENDED);
            }
        }
    }

    fn missing_children(&self, id: &RunId) -> Vec<RunId> {
        let children = self.engine.run(id).into_iter().flat_map(RunState::children).map(|(_, child)| child);
        children.filter(|it| it.is_open && self.engine.run(&it.run).is_none()).map(|it| it.run.clone()).collect()
    }
}
