//! The account of a run that `status` prints, and `run` at its end: each node, then what needs a person.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use baton_proto::{
    Gate, NodeId, RunId,
    api::{Anchor, FetchView, NodeStatus, NodeView, RunSummary, RunView, WaitReason, Waiting},
    merge::{MergeReport, rerun_command},
    text,
};

use console::Style;

use super::{caveats, count, counts, duration, node_style, quoted, standing, table, usage, word};

/// How many instances of one `for_each` get a row, and how many of all get a paragraph for having failed.
const MAX_INSTANCES: usize = 20;

/// The caveats, and then the run in one line.
pub fn heading(run: &RunView) -> String {
    let reused = run.nodes.values().filter(|node| node.reused_from.is_some()).count();
    let has_children = run.nodes.values().any(|node| node.run.is_some());
    let run = &run.summary;
    let mut line = caveats(run.caveats.as_deref().unwrap_or_default(), Style::new());
    line += &format!("Run {} ({}) {}", run.id, text::line(&run.name), standing(run));
    line.extend(run.ended_at.map(|end| format!(" after {}", duration(end.since(run.submitted_at)))));
    line += &format!(": {}", counts(&run.counts));
    line.extend(run.rerun_of.as_ref().map(|first| match has_children {
        // What a child reused is in its own state.
        true => format!("; a rerun of {first}"),
        false => format!("; {reused} reused, as a rerun of {first}"),
    }));
    line.extend(run.usage.map(|used| format!("; {}", usage(&used))));
    line += if run.fixture { " [fixture: some results are pretended]\n" } else { "\n" };
    let parent = run.parent.as_ref().zip(run.parent_node.as_ref());
    line.extend(parent.map(|(parent, node)| format!("A child of run {parent}, as {}\n", text::line(node.as_str()))));
    line.extend(run.trigger.as_ref().map(super::triggers::origin));
    line.extend(run.anchor.as_ref().map(|anchor| match anchor {
        Anchor::Anchored { url, locked_until } => format!("Anchored in {} until {locked_until}\n", text::line(url)),
        Anchor::Pending { error } => {
            format!("NOT ANCHORED YET: {}\n", text::line(error.as_deref().unwrap_or("it is in the queue")))
        }
    }));
    line
}

/// For a run's row in a list, which has no room for the messages.
pub fn caveat_codes(run: &RunSummary) -> Option<String> {
    let codes = run.caveat_codes();
    match &run.caveats {
        None => run.is_weak_success().then(|| "`baton status` finds its caveats".to_owned()),
        Some(_) => (!codes.is_empty()).then(|| format!("caveats: {}", super::caveat_codes(&codes))),
    }
}

/// The nodes that a caveat names, and each `for_each` one of whose children it names.
pub(super) fn weakened(run: &RunView) -> HashSet<NodeId> {
    let named = || run.summary.caveats.iter().flatten().filter_map(|caveat| caveat.node.as_ref());
    let above = named().map(NodeId::plan_node).filter(|name| run.nodes.get(name).is_some_and(|node| node.plan));
    named().cloned().chain(above).collect()
}

/// Green is for a node that is done with nothing against it. A baseline is done however its tests end.
pub(super) fn look(node: &NodeView, has_caveat: bool) -> Style {
    match node.status {
        NodeStatus::Done if has_caveat || node.lacks_items() || !node.caveat_codes.is_empty() => Style::new().yellow(),
        NodeStatus::Failed if node.failure_allowed => Style::new().yellow(),
        NodeStatus::Done if node.baseline => Style::new(),
        status => node_style(status),
    }
}

/// The `result_ref` of each node that hands its patch to another or takes one, so that the handoff can be followed.
pub fn handoffs(run: &RunView) -> String {
    let givers: HashSet<&NodeId> = run.nodes.values().flat_map(|node| &node.patches_from).collect();
    let row = |(name, node): (&NodeId, &NodeView)| {
        let takes = text::some_of(node.patches_from.iter().map(NodeId::to_string));
        let is_listed = name.item().is_none() && !node.baseline && (givers.contains(name) || !takes.is_empty());
        let digest = node.result_ref.filter(|_| is_listed)?;
        let takes = if takes.is_empty() { takes } else { format!("took the patch of {takes}") };
        Some([name.to_string(), format!("result_ref {digest}"), takes])
    };
    let rows: Vec<_> = run.nodes.iter().filter_map(row).collect();
    if rows.is_empty() { String::new() } else { format!("\nHandoffs\n{}", table("  ", &rows)) }
}

