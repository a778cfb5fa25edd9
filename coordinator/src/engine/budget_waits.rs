//! Who waits for budget in each run, and whether a live attempt may still give some back.

use std::collections::{BTreeSet, HashMap};

use baton_proto::{RunId, run::NodeIx};

use super::node_key::NodeKey;

#[derive(Debug, Default)]
pub(super) struct BudgetWaits(HashMap<RunId, RunWaits>);

#[derive(Debug, Default)]
struct RunWaits {
    /// Ready nodes for which there was no allowance.
    held: Vec<NodeIx>,
    /// Live attempts that asked for more allowance when there was none.
    starved: BTreeSet<NodeIx>,
    live_agents: usize,
}

impl BudgetWaits {
    fn of(&mut self, run: &RunId) -> &mut RunWaits {
        self.0.entry(run.clone()).or_default()
    }

    pub fn hold(&mut self, (run, node): &NodeKey) {
        self.of(run).held.push(*node);
    }

    pub fn on_agent_started(&mut self, (run, _): &NodeKey) {
        self.of(run).live_agents += 1;
    }

    /// Gives the nodes that were held, as the attempt may have given budget back.
    pub fn on_agent_ended(&mut self, (run, node): &NodeKey) -> Vec<NodeKey> {
        let waits = self.of(run);
        waits.starved.remove(node);
        waits.live_agents -= 1;
        waits.held.drain(..).map(|held| (run.clone(), held)).collect()
    }

    /// Says whether every live agent is starved now, so that none will give anything back.
    pub fn on_starved(&mut self, (run, node): &NodeKey) -> bool {
        let waits = self.of(run);
        waits.starved.insert(*node);
        waits.starved.len() >= waits.live_agents
    }

    pub fn on_extended(&mut self, (run, node): &NodeKey) {
        self.of(run).starved.remove(node);
    }

    pub fn forget_run(&mut self, run: &RunId) {
        self.0.remove(run);
    }
}
