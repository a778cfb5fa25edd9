//! What the events of any agent's program are read into.

use serde_json::Value;

/// One thing for the log to show.
pub(super) enum LogEntry {
    Status(String),
    Message(String),
    ToolCall(String),
    ToolResult(String),
}

/// What an adapter has made of the events so far.
#[derive(Default)]
pub(super) struct ParsedEvents {
    pub entries: Vec<LogEntry>,
    /// The names of tools that the program was not allowed to use.
    pub denied: Vec<String>,
    pub result: Option<ReportedEnding>,
    pub startup: Option<StartupReport>,
}

/// What a program has to work with, if it is one that would go on without a server or a tool.
pub(super) struct StartupReport {
    /// The names of MCP servers.
    pub connected: Vec<String>,
    pub has_handoff_tool: bool,
}

/// How the program says that its work ended.
pub(super) enum ReportedEnding {
    Succeeded,
    Failed(String),
}

/// The text in a string, or in a list of content blocks.
pub(super) fn text_of(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(blocks) => blocks.iter().map(text_of).collect::<Vec<_>>().join("\n"),
        Value::Object(block) => match block.get("text").or(block.get("type")) {
            Some(text) => text_of(text),
            None => value.to_string(),
        },
        other => other.to_string(),
    }
}
