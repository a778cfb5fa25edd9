//! The states of runs that ended, cached so that asking about one does not replay it each time.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use baton_proto::{RunId, run::RunState};

/// How many of the runs that last ended or were replayed stay in memory.
const MOST_RUNS: usize = 64;
/// The instances of a `for_each` count as nodes. The latest run is cached whatever its size.
const MOST_NODES: usize = 50_000;

#[derive(Default)]
pub struct RecentRuns {
    roots: Mutex<States>,
    /// Apart, so that one large family does not push out every other run.
    children: Mutex<States>,
}

/// The latest come first.
type States = VecDeque<Arc<RunState>>;

impl RecentRuns {
    fn states_like(&self, id: &RunId) -> MutexGuard<'_, States> {
        (if id.depth() == 0 { &self.roots } else { &self.children }).lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get(&self, id: &RunId) -> Option<Arc<RunState>> {
        self.states_like(id).iter().find(|state| state.id() == id).cloned()
    }

    pub fn remove(&self, id: &RunId) {
        self.states_like(id).retain(|state| state.id() != id);
    }

    pub fn insert(&self, state: Arc<RunState>) {
        let mut states = self.states_like(state.id());
        let mut nodes = 0;
        states.retain(|cached| cached.id() != state.id());
        states.push_front(state);
        let fit = states.iter().take(MOST_RUNS).take_while(|state| {
            nodes += state.node_count();
            nodes <= MOST_NODES
        });
        let kept = fit.count().max(1);
        states.truncate(kept);
    }
}

#[cfg(test)]
mod tests {
    use baton_proto::{
        Time,
        family::Parent,
        log::{Event, Submission},
    };

    use super::*;
    use crate::engine::tests::submitted;

    fn fanned_out(id: &str, instances: usize) -> Arc<RunState> {
        let items: Vec<String> = (0..instances).map(|item| item.to_string()).collect();
        let plan = format!("nodes: {{each: {{run: x, for_each: {items:?}}}}}");
        let (mut state, _) = submitted(id, &plan, Time(0));
        state
            .apply(Event::Expanded { node: "each".parse().unwrap(), from: None, items, records: Vec::new() }, Time(0))
            .unwrap();
        Arc::new(state)
    }

    #[test]
    fn children_push_out_only_children() {
        let recent = RecentRuns::default();
        let root = fanned_out("r", 1);
        recent.insert(root.clone());
        for item in 0..=MOST_RUNS {
            let parent = Parent {
                run: root.id().clone(),
                node: "each".parse().unwrap(),
                grant: Default::default(),
                message: None,
            };
            let run = format!("r_1-{item}").parse().unwrap();
            let child = Submission { run, parent: Some(parent), ..root.submission().clone() };
            recent.insert(Arc::new(RunState::submit(child, Time(0)).unwrap().0));
        }
        assert_eq!(["r", "r_1-0", "r_1-1"].map(|id| recent.get(&id.parse().unwrap()).is_some()), [true, false, true]);
    }

    #[test]
    fn the_oldest_go_past_either_bound_and_instances_count() {
        for (instances, fit) in [(1, MOST_RUNS), (999, MOST_NODES / 1000)] {
            let recent = RecentRuns::default();
            (0..=fit).for_each(|run| recent.insert(fanned_out(&format!("r{run}"), instances)));
            let has = |run: usize| recent.get(&format!("r{run}").parse().unwrap()).is_some();
            assert_eq!([0, 1, fit].map(has), [false, true, true]);
        }
    }
}