/// A `for_each` is one row with counts. Below it are only the instances that run, wait or failed.
/// Children have a table of their own.
pub fn nodes(run: &RunView) -> String {
    let weakened = weakened(run);
    let row = |(name, node): (&NodeId, &NodeView)| {
        let time = node.ended_at.zip(node.started_at).map(|(end, start)| duration(end.since(start)));
        let result = node.waiting.as_ref().map(|waiting| format!("for {}", awaited(waiting.reason)));
        let result = result.or_else(|| node.error.as_ref().map(|error| error.code.to_string()));
        let rest: Vec<String> = result.into_iter().chain(notes(node)).collect();
        let status = look(node, weakened.contains(name)).apply_to(node.status);
        let indent = if name.item().is_some() { "  " } else { "" };
        [indent.to_owned() + &text::line(name.as_str()), status.to_string(), time.unwrap_or_default(), rest.join(", ")]
    };
    let mut instances: HashMap<NodeId, Vec<_>> = HashMap::new();
    for (name, node) in run.nodes.iter().filter(|(name, _)| name.item().is_some()) {
        instances.entry(name.plan_node()).or_default().push((name, node));
    }
    let mut rows = Vec::new();
    for (name, node) in run.nodes.iter().filter(|(name, _)| name.item().is_none()) {
        let mut own = row((name, node));
        let mut below = instances.remove(name).unwrap_or_default();
        let reused = below.iter().filter(|(_, node)| node.reused_from.is_some()).count();
        let how = if below.iter().any(|(_, node)| node.cached) { "cached" } else { "reused" };
        own[3].extend((reused > 0).then(|| format!(", {reused} {how}")));
        let spent = below.iter().filter_map(|(_, node)| node.usage).reduce(|mut sum, used| {
            sum.add(&used);
            sum
        });
        own[3].extend(spent.map(|spent| format!(", {}", usage(&spent))));
        below.retain(|(_, node)| {
            let is_flagged = node.status == NodeStatus::Done && (node.fixture || node.gate == Some(Gate::NoHandoff));
            let is_news = matches!(node.status, NodeStatus::Running | NodeStatus::Waiting | NodeStatus::Failed);
            (is_flagged || is_news) && !node.plan
        });
        rows.push(own);
        rows.extend(below.iter().copied().take(MAX_INSTANCES).map(row));
        let more = below.len().saturating_sub(MAX_INSTANCES);
        rows.extend((more > 0).then(|| [format!("  and {more} more"), String::new(), String::new(), String::new()]));
    }
    table("  ", &rows)
}

/// Such as "40 items: 38 done, 2 failed", for a node with a `for_each` that is expanded.
pub(super) fn items(node: &NodeView) -> Option<String> {
    let items = node.items.as_ref()?;
    if items.is_empty() {
        return Some("no items".into());
    }
    let mut said = counts(items);
    // A node that is done has skipped only the items that were rejected.
    if node.status == NodeStatus::Done && !node.rejected.is_empty() {
        said = said.replace("skipped", "rejected");
    }
    Some(format!("{}: {said}", count(items.values().sum(), "item")))
}

/// The command that redoes the changes which conflict, are blamed or were left out. Empty if there are none.
pub fn redo<'a>(run: &RunId, merges: impl IntoIterator<Item = &'a MergeReport>) -> String {
    let nodes: BTreeSet<&NodeId> = merges.into_iter().flat_map(MergeReport::at_fault).collect();
    if nodes.is_empty() {
        return String::new();
    }
    format!("\nTo redo those changes, and all that failed:\n  {}\n", rerun_command(run, nodes))
}

pub(super) fn awaited(reason: WaitReason) -> &'static str {
    match reason {
        WaitReason::Approval => "approval",
        WaitReason::Fix => "a fix",
        WaitReason::Question => "an answer",
        WaitReason::Unknown => "its write to be resolved",
    }
}

