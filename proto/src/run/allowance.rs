//! Shares out budgets, so that live attempts together never hold more than is left.

use super::{funds::Funds, nodes::NodeIx, state::RunState};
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
    fn room(&self, node: NodeIx, funds: Funds) -> Amount {
        if !self.runs_agent(node) {
            return Amount::default();
        }
        let of_run = self.run_room(funds, self.ledger.committed_beside(self.held(node)));
        self.spec(node).budget.less(self.ledger.of_node(node).spent).min(of_run)
    }

    /// An allowance that goes beyond `used`, if there is room for one now.
    pub fn next_allowance(&self, node: NodeIx, used: Spend) -> Option<Amount> {
        self.next_allowance_with(node, used, Funds::NONE)
    }

    /// The same, if the run's grant were raised from `funds` to cover it.
    pub fn next_allowance_with(&self, node: NodeIx, used: Spend, funds: Funds) -> Option<Amount> {
        let room = self.room(node, funds);
        if room.is_used_up(used) {
            return None;
        }
        let left = room.less(used);
        let shared = self.run_room(funds, self.ledger.committed_beside(self.held(node))).less(used).min(funds.share);
        let slice = |used: u64, left: Option<u64>, shared: Option<u64>| {
            let share = shared.map_or(u64::MAX, |shared| self.ledger.share_of(shared));
            left.map(|left| used + (left.min(share) / SLICES).max(1))
        };
        Some(Amount {
            tokens: slice(used.tokens, left.tokens, shared.tokens),
            micro_usd: slice(used.micro_usd, left.micro_usd, shared.micro_usd),
        })
    }

    /// Whether the run's own budget has no room beyond `used`, whatever its parent could add.
    pub fn is_own_budget_held(&self, node: NodeIx, used: Spend) -> bool {
        self.plan().budget.is_used_up(self.ledger.committed_beside(self.held(node)).plus(used))
    }

    /// Whether nothing would be left after `used` even if every other attempt gave back all that it holds.
    pub fn is_out_of_budget(&self, node: NodeIx, used: Spend) -> bool {
        (self.runs_agent(node) || self.open_child(node).is_some())
            && (self.spec(node).budget.is_used_up(self.ledger.of_node(node).spent.plus(used))
                || self.plan().budget.is_used_up(self.ledger.of_run().spent.plus(used)))
    }

    /// Only the logs above a child's can show that there is no more to grant.
    pub(super) fn may_be_exhausted(&self, node: NodeIx) -> bool {
        self.runs_agent(node)
            && (self.is_out_of_budget(node, Spend::default()) || self.grant().is_used_up(self.committed()))
    }

    /// An allowance bounds exactly the measures that a budget bounds, and fits in what is left.
    pub(super) fn allowance_fits(&self, node: NodeIx, allowance: Amount) -> bool {
        let room = self.room(node, Funds::NONE);
        let fits = |given: Option<u64>, room: Option<u64>| given.is_some() == room.is_some() && given <= room;
        fits(allowance.tokens, room.tokens) && fits(allowance.micro_usd, room.micro_usd)
    }
}
