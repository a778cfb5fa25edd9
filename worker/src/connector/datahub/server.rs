//! The tool names and environment variables of DataHub's MCP server, and the shape of its arguments and replies.

use baton_proto::effect::Arguments;
use serde_json::Value;

use super::limit::{DescriptionLimit, LIMIT_VARIABLE};

pub(super) const LOOKUP_TOOL: &str = "get_entities";
pub(super) const READ_TOOLS: [&str; 4] = ["search", LOOKUP_TOOL, "list_schema_fields", "get_lineage"];
pub(super) const APPEND_TOOL: &str = "update_description";
pub(super) const DOCUMENT_TOOL: &str = "save_document";

/// Why a server lacks [`APPEND_TOOL`]. The server itself does not say.
pub(super) const HOW_TO_WRITE: &str =
    "the server offers it only with TOOLS_IS_MUTATION_ENABLED=true, and DataHub 1.4.0 or later";

pub(in crate::connector) const URL_VARIABLE: &str = "DATAHUB_GMS_URL";
pub(in crate::connector) const NO_TELEMETRY: (&str, &str) = ("DATAHUB_TELEMETRY_ENABLED", "false");

/// The variables that Baton sets on a server that it starts, whatever the settings say.
pub(in crate::connector) fn required_environment(limit: DescriptionLimit) -> Vec<(String, String)> {
    vec![
        // By default, DataHub's client sends a write up to four more times after a server error or a timeout.
        ("DATAHUB_REST_EMITTER_DEFAULT_RETRY_MAX_TIMES".to_owned(), "0".to_owned()),
        (LIMIT_VARIABLE.to_owned(), limit.chars.to_string()),
    ]
}

pub(super) fn arguments(object: Value) -> Arguments {
    match object {
        Value::Object(arguments) => arguments,
        _ => Arguments::new(),
    }
}

/// The server leaves out a list that is empty.
pub(super) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
