//! Lets only the newest result of an `update` wait for a branch, so that nobody approves a stale one.

use std::collections::HashMap;

use baton_proto::{RunId, Time, forge::Branch, log::Event, run::RunState};

use super::{Engine, node_key::NodeKey};

#[derive(Debug, Default)]
pub(super) struct WaitingUpdates {
    /// Since when its contract waits, and its node.
    newest: HashMap<Branch, (Time, NodeKey)>,
    /// Each with the run of a newer result.
    overtaken: Vec<(NodeKey, RunId)>,
}

impl WaitingUpdates {
    pub fn on_placed(&mut self, state: &RunState, key: &NodeKey) {
        let node = key.1;
        let updates = state.spec(node).effect().is_some_and(|effect| effect.action.updates());
        let Some(branch) = updates.then(|| state.branch(node)).flatten() else { return };
        let mut waiting = self.newest.remove(&branch).filter(|(_, other)| other != key);
        let since = state.since(node);
        let waits = state.may_be_superseded(node);
        if waits || state.has_nothing_to_update(node) {
            // Runs are taken from the store in any order.
            if let Some((_, older)) = waiting.take_if(|(other, _)| *other <= since) {
                self.overtaken.push((older, key.0.clone()));
            }
            match &waiting {
                Some((_, newer)) if waits => self.overtaken.push((key.clone(), newer.0.clone())),
                None if waits => waiting = Some((since, key.clone())),
                _ => {}
            }
        }
        self.newest.extend(waiting.map(|waiting| (branch, waiting)));
    }
}

impl Engine {
    pub(super) fn supersede_contracts(&mut self) {
        for (key, by) in std::mem::take(&mut self.waiting_updates.overtaken) {
            // The database may have lost its approval and its write.
            if self.awaits_marks(&key) {
                self.waiting_updates.overtaken.push((key, by));
            } else if let Some(state) = self.run(&key.0).filter(|state| state.may_be_superseded(key.1)) {
                self.record(&key.0, Event::Superseded { node: state.name(key.1).clone(), by });
            }
        }
    }
}
