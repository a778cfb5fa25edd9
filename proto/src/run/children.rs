//! The run that each `plan` node has started.

use std::collections::BTreeMap;

use super::{grants::Grants, nodes::NodeIx};
use crate::{Amount, RunId, family::Overview};

#[derive(Debug, Clone, Default)]
pub(super) struct Children(BTreeMap<NodeIx, Child>);

#[derive(Debug, Clone)]
pub struct Child {
    pub run: RunId,
    /// This log does not hold its end yet.
    pub is_open: bool,
    /// As of its latest wait, or its end.
    pub overview: Overview,
    pub(super) grants: Grants,
    /// It began a write, or may have.
    pub(super) wrote: bool,
}

impl Children {
    pub fn on_start(&mut self, node: NodeIx, run: RunId, grant: Amount) {
        let grants = Grants::new(grant);
        self.0.insert(node, Child { run, is_open: true, overview: Overview::default(), grants, wrote: false });
    }

    pub fn on_grant(&mut self, node: NodeIx, grant: Amount) {
        if let Some(child) = self.0.get_mut(&node) {
            child.grants.push(grant);
        }
    }

    pub fn on_overview(&mut self, node: NodeIx, overview: Overview) {
        if let Some(child) = self.0.get_mut(&node) {
            child.overview = overview;
        }
    }

    pub fn on_end(&mut self, node: NodeIx, wrote: bool) {
        if let Some(child) = self.0.get_mut(&node) {
            child.is_open = false;
            child.wrote = wrote;
        }
    }

    pub fn get(&self, node: NodeIx) -> Option<&Child> {
        self.0.get(&node)
    }

    pub fn all(&self) -> impl Iterator<Item = (NodeIx, &Child)> {
        self.0.iter().map(|(node, child)| (*node, child))
    }
}
