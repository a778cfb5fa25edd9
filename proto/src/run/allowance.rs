//! Shares out budgets, so that live attempts together never hold more than is left.

use super::{nodes::NodeIx, state::RunState};
use crate::{Amount, Spend, plan::Work};

/// An attempt gets this fraction of its share at a time, because a lost attempt is charged all that it holds. The log
/// records each allowance, so this is not format.
const SLICES: u64 = 4;

impl RunState {
    /// Whether the node's live or next attempt runs an agent. A merge's first attempt does not.
    pub fn runs_agent(&self, node: NodeIx) -> bool {
        match &self.spec(node).work {
            Work::Merge(_) => self.rounds.next(node).is_some(),
            work => matches!(work, Work::Agent(_)),
        }
    }

    /// The most that the node's live or next attempt may be allowed in all.
    fn room(&self, node: NodeIx) -> Amount {
        if !self.runs_agent(node) {
            return Amount::default();
        }
        self.spec(node).budget.less(self.ledger.of_node(node).spent).min(self.run_room(node))
    }

    fn run_room(&self, node: NodeIx) -> Amount {
        self.plan().budget.less(self.ledger.committed_beside(self.held(node)))
    }

    /// An allowance that goes beyond `used`, if there is room for one now.
    pub fn next_allowance(&self, node: NodeIx, used: Spend) -> Option<Amount> {
        let room = self.room(node);
        if room.is_used_up(used) {
            return None;
        }
        let left = room.less(used);
        let shared = self.run_room(node).less(used);
        let slice = |used: u64, left: Option<u64>, shared: Option<u64>| {
            let share = shared.map_or(u64::MAX, |shared| self.ledger.share_of(shared));
            left.map(|left| used + (left.min(share) / SLICES).max(1))
        };
        Some(Amount {
            tokens: slice(used.tokens, left.tokens, shared.tokens),
            micro_usd: slice(used.micro_usd, left.micro_usd, shared.micro_usd),
        })
    }

    /// Whether nothing would be left after `used` even if every other attempt gave back all that it holds.
    pub fn is_out_of_budget(&self, node: NodeIx, used: Spend) -> bool {
        self.runs_agent(node)
            && (self.spec(node).budget.is_used_up(self.ledger.of_node(node).spent.plus(used))
                || self.plan().budget.is_used_up(self.ledger.of_run().spent.plus(used)))
    }

    /// An allowance bounds exactly the measures that a budget bounds, and fits in what is left.
    pub(super) fn allowance_fits(&self, node: NodeIx, allowance: Amount) -> bool {
        let room = self.room(node);
        let fits = |given: Option<u64>, room: Option<u64>| given.is_some() == room.is_some() && given <= room;
        fits(allowance.tokens, room.tokens) && fits(allowance.micro_usd, room.micro_usd)
    }
}
