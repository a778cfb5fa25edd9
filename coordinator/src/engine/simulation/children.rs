//! A model of how the leader prepares a child, and of what any rerun takes from the run before it.

use std::collections::BTreeSet;

use baton_proto::{
    Code, Failure, NodeId, RunId,
    family::ChildTerms,
    log::{Rerun, Submission},
    run::RunState,
};

use super::{checks::Broken, leader::replay, world::World};
use crate::engine::{ChildRequest, Engine};

impl World {
    pub fn start_child(
        &mut self,
        engine: &mut Engine,
        ChildRequest { node, terms }: ChildRequest,
    ) -> Result<(), Broken> {
        let prepared = match self.prepare_child(engine, &terms)? {
            Ok(child) => Ok((child.clone(), self.leader.reusable(child.rerun.as_ref())?)),
            Err(refusal) => Err(refusal),
        };
        engine.start_child(&terms.parent.run, node, prepared);
        Ok(())
    }

    fn prepare_child(&mut self, engine: &Engine, terms: &ChildTerms) -> Result<Result<Submission, Failure>, Broken> {
        let refuse = |code, why| Ok(Err(Failure::new(code, why)));
        if self.by_chance(30) {
            return refuse(Code::ChildFailed, "its plan cannot be read");
        }
        let mut child = terms.submission(self.child_plans[&terms.text].clone());
        let Some(predecessor) = &terms.predecessor else {
            return match engine.earlier_id(&terms.run).is_some_and(|lost| self.marks_of(&lost).next().is_some()) {
                true => refuse(Code::ChildFailed, "the database has lost its earlier run, which began a write"),
                false => Ok(Ok(child)),
            };
        };
        let earlier = replay(&self.leader.database.logs[predecessor])?;
        let error = earlier.ending().and_then(|ending| ending.error);
        if !terms.is_forced && error.is_some_and(|error| error.code == Code::Rejected) {
            return refuse(Code::Rejected, "it was rejected before");
        }
        let from = child.plan.nodes.keys().filter(|_| terms.is_forced).cloned().collect();
        child.rerun = Some(self.rerun_of(&earlier, from));
        Ok(Ok(child))
    }

    pub fn rerun_of(&self, earlier: &RunState, from: BTreeSet<NodeId>) -> Rerun {
        Rerun {
            from,
            written: earlier.written().chain(self.marks_of(earlier.id())).cloned().collect(),
            children: earlier.latest_children(),
            ..Rerun::of(earlier.id().clone())
        }
    }

    fn marks_of(&self, id: &RunId) -> impl Iterator<Item = &NodeId> {
        self.leader.database.marks.iter().filter(move |(run, _)| run == id).map(|(_, node)| node)
    }
}
