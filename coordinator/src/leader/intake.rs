//! Which claims the leader still grants while the holder of local state is on its way out.

use std::collections::HashSet;

use baton_proto::RunId;

use crate::engine::Engine;

#[derive(Default)]
pub struct Intake {
    stage: Stage,
    /// The roots of the families whose command was interrupted, and that nobody has resumed.
    paused: HashSet<RunId>,
}

#[derive(Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Open,
    ClosingWhenIdle,
    Closed,
}

impl Intake {
    /// Says whether it has closed yet.
    pub fn close_when_idle(&mut self, engine: &Engine) -> bool {
        if self.stage == Stage::Open {
            self.stage = Stage::ClosingWhenIdle;
        }
        self.is_closed(engine)
    }

    /// Every claim asks this first, so even the moment between one node and the next is found to be idle.
    pub(super) fn admits(&mut self, run: &RunId, engine: &Engine) -> bool {
        !self.is_closed(engine) && !self.is_paused(run)
    }

    fn is_closed(&mut self, engine: &Engine) -> bool {
        if self.stage == Stage::ClosingWhenIdle && engine.is_idle() {
            self.stage = Stage::Closed;
        }
        self.stage == Stage::Closed
    }

    pub(super) fn pause(&mut self, run: &RunId) {
        self.paused.insert(run.root());
    }

    /// The reconciler publishes again the notices that were refused meanwhile.
    pub fn resume(&mut self, run: &RunId) {
        self.paused.remove(&run.root());
    }

    pub fn is_paused(&self, run: &RunId) -> bool {
        !self.paused.is_empty() && self.paused.contains(&run.root())
    }
}
