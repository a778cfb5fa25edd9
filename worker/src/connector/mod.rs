//! The outside systems that a worker reads from and writes to, with credentials that no agent holds.

mod capabilities;
pub(crate) mod datahub;
mod failure;
mod fixture;
pub(crate) mod forge;
pub(crate) mod git;
mod git_refusal;
mod kind;
mod mcp;
mod read;
mod readiness;
mod recover;
mod registry;
mod repositories;
mod secrets;
mod session;
mod settings;
mod source;
pub(crate) mod writer;

pub use readiness::Readiness;
pub use registry::{Connector, Connectors};
pub use settings::{BadConnector, ConnectorKind, ConnectorSettings};

#[cfg(test)]
mod tests;
