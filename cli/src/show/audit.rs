//! An audit in words: what the run did, then its caveats and problems, and the verdict last.

use std::collections::BTreeSet;

use baton_proto::{
    Approver, CaveatCode, Chooser, Isolation, NodeId, NodeStatus,
    plan::Command,
    text::{self, some_of},
    to_json,
};
use console::style;

use super::{count, usage};
use crate::audit::{AgentUse, Audit, CheckRun, NodeChange, Summary, Write};

/// How many changes, and how many checks, get a row.
const MOST_ROWS: usize = 50;

pub fn render(audit: &Audit) -> String {
    let mut lines = audit.summary.as_ref().map(account).unwrap_or_default();
    let is_allowed = |code: &CaveatCode| audit.summary.as_ref().is_some_and(|it| it.allowed.contains(code));
    let caveats =
        audit.caveats.iter().map(|it| format!("{it}{}", if is_allowed(&it.code) { " [allowed]" } else { "" }));
    lines += &section("Caveats", caveats);
    lines += &section("Problems", audit.problems.iter().map(ToString::to_string));
    let refused: BTreeSet<_> = audit.caveats.iter().map(|it| it.code).filter(|code| !is_allowed(code)).collect();
    let refused: Vec<String> = refused.iter().map(CaveatCode::to_string).collect();
    let verdict = if audit.only_lacks_a_key {
        style("AUDIT FAILED: unknown key, so believe nothing in the bundle until a trusted one verifies it".to_owned())
            .red()
    } else if audit.summary.is_none() {
        style("AUDIT FAILED: the bundle is not intact, so believe nothing in it".to_owned()).red()
    } else if !audit.problems.is_empty() {
        style(format!("AUDIT FAILED: {}", count(audit.problems.len() as u64, "problem"))).red()
    } else if !audit.ok {
        style(format!("AUDIT FAILED on its caveats. To accept them: --allow {}", refused.join(","))).red()
    } else if !audit.caveats.is_empty() {
        style(format!("Audit passed, with {} allowed", count(audit.caveats.len() as u64, "caveat"))).yellow()
    } else {
        style("Audit passed, with no caveat".to_owned()).green()
    };
    format!("{lines}{}\n", verdict.bold())
}

fn section(title: &str, rows: impl Iterator<Item = String>) -> String {
    let rows: String = rows.map(|row| format!("  {}\n", text::line(&row))).collect();
    if rows.is_empty() { rows } else { format!("{}\n{rows}\n", style(title).bold()) }
}

fn account(summary: &Summary) -> String {
    let Summary { run, name, status, submitted_by, submitted_at, source, .. } = summary;
    let rerun = summary.rerun_of.as_ref().map(|of| format!(", a rerun of {of}")).unwrap_or_default();
    let commit = source.commit.map(|commit| format!(", from commit {commit}")).unwrap_or_default();
    let dirty = if source.dirty { " with uncommitted changes" } else { "" };
    let mut cost = summary.usage.as_ref().map_or("no model was metered".to_owned(), usage);
    cost.extend((summary.reused > 0).then(|| format!(", not counting {}", count(summary.reused, "reused result"))));
    let tier = to_json(&summary.tier).replace('"', "");
    let entries = [
        ("Run", vec![format!("{run} ({name}), {status}{rerun}")]),
        ("Signed by", Vec::from_iter(summary.key.as_ref().map(|key| format!("{key} ({tier})")))),
        ("Asked by", vec![format!("{submitted_by}, at {submitted_at}")]),
        ("Source", vec![format!("tree {}{commit}{dirty}", source.tree)]),
        ("Agents", rows(&summary.agents, agent, "none ran")),
        ("Changes", rows(&summary.changes, change, "none was confirmed")),
        ("Checks", rows(&summary.checks, check, "none ran")),
        ("Cost", vec![cost]),
        ("Writes", rows(&summary.writes, write, "none")),
        ("Commit", Vec::from_iter(summary.commit.clone())),
    ];
    let labelled = entries.into_iter().flat_map(|(label, rows)| {
        let labels = [label].into_iter().chain(std::iter::repeat(""));
        labels.zip(rows).map(|(label, row)| format!("{label:10} {}\n", text::line(&row)))
    });
    labelled.collect::<String>() + "\n"
}

