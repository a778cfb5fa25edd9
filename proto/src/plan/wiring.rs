//! What connects an agent's program to Baton. The worker sets it, and a plan may not.

use super::{Agent, Program};
use crate::text::{self, some_of};

/// The name of the MCP server that takes the handoff.
pub const HANDOFF_SERVER: &str = "baton";

/// The variables with which Claude Code chooses a server and a key.
pub const CLAUDE_ROUTING: [&str; 7] = [
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_BASE_URL",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_VERTEX",
];

/// Keys of Codex's configuration, with their values in TOML.
pub const CODEX_SETTINGS: [(&str, &str); 9] = [
    ("analytics.enabled", "false"),
    ("check_for_update_on_startup", "false"),
    ("feedback.enabled", "false"),
    ("features.apps", "false"),
    ("features.image_generation", "false"),
    ("features.plugins", "false"),
    ("features.unbounded_connection_retries", "false"),
    ("model_provider", "\"baton\""),
    ("web_search", "\"disabled\""),
];

const CLAUDE_PROJECT_FILE: &str = ".mcp.json";
const CODEX_PROJECT_FILE: &str = ".codex/config.toml";
/// The files in which a project names MCP servers.
pub const PROJECT_MCP_FILES: [&str; 2] = [CLAUDE_PROJECT_FILE, CODEX_PROJECT_FILE];
/// A longer file of settings is not read.
pub const LONGEST_SETTINGS: u64 = 1 << 20;

impl Agent {
    /// A warning if one of [`PROJECT_MCP_FILES`] has servers that this agent does not get. `content` is absent if the
    /// file is there and could not be read.
    pub fn unused_mcp(&self, file: &str, content: Option<&[u8]>) -> Option<String> {
        let is_loaded = match self.program {
            Program::Command { .. } => return None,
            Program::ClaudeCode => false,
            Program::Codex => file == CODEX_PROJECT_FILE && self.args.iter().any(|arg| arg == "--trust"),
        };
        let servers = match content.and_then(|bytes| server_names(file, &text::decode(bytes).ok()?)) {
            Some(mut names) => {
                names.retain(|name| !self.mcp.contains_key(name));
                (!names.is_empty()).then(|| format!("the MCP servers of {file}: {}", some_of(names.into_iter())))?
            }
            None => format!("any MCP server of {file}, which cannot be read"),
        };
        (!is_loaded).then(|| text::line(&format!("the agent `{}` does not get {servers}", self.name)))
    }
}

fn server_names(file: &str, content: &str) -> Option<Vec<String>> {
    if file == CODEX_PROJECT_FILE {
        let settings = toml::de::DeTable::parse(content).ok()?.into_inner();
        let Some(servers) = settings.get("mcp_servers") else { return Some(Vec::new()) };
        return Some(servers.get_ref().as_table()?.keys().map(|name| name.get_ref().to_string()).collect());
    }
    let settings: serde_json::Value = serde_json::from_str(content).ok()?;
    Some(settings.get("mcpServers").unwrap_or(&settings).as_object()?.keys().cloned().collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::McpServer;

    #[test]
    fn a_projects_server_is_named_unless_the_agent_has_it() {
        let mut agent = Agent::new("a", Program::Codex);
        agent.mcp.insert("docs".into(), McpServer::Remote { url: "https://docs.example".into(), token: None });
        for (file, content, warning) in [
            (".mcp.json", "\u{feff}{\"mcpServers\": {\"docs\": {}, \"db\": {}}}", Some(".mcp.json: db")),
            (".mcp.json", r#"{"mcpServers": {"docs": {}}}"#, None),
            (".mcp.json", "{", Some("which cannot be read")),
            (".codex/config.toml", "[mcp_servers.db]\r\ncommand = 'db'", Some("config.toml: db")),
            (".codex/config.toml", "model = 'm'", None),
        ] {
            let found = agent.unused_mcp(file, Some(content.as_bytes()));
            assert_eq!(found.is_some(), warning.is_some(), "{content}");
            assert!(found.unwrap_or_default().ends_with(warning.unwrap_or_default()), "{content}");
        }
    }
}
