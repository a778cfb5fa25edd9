//! Lets only the newest contract with `update` wait for a branch, so that nobody approves a stale one.

use std::collections::HashMap;

use baton_proto::{RunId, Time, log::Event, run::RunState};

use super::{Engine, node_key::NodeKey};

#[derive(Debug, Default)]
pub(super) struct WaitingUpdates {
    /// By the contract's target: since when it waits, and its node.
    newest: HashMap<String, (Time, NodeKey)>,
    /// Each with the run of a newer contract.
    overtaken: Vec<(NodeKey, RunId)>,
}

impl WaitingUpdates {
    pub fn on_placed(&mut self, state: &RunState, key: &NodeKey) {
        let Some(offer) = state.offer(key.1) else { return };
        let known = self.newest.get(&offer.target).is_some_and(|(_, newest)| newest == key);
        match (state.may_be_superseded(key.1), known) {
            (false, true) => drop(self.newest.remove(&offer.target)),
            (true, false) => {
                let mut newer = (state.since(key.1), key.clone());
                if let Some(mut older) = self.newest.remove(&offer.target) {
                    // Runs are taken from the store in any order.
                    if older.0 > newer.0 {
                        std::mem::swap(&mut older, &mut newer);
                    }
                    self.overtaken.push((older.1, newer.1.0.clone()));
                }
                self.newest.insert(offer.target.clone(), newer);
            }
            (true, true) | (false, false) => {}
        }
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
