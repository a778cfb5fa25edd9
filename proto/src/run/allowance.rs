//! Shares out budgets, so that live attempts together never hold more than is left.

use super::{nodes::NodeIx, state::RunState};
use crate::{Amount, Spend, family::Charges, plan::Work};

/// An attempt gets this fraction of its share at a time, because a lost attempt is charged all that it holds. The log
/// records each allowance, so this is not format.
const SLICES: u64 = 4;

/// What the runs above a child could add to its grant.
#[derive(Debug, Clone, Copy)]
pub struct Funds {
    spare: Amount,
    /// The child's even share of that.
    share: Amount,
}

impl Funds {
    pub const NONE: Self = Self { spare: ZERO, share: Amount { tokens: None, micro_usd: None } };
}

const ZERO: Amount = Amount { tokens: Some(0), micro_usd: Some(0) };

impl RunState {
    /// The most that the run may spend in all, by its parent's leave. A root has no such bound.
    pub fn grant(&self) -> Amount {
        self.grants.latest()
    }

    pub fn charges(&self) -> Charges {
        self.ledger.of_run()
    }

    /// What is spent, and held by live attempts and children.
    pub fn committed(&self) -> Spend {
        self.ledger.committed_beside(Amount::default())
    }

    /// The same, if the node's attempt or child held `holds` in place of what it holds now.
    pub fn committed_with(&self, node: NodeIx, holds: Amount) -> Spend {
        self.ledger.committed_beside(self.held(node)).plus(holds.whole())
    }

    /// What this log last gave the node's child, and knows it to have been charged.
    pub fn child_account(&self, node: NodeIx) -> Option<(Amount, Charges)> {
        Some((self.child(node)?.grants.latest(), self.ledger.of_node(node)))
    }

    /// How much more the node's child may hold, by the run's and the node's budgets.
    pub fn spare_for_child(&self, node: NodeIx) -> Amount {
        let own = self.spec(node).budget.less(self.ledger.of_node(node).spent.plus(self.held(node).whole()));
        own.min(self.plan().budget.less(self.committed()))
    }

    pub(super) fn room_for_child(&self, node: NodeIx) -> Amount {
        self.spare_for_child(node).min(self.grant().less(self.committed()))
    }

    /// What this run could add to the grant of the node's child, with `above` from the runs above it.
    pub fn funds_for_child(&self, node: NodeIx, above: Funds) -> Funds {
        let of_run = self.run_room(above, self.committed());
        let share = Amount {
            tokens: of_run.min(above.share).tokens.map(|left| self.ledger.share_of(left)),
            micro_usd: of_run.min(above.share).micro_usd.map(|left| self.ledger.share_of(left)),
        };
        Funds { spare: self.spare_for_child(node).min(of_run), share }
    }

    fn run_room(&self, funds: Funds, committed: Spend) -> Amount {
        let granted = self.grant().set_to(self.grant().whole().plus(funds.spare.whole()));
        self.plan().budget.min(granted).less(committed)
    }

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
