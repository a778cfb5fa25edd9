//! A contract as its approver sees it.

use std::collections::BTreeMap;

use baton_proto::{
    Blob,
    api::{Approval, NodeView},
    effect::{Citation, Contract, Evidence, Operation, PullRequestWrite, RecordPlace, WriteStep},
    forge::STATUS_CONTEXT,
    text, to_json,
};
use console::{Style, style};
use similar::{ChangeTag, TextDiff};

use super::{quoted, table};

const EXCERPT_CHARS: usize = 400;

/// `change` shows what the steps change, and is already safe for a terminal.
pub fn render(
    contract: &Contract,
    approval: &Approval,
    view: &NodeView,
    change: &str,
    evidence: &BTreeMap<Blob, Evidence>,
) -> String {
    let Contract { run, node, connector, endpoint, target, .. } = contract;
    let mut lines = format!("Contract {}\nof node {} in run {run}\n\n", approval.contract, text::line(node.as_str()));
    lines += &super::caveats(&approval.caveats, Style::new().for_stderr());
    if contract.fixture {
        lines += &format!("{}\n\n", style("FIXTURE: this connector only pretends").for_stderr().yellow().bold());
    }
    let mut rows = vec![("Connector", format!("{connector}, at {endpoint}"))];
    rows.extend(contract.repo.clone().map(|repo| ("Repository", repo)));
    rows.push(("Target", target.clone()));
    let mut commit = String::new();
    for step in &contract.steps {
        let tool = &step.call.tool;
        match &step.operation {
            Operation::Append(_) => rows.push(("Tool", format!("{tool}, to append"))),
            Operation::SaveRecord => {
                rows.push(("Record", format!("a second write, with {tool}, once the first is verified")));
            }
            Operation::EarlierPush(push) => {
                rows.push(("Push", format!("none, as an earlier run pushed {}", push.commit)))
            }
            Operation::PullRequest(write) => {
                let draft = if write.draft { ", as a draft" } else { "" };
                rows.push((
                    "Then",
                    match &write.replaces {
                        Some(standing) => format!("replace the title and the text of pull request {}", standing.number),
                        None => format!("open a pull request into {}{draft}", write.base),
                    },
                ));
            }
            Operation::Status(write) => {
                let state = write.state.name();
                rows.push(("Then", format!("set the status {STATUS_CONTEXT} to {state}: {}", write.description(run))));
            }
            Operation::Comment { issue } => rows.push(("Tool", format!("{tool}, on issue or pull request {issue}"))),
            Operation::Push(push) => {
                let before = push.before.map_or("no such branch".to_owned(), |at| at.to_string());
                rows.extend([("Tool", tool.clone()), ("Before", before), ("After", step.expected.clone())]);
                rows.extend([
                    ("Checked tree", push.tree.to_string()),
                    ("Committed tree", push.committed_tree().to_string()),
                ]);
                let remarks = push.committed.iter().flat_map(|committed| &committed.remarks);
                rows.extend(remarks.map(|remark| ("Files", remark.to_string())));
                rows.extend(push.onto.map(|number| ("Joins", format!("the open pull request {number}"))));
                let drops = push.drops.iter().flatten();
                rows.extend(drops.map(|commit| ("Drops", format!("{commit}, which Baton pushed"))));
                rows.extend(
                    push.proof.then(|| {
                        ("Proof", "pushed with the branch; it shows the plan to whoever can clone".to_owned())
                    }),
                );
                commit += &format!("\nCommit\n{}", quoted(push.commit.as_str()));
            }
        }
    }
    let place = match contract.record_place() {
        // The step that saves the document has its own row.
        RecordPlace::Document => None,
        RecordPlace::Trailer => Some("the commit's trailer"),
        RecordPlace::Append
            if matches!(contract.steps[..], [WriteStep { operation: Operation::Comment { .. }, .. }]) =>
        {
            Some("the comment's last line")
        }
        RecordPlace::Append => Some("the end of the append; its {{slots}} are filled from this approval"),
    };
    rows.extend(place.map(|place| ("Record", place.to_owned())));
    let expires_at = view.waiting.as_ref().and_then(|waiting| waiting.expires_at);
    rows.extend(expires_at.map(|time| ("Expires", time.to_string())));
    lines +=
        &table("  ", &rows.into_iter().map(|(name, value)| [name.to_owned(), text::line(&value)]).collect::<Vec<_>>());
    lines += &format!("{commit}\n{change}");
    if !contract.left_out.is_empty() {
        let heading = format!("Left out, as they {}", view.why_left_out());
        lines += &format!("\n{}\n", style(heading).for_stderr().yellow().bold());
        lines.extend(contract.left_out.iter().map(|node| format!("  {}\n", text::line(node.as_str()))));
    }
    if !contract.evidence.is_empty() {
        lines += "\nEvidence\n";
        lines.extend(contract.evidence.iter().map(|citation| cited(contract, citation, evidence.get(&citation.blob))));
    }
    lines += "\nStop conditions\n";
    lines.extend(contract.stop_conditions.iter().map(|condition| format!("  {}\n", text::line(condition))));
    lines + "\n" + &super::approval::recap(approval)
}

fn cited(contract: &Contract, citation: &Citation, evidence: Option<&Evidence>) -> String {
    let Citation { id, node, connector, tool, args, gaps, fixture, .. } = citation;
    let label = if *fixture { " (FIXTURE)" } else { "" };
    let mut lines = format!("  {}\n", text::line(&format!("{id}: {tool} {} on {connector}{label}", to_json(args))));
    if let Some(item) = evidence.and_then(|evidence| evidence.items.get(id)) {
        let reply = to_json(&item.reply);
        let excerpt: String = reply.chars().take(EXCERPT_CHARS).collect();
        lines += &quoted(&excerpt);
        if excerpt.len() < reply.len() || !item.pages.is_empty() {
            lines += &format!("    and more: baton get {} {} evidence\n", contract.run, super::word(node));
        }
    }
    lines.extend(gaps.iter().map(|gap| format!("    NOT WHOLE: {}\n", text::line(gap))));
    lines
}

/// The title and the text, against those that they replace.
pub fn pull_request(write: &PullRequestWrite) -> String {
    let whole = |title: &str, body: &str| format!("{title}\n\n{body}");
    let before = write.replaces.as_ref().map(|standing| whole(&standing.title, &standing.body)).unwrap_or_default();
    format!("\nPull request\n{}", difference(&before, &whole(&write.title, &write.body)))
}

/// Every line of both values, each marked as kept, added or removed.
pub fn difference(before: &str, after: &str) -> String {
    let [before, after] =
        [before, after].map(|value| if value.is_empty() { vec![] } else { value.split('\n').collect() });
    let diff = TextDiff::from_slices(&before, &after);
    let sign = |tag| match tag {
        ChangeTag::Equal => ' ',
        ChangeTag::Insert => '+',
        ChangeTag::Delete => '-',
    };
    coloured(&diff.iter_all_changes().map(|line| format!("{}{}\n", sign(line.tag()), line.value())).collect::<String>())
}

/// Sets a diff apart from Baton's own lines, and makes it safe for a terminal.
pub fn coloured(diff: &str) -> String {
    let paint = |line: &str| {
        let shown = style(line).for_stderr();
        let shown = match line.chars().next() {
            Some('+') => shown.green(),
            Some('-') => shown.red(),
            _ => shown,
        };
        format!("  | {shown}\n")
    };
    // Each line is escaped by itself, so that a change of line endings shows.
    diff.split_terminator('\n').map(|line| paint(&text::block(line))).collect()
}