fn rows<T>(items: &[T], row: fn(&T) -> String, none: &str) -> Vec<String> {
    let rest = match items.len() {
        0 => Some(none.to_owned()),
        all => (all > MOST_ROWS).then(|| format!("and {} more, which --json lists", all - MOST_ROWS)),
    };
    items.iter().take(MOST_ROWS).map(row).chain(rest).collect()
}

fn agent(AgentUse { name, kind, model, max_turns, args, mcp, home, worked, reviewed }: &AgentUse) -> String {
    let model = match model {
        Some(model) => format!(", model {model}"),
        None if *kind == "command" => String::new(),
        None => ", its default model".to_owned(),
    };
    let tasks = [("worked on", worked), ("reviewed", reviewed)].into_iter().filter(|(_, nodes)| !nodes.is_empty());
    let tasks = tasks.map(|(verb, nodes)| format!("{verb} {}", some_of(nodes.iter().map(NodeId::to_string))));
    let settings = [
        max_turns.map(|turns| format!(", at most {}", count(turns.into(), "turn"))),
        (!args.is_empty()).then(|| format!(", args {}", to_json(args))),
        (!mcp.is_empty()).then(|| format!(", MCP servers {}", some_of(mcp.keys().cloned()))),
        home.as_ref().map(|home| format!(", home {} with {}", home.path, count(home.files.len() as u64, "file"))),
    ];
    let settings: String = settings.into_iter().flatten().collect();
    format!("{name} ({kind}{model}{settings}) {}", tasks.collect::<Vec<_>>().join("; "))
}

fn change(NodeChange { node, size, paths }: &NodeChange) -> String {
    format!("{node}: {size}: {paths}")
}

fn check(check: &CheckRun) -> String {
    let command = match &check.command {
        Command::Script(script) => script.trim().to_owned(),
        Command::Argv(words) => words.join(" "),
    };
    let chooser = if check.chosen_by == Chooser::Agent { ", which the agent chose," } else { "" };
    let ending = match (check.baseline, check.passed) {
        (true, _) => "ran on the start tree",
        (false, true) => "passed",
        (false, false) => "FAILED",
    };
    let tests = check.tests.map_or("no tests counted".to_owned(), |tests| format!("tests: {tests}"));
    let place = match &check.sandbox {
        Isolation::None => "on the host".to_owned(),
        Isolation::Container { image_id, .. } => format!("in image {image_id}{}", check.sandbox.particulars()),
    };
    let worker = check.worker.as_ref().map_or("an earlier run".to_owned(), |worker| format!("worker {worker}"));
    format!("{}: {}{chooser} {ending} ({tests}), {place}, by {worker}", check.node, text::quoted(&command))
}

fn write(write: &Write) -> String {
    let Write { node, status, target, commit, approved_by, approver_proof, reused_from, approval_lost } = write;
    if *approval_lost {
        return format!(
            "{node}: MAY HAVE BEEN WRITTEN; the database lost the commits with its approval and its outcome"
        );
    }
    let commit = commit.map(|commit| format!("commit {commit} to ")).unwrap_or_default();
    let what = match (reused_from, target) {
        (Some(run), _) => format!("made in run {run}, whose bundle has its contract"),
        (None, Some(target)) => format!("{commit}{target}, {status}"),
        (None, None) => return format!("{node}: {status}, with no contract"),
    };
    match approved_by {
        Some(by) => format!("{node}: {what}; approved by {}", Approver { by: by.clone(), proof: *approver_proof }),
        None if *status == NodeStatus::Done => format!("{node}: {what}; NO PERSON approved it"),
        None => format!("{node}: {what}; not approved"),
    }
}
