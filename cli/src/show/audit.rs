//! An audit in words: what the run did, then its caveats and problems, and the verdict last.

pub mod commits;

use std::collections::{BTreeMap, BTreeSet};

use baton_proto::{
    Approver, CaveatCode, Chooser, Isolation, NodeId, NodeStatus,
    plan::Command,
    text::{self, some_of},
    to_json,
    trigger::{EventKind, Triggered},
};
use console::{StyledObject, style};

use super::{count, counts, usage};
use crate::audit::{AgentUse, Audit, CheckRun, ChildAccount, FamilySummary, NodeChange, RunAccount, Summary, Write};

/// How many entries of each list get a row.
const MOST_ROWS: usize = 50;

pub fn render(audit: &Audit) -> String {
    let mut lines = audit.summary.as_ref().map(account).unwrap_or_default();
    let is_allowed = |code: &CaveatCode| audit.summary.as_ref().is_some_and(|it| it.allowed.contains(code));
    let caveats =
        audit.caveats.iter().map(|it| format!("{it}{}", if is_allowed(&it.code) { " [allowed]" } else { "" }));
    lines += &section("Caveats", caveats);
    lines += &section("Problems", capped(&audit.problems, ToString::to_string).into_iter());
    let verdict = if audit.only_lacks_a_key {
        style("AUDIT FAILED: unknown key, so believe nothing in the bundle until a trusted one verifies it".to_owned())
            .red()
    } else if audit.summary.is_none() {
        style("AUDIT FAILED: the bundle is not intact, so believe nothing in it".to_owned()).red()
    } else {
        verdict(audit.problems.len(), &Vec::from_iter(audit.caveats.iter().map(|it| it.code)), is_allowed)
    };
    format!("{lines}{}\n", verdict.bold())
}

fn verdict(problems: usize, caveats: &[CaveatCode], is_allowed: impl Fn(&CaveatCode) -> bool) -> StyledObject<String> {
    let refused: BTreeSet<_> = caveats.iter().copied().filter(|code| !is_allowed(code)).collect();
    let refused: Vec<String> = refused.iter().map(CaveatCode::to_string).collect();
    if problems > 0 {
        style(format!("AUDIT FAILED: {}", count(problems as u64, "problem"))).red()
    } else if !refused.is_empty() {
        style(format!("AUDIT FAILED on its caveats. To accept them: --allow {}", refused.join(","))).red()
    } else if !caveats.is_empty() {
        style(format!("Audit passed, with {} allowed", count(caveats.len() as u64, "caveat"))).yellow()
    } else {
        style("Audit passed, with no caveat".to_owned()).green()
    }
}

fn section(title: &str, rows: impl Iterator<Item = String>) -> String {
    let rows: String = rows.map(|row| format!("  {}\n", text::line(&row))).collect();
    if rows.is_empty() { rows } else { format!("{}\n{rows}\n", style(title).bold()) }
}

fn account(summary: &Summary) -> String {
    let Summary { own, submitted_by, submitted_at, family, .. } = summary;
    let RunAccount { run, name, status, source, .. } = own;
    let rerun = own.rerun_of.as_ref().map(|of| format!(", a rerun of {of}")).unwrap_or_default();
    let commit = source.commit.map(|commit| format!(", from commit {commit}")).unwrap_or_default();
    let dirty = if source.dirty { " with uncommitted changes" } else { "" };
    let mut cost = own.usage.as_ref().map_or("no model was metered".to_owned(), usage);
    cost.extend(family.is_some().then_some(" in the whole family"));
    let reused = own.reused + family.as_ref().map_or(0, |family| family.totals.reused);
    cost.extend((reused > 0).then(|| format!(", not counting {}", count(reused, "reused result"))));
    let below = family.as_ref().map(FamilyRows::of).unwrap_or_default();
    let parent = own.parent.as_ref().map(|parent| format!("run {}, as its node {}", parent.run, parent.node));
    let tier = to_json(&summary.tier).replace('"', "");
    let entries = [
        ("Run", vec![format!("{run} ({name}), {status}{rerun}")]),
        ("Child of", Vec::from_iter(parent)),
        ("Signed by", Vec::from_iter(summary.key.as_ref().map(|key| format!("{key} ({tier})")))),
        (
            "Asked by",
            [format!("{submitted_by}, at {submitted_at}")]
                .into_iter()
                .chain(summary.trigger.as_ref().map(triggered))
                .collect(),
        ),
        ("Source", vec![format!("tree {}{commit}{dirty}", source.tree)]),
        ("Children", below.children),
        ("Agents", rows(&own.agents, agent, below.agents, "none ran")),
        ("Changes", rows(&own.changes, change, below.changes, "none was confirmed")),
        ("Checks", rows(&own.checks, check, below.checks, "none ran")),
        ("Cost", vec![cost]),
        ("Writes", rows(&own.writes, write, below.writes, "none")),
        ("Commit", Vec::from_iter(summary.commit.clone())),
    ];
    labelled(entries)
}