/// What the node changed and how its tests ended, such as "7 files +91 −91" and "tests: 12 passed".
pub(super) fn work(node: &NodeView) -> Vec<String> {
    if node.baseline {
        let tests = node.tests.map(|tests| format!(": {tests}")).unwrap_or_default();
        return vec![format!("baseline, before the change{tests}")];
    }
    if let Some(fetch) = &node.fetch {
        return vec![text::line(&fetched(fetch))];
    }
    let change = match (&node.change, node.status) {
        _ if let Some(why) = &node.skipped => Some(text::line(why)),
        (Some(change), NodeStatus::Done | NodeStatus::Waiting) => Some(change.to_string()),
        (Some(change), _) => (change.files > 0).then(|| format!("failed work: {change}")),
        (None, _) => node.result_ref.map(|_| "a change of unrecorded size".to_owned()),
    };
    change.into_iter().chain(node.tests.map(|tests| format!("tests: {tests}"))).collect()
}

/// Such as "main of acme/api through hub, at 3f2a…", with the whole commit.
fn fetched(FetchView { connector, repo, rev, commit }: &FetchView) -> String {
    let mut said = rev.clone().unwrap_or_else(|| "HEAD".to_owned());
    said.extend(repo.as_ref().map(|repo| format!(" of {repo}")));
    said += &format!(" through {connector}");
    said.extend(commit.map(|commit| format!(", at {commit}")));
    said
}

pub(super) fn notes(node: &NodeView) -> Vec<String> {
    let is_news = |gate: &Gate| *gate != Gate::Closed;
    let notes = [
        node.failure_allowed.then(|| "allowed to fail".to_owned()),
        items(node),
        (!node.caveat_codes.is_empty()).then(|| format!("caveats: {}", super::caveat_codes(&node.caveat_codes))),
        node.reused_from.as_ref().map(|_| if node.cached { "cached" } else { "reused" }.to_owned()),
        (!node.left_out.is_empty() && node.items.is_none() && node.skipped.is_none())
            .then(|| format!("without {}", text::some_of(node.left_out.iter().map(|item| text::line(item.as_str()))))),
        node.approver.as_ref().map(|approver| format!("approved by {approver}")),
        node.fixture.then(|| "fixture".to_owned()),
        node.gate.filter(is_news).map(|gate| format!("gate {gate}")),
        (node.attempts > 1).then(|| count(node.attempts.into(), "attempt")),
        node.usage.as_ref().map(usage),
    ];
    work(node).into_iter().chain(notes.into_iter().flatten()).collect()
}

/// What failed and what waits, each with the command to try next. `tails` has the ends of some nodes' logs.
pub fn attention(run: &RunView, tails: &BTreeMap<NodeId, String>) -> String {
    let id = &run.summary.id;
    let mut lines = String::new();
    let failed = run.nodes.iter().filter(|(_, node)| node.status == NodeStatus::Failed);
    let (instances, planned): (Vec<_>, Vec<_>) = failed.partition(|(name, _)| name.item().is_some());
    // Items come first, so that what failed the run is nearest to its last line.
    for &(name, node) in instances.iter().take(MAX_INSTANCES).chain(&planned) {
        let shown = text::line(name.as_str());
        let allowed = if node.failure_allowed { ", which is allowed" } else { "" };
        lines += &match &node.error {
            Some(error) => format!("\n{shown} failed{allowed} ({}):{}", error.code, message(&error.message)),
            None => format!("\n{shown} failed\n"),
        };
        if let Some(tail) = tails.get(name).filter(|tail| !tail.trim().is_empty()) {
            lines += &format!("  Its log ends:\n{}", quoted(tail));
        }
        lines.extend(tests_row(id, name, node).map(|[label, command]| format!("  {label} {command}\n")));
        let has_log = tails.get(name).is_none_or(|tail| !tail.is_empty()) && node.attempts > 0;
        lines += &match &node.run {
            Some(child) => format!("  Next: baton status {child}\n"),
            None => format!("  Next: baton {} {id} {}\n", if has_log { "logs" } else { "why" }, word(name)),
        };
    }
    if instances.len() > MAX_INSTANCES {
        let more = count((instances.len() - MAX_INSTANCES) as u64, "more item");
        lines += &format!("\n{more} failed; `baton status {id} --json` names all\n");
    }
    lines.extend(run.nodes.iter().filter(|(_, node)| !node.plan).map(|(name, node)| wait(id, name, node)));
    lines + &waiting_children(run)
}

