//! Names the node that writes, and what it writes to.

use crate::{NodeId, RunId};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WriteScope {
    pub run: RunId,
    pub node: NodeId,
    pub connector: String,
    /// Where the connector leads.
    pub endpoint: String,
    /// The connector is a fixture, and reaches no real system.
    pub fixture: bool,
    /// A URN or a branch.
    pub target: String,
}
