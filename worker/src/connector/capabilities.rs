//! What a connector can do. Code that uses a connector asks for one of these, and never for the connector's kind.

use std::sync::Arc;

use super::{datahub::Catalogue, forge::Forge, repositories::GitHost, session::ToolServer};

#[derive(Clone, Default)]
pub(super) struct Capabilities {
    /// The server that a `read` node calls.
    pub tools: Option<ToolServer>,
    /// Descriptions to append to.
    pub catalogue: Option<Catalogue>,
    /// Repositories to fetch from and push to.
    pub git: Option<GitHost>,
    /// Pull requests, comments and checks.
    pub forge: Option<Arc<Forge>>,
}
