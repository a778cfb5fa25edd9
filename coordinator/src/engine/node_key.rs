//! How the engine's parts name a node.

use baton_proto::{RunId, run::NodeIx};

/// A node of some run.
pub(super) type NodeKey = (RunId, NodeIx);
