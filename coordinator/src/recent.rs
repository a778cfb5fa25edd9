//! The states of runs that ended, kept for a while so that asking about one does not replay it each time.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, PoisonError},
};

use baton_proto::{RunId, run::RunState};

use crate::api::Turns;

const MOST_RUNS: usize = 64;
/// The instances of a `for_each` count too. The latest run stays whatever its size.
const MOST_NODES: usize = 50_000;

#[derive(Default)]
pub struct Recent {
    states: Mutex<VecDeque<Arc<RunState>>>,
    pub replays: Turns,
}

impl Recent {
    pub fn get(&self, id: &RunId) -> Option<Arc<RunState>> {
        self.states.lock().unwrap_or_else(PoisonError::into_inner).iter().find(|state| state.id() == id).cloned()
    }

    pub fn keep(&self, state: Arc<RunState>) {
        let mut states = self.states.lock().unwrap_or_else(PoisonError::into_inner);
        let mut nodes = 0;
        states.push_front(state);
        let fit = states.iter().take(MOST_RUNS).take_while(|state| {
            nodes += state.nodes().count();
            nodes <= MOST_NODES
        });
        let kept = fit.count().max(1);
        states.truncate(kept);
    }
}
