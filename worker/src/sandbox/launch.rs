//! How an image says that it is to be run.

use baton_proto::plan::Command;
use bollard::models::ImageConfig;

use crate::guest::message::CommandLine;

/// A script with one of these does more than name a program and its arguments.
const SHELL_SYNTAX: [char; 16] = ['\n', '$', '`', '|', '&', ';', '<', '>', '(', '{', '*', '?', '[', '~', '#', '!'];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Launch {
    pub entrypoint: Vec<String>,
    command: Vec<String>,
    pub folder: String,
    /// The TCP ports that it exposes, in order.
    pub ports: Vec<u16>,
    /// Each is `NAME=VALUE`.
    env: Vec<String>,
}

impl Launch {
    pub fn of(config: Option<&ImageConfig>) -> Self {
        let ImageConfig { entrypoint, cmd, working_dir, exposed_ports, env, .. } = config.cloned().unwrap_or_default();
        let exposed = exposed_ports.iter().flatten();
        let mut ports: Vec<_> = exposed.filter_map(|port| port.trim_end_matches("/tcp").parse().ok()).collect();
        ports.sort_unstable();
        let [entrypoint, command, env] = [entrypoint, cmd, env].map(Option::unwrap_or_default);
        Self { entrypoint, command, folder: working_dir.unwrap_or_default(), ports, env }
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.env.iter().rev().find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
    }

    /// What follows the entrypoint. An entrypoint goes by the first word, so a script of plain words is given as those.
    pub fn arguments(&self, run: Option<&Command>) -> CommandLine {
        match run {
            None => CommandLine::Argv { argv: self.command.clone() },
            Some(Command::Script(text)) if !self.entrypoint.is_empty() => match plain_words(text.trim()) {
                Some(argv) => CommandLine::Argv { argv },
                None => CommandLine::Script { text: text.clone() },
            },
            Some(command) => command_line(command),
        }
    }
}

pub(super) fn command_line(command: &Command) -> CommandLine {
    match command.clone() {
        Command::Script(text) => CommandLine::Script { text },
        Command::Argv(argv) => CommandLine::Argv { argv },
    }
}

fn plain_words(script: &str) -> Option<Vec<String>> {
    let words = shlex::split(script).filter(|_| !script.contains(SHELL_SYNTAX))?;
    let first = words.first()?;
    (first != "exec" && (first.starts_with('-') || !first.contains('='))).then_some(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_script_of_plain_words_becomes_arguments() {
        assert_eq!(plain_words("postgres -c 'a=b c'").unwrap(), ["postgres", "-c", "a=b c"]);
        assert_eq!(plain_words("--port=1").unwrap(), ["--port=1"]);
        for script in ["a; b", "a $B", "A=1 b", "exec a", "a\nb", "a 'b", ""] {
            assert_eq!(plain_words(script), None, "{script}");
        }
    }
}
