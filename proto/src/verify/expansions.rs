//! Part of the `handoff` check: the items of each `for_each` are those in the list that the plan binds.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::report::{Tally, node_of};
use crate::{
    Digest, NodeId, Version, items,
    log::{Event, Record},
    plan::{ForEach, Items},
    records::Item,
    to_json,
};

#[derive(Debug, Default)]
pub(super) struct Expansions {
    /// The log's version, which decides how a file gives items.
    version: Option<Version>,
    /// The nodes with a `for_each` in the log that is being read, each with its name for a fault.
    each: HashMap<NodeId, (String, Arc<ForEach>)>,
    /// For each file of items, the nodes that were expanded from it.
    files: BTreeMap<Digest, Vec<Expanded>>,
    /// The nodes whose records the plan itself lists.
    inline: Vec<Expanded>,
}

#[derive(Debug)]
struct Expanded {
    node: String,
    each: Arc<ForEach>,
    /// Of the items and their records, as the log has them.
    digest: Digest,
}

fn digest_of(items: &[String], records: &[Item]) -> Digest {
    Digest::of(to_json(&(items, records)).as_bytes())
}

impl Expansions {
    pub fn record(&mut self, record: &Record) {
        self.version = self.version.or(record.version);
        match &record.event {
            Event::Submitted(submission) if record.seq == 0 => {
                let nodes = submission.plan.nodes.iter();
                let each = nodes.filter_map(|(name, node)| Some((name, node.for_each.clone()?)));
                self.each = each.map(|(name, each)| (name.clone(), (node_of(&submission.run, name), each))).collect();
            }
            Event::Expanded { node, from, items, records } => {
                // The rules refuse the expansion of any other node.
                let Some((node, each)) = self.each.get(node).cloned() else { return };
                let expanded = Expanded { node, each, digest: digest_of(items, records) };
                match from {
                    Some(file) => self.files.entry(file.digest).or_default().push(expanded),
                    None => self.inline.push(expanded),
                }
            }
            _ => {}
        }
    }

    pub fn expects(&self, digest: Digest) -> bool {
        self.files.contains_key(&digest)
    }

    pub fn blob(&mut self, digest: Digest, bytes: &[u8], handoff: &mut Tally) {
        for expanded in self.files.remove(&digest).unwrap_or_default() {
            self.compare(&expanded, bytes, &format!("the file that the plan binds, {digest}"), handoff);
        }
    }

    fn compare(&self, Expanded { node, each, digest }: &Expanded, list: &[u8], name: &str, handoff: &mut Tally) {
        let records = each.records.as_ref();
        let listed = self.version.and_then(|version| items::read(version, records, list, |_, _| {}).ok());
        handoff.checked += 1;
        if listed.map(|listed| digest_of(&listed.items, &listed.records)) != Some(*digest) {
            handoff.fault(format!("node {node}: its items are not those in {name}"));
        }
    }

    pub fn finish(self, handoff: &mut Tally) {
        for expanded in &self.inline {
            // The rules hold a plain list against the plan.
            if let Items::Text(text) = &expanded.each.items {
                self.compare(expanded, text.as_bytes(), "the plan's list", handoff);
            }
        }
        for Expanded { node, .. } in self.files.into_values().flatten() {
            handoff
                .fault(format!("node {node}: its items cannot be checked, because their file is missing or damaged"));
        }
    }
}