/// A paragraph with the commands that answer the node, or nothing if it does not wait.
pub fn wait(run: &RunId, name: &NodeId, node: &NodeView) -> String {
    let Some(waiting) = &node.waiting else { return String::new() };
    let mut lines = format!("\n{} waits for {}", text::line(name.as_str()), awaited(waiting.reason));
    lines += &waiting.message.as_ref().map_or("\n".to_owned(), |said| format!(":\n{}", quoted(said)));
    let rows: Vec<_> = tests_row(run, name, node).into_iter().chain(choice_rows(run, name, waiting)).collect();
    lines + &table("  ", &rows)
}

/// One command reviews all the approvals. Each other wait needs a look of its own.
fn waiting_children(run: &RunView) -> String {
    let id = &run.summary.id;
    let children = run.nodes.iter().filter(|(_, node)| node.plan);
    let waiting = children.filter_map(|(name, node)| Some((name, node.waiting.as_ref()?.reason)));
    let (approvals, others): (Vec<_>, Vec<_>) = waiting.partition(|(_, reason)| *reason == WaitReason::Approval);
    let mut lines = String::new();
    for &(name, reason) in others.iter().take(MAX_INSTANCES) {
        lines += &format!("\n{} waits for {}\n", text::line(name.as_str()), awaited(reason));
        lines += &format!("  Next: baton why {id} {}\n", word(name));
    }
    if others.len() > MAX_INSTANCES {
        lines +=
            &format!("\n{} more wait; `baton status {id} --state waiting` lists all\n", others.len() - MAX_INSTANCES);
    }
    if let Some((first, _)) = approvals.first() {
        let who =
            if approvals.len() == 1 { "1 child waits".into() } else { format!("{} children wait", approvals.len()) };
        let commands = [
            ["Review all:".to_owned(), format!("baton approve {id}")],
            ["Review one:".to_owned(), format!("baton approve {id} {}", word(first))],
            ["Reject one:".to_owned(), format!("baton reject {id} {}", word(first))],
        ];
        lines += &format!("\n{who} for approval\n{}", table("  ", &commands));
    }
    lines
}

fn tests_row(run: &RunId, name: &NodeId, node: &NodeView) -> Option<[String; 2]> {
    let is_at_fault = node.tests.is_some() && node.gate == Some(Gate::VerifyFailed);
    is_at_fault.then(|| ["Tests:".to_owned(), format!("baton tests {run} {}", word(name))])
}

fn message(said: &str) -> String {
    let said = said.trim_end();
    if said.contains('\n') { format!("\n{}", quoted(said)) } else { format!(" {}\n", text::line(said)) }
}

/// The commands that answer a waiting node.
pub fn choices(run: &RunId, node: &NodeId, waiting: &Waiting) -> String {
    table("  ", &choice_rows(run, node, waiting))
}

fn choice_rows(run: &RunId, node: &NodeId, waiting: &Waiting) -> Vec<[String; 2]> {
    let digest = waiting.digest.map(|digest| format!(" --digest {digest}")).unwrap_or_default();
    let choices = match waiting.reason {
        WaitReason::Approval => {
            vec![("Review", "approve", ""), ("Approve", "approve", &*digest), ("Reject", "reject", "")]
        }
        WaitReason::Fix => vec![("Read", "logs", ""), ("Fix", "fix", " [-m ADVICE]"), ("Give up", "reject", "")],
        WaitReason::Question => vec![("Answer", "answer", " -m ANSWER")],
        WaitReason::Unknown => vec![("Read", "get", " contract"), ("Resolve", "resolve", " [-m TEXT]")],
    };
    let row = |(label, verb, rest)| [format!("{label}:"), format!("baton {verb} {run} {}{rest}", word(node))];
    let mut rows: Vec<_> = choices.into_iter().map(row).collect();
    rows.extend(waiting.expires_at.map(|time| ["Expires:".to_owned(), time.to_string()]));
    rows
}
