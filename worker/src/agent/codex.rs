//! Starts Codex, and reads its stream of events.

use baton_proto::{
    plan::{
        Command, McpServer,
        wiring::{CODEX_SETTINGS, HANDOFF_SERVER},
    },
    to_json,
};
use serde_json::Value;

use super::{
    LaunchOptions,
    events::{LogEntry, ParsedEvents, ReportedEnding, text_of},
    mcp_servers::{self, STARTUP_SECONDS},
};

pub(super) fn command(options: &LaunchOptions<'_>) -> Command {
    let agent = options.agent;
    let settings = settings(options);
    let mut argv = vec!["codex", "exec"];
    // These come first, since the last value of a setting counts.
    argv.extend(agent.args.iter().map(String::as_str));
    argv.extend(["--json", "--ephemeral", "--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox"]);
    if has_own_settings(options) {
        // Otherwise it goes on without a setting that is misspelt.
        argv.push("--strict-config");
    }
    argv.extend(settings.iter().flat_map(|setting| ["-c", setting]));
    // No setting keeps Codex from the skills of the folder that it starts in: `$NAME` in the prompt still loads one.
    argv.extend(options.judge.into_iter().flat_map(|judge| ["--cd", &judge.0]));
    argv.extend(agent.model.iter().flat_map(|model| ["--model", model]));
    Command::Argv(argv.into_iter().chain(["-"]).map(str::to_owned).collect())
}

fn has_own_settings(options: &LaunchOptions<'_>) -> bool {
    !options.agent.args.is_empty() || options.agent.home.is_some()
}

/// A JSON string, or a list of them, is the same in TOML.
fn settings(options: &LaunchOptions<'_>) -> Vec<String> {
    let LaunchOptions { gateway, mcp, .. } = options;
    let mut settings = Vec::from(CODEX_SETTINGS.map(|(key, value)| format!("{key}={value}")));
    settings.push(format!(
        r#"model_providers.baton={{name="baton",base_url="{gateway}/v1",env_key="CODEX_API_KEY",wire_api="responses"}}"#
    ));
    settings.push(format!("model_providers.baton.stream_idle_timeout_ms={}", options.longest_silence.as_millis()));
    let required = format!("enabled=true,required=true,startup_timeout_sec={STARTUP_SECONDS}");
    settings.push(format!(r#"mcp_servers.{HANDOFF_SERVER}={{url="{mcp}",disabled_tools=[],{required}}}"#));
    for (name, server) in &options.agent.mcp {
        let keys = match server {
            McpServer::Local { .. } => vec![
                ("command", to_json(&mcp_servers::SHELL)),
                ("args", to_json(&[mcp_servers::script_path(options, name)])),
                ("env_vars", to_json(&options.variables)),
            ],
            McpServer::Remote { url, token } => {
                let token = token.as_ref().map(|variable| ("bearer_token_env_var", to_json(variable)));
                [("url", to_json(url))].into_iter().chain(token).collect()
            }
        };
        // Key by key, so that `args` can set others, such as `tool_timeout_sec`.
        let usual = [("required", "true".to_owned()), ("startup_timeout_sec", STARTUP_SECONDS.to_string())];
        settings.extend(keys.into_iter().chain(usual).map(|(key, value)| format!("mcp_servers.{name}.{key}={value}")));
    }
    if options.judge.is_some() {
        // Otherwise it looks for a project in the folders above its own.
        settings.push("project_root_markers=[]".to_owned());
        settings.push(format!("shell_environment_policy.set.HOME={}", to_json(&options.home)));
        if !has_own_settings(options) {
            settings.push(format!("developer_instructions={}", to_json(&judge_advice(options))));
        }
    }
    settings
}

/// A judge starts outside the workspace.
fn judge_advice(LaunchOptions { workspace, .. }: &LaunchOptions<'_>) -> String {
    format!(
        "The workspace is {workspace}, and not the folder that you start in. Run every command with that as its \
         `workdir`. The paths in your task are relative to it."
    )
}

/// An agent with settings of its own may have `developer_instructions`, which Baton's would replace.
pub(super) fn input(options: &LaunchOptions<'_>, mission: &str) -> String {
    match options.judge {
        Some(_) if has_own_settings(options) => format!("{}\n\n{mission}", judge_advice(options)),
        _ => mission.to_owned(),
    }
}

pub(super) fn environment(options: &LaunchOptions<'_>) -> Vec<(&'static str, String)> {
    let home = options.judge.map(|judge| ("HOME", judge.0.clone()));
    let settings = options.settings_folder().map(|folder| ("CODEX_HOME", folder));
    home.into_iter().chain(settings).chain([("CODEX_API_KEY", options.key.to_owned())]).collect()
}

pub(super) fn read(event: &Value, parsed: &mut ParsedEvents) {
    let item = &event["item"];
    let of = |key: &str| text_of(&item[key]);
    let entry = match (event["type"].as_str().unwrap_or_default(), item["type"].as_str().unwrap_or_default()) {
        ("turn.completed", _) => return parsed.result = Some(ReportedEnding::Succeeded),
        ("turn.failed", _) => return parsed.result = Some(ReportedEnding::Failed(text_of(&event["error"]["message"]))),
        ("turn.started", _) => return parsed.result = None,
        ("item.completed", kind) if item["status"] == "declined" => return parsed.denied.push(kind.to_owned()),
        ("error", _) => LogEntry::Status(text_of(&event["message"])),
        ("item.completed", "error") => LogEntry::Status(of("message")),
        ("item.completed", "agent_message") => LogEntry::Message(of("text")),
        ("item.started", "command_execution") => LogEntry::ToolCall(of("command")),
        ("item.completed", "command_execution") => LogEntry::ToolResult(of("aggregated_output")),
        ("item.completed", "file_change") => LogEntry::ToolCall(format!("apply_patch {}", item["changes"])),
        ("item.started", "mcp_tool_call") => LogEntry::ToolCall(format!("{} {}", of("tool"), item["arguments"])),
        ("item.completed", "mcp_tool_call") => {
            LogEntry::ToolResult(text_of(&item["result"]["content"]) + &text_of(&item["error"]["message"]))
        }
        _ => return,
    };
    parsed.entries.push(entry);
}
