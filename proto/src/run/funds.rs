//! What a run has been granted by its parent, and what it can grant to its children.

use super::{nodes::NodeIx, state::RunState};
use crate::{Amount, Spend, family::Charges};

/// What the runs above a child could add to its grant.
#[derive(Debug, Clone, Copy)]
pub struct Funds {
    spare: Amount,
    /// The child's even share of that.
    pub(super) share: Amount,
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
    fn spare_for_child(&self, node: NodeIx) -> Amount {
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

    pub(super) fn run_room(&self, funds: Funds, committed: Spend) -> Amount {
        let granted = self.grant().set_to(self.grant().whole().plus(funds.spare.whole()));
        self.plan().budget.min(granted).less(committed)
    }
}
