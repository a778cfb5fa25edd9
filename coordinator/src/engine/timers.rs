//! At most one deadline for each node, in the order in which they come due.

use std::collections::{BTreeSet, HashMap};

use baton_proto::Time;

use super::node_key::NodeKey;

#[derive(Debug, Default)]
pub(super) struct Timers {
    by_time: BTreeSet<(Time, NodeKey)>,
    by_node: HashMap<NodeKey, Time>,
}

impl Timers {
    /// Replaces the node's deadline, or removes it.
    pub fn set(&mut self, node: &NodeKey, deadline: Option<Time>) {
        if let Some((node, old)) = self.by_node.remove_entry(node) {
            self.by_time.remove(&(old, node));
        }
        if let Some(deadline) = deadline {
            self.by_node.insert(node.clone(), deadline);
            self.by_time.insert((deadline, node.clone()));
        }
    }

    pub fn next(&self) -> Option<Time> {
        self.by_time.first().map(|(time, _)| *time)
    }

    /// Removes one deadline that has come, and gives its node.
    pub fn poll_due(&mut self, now: Time) -> Option<NodeKey> {
        self.next().filter(|next| *next <= now)?;
        let (_, node) = self.by_time.pop_first()?;
        self.by_node.remove(&node);
        Some(node)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &NodeKey> {
        self.by_time.iter().map(|(_, node)| node)
    }
}
