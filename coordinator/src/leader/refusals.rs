//! What the next term does about a change that the database refused, so that the change is not made over and over.

use std::collections::HashMap;

use baton_proto::{
    AttemptId, NodeId, RunId,
    log::{Event, Record},
};

use crate::{engine::Engine, store::RefusedWrite};

/// The database's words go into a log, where they may be refused too. So they are cut, and kept to ASCII.
const MAX_CAUSE_CHARS: usize = 300;

#[derive(Default)]
pub(super) struct Refusals {
    /// Attempts whose result was refused.
    results: Vec<(AttemptId, String)>,
    /// Runs that cannot go on, with the database's words. This process drives them no more.
    stuck: HashMap<RunId, String>,
    /// Children whose start was refused. Their nodes fail.
    starts: HashMap<RunId, String>,
}

impl Refusals {
    /// `engine` has made the changes.
    pub fn add(&mut self, refused: &[RefusedWrite], engine: &Engine) {
        let mut reports = Vec::new();
        for RefusedWrite { run, line, cause } in refused {
            tracing::error!(%run, line = line.seq + 1, cause, "the database refuses a change to a run");
            let plain: String =
                cause.chars().map(|it| if it.is_ascii() { it } else { '?' }).take(MAX_CAUSE_CHARS).collect();
            let child_of =
                |node: &NodeId| engine.run(run).and_then(|state| Some(state.child(state.find(node)?)?.run.clone()));
            match Record::parse(line.text.as_bytes()).map(|record| record.event) {
                Ok(Event::Finished { node, attempt, .. }) => {
                    self.results.push((AttemptId { run: run.clone(), node, number: attempt }, plain));
                }
                Ok(Event::ChildStarted { child, .. }) => drop(self.starts.insert(child.run, plain)),
                Ok(Event::Submitted(_)) if run.depth() > 0 => drop(self.starts.insert(run.clone(), plain)),
                Ok(Event::ChildEnded { node, .. } | Event::ChildWaits { node, .. }) => {
                    reports.extend(child_of(&node).map(|child| (child, plain)));
                }
                // Whoever asked for it is told, and nothing asks again. A parent would cancel its child again.
                Ok(Event::Submitted(_) | Event::Decided(_)) => {}
                Ok(Event::Cancelled { .. }) if run.depth() == 0 => {}
                _ if run.depth() > 0 => drop(self.stuck.insert(run.clone(), plain)),
                _ => drop(self.stuck.insert(run.clone(), cause.clone())),
            }
        }
        // The parent gives up the one child, and goes on. If a change below was refused too, that is the likely cause.
        reports.retain(|(child, _)| !refused.iter().any(|write| write.run.is_within(child)));
        self.stuck.extend(reports);
    }

    /// The database's words, if it refused the start of this child.
    pub fn of_start(&self, child: &RunId) -> Option<&String> {
        self.starts.get(child)
    }

    pub fn stuck(&self) -> &HashMap<RunId, String> {
        &self.stuck
    }

    pub fn fence_attempts(&mut self, engine: &mut Engine) {
        for (attempt, cause) in self.results.drain(..) {
            engine.fence(&attempt, &format!("the database refused its result: {cause}"));
        }
    }
}
