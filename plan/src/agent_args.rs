//! Refuses `args` that would undo how Baton starts an agent's program, or that Baton's own would override.

use baton_proto::{
    plan::{Agent, Program, wiring::CODEX_SETTINGS},
    text::quoted,
};

use crate::{decode::Positioned, diagnostic::DiagnosticSink, scalar::Argument};

const OUTPUT: &str = "Baton gives the program its mission, and reads its events";
const SESSION: &str = "each round is one new conversation in the node's workspace";
const PERMISSIONS: &str = "nobody can answer a prompt, and the container is the boundary";
const MODEL: &str = "use the agent's `model`";
const MCP: &str = "use the agent's `mcp`";
const GATEWAY: &str = "every request goes through the gateway, whose settings name the provider";
const OWN: &str = "Baton sets it";

/// Flags, and why they are refused.
const CLAUDE_FLAGS: [(&str, &str); 8] = [
    ("-p --print --output-format --input-format --verbose --sdk-url -h --help -v --version", OUTPUT),
    (
        "-c --continue -r --resume --from-pr --fork-session --teleport --no-session-persistence -w --worktree --tmux \
         --bg --background --cloud --environment --desktop --remote-control",
        SESSION,
    ),
    ("--permission-mode --permission-prompt-tool --restricted", PERMISSIONS),
    ("--model", MODEL),
    ("--max-turns", "use the agent's `max_turns`"),
    ("--mcp-config --strict-mcp-config", MCP),
    ("--settings", "put the settings in .claude/settings.json in the agent's `home`"),
    ("--setting-sources", "Baton chooses them, so that a judge loads nothing from the work"),
];
const CODEX_FLAGS: [(&str, &str); 6] = [
    ("--json --experimental-json -h --help -V --version", OUTPUT),
    ("--ephemeral --skip-git-repo-check -C --cd --worktree", SESSION),
    ("-s --sandbox --approve-for-me --full-auto --yolo --dangerously-bypass-approvals-and-sandbox", PERMISSIONS),
    ("-m --model", MODEL),
    ("--oss --local-provider", GATEWAY),
    ("--strict-config", OWN),
];
const SKIP_HOME: [&str; 3] = ["--bare", "--safe-mode", "--ignore-user-config"];

pub(crate) fn check(agent: &Agent, args: &[Positioned<Argument>], report: &mut DiagnosticSink) {
    let table: &[_] = match agent.program {
        Program::ClaudeCode => &CLAUDE_FLAGS,
        Program::Codex => &CODEX_FLAGS,
        Program::Command { .. } => return,
    };
    for (index, arg) in args.iter().enumerate() {
        let (flag, attached) = split(&arg.0);
        let value = attached.or(args.get(index + 1).map(|next| next.0.as_str())).unwrap_or_default();
        let is_codex = agent.program == Program::Codex;
        let listed = table.iter().find(|(flags, _)| flags.split(' ').any(|known| known == flag));
        let (what, why) = match flag {
            "-" | "--" => (flag, Some(OUTPUT)),
            _ if index == 0 && !flag.starts_with('-') => {
                (flag, Some("it takes flags; the task is the node's `prompt`"))
            }
            _ if arg.0.contains('\0') => ("\\0", Some("no program can be given a NUL character")),
            _ if agent.home.is_some() && SKIP_HOME.contains(&flag) => (flag, Some("it would skip the agent's `home`")),
            "-c" | "--config" if is_codex => {
                let key = value.split('=').next().unwrap_or_default().trim();
                (key, codex_key(agent, key))
            }
            "--enable" if is_codex => (value, codex_key(agent, &format!("features.{value}"))),
            _ => (flag, listed.map(|(_, why)| *why)),
        };
        if let Some(why) = why {
            report.hinted(arg.at, format!("`args` cannot hold {}", quoted(what)), why);
        }
    }
}

/// The flag in `--flag=value`, `-fvalue` or `-f=value`, and its value.
fn split(arg: &str) -> (&str, Option<&str>) {
    match arg.strip_prefix('-') {
        Some(rest) if rest.starts_with('-') => arg.split_once('=').map_or((arg, None), |(flag, it)| (flag, Some(it))),
        Some(rest) if rest.len() > 1 && rest.starts_with(|c: char| c.is_ascii_alphabetic()) => {
            (&arg[..2], Some(arg[2..].trim_start_matches('=')))
        }
        _ => (arg, None),
    }
}

/// Why this key of Codex's configuration may not be set, if it may not.
fn codex_key(agent: &Agent, key: &str) -> Option<&'static str> {
    const SERVER_KEYS: [&str; 7] =
        ["command", "args", "env_vars", "url", "bearer_token_env_var", "required", "startup_timeout_sec"];
    if let Some(rest) = key.strip_prefix("mcp_servers.") {
        let (server, key) = rest.split_once('.').unwrap_or((rest, "command"));
        if agent.mcp.contains_key(server) && SERVER_KEYS.contains(&key) {
            return Some(MCP);
        }
    }
    let wired = [
        ("model", MODEL),
        ("model_provider", GATEWAY),
        ("model_providers", GATEWAY),
        ("mcp_servers.baton", MCP),
        ("approval_policy", PERMISSIONS),
        ("sandbox_mode", PERMISSIONS),
    ];
    let mut known = wired.into_iter().chain(CODEX_SETTINGS.map(|(key, _)| (key, OWN)));
    // One of the two is the other, or a table that holds it.
    known.find(|(own, _)| own.split('.').zip(key.split('.')).all(|(own, given)| own == given)).map(|(_, why)| why)
}
