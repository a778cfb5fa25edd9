//! Moves budget through a family. A child's grant is just what it has spent and what its attempts hold, so all that is
//! free lies with the run whose budget it is.

use baton_proto::{Amount, RunId, Spend, log::Event, run::Funds};

use super::{Engine, node_key::NodeKey};

impl Engine {
    fn funds(&self, id: &RunId) -> Funds {
        self.parent_of(id).map_or(Funds::NONE, |(parent, node)| parent.funds_for_child(node, self.funds(parent.id())))
    }

    /// An allowance that goes beyond `used`, if every budget above the node has room for one now.
    pub(super) fn next_allowance(&self, (id, node): &NodeKey, used: Spend) -> Option<Amount> {
        self.run(id)?.next_allowance_with(*node, used, self.funds(id))
    }

    /// Whether some budget above the node would have nothing left, even if every other attempt gave back all it holds.
    pub(super) fn is_out_of_budget(&self, (id, node): &NodeKey, used: Spend) -> bool {
        let Some(state) = self.run(id).filter(|state| state.runs_agent(*node) || state.open_child(*node).is_some())
        else {
            return false;
        };
        state.is_out_of_budget(*node, used)
            || self
                .parent_of(id)
                .is_some_and(|(parent, node)| self.is_out_of_budget(&(parent.id().clone(), node), used))
    }

    /// The lowest run whose own attempts, with those below it, hold all of a budget that the node draws on.
    pub(super) fn starved_run(&self, (id, node): &NodeKey, used: Spend) -> RunId {
        let Some((state, (parent, above))) = self.run(id).zip(self.parent_of(id)) else { return id.clone() };
        if state.is_own_budget_held(*node, used) {
            return id.clone();
        }
        let wanted = state.committed_with(*node, state.grant().set_to(used));
        match parent.spec(above).budget.is_used_up(wanted) {
            true => id.clone(),
            false => self.starved_run(&(parent.id().clone(), above), wanted.minus(state.charges().spent)),
        }
    }

    /// Raises the grants above the node, so that its attempt can have `allowance`.
    pub(super) fn fund(&mut self, (id, node): &NodeKey, allowance: Amount) {
        let Some((state, (parent, above))) = self.run(id).zip(self.parent_of(id)) else { return };
        // An allowance can grow in one measure and shrink in the other. The excess goes back once it is logged.
        let growth = state.committed_with(*node, allowance).minus(state.committed());
        let grant = state.grant().set_to(state.committed().plus(growth));
        if grant != state.grant() {
            let holds = grant.less(state.charges().spent);
            self.fund(&(parent.id().clone(), above), holds);
            self.grant(id, grant);
        }
    }

    /// Passes the run's charges up, with whatever it no longer holds.
    pub(super) fn return_budget(&mut self, id: &RunId) {
        let Some((state, (parent, node))) = self.run(id).zip(self.parent_of(id)) else { return };
        let grant = state.grant().set_to(state.committed());
        if parent.child_account(node) != Some((grant, state.charges())) {
            let parent = parent.id().clone();
            self.grant(id, grant);
            self.return_budget(&parent);
        }
    }

    /// Nothing follows from a grant, and nothing must come between the two events.
    fn grant(&mut self, id: &RunId, grant: Amount) {
        let Some((state, (parent, node))) = self.run(id).zip(self.parent_of(id)) else { return };
        let granted = Event::Granted { node: parent.name(node).clone(), grant, charges: state.charges() };
        let mut logged = self.log(&parent.id().clone(), granted, None);
        if logged.is_ok() && !grant.is_unlimited() {
            logged = self.log(id, Event::Funded { grant }, None);
        }
        if let Err(violation) = logged {
            tracing::error!(run = %id, %violation, "the rules refused the engine's own grant");
        }
    }
}
