//! Groups the commands by task in `baton --help`.

use clap::Command;

const GROUPS: [(&str, &[&str]); 9] = [
    ("Write a plan", &["init", "validate", "import", "schema"]),
    ("Start and stop runs", &["run", "rerun", "resume", "cancel", "trigger"]),
    ("Follow a run", &["runs", "status", "watch", "why", "logs", "tests"]),
    ("Use its results", &["get", "diff", "checkout", "apply", "shell"]),
    ("Decide what waits", &["approve", "reject", "fix", "answer", "resolve"]),
    ("Prove what happened", &["export", "verify", "audit", "recover", "key"]),
    ("Run a server", &["serve", "coordinator", "worker", "mcp"]),
    ("Administer", &["workers", "token", "usage", "gc", "set-aside"]),
    ("Set up and get help", &["doctor", "completions", "help"]),
];

/// The heading of commands that [`GROUPS`] leaves out, so that none is ever hidden. A test fails if it appears.
const UNGROUPED: &str = "Other commands";

/// Clap can only list all subcommands under one heading, so this writes the list into the help's template.
pub fn grouped(program: Command) -> Command {
    let about = |command: &Command| command.get_about().map(ToString::to_string).unwrap_or_default();
    let mut rows: Vec<_> = program.get_subcommands().map(|command| (command.get_name(), about(command))).collect();
    // Clap adds this command only when it parses.
    rows.push(("help", "Print this message, or the help of a command".to_owned()));
    let width = rows.iter().map(|(name, _)| name.len()).max().unwrap_or_default();
    let is_grouped = |name: &&str| GROUPS.iter().any(|(_, names)| names.contains(name));
    let ungrouped: Vec<&str> = rows.iter().map(|(name, _)| *name).filter(|name| !is_grouped(name)).collect();

    let header = program.get_styles().get_header();
    let literal = program.get_styles().get_literal();
    let mut template = "{about-with-newline}\n{usage-heading} {usage}\n".to_owned();
    let mut add_group = |heading: &str, names: &[&str]| {
        template += &format!("\n{header}{heading}:{header:#}\n");
        for (name, about) in names.iter().filter_map(|name| rows.iter().find(|row| row.0 == *name)) {
            template += &format!("  {literal}{name:width$}{literal:#}  {about}\n");
        }
    };
    for (heading, names) in GROUPS {
        add_group(heading, names);
    }
    if !ungrouped.is_empty() {
        add_group(UNGROUPED, &ungrouped);
    }
    template += &format!("\n{header}Options:{header:#}\n{{options}}{{after-help}}");
    program.help_template(template)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_is_in_no_group_is_still_listed() {
        let program = Command::new("baton").subcommand(Command::new("novel").about("Do something new"));
        let help = grouped(program).render_help().to_string();
        assert!(help.contains("Other commands:\n  novel  Do something new\n"), "{help}");
    }
}
