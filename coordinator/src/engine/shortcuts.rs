//! Ready nodes that need no worker: a `for_each` to expand, a result to reuse, an effect that must not be repeated.

use baton_proto::{Blob, RunId, Version, log::Event, plan::Items, run::NodeIx};

use super::{At, Engine, Run, schedule::Place};

/// A long chain of reused nodes is spread over commits, so that it holds nothing else up.
const IN_ONE_BATCH: usize = 1000;

/// The engine reads no blobs. Its caller answers this with [`Engine::expand`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ItemFile {
    pub run: RunId,
    pub node: NodeIx,
    pub blob: Blob,
    /// The version of the run, which decides how the file gives items.
    pub version: Version,
}

impl Run {
    pub(super) fn has_shortcut(&self, node: NodeIx) -> bool {
        self.state.for_each(node).is_some()
            || self.state.was_written(node)
            || (self.state.attempts(node) == 0 && self.reusable.contains_key(self.state.name(node)))
    }
}

impl Engine {
    pub(super) fn take_shortcuts(&mut self) {
        for _ in 0..IN_ONE_BATCH {
            let Some(at) = self.shortcuts.pop_front() else { return };
            if self.place_of(&at) == Some(&Place::Shortcut) {
                self.take_shortcut(&at);
            }
        }
    }

    fn take_shortcut(&mut self, at: &At) {
        let Some(run) = self.runs.get_mut(&at.0) else { return };
        let (node, barred) = (run.state.name(at.1).clone(), run.state.was_written(at.1));
        match (run.state.for_each(at.1).map(|each| &each.items), run.state.item_file(at.1)) {
            (Some(Items::List(items)), _) => {
                let items = items.clone();
                return self.expand(&at.0, at.1, None, Ok(items));
            }
            (Some(_), Ok(Some(blob))) => {
                return self.batch.item_files.push(ItemFile {
                    run: at.0.clone(),
                    node: at.1,
                    blob,
                    version: run.state.version(),
                });
            }
            _ => {}
        }
        // The rules alone say whether the result still holds.
        if let Some((reuse, seal)) = run.reusable.remove(&node) {
            match self.append(&at.0, Event::Reused(Box::new(reuse)), Some(seal)) {
                Ok(()) => return,
                Err(why) => tracing::debug!(run = %at.0, %why, "not reused"),
            }
        }
        if barred { self.record(&at.0, Event::Barred { node }) } else { self.place(at) }
    }

    /// Does nothing if the node was expanded or cancelled meanwhile.
    pub fn expand(&mut self, id: &RunId, node: NodeIx, from: Option<Blob>, items: Result<Vec<String>, String>) {
        let waiting = self.run(id).filter(|_| self.place_of(&(id.clone(), node)) == Some(&Place::Shortcut));
        let Some(node) = waiting.map(|state| state.name(node).clone()) else { return };
        let expanded = items.and_then(|items| {
            self.append(id, Event::Expanded { node: node.clone(), from, items }, None)
                .map_err(|violation| violation.to_string())
        });
        if let Err(why) = expanded {
            self.record(id, Event::Unexpanded { node, reason: format!("`for_each` cannot use its list: {why}") });
        }
    }
}
