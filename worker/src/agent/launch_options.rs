//! The addresses, key and options with which an agent's program is started.

use baton_proto::plan::{Agent, Program};

/// Whether an agent does the node's work, or judges it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Assignment {
    Work,
    /// A node with the role `verify`, which judges the work of other nodes.
    Verify,
    Review,
}

/// Keeps a judge's program from loading what the work could have written. The work reaches the workspace, and through
/// `setup` also `HOME`, so the program gets a folder of its own, which is made under a new name just before it starts.
/// It holds only the agent's `home`.
pub(crate) struct JudgeFolder(pub String);

/// The folder of a home in which the program has its settings.
pub(crate) fn settings_folder(program: &Program) -> Option<&'static str> {
    match program {
        Program::ClaudeCode => Some(".claude"),
        Program::Codex => Some(".codex"),
        Program::Command { .. } => None,
    }
}

/// What connects a program to the worker.
pub(crate) struct LaunchOptions<'a> {
    pub agent: &'a Agent,
    pub gateway: &'a str,
    pub mcp: &'a str,
    /// The gateway's placeholder, never the real key.
    pub key: &'a str,
    pub workspace: String,
    pub home: String,
    /// The folder for [`super::Launch::files`].
    pub scratch: String,
    /// The names of the node's variables.
    pub variables: Vec<&'a str>,
    pub has_oauth_token: bool,
    /// How long the gateway may take to answer, as it waits out an overload.
    pub longest_silence: std::time::Duration,
    /// Absent for an agent that does the work.
    pub judge: Option<&'a JudgeFolder>,
    /// Whether the program runs in a container.
    pub is_confined: bool,
}

impl LaunchOptions<'_> {
    /// Where the program must look for its settings, whatever the image or the node's `env` says.
    pub(super) fn settings_folder(&self) -> Option<String> {
        let home = self.judge.map(|judge| &judge.0).or(self.agent.home.as_ref().map(|_| &self.home))?;
        Some(format!("{home}/{}", settings_folder(&self.agent.program)?))
    }
}
