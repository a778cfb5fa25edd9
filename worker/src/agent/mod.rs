//! Agent programs: how each is started and read, what it is told, and the tool that takes its handoff.

mod claude;
mod codex;
mod command;
mod events;
mod launch_options;
pub(crate) mod mission;
mod tool;
mod transcript;

use baton_proto::{
    abilities::ModelProvider,
    plan::{Command, Program},
};

pub(crate) use self::{
    launch_options::{Assignment, LaunchOptions},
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
    fn owned(variables: Vec<(&str, impl Into<String>)>) -> Vec<(String, String)> {
        variables.into_iter().map(|(name, value)| (name.to_owned(), value.into())).collect()
    }
    let (command, env) = match program {
        Program::ClaudeCode => (claude::command(options), owned(claude::environment(options))),
        Program::Codex => (codex::command(options), owned(codex::environment(options))),
        Program::Command { run } => (run.clone(), owned(command::environment(options))),
    };
    Launch { command, env, reads_mission: ModelProvider::of(program).is_some() }
}
