//! Who waits for budget in each family of runs, and whether a live attempt may still give some back.

use std::collections::{BTreeMap, HashMap};

use baton_proto::RunId;

use super::node_key::NodeKey;

/// By the family's root.
#[derive(Debug, Default)]
pub(super) struct BudgetWaits(HashMap<RunId, FamilyWaits>);

#[derive(Debug, Default)]
struct FamilyWaits {
    /// Ready nodes for which there was no allowance.
    held: Vec<NodeKey>,
    /// For each live agent: whether it asked for more allowance when there was none.
    starved: BTreeMap<NodeKey, bool>,
}

impl BudgetWaits {
    fn of(&mut self, (run, _): &NodeKey) -> &mut FamilyWaits {
        self.0.entry(run.root()).or_default()
    }

    pub fn hold(&mut self, node: &NodeKey) {
        self.of(node).held.push(node.clone());
    }

    /// The agent has started, or has been given more.
    pub fn on_funded(&mut self, node: &NodeKey) {
        self.of(node).starved.insert(node.clone(), false);
    }

    /// Gives the nodes that were held, as the attempt may have given budget back.
    pub fn on_agent_ended(&mut self, node: &NodeKey) -> Vec<NodeKey> {
        let waits = self.of(node);
        waits.starved.remove(node);
        std::mem::take(&mut waits.held)
    }

    /// Says whether every live agent in `run` and below it is starved now, so that none will give anything back.
    pub fn on_starved(&mut self, node: &NodeKey, run: &RunId) -> bool {
        let starved = &mut self.of(node).starved;
        starved.insert(node.clone(), true);
        starved.iter().all(|((id, _), is_starved)| *is_starved || !id.is_within(run))
    }

    pub fn forget_run(&mut self, run: &RunId) {
        self.0.remove(run);
    }
}
