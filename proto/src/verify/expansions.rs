//! Part of the `handoff` check: the items of each `for_each` are those in the file that the plan binds.

use std::collections::BTreeMap;

use super::report::Tally;
use crate::{
    Digest, NodeId, Version, items,
    log::{Event, Record},
    to_json,
};

#[derive(Debug, Default)]
pub(super) struct Expansions {
    /// The log's version, which decides how a file gives items.
    version: Option<Version>,
    /// For each file of items, the nodes that were expanded from it, with a digest of their items.
    files: BTreeMap<Digest, Vec<(NodeId, Digest)>>,
}

fn of_items(items: &[String]) -> Digest {
    Digest::of(to_json(items).as_bytes())
}

impl Expansions {
    pub fn record(&mut self, record: &Record) {
        self.version = self.version.or(record.version);
        if let Event::Expanded { node, from: Some(file), items, .. } = &record.event {
            self.files.entry(file.digest).or_default().push((node.clone(), of_items(items)));
        }
    }

    pub fn expects(&self, digest: Digest) -> bool {
        self.files.contains_key(&digest)
    }

    pub fn blob(&mut self, digest: Digest, bytes: &[u8], handoff: &mut Tally) {
        let Some(nodes) = self.files.remove(&digest) else { return };
        let listed = self.version.and_then(|version| items::parse(version, bytes).ok()).map(|items| of_items(&items));
        for (node, expanded) in nodes {
            handoff.checked += 1;
            if listed != Some(expanded) {
                handoff
                    .fault(format!("node {node}: its items are not those in the file that the plan binds, {digest}"));
            }
        }
    }

    pub fn finish(self, handoff: &mut Tally) {
        for (node, _) in self.files.into_values().flatten() {
            handoff
                .fault(format!("node {node}: its items cannot be checked, because their file is missing or damaged"));
        }
    }
}
