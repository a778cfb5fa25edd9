//! The `children` check: a bundle holds just the children that its logs start, and each is the run that its parent says.

use std::collections::BTreeMap;

use super::report::{LostChild, Tally};
use crate::{
    Digest, RunId,
    family::Ending,
    log::{Event, Submission},
    run::{NodeIx, RunState},
    to_json,
};

/// What one log says of the children whose own logs have not come yet.
#[derive(Debug, Default)]
pub(super) struct StartedChildren {
    expected: BTreeMap<RunId, ExpectedChild>,
    lost: Vec<LostChild>,
}

#[derive(Debug)]
pub(super) struct ExpectedChild {
    pub node: NodeIx,
    /// A digest stands in for the submission, so that memory does not grow with the size of the plans.
    submission: Digest,
    /// Absent while the parent's log has not come to the child's end. The child's log may then have any length.
    ending: Option<Box<Ending>>,
}

fn of_submission(submission: &Submission) -> Digest {
    Digest::of(to_json(submission).as_bytes())
}

impl StartedChildren {
    /// Takes a legal event, and the state before it.
    pub fn event(&mut self, state: &RunState, event: &Event) {
        let child_of = |node| state.open_child(state.find(node)?);
        match event {
            Event::ChildStarted { node, child } => {
                let expected = |node| ExpectedChild { node, submission: of_submission(child), ending: None };
                self.expected.extend(state.find(node).map(|node| (child.run.clone(), expected(node))));
            }
            Event::ChildEnded { node, ending } => {
                if let Some(expected) = child_of(node).and_then(|run| self.expected.get_mut(run)) {
                    expected.ending = Some(ending.clone());
                }
            }
            Event::ChildLost { node, reason } => {
                if let Some((run, _)) = child_of(node).and_then(|run| self.expected.remove_entry(run)) {
                    self.lost.push(LostChild { run, node: node.clone(), reason: reason.clone() });
                }
            }
            _ => {}
        }
    }

    pub fn take(&mut self, run: &RunId) -> Option<ExpectedChild> {
        self.expected.remove(run)
    }

    pub fn await_no_more(&mut self) {
        self.expected.clear();
    }

    /// Call it when no more of this log's children can come.
    pub fn finish(self, children: &mut Tally) -> Vec<LostChild> {
        for run in self.expected.keys() {
            children.fault(format!("run {run} is missing: its parent starts it, and the bundle lacks its log"));
        }
        children.checked += self.lost.len() as u64;
        self.lost
    }
}

impl ExpectedChild {
    /// `child` is absent if its log does not replay.
    pub fn check(&self, run: &RunId, child: Option<&RunState>, children: &mut Tally) {
        children.checked += 1;
        let fault = match (child, &self.ending) {
            (None, _) => "cannot be held against its parent, as its log does not replay",
            (Some(child), _) if of_submission(child.submission()) != self.submission => {
                "is not the run that its parent started: its first line has another submission"
            }
            (Some(_), None) => return,
            (Some(child), Some(said)) => match child.ending() {
                Some(found) if found.agrees_with(said) => return,
                Some(found) if found.root == said.root => "did not end as its parent's log says",
                Some(_) => "has another log than the one whose end its parent holds",
                None => "has ended by its parent's log, and its own log stops before that",
            },
        };
        children.fault(format!("run {run} {fault}"));
    }
}
