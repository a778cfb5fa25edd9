//! Reports an error of a connector's outside system as the failure of a node.

use std::fmt::Display;

use baton_proto::{Code, Failure};

pub(super) fn connector_failed(connector: &str, error: impl Display) -> Failure {
    Failure::new(Code::ConnectorFailed, format!("connector {connector}: {error}"))
}
