//! Starts Claude Code, and reads its stream of events.

use baton_proto::{
    abilities::OAUTH_TOKEN,
    plan::{
        Command, McpServer,
        wiring::{CLAUDE_ROUTING, HANDOFF_SERVER},
    },
};
use serde_json::{Value, json};

use super::{
    LaunchOptions,
    events::{LogEntry, ParsedEvents, ReportedEnding, StartupReport, text_of},
    mcp_servers,
};

/// After each of these times Claude Code gives a request up, although the gateway may be waiting out an overload.
const REQUEST_TIMEOUTS: [&str; 4] = [
    "API_TIMEOUT_MS",
    "CLAUDE_ASYNC_AGENT_STALL_TIMEOUT_MS",
    "CLAUDE_STREAM_FIRST_BYTE_TIMEOUT_MS",
    "CLAUDE_STREAM_IDLE_TIMEOUT_MS",
];

/// It is a file because it holds the gateway's key, which on a host anyone could read in an argument.
pub(super) const SETTINGS_FILE: &str = "claude-settings.json";
/// The subtype of the result at `--max-turns`.
pub(super) const OUT_OF_TURNS: &str = "error_max_turns";
const HANDOFF_TOOL: &str = "mcp__baton__handoff_submit";

pub(super) fn command(options: &LaunchOptions<'_>) -> Command {
    let agent = options.agent;
    let mcp = mcp_config(options).to_string();
    let settings = format!("{}/{SETTINGS_FILE}", options.scratch);
    let max_turns = agent.max_turns.map(|turns| turns.to_string());
    let mut argv = vec!["claude", "-p", "--output-format", "stream-json", "--verbose", "--no-session-persistence"];
    argv.extend(["--permission-mode", "bypassPermissions", "--disallowedTools", "WebSearch"]);
    argv.extend(["--strict-mcp-config", "--mcp-config", &mcp, "--settings", &settings]);
    if options.judge.is_some() {
        // With no source, it loads no settings, hooks, instructions, rules, skills, commands or subagents from any folder.
        // The source `user` is the judge's own folder.
        argv.extend(["--setting-sources", if agent.home.is_some() { "user" } else { "" }]);
    }
    argv.extend(agent.model.iter().flat_map(|model| ["--model", model]));
    argv.extend(max_turns.iter().flat_map(|turns| ["--max-turns", turns]));
    // These come last, where a flag that lacks its value cannot take one of Baton's for it.
    argv.extend(agent.args.iter().map(String::as_str));
    Command::Argv(argv.into_iter().map(str::to_owned).collect())
}

fn mcp_config(options: &LaunchOptions<'_>) -> Value {
    let mut servers = json!({});
    for (name, server) in &options.agent.mcp {
        servers[name] = match server {
            McpServer::Local { .. } => {
                json!({"command": mcp_servers::SHELL, "args": [mcp_servers::script_path(options, name)]})
            }
            McpServer::Remote { url, token: None } => json!({"type": "http", "url": url}),
            McpServer::Remote { url, token: Some(variable) } => {
                json!({"type": "http", "url": url, "headers": {"Authorization": format!("Bearer ${{{variable}}}")}})
            }
        };
    }
    servers[HANDOFF_SERVER] = json!({"type": "http", "url": options.mcp});
    json!({"mcpServers": servers})
}

/// The `env` of any settings in `HOME` or the workspace wins over the environment, and these settings win over those.
pub(super) fn settings(options: &LaunchOptions<'_>) -> String {
    let unset = CLAUDE_ROUTING.map(|name| (name, ""));
    let env: Value = unset.into_iter().chain(routing(options)).collect();
    // `WebFetch` would ask Anthropic about each host first.
    json!({"skipWebFetchPreflight": true, "apiKeyHelper": "", "env": env}).to_string()
}

fn routing<'a>(options: &LaunchOptions<'a>) -> [(&'static str, &'a str); 2] {
    // Claude Code shapes its requests by the kind of key that it holds.
    let key_name = if options.has_oauth_token { OAUTH_TOKEN } else { "ANTHROPIC_API_KEY" };
    [(key_name, options.key), ("ANTHROPIC_BASE_URL", options.gateway)]
}

