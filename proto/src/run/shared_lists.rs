//! The manifest lists of the nodes that are under way, worked out once for all instances of a node.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, OnceLock},
};

use super::nodes::NodeIx;
use crate::{Blob, ManifestLists, to_json};

pub struct BoundLists {
    pub lists: ManifestLists,
    /// Most manifests hold their lists in full, and a replay of those never asks for this.
    written: OnceLock<(String, Blob)>,
}

impl BoundLists {
    pub(super) fn new(lists: ManifestLists) -> Self {
        Self { lists, written: OnceLock::new() }
    }

    pub fn text(&self) -> &str {
        &self.written().0
    }

    /// The digest and size of [`Self::text`].
    pub fn blob(&self) -> Blob {
        self.written().1
    }

    fn written(&self) -> &(String, Blob) {
        self.written.get_or_init(|| {
            let text = to_json(&self.lists);
            let blob = Blob::of(text.as_bytes());
            (text, blob)
        })
    }
}

/// Whether the text has been written yet is no part of a run's state.
impl fmt::Debug for BoundLists {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.lists, f)
    }
}

/// By the node of the plan. It only saves work: what is not here is worked out again.
#[derive(Debug, Clone, Default)]
pub(super) struct SharedLists(BTreeMap<NodeIx, Arc<BoundLists>>);

impl SharedLists {
    pub fn get(&self, node: NodeIx) -> Option<Arc<BoundLists>> {
        self.0.get(&node).cloned()
    }

    pub fn insert(&mut self, node: NodeIx, lists: Arc<BoundLists>) {
        self.0.insert(node, lists);
    }

    pub fn remove(&mut self, node: NodeIx) {
        self.0.remove(&node);
    }
}
