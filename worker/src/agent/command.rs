//! Starts any other program as an agent.

use super::LaunchOptions;

/// The names under which the providers' own client libraries look for a server and a key.
pub(super) fn environment(options: &LaunchOptions<'_>) -> Vec<(&'static str, String)> {
    let mut variables = vec![
        ("ANTHROPIC_API_KEY", options.key.to_owned()),
        ("ANTHROPIC_BASE_URL", options.gateway.to_owned()),
        ("OPENAI_API_KEY", options.key.to_owned()),
        ("OPENAI_BASE_URL", format!("{}/v1", options.gateway)),
        ("BATON_MCP_URL", options.mcp.to_owned()),
    ];
    variables.extend(options.agent.model.clone().map(|model| ("BATON_MODEL", model)));
    variables
}
