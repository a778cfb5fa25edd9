//! Warns of a node that seems meant to test another's change, and runs on the source.
//!
//! Waiting for a node is often only about order, so this goes by what the nodes look like, and is never an error.

use std::collections::HashSet;

use baton_proto::{
    NodeId,
    plan::{AgentWork, Command, Node, Product, Role, When, Work},
};

use crate::{child::ChildResult, diagnostic::DiagnosticSink, linked::LinkedPlan};

/// In a node's name or command, these say that it builds or judges the code.
const TESTING_WORDS: [&str; 26] = [
    "build",
    "cargo",
    "check",
    "ctest",
    "dotnet",
    "go",
    "gotestsum",
    "gradle",
    "gradlew",
    "jest",
    "lint",
    "make",
    "mocha",
    "mvn",
    "npm",
    "pnpm",
    "pytest",
    "rspec",
    "test",
    "tests",
    "tox",
    "tsc",
    "unittest",
    "verify",
    "vitest",
    "yarn",
];

fn has_testing_word(text: &str) -> bool {
    text.split(|c: char| !c.is_alphanumeric()).any(|word| TESTING_WORDS.iter().any(|it| it.eq_ignore_ascii_case(word)))
}

fn looks_like_test(name: &NodeId, node: &Node) -> bool {
    // The shell's own `test` compares values.
    let in_word = |word: &str| word != "test" && has_testing_word(word);
    match &node.work {
        Work::Run(_) if has_testing_word(name.as_str()) => true,
        Work::Run(Command::Script(script)) => script.split_whitespace().any(in_word),
        Work::Run(Command::Argv(words)) => words.iter().any(|word| in_word(word)),
        Work::Agent(work) => work.role == Some(Role::Verify),
        _ => false,
    }
}

/// Whether the node's tree may differ from the source. `used` holds the nodes whose tree another takes.
fn may_hold_change(name: &NodeId, node: &Node, used: &HashSet<&NodeId>) -> bool {
    match &node.work {
        Work::Merge(_) | Work::Plan(_) => true,
        Work::Read(_) | Work::Effect(_) | Work::Baseline | Work::Fetch(_) => false,
        _ if node.base.is_some() => true,
        _ if node.writes.as_ref().is_some_and(Vec::is_empty) => false,
        Work::Agent(work) => !matches!(work.role, Some(Role::Explore | Role::Verify)),
        // A node that only waits for a lint, or for a build, is in order.
        Work::Run(_) => {
            used.contains(name) || node.verify.is_some() || !has_testing_word(name.as_str()) && node.keep.is_empty()
        }
    }
}

impl LinkedPlan {
    pub fn warn_of_missed_changes(&self, report: &mut DiagnosticSink) {
        let used: HashSet<_> = self.nodes.values().flat_map(|node| node.tested().chain(node.pushes())).collect();
        for ((name, node), at) in self.nodes.iter().zip(&self.positions) {
            let changed = if let Some(When::Changed(from)) = &node.when { Some(from) } else { None };
            let waits = !node.depends_on.is_empty() || !node.needs.is_empty() || changed.is_some();
            if !waits || node.tested().next().is_some() || !looks_like_test(name, node) {
                continue;
            }
            // A handoff only tells of a change, so needing one does not bring it.
            let (told, given): (Vec<_>, Vec<_>) = node.needs.values().partition(|it| it.select == Product::Handoff);
            let given: HashSet<_> = given.into_iter().map(|need| &need.from).chain(&node.restore).collect();
            let told = told.into_iter().map(|need| &need.from);
            let told = told.filter(|from| self.nodes[*from].agent().is_some_and(AgentWork::changes_code));
            let awaited = node.depends_on.iter().chain(told).chain(changed).filter(|from| !given.contains(from));
            let mut awaited = awaited.filter(|from| self.results.get(*from).is_none_or(ChildResult::has_tree));
            let Some(from) = awaited.find(|from| may_hold_change(from, &self.nodes[*from], &used)) else { continue };
            let remedy = match self.nodes[from].for_each {
                Some(_) => format!("join `{from}` with a `merge` node, and name that as `base`"),
                None => format!("add `base: {from}`"),
            };
            report.warn(
                *at,
                format!("`{name}` waits for `{from}`, but runs on the source, without what `{from}` changed"),
                format!("{remedy}; or, if `{from}` changes no file, give it `writes: []`"),
            );
        }
    }
}
