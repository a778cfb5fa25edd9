//! Agent programs: how each is started and read, what it is told, and the tool that takes its handoff.

mod claude;
mod codex;
mod command;
mod events;
mod launch_options;
pub(crate) mod mcp_servers;
pub(crate) mod mission;
pub(crate) mod review_prompts;
mod tool;
mod transcript;

use baton_proto::plan::{Command, Program};

pub(crate) use self::{
    launch_options::{Assignment, JudgeFolder, LaunchOptions, settings_folder},
    tool::{HandoffSubmission, HandoffTool, InvalidHandoff},
    transcript::{ProgramFailure, Transcript},
};

pub(crate) struct Launch {
    pub command: Command,
    pub env: Vec<(String, String)>,
    /// What to put in [`LaunchOptions::scratch`] first, by name.
    pub files: Vec<(String, String)>,
    pub stdin: String,
}

pub(crate) fn launch(options: &LaunchOptions<'_>, mission: &str) -> Launch {
    let mut files = mcp_servers::scripts(options);
    let (command, env, stdin) = match &options.agent.program {
        Program::ClaudeCode => {
            files.push((claude::SETTINGS_FILE.to_owned(), claude::settings(options)));
            (claude::command(options), claude::environment(options), mission.to_owned())
        }
        Program::Codex => (codex::command(options), codex::environment(options), codex::input(options, mission)),
        Program::Command { run } => (run.clone(), command::environment(options), String::new()),
    };
    let env = env.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
    Launch { command, env, files, stdin }
}
