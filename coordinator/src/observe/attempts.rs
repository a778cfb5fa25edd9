//! Finds the attempt that a fact names.

use baton_proto::{
    api::AttemptView,
    run::{NodeIx, RunState},
};

/// Attempts count from 1.
pub(super) fn find_attempt(state: &RunState, node: NodeIx, number: u32) -> Option<&AttemptView> {
    state.history(node).get((number as usize).checked_sub(1)?)
}
