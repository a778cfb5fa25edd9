//! What a run and each of its nodes have spent on models, and what live attempts hold.

use std::collections::BTreeMap;

use super::nodes::NodeIx;
use crate::{Amount, Spend, Usage, family::Charges};

#[derive(Debug, Clone, Default)]
pub(super) struct Ledger {
    run: Charges,
    /// Only the nodes that were charged something.
    nodes: BTreeMap<NodeIx, Charges>,
    /// The allowances of live attempts, and what children hold of their grants.
    reserved: Spend,
    /// Agent nodes and `plan` nodes that have not ended, and so may still draw on the budget.
    open_agents: u64,
}

impl Ledger {
    pub fn add_agents(&mut self, count: usize) {
        self.open_agents += count as u64;
    }

    pub fn on_agent_end(&mut self) {
        self.open_agents -= 1;
    }

    pub fn reserve(&mut self, allowance: Amount) {
        self.reserved = self.reserved.plus(allowance.whole());
    }

    pub fn release(&mut self, allowance: Amount) {
        self.reserved = self.reserved.minus(allowance.whole());
    }

    pub fn on_finish(&mut self, node: NodeIx, held: Amount, usage: Option<Usage>) {
        self.release(held);
        let Some(usage) = usage else { return };
        for charges in [&mut self.run, self.nodes.entry(node).or_default()] {
            charges.spent = charges.spent.plus(usage.spend());
            charges.usage.get_or_insert_default().add(&usage);
        }
    }

    /// Nobody knows what a lost attempt used, so it is charged all that it held.
    pub fn on_loss(&mut self, node: NodeIx, held: Amount) {
        self.release(held);
        for charges in [&mut self.run, self.nodes.entry(node).or_default()] {
            charges.spent = charges.spent.plus(held.whole());
        }
    }

    /// `total` takes the place of the child's earlier charges.
    pub fn on_child_charges(&mut self, node: NodeIx, held: Amount, total: Charges) {
        self.release(held);
        if total == Charges::default() {
            return;
        }
        let earlier = self.nodes.insert(node, total).unwrap_or_default();
        self.run.spent = self.run.spent.plus(total.spent.minus(earlier.spent));
        if let Some(more) = total.usage.and_then(|usage| usage.since(&earlier.usage.unwrap_or_default())) {
            self.run.usage.get_or_insert_default().add(&more);
        }
    }

    pub fn of_run(&self) -> Charges {
        self.run
    }

    pub fn of_node(&self, node: NodeIx) -> Charges {
        self.nodes.get(&node).copied().unwrap_or_default()
    }

    /// What is spent, and held by every attempt but the one that holds `own`.
    pub fn committed_beside(&self, own: Amount) -> Spend {
        self.run.spent.plus(self.reserved.minus(own.whole()))
    }

    /// One agent's even share of what is `left`.
    pub fn share_of(&self, left: u64) -> u64 {
        left / self.open_agents.max(1)
    }
}
