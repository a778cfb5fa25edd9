//! Starts the plan's MCP servers through scripts, so that they run alike under each program.
//!
//! Claude Code would fill `${NAME}` in a server's arguments, and Codex would not.

use baton_proto::plan::{Command, McpServer};

use super::LaunchOptions;

pub(super) const SHELL: &str = "/bin/sh";
pub(super) const STARTUP_SECONDS: u64 = 120;

/// The file that has a server's standard error, which neither program shows.
pub(crate) fn error_file(server: &str) -> String {
    format!("mcp-{server}.log")
}

fn script_file(server: &str) -> String {
    format!("mcp-{server}.sh")
}

pub(super) fn script_path(options: &LaunchOptions<'_>, server: &str) -> String {
    format!("{}/{}", options.scratch, script_file(server))
}

/// The name and the text of each local server's script.
pub(super) fn scripts(options: &LaunchOptions<'_>) -> Vec<(String, String)> {
    let script = |(name, server): (&String, &McpServer)| {
        let McpServer::Local { command, env } = server else { return None };
        // In the workspace, a judge's server could load the work's code.
        let (folder, home) = options.judge.map_or((&options.workspace, None), |judge| (&judge.0, Some(&judge.0)));
        let errors = format!("{}/{}", options.scratch, error_file(name));
        let mut lines = vec![format!("exec 2>>{}", quote(&errors)), format!("cd {} || exit", quote(folder))];
        lines.extend(home.map(|home| format!("export HOME={}", quote(home))));
        lines.extend(env.iter().map(|(name, value)| format!("export {name}={}", quote(value))));
        match command {
            Command::Argv(argv) => {
                lines.push(format!("exec {}", argv.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ")));
            }
            Command::Script(text) => {
                lines.push(format!("command -v bash >/dev/null && exec bash -eo pipefail -c {}", quote(text)));
                lines.push(format!("exec {SHELL} -ec {}", quote(text)));
            }
        }
        Some((script_file(name), lines.join("\n") + "\n"))
    };
    options.agent.mcp.iter().filter_map(script).collect()
}

fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}
