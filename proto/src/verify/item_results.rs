//! Part of the `handoff` check: each stored `NODE.results` says of the node's items what the log does.

use std::collections::BTreeMap;

use super::report::{Tally, node_of};
use crate::{
    Blob, Digest,
    log::Event,
    run::{ItemResult, RunState},
};

/// The blobs that differ from the text that this release writes, each with its nodes and what they must say.
#[derive(Debug, Default)]
pub(super) struct StoredResults(BTreeMap<Digest, Vec<(String, Vec<ItemResult>)>>);

impl StoredResults {
    /// Takes a legal event, and the state before it.
    pub fn event(&mut self, state: &RunState, event: &Event, handoff: &mut Tally) {
        let Event::Tallied { node, results } = event else { return };
        let Some(index) = state.find(node) else { return };
        handoff.checked += 1;
        if Blob::of(state.results_text(index).as_bytes()) != *results {
            let expected = (node_of(state.id(), node), state.item_results(index).collect());
            self.0.entry(results.digest).or_default().push(expected);
        }
    }

    pub fn expects(&self, digest: Digest) -> bool {
        self.0.contains_key(&digest)
    }

    pub fn blob(&mut self, digest: Digest, bytes: &[u8], handoff: &mut Tally) {
        for (node, expected) in self.0.remove(&digest).unwrap_or_default() {
            let mut lines = bytes.split_inclusive(|&byte| byte == b'\n');
            let mut next_agrees = |expected: &ItemResult| {
                let stored = lines.next().and_then(|line| serde_json::from_slice::<ItemResult>(line).ok());
                stored.is_some_and(|stored| stored.agrees_with(expected))
            };
            if let Some(item) = expected.iter().find(|expected| !next_agrees(expected)) {
                handoff.fault(format!("node {node}: its `results` differ from the log at the item {:?}", item.key));
            } else if lines.next().is_some() {
                handoff.fault(format!("node {node}: its `results` have more lines than it has items"));
            }
        }
    }

    pub fn finish(self, handoff: &mut Tally) {
        for (node, _) in self.0.into_values().flatten() {
            handoff.fault(format!("node {node}: its `results` cannot be checked, as they are missing or damaged"));
        }
    }
}
