//! The caveats that a run has gathered, with those of a node's instances summed up.

use std::collections::{BTreeMap, BTreeSet};

use super::nodes::{NodeIx, Nodes};
use crate::{Caveat, CaveatCode};

#[derive(Debug, Clone, Default)]
pub(super) struct Caveats {
    /// By code, and then by the node of the plan.
    groups: BTreeMap<CaveatCode, BTreeMap<NodeIx, Group>>,
    by_node: BTreeSet<(NodeIx, CaveatCode)>,
    /// The nodes that were skipped with no error, and that would have checked or shipped a tree.
    pub skipped: Vec<NodeIx>,
    /// What any attempt at a node that has not ended needed of `gateway.allow`. A later round builds on its work.
    pub gateway_allowed: BTreeMap<NodeIx, BTreeSet<String>>,
}

#[derive(Debug, Clone)]
struct Group {
    first: NodeIx,
    message: String,
    count: u64,
}

impl Caveats {
    pub fn codes_of(&self, node: NodeIx) -> impl Iterator<Item = CaveatCode> {
        self.groups.keys().copied().filter(move |code| self.by_node.contains(&(node, *code)))
    }

    /// A node counts once for each code. `planned` is the node itself, or its parent.
    pub fn add(&mut self, code: CaveatCode, planned: NodeIx, node: NodeIx, message: String) {
        if !self.by_node.insert((node, code)) {
            return;
        }
        self.groups
            .entry(code)
            .or_default()
            .entry(planned)
            .or_insert(Group { first: node, message, count: 0 })
            .count += 1;
    }

    /// Names `most` nodes for each code, and counts the rest.
    pub fn list(&self, nodes: &Nodes, most: usize) -> Vec<Caveat> {
        let mut list = Vec::new();
        for (&code, groups) in &self.groups {
            for (&planned, Group { first, message, count }) in groups.iter().take(most) {
                let (node, message) = match count {
                    1 => (*first, message.clone()),
                    _ => (planned, format!("{count} items, such as {}: {message}", nodes.name(*first))),
                };
                list.push(Caveat { code, node: Some(nodes.name(node).clone()), message });
            }
            if groups.len() > most {
                let message = format!("and {} more nodes, which `baton audit` lists", groups.len() - most);
                list.push(Caveat { code, node: None, message });
            }
        }
        list
    }
}