pub(super) fn environment(options: &LaunchOptions<'_>) -> Vec<(&'static str, String)> {
    let mut variables = vec![
        ("API_FORCE_IDLE_TIMEOUT", "0"),
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
        ("DISABLE_AUTOUPDATER", "1"),
        ("DISABLE_ERROR_REPORTING", "1"),
        ("DISABLE_TELEMETRY", "1"),
        ("ENABLE_CLAUDEAI_MCP_SERVERS", "false"),
        // With tool search on, `handoff_submit` is left out of the request.
        ("ENABLE_TOOL_SEARCH", "false"),
    ];
    variables.extend(routing(options));
    if options.is_confined {
        // Without this variable, Claude Code refuses to work as root.
        variables.push(("IS_SANDBOX", "1"));
    }
    let mut variables: Vec<_> = variables.into_iter().map(|(name, value)| (name, value.to_owned())).collect();
    // A longer time would overflow a JavaScript timer.
    let silence = options.longest_silence.as_millis().min(1 << 30).to_string();
    variables.extend(REQUEST_TIMEOUTS.map(|name| (name, silence.clone())));
    variables.extend(options.settings_folder().map(|folder| ("CLAUDE_CONFIG_DIR", folder)));
    if !options.agent.mcp.is_empty() {
        variables.push(("MCP_TIMEOUT", (mcp_servers::STARTUP_SECONDS * 1000).to_string()));
    }
    if options.judge.is_some() {
        // The mission quotes the work, where `@PATH` would bring that file into the prompt with no quotation marks.
        variables.push(("CLAUDE_CODE_DISABLE_FILE_MENTIONS", "1".into()));
    }
    variables
}

pub(super) fn read(event: &Value, parsed: &mut ParsedEvents) {
    let blocks = event["message"]["content"].as_array().into_iter().flatten();
    match (event["type"].as_str(), event["subtype"].as_str()) {
        (Some("system"), Some("init")) => {
            let version = text_of(&event["claude_code_version"]);
            let model = text_of(&event["model"]);
            parsed.entries.push(LogEntry::Status(format!("Claude Code {version} with {model}")));
            let servers = event["mcp_servers"].as_array().into_iter().flatten();
            let connected = servers.filter(|server| server["status"] == "connected");
            parsed.startup = Some(StartupReport {
                connected: connected.map(|server| text_of(&server["name"])).collect(),
                has_handoff_tool: event["tools"].as_array().into_iter().flatten().any(|tool| tool == HANDOFF_TOOL),
            });
        }
        (Some("system"), Some("api_retry")) => {
            parsed.entries.push(LogEntry::Status(format!("retrying a request: {}", text_of(&event["error"]))));
        }
        (Some("assistant" | "user"), _) => parsed.entries.extend(blocks.filter_map(entry)),
        (Some("result"), subtype) => {
            let denials = event["permission_denials"].as_array().into_iter().flatten();
            parsed.denied.extend(denials.map(|denial| text_of(&denial["tool_name"])));
            // A failure of the model's API has the subtype `success` too.
            parsed.result = Some(match (subtype, event["is_error"].as_bool()) {
                (Some("success"), Some(false)) => ReportedEnding::Succeeded,
                (Some("success"), _) => ReportedEnding::Failed(text_of(&event["result"])),
                _ => ReportedEnding::Failed(format!("{} {}", text_of(&event["subtype"]), text_of(&event["errors"]))),
            });
        }
        _ => {}
    }
}

fn entry(block: &Value) -> Option<LogEntry> {
    match block["type"].as_str()? {
        "text" => Some(LogEntry::Message(text_of(&block["text"]))),
        "tool_use" => Some(LogEntry::ToolCall(format!("{} {}", text_of(&block["name"]), block["input"]))),
        "tool_result" => Some(LogEntry::ToolResult(text_of(&block["content"]))),
        _ => None,
    }
}
