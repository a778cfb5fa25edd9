//! Agent programs: how each is started and read, what it is told, and the tool that takes its handoff.

mod claude;
mod codex;
mod command;
mod events;
mod launch_options;
pub(crate) mod mission;
pub(crate) mod review_prompts;
mod tool;
mod transcript;

use baton_proto::{
    abilities::ModelProvider,
    plan::{Command, Program},
};

pub(crate) use self::{
    launch_options::{Assignment, JudgeFolders, LaunchOptions},
    tool::{HandoffSubmission, HandoffTool, InvalidHandoff},
    transcript::{ProgramFailure, Transcript},
};

pub(crate) struct Launch {
    pub command: Command,
    pub env: Vec<(String, String)>,
    /// Whether the mission goes to the program's standard input.
    pub reads_mission: bool,
}

pub(crate) fn launch(program: &Program, options: &LaunchOptions<'_>) -> Launch {
    let (command, env) = match program {
        Program::ClaudeCode => (claude::command(options), claude::environment(options)),
        Program::Codex => (codex::command(options), codex::environment(options)),
        Program::Command { run } => (run.clone(), command::environment(options)),
    };
    let env = env.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
    Launch { command, env, reads_mission: ModelProvider::of(program).is_some() }
}
