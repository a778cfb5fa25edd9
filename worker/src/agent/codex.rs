//! Starts Codex, and reads its stream of events.

use baton_proto::plan::Command;
use serde_json::Value;

use super::{
    Assignment, LaunchOptions,
    events::{LogEntry, ParsedEvents, ReportedEnding, text_of},
};

const SETTINGS: [&str; 9] = [
    "analytics.enabled=false",
    "check_for_update_on_startup=false",
    "feedback.enabled=false",
    "features.apps=false",
    "features.image_generation=false",
    "features.plugins=false",
    "features.unbounded_connection_retries=false",
    "model_provider=\"baton\"",
    "web_search=\"disabled\"",
];

pub(super) fn command(options: &LaunchOptions<'_>) -> Command {
    let LaunchOptions { gateway, mcp, .. } = options;
    let provider = format!(
        r#"model_providers.baton={{name="baton",base_url="{gateway}/v1",env_key="CODEX_API_KEY",wire_api="responses"}}"#
    );
    let tool = format!(r#"mcp_servers.baton={{url="{mcp}",required=true,startup_timeout_sec=120}}"#);
    // The work under review could have written the project's instructions.
    let review = (options.assignment == Assignment::Review).then_some("project_doc_max_bytes=0");
    let mut argv = vec!["codex", "exec", "--json", "--ephemeral", "--skip-git-repo-check"];
    argv.push("--dangerously-bypass-approvals-and-sandbox");
    argv.extend(SETTINGS.into_iter().chain([&*provider, &*tool]).chain(review).flat_map(|setting| ["-c", setting]));
    argv.extend(options.model.into_iter().flat_map(|model| ["--model", model]));
    Command::Argv(argv.into_iter().chain(["-"]).map(str::to_owned).collect())
}

pub(super) fn environment<'a>(options: &LaunchOptions<'a>) -> Vec<(&'static str, &'a str)> {
    vec![("CODEX_API_KEY", options.key)]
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