fn labelled<const N: usize>(entries: [(&str, Vec<String>); N]) -> String {
    let labelled = entries.into_iter().flat_map(|(label, rows)| {
        let labels = [label].into_iter().chain(std::iter::repeat(""));
        labels.zip(rows).map(|(label, row)| format!("{label:10} {}\n", text::line(&row)))
    });
    labelled.collect::<String>() + "\n"
}

fn rows<T>(own: &[T], row: fn(&T) -> String, of_children: Vec<String>, none: &str) -> Vec<String> {
    let mut rows = capped(own, row);
    rows.extend(of_children);
    if rows.is_empty() { vec![none.to_owned()] } else { rows }
}

fn capped<T>(items: &[T], row: impl Fn(&T) -> String) -> Vec<String> {
    let rest = (items.len() > MOST_ROWS).then(|| format!("and {} more, which --json lists", items.len() - MOST_ROWS));
    items.iter().take(MOST_ROWS).map(row).chain(rest).collect()
}

/// What the children add under each label: totals, and a row for each child that did not succeed and for each write.
#[derive(Default)]
struct FamilyRows {
    children: Vec<String>,
    agents: Vec<String>,
    changes: Vec<String>,
    checks: Vec<String>,
    writes: Vec<String>,
}

impl FamilyRows {
    fn of(FamilySummary { totals, children }: &FamilySummary) -> Self {
        let name = |child: &ChildAccount| child.name().map(|name| name.to_string()).unwrap_or_default();
        let standings: Vec<_> = totals.children.iter().map(|(standing, count)| format!("{count} {standing}")).collect();
        let errors: Vec<_> = children.iter().filter_map(|child| Some((child, child.error.as_ref()?))).collect();
        let errors = capped(&errors, |(child, error)| format!("{}, {}: {error}", name(child), child.standing()));

        let mut agents = BTreeMap::<String, u64>::new();
        children
            .iter()
            .flat_map(|child| &child.account.agents)
            .for_each(|it| *agents.entry(agent(it)).or_default() += 1);
        let agents = capped(&Vec::from_iter(agents), |(row, runs)| format!("in {}: {row}", count(*runs, "child run")));

        let changes =
            (totals.changed > 0).then(|| format!("in {}, which --json lists", count(totals.changed, "child run")));
        let tests = totals.tests.map_or("no tests counted".to_owned(), |tests| format!("tests: {tests}"));
        let checks = match (totals.checks_passed, totals.checks_failed) {
            (0, 0) => None,
            (passed, 0) => Some(format!("in the children: {passed} passed ({tests})")),
            (passed, failed) => Some(format!("in the children: {passed} passed, {failed} FAILED ({tests})")),
        };

        let writes = children.iter().flat_map(|child| child.account.writes.iter().map(move |write| (child, write)));
        let mut writes: Vec<_> = writes.collect();
        // The rows are capped, so those that an auditor must not miss come first.
        writes.sort_by_key(|(_, it)| (!it.approval_lost, it.status != NodeStatus::Done, it.approved_by.is_some()));
        let all_writes = (!writes.is_empty()).then(|| format!("in the children: {}", counts(&totals.writes)));
        let writes = capped(&writes, |(child, it)| format!("{}, {}", name(child), write(it)));
        Self {
            children: [standings.join(", ")].into_iter().chain(errors).collect(),
            agents,
            changes: Vec::from_iter(changes),
            checks: Vec::from_iter(checks),
            writes: all_writes.into_iter().chain(writes).collect(),
        }
    }
}

fn triggered(Triggered { name, owner, event, actor, .. }: &Triggered) -> String {
    let cause = match event {
        EventKind::Schedule => "its schedule",
        EventKind::Comment => "a comment",
        EventKind::Label => "a label",
        EventKind::ChecksFailed => "failed checks",
        EventKind::Manual => "a request",
    };
    let actor = actor.as_ref().map(|actor| format!(" by {actor}")).unwrap_or_default();
    format!("through the trigger {name}, which {owner} owns, on {cause}{actor}")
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
