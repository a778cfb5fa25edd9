//! An agent's `home`: refuses what would leak, be ignored, or undo how Baton starts the program.

use std::collections::{BTreeMap, HashSet};

use baton_proto::{
    File, RelPath,
    plan::{
        AgentHome, PlanFile, Program,
        wiring::{CLAUDE_ROUTING, HANDOFF_SERVER, LONGEST_SETTINGS},
    },
    text::{self, quoted},
};
use serde_json::Value as Json;
use toml::de::DeTable;

use crate::{
    attachments::Attachment,
    diagnostic::{DiagnosticSink, Position},
    reading::Reading,
};

const CLAUDE_SETTINGS: &str = ".claude/settings.json";
const CODEX_SETTINGS: &str = ".codex/config.toml";
/// The files whose content is checked.
pub(crate) const SETTINGS_FILES: [&str; 2] = [CLAUDE_SETTINGS, CODEX_SETTINGS];
const CREDENTIALS: [&str; 2] = [".claude/.credentials.json", ".codex/auth.json"];

#[derive(Debug, thiserror::Error)]
enum BadSettings {
    #[error("is larger than the limit of {} MiB", LONGEST_SETTINGS >> 20)]
    TooLong,
    #[error("cannot be read: {0}")]
    Malformed(String),
    #[error("sets `{0}`, which is Baton's to set; remove it")]
    Wired(String),
}

/// It has no files until the plan is read with them.
pub(crate) fn resolve(
    program: &Program,
    path: &str,
    at: Position,
    reading: &Reading<'_>,
    report: &mut DiagnosticSink,
) -> AgentHome {
    let files = match reading.file(path) {
        Some(PlanFile::Folder(files)) => files.clone(),
        _ => BTreeMap::new(),
    };
    for (name, file) in &files {
        let shown = || quoted(&format!("{}/{name}", path.trim_end_matches('/')));
        let content = reading.content(file.blob);
        let mut check = |read: fn(&[u8]) -> Result<(), BadSettings>| {
            let checked = match content {
                _ if file.blob.size > LONGEST_SETTINGS => Err(BadSettings::TooLong),
                Some(content) => read(content),
                None => Ok(()),
            };
            if let Err(why) = checked {
                report.error(at, format!("{} {why}", shown()));
            }
        };
        match (program, name.as_str()) {
            (Program::ClaudeCode, CLAUDE_SETTINGS) => check(claude_settings),
            (Program::Codex, CODEX_SETTINGS) => check(codex_settings),
            (_, name) if CREDENTIALS.contains(&name) => {
                let hint = "remove it: the worker holds the key";
                report.hinted(at, format!("{} holds a key, which every bundle would have", shown()), hint);
            }
            (Program::ClaudeCode, ".claude.json" | ".mcp.json") => {
                let hint = "name MCP servers in the agent's `mcp`, and put settings in .claude/settings.json";
                report.hinted(at, format!("Claude Code would not read {}", shown()), hint);
            }
            (Program::ClaudeCode, "CLAUDE.md" | "settings.json") if !has_folder(&files, ".claude/") => {
                report.warn(at, format!("Claude Code does not read {}", shown()), "move it into .claude/ there");
            }
            (Program::Codex, "AGENTS.md" | "config.toml") if !has_folder(&files, ".codex/") => {
                report.warn(at, format!("Codex does not read {}", shown()), "move it into .codex/ there");
            }
            _ => {}
        }
    }
    AgentHome { path: path.to_owned(), files }
}

fn has_folder(files: &BTreeMap<RelPath, File>, prefix: &str) -> bool {
    files.keys().any(|name| name.as_str().starts_with(prefix))
}

fn malformed(why: impl ToString) -> BadSettings {
    BadSettings::Malformed(text::line(&why.to_string()))
}

/// Both programs read only UTF-8.
fn utf8(content: &[u8]) -> Result<&str, BadSettings> {
    Ok(str::from_utf8(content).map_err(|_| malformed("save it as UTF-8"))?.trim_start_matches('\u{feff}'))
}

/// Claude Code passes over a file that it cannot read, and says nothing.
fn claude_settings(content: &[u8]) -> Result<(), BadSettings> {
    let settings: serde_json::Map<String, Json> = serde_json::from_str(utf8(content)?).map_err(malformed)?;
    if settings.contains_key("apiKeyHelper") {
        return Err(BadSettings::Wired("apiKeyHelper".into()));
    }
    let routing = CLAUDE_ROUTING.iter().find(|name| settings.get("env").is_some_and(|env| env.get(**name).is_some()));
    routing.map_or(Ok(()), |name| Err(BadSettings::Wired(format!("env.{name}"))))
}

fn codex_settings(content: &[u8]) -> Result<(), BadSettings> {
    let settings = DeTable::parse(utf8(content)?).map_err(|error| malformed(error.message()))?.into_inner();
    if let Some(key) = ["model_provider", "model_providers"].into_iter().find(|key| settings.get(*key).is_some()) {
        return Err(BadSettings::Wired(key.into()));
    }
    let servers = settings.get("mcp_servers").and_then(|servers| servers.get_ref().as_table());
    match servers.and_then(|servers| servers.get(HANDOFF_SERVER)) {
        Some(_) => Err(BadSettings::Wired(format!("mcp_servers.{HANDOFF_SERVER}"))),
        None => Ok(()),
    }
}

/// Refuses a home in which an agent would find a file of a hidden check.
pub(crate) fn refuse_exposed(used: &[Attachment], sealed: &BTreeMap<String, PlanFile>, report: &mut DiagnosticSink) {
    let blobs = |attachment: &Attachment| sealed.get(&attachment.path).map(PlanFile::blobs).unwrap_or_default();
    let hidden = used.iter().filter(|it| it.is_hidden).flat_map(blobs).filter(|blob| blob.size > 0);
    let hidden: HashSet<_> = hidden.map(|blob| blob.digest).collect();
    for home in used.iter().filter(|it| it.is_home && it.plan().is_none()) {
        if blobs(home).iter().any(|blob| hidden.contains(&blob.digest)) {
            let message = format!("the home {} holds a file of a hidden check", quoted(&home.path));
            report.hinted(home.at, message, "move that file out of it");
        }
    }
}
