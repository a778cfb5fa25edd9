//! `docs/commands.md` is generated from the help that clap makes of the commands' definitions.

use super::*;

/// The page's own words end with this line.
const MARKER: &str = "<!-- The rest is generated from the help. See docs/testing.md. -->\n";

fn help(site: &Site, command: &str) -> String {
    let args: Vec<_> = command.split(' ').skip(1).chain(["--help"]).collect();
    site.baton(&args).ok().stdout
}

/// Each heading of a help that lists commands, with their names.
fn groups(help: &str) -> Vec<(&str, Vec<&str>)> {
    let sections = help.split("\n\n").filter_map(|section| section.split_once(":\n"));
    sections
        .filter(|(heading, rows)| rows.starts_with("  ") && !heading.starts_with(' '))
        .filter(|(heading, _)| !["Arguments", "Options", "Global options"].contains(heading))
        .map(|(heading, rows)| (heading, rows.lines().filter_map(|row| row.split_whitespace().next()).collect()))
        .collect()
}

fn describe(site: &Site, parent: &str, names: &[&str], reference: &mut String) {
    for name in names.iter().filter(|name| **name != "help") {
        let command = format!("{parent} {name}");
        let help = help(site, &command);
        let (about, rest) = help.split_once("\n\nUsage: ").unwrap();
        let own = rest.split("\nGlobal options:").next().unwrap();
        let lines: Vec<_> = own.lines().map(str::trim_end).filter(|line| !line.contains("-h, --help")).collect();
        let usage = lines.join("\n");
        let usage = usage.trim_end().trim_end_matches("Options:").trim_end();
        *reference += &format!("\n### {command}\n\n{about}.\n\n```text\nUsage: {usage}\n```\n");
        for (_, names) in groups(&help) {
            describe(site, &command, &names, reference);
        }
    }
}

#[test]
fn every_command_is_in_one_group_of_the_help() {
    let user = Local::new();
    let help = help(&user, "baton");
    assert!(!help.contains("Other commands:"), "add these to GROUPS in cli/src/commands/help.rs:\n{help}");
    let mut listed: Vec<_> = groups(&help).into_iter().flat_map(|(_, names)| names).collect();
    listed.sort_unstable();

    // The completions are made from the definitions alone.
    let script = user.baton(&["completions", "elvish"]).ok().stdout;
    let commands = script.lines().filter_map(|line| line.trim().strip_prefix("&'baton;")?.strip_suffix("'= {"));
    let mut defined: Vec<_> = commands.filter(|name| !name.contains(';')).collect();
    defined.sort_unstable();
    assert_eq!(listed, defined);
}

#[test]
fn the_command_reference_is_the_generated_one() {
    let user = Local::new();
    let published = page("docs/commands.md");
    let mut generated = format!("{}{MARKER}", published.split(MARKER).next().unwrap());
    for (heading, names) in groups(&help(&user, "baton")) {
        generated += &format!("\n## {heading}\n");
        describe(&user, "baton", &names, &mut generated);
    }
    if std::env::var_os("UPDATE_COMMANDS").is_some() {
        fs::write(repository("docs/commands.md"), &generated).unwrap();
    }
    assert!(page("docs/commands.md") == generated, "docs/commands.md is stale; run this test with UPDATE_COMMANDS=1");
}
