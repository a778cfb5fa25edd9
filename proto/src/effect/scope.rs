//! Names the node that writes, and what it writes to.

use crate::{NodeId, RunId};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WriteScope {
    pub run: RunId,
    pub node: NodeId,
    pub connector: String,
    /// The repository, if the connector has several.
    pub repo: Option<String>,
    /// Where the connector leads, with that repository.
    pub endpoint: String,
    /// The connector is a fixture, and reaches no real system.
    pub fixture: bool,
    /// A URN or a branch.
    pub target: String,
}
