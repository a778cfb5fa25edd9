//! Ready nodes that get no worker: a `for_each` to expand, a result to reuse, an effect that must not be repeated, and
//! a node that no worker can run.

use std::{convert::Infallible, fmt::Display};

use baton_proto::{Blob, RunId, log::Event, plan::Items, records::Expansion, run::NodeIx};

use super::{
    Engine,
    batch::ItemFile,
    node_key::NodeKey,
    schedule::{Immediate, Placement},
};

/// A long chain of such nodes is spread over commits, so that it holds nothing else up.
const IN_ONE_BATCH: usize = 1000;

impl Engine {
    pub(super) fn settle_without_workers(&mut self) {
        for _ in 0..IN_ONE_BATCH {
            match self.schedule.poll_immediate() {
                None => return,
                Some((key, Immediate::TakeShortcut)) => self.take_shortcut(&key),
                Some(((id, node), Immediate::Fail(error))) => {
                    let Some(node) = self.run(&id).map(|state| state.name(node).clone()) else { continue };
                    tracing::warn!(run = %id, %node, %error, "no worker can run a node");
                    self.record(&id, Event::Unrunnable { node, error });
                }
            }
        }
    }

    fn take_shortcut(&mut self, key: &NodeKey) {
        let &(ref id, node) = key;
        let Some(state) = self.runs.get(id) else { return };
        let each = state.for_each(node);
        let list = |blob, inline| {
            let records = each.and_then(|each| each.records.clone());
            ItemFile { run: id.clone(), node, blob, inline, records, version: state.version() }
        };
        match (each.map(|each| &each.items), state.item_file(node)) {
            (Some(Items::List(items)), _) => return self.expand(id, node, None, Ok::<_, Infallible>(items.clone())),
            (Some(Items::Text(text)), _) => {
                return self.batch.item_files.push(list(Blob::of(text.as_bytes()), Some(text.clone())));
            }
            (Some(_), Ok(Some(blob))) => return self.batch.item_files.push(list(blob, None)),
            _ if state.spec(node).cache.is_some() => return self.search_cache(key),
            _ => {}
        }
        let barred = state.was_written(node).then(|| Event::Barred { node: state.name(node).clone() });
        // The rules alone say whether the result can still be reused.
        if let Some((reuse, seal)) = self.runs.take_reusable(key) {
            match self.append(id, Event::Reused(Box::new(reuse)), Some(seal)) {
                Ok(()) => return,
                Err(why) => tracing::debug!(run = %id, %why, "not reused"),
            }
        }
        match barred {
            Some(event) => self.record(id, event),
            None => self.place(key),
        }
    }

    /// Does nothing if the run was cancelled meanwhile.
    pub fn on_tally_stored(&mut self, id: &RunId, node: NodeIx, results: Blob) {
        if let Some(state) = self.run(id).filter(|state| state.awaits_tally(node)) {
            self.record(id, Event::Tallied { node: state.name(node).clone(), results });
        }
    }

    /// Does nothing if the node was expanded or cancelled meanwhile.
    pub fn expand(
        &mut self,
        id: &RunId,
        node: NodeIx,
        from: Option<Blob>,
        list: Result<impl Into<Expansion>, impl Display>,
    ) {
        let is_waiting = matches!(self.schedule.placement(&(id.clone(), node)), Some(Placement::Shortcut));
        let Some(node) = self.run(id).filter(|_| is_waiting).map(|state| state.name(node).clone()) else { return };
        let why = match list.map(Into::into).map(|Expansion { items, records }| {
            self.append(id, Event::Expanded { node: node.clone(), from, items, records }, None)
        }) {
            Ok(Ok(())) => return,
            Ok(Err(violation)) => violation.to_string(),
            Err(error) => error.to_string(),
        };
        self.record(id, Event::Unexpanded { node, reason: format!("`for_each` cannot use its list: {why}") });
    }
}
