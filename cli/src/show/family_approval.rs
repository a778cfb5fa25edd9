//! The contracts of a family as their approver sees them: a heading above each, and at the end a line for each.

use std::collections::BTreeSet;

use baton_proto::{
    api::{Approval, RunView, Tone, Wait, Waits},
    effect::Contract,
    text,
};
use console::Style;

use super::{
    approval::{look, warnings},
    caveat_codes, caveats,
    children::ChildTable,
    count, headed_table, word,
};

/// Such as `each[api] > ship`.
pub fn name(wait: &Wait) -> String {
    let steps: Vec<_> = wait.through.iter().chain([&wait.node]).map(|node| text::line(node.as_str())).collect();
    steps.join(" > ")
}

pub fn heading(wait: &Wait, contract: &Contract, number: usize, of: usize) -> String {
    let repo =
        contract.repo.as_ref().map(|repo| format!(", to the repository {}", text::line(repo))).unwrap_or_default();
    format!("{}\n", bold(format!("==== {number} of {of}: {}{repo}", name(wait))))
}

pub fn row(wait: &Wait, number: usize, contract: &Contract, approval: &Approval) -> [String; 7] {
    let push = approval.push.as_ref().and_then(|push| Some((push, push.change.as_ref()?)));
    let mut notes = push.map(|(push, change)| warnings(push, change)).unwrap_or_default();
    notes.extend((!contract.left_out.is_empty()).then(|| count(contract.left_out.len() as u64, "item") + " left out"));
    notes.extend(contract.fixture.then(|| "FIXTURE".to_owned()));
    let codes: BTreeSet<_> = approval.caveats.iter().map(|caveat| caveat.code).collect();
    notes.extend((!codes.is_empty()).then(|| format!("caveats: {}", caveat_codes(&codes))));
    let notes: Vec<_> = notes.iter().map(|note| look(Tone::Warn).apply_to(note).to_string()).collect();
    [
        number.to_string(),
        name(wait),
        text::line(contract.repo.as_ref().unwrap_or(&contract.connector)),
        text::line(&contract.target),
        push.map_or("an append".to_owned(), |(_, change)| change.total.to_string()),
        push.map(|(push, _)| if push.checked { "passed" } else { "NONE" }).unwrap_or_default().to_owned(),
        notes.join("; "),
    ]
}

/// It stands just above the question, as the contracts have scrolled away.
pub fn overview(run: &RunView, waits: &Waits, rows: Vec<[String; 7]>) -> String {
    let id = &run.summary.id;
    let number = count(rows.len() as u64, "write");
    let mut lines = format!("{}\n", bold(format!("==== In short: {number} of run {id} and its children")));
    lines += &headed_table("  ", ["#", "NODE", "TO", "TARGET", "CHANGE", "CHECK", "TO NOTE"], rows);
    lines += "\n";
    lines += &caveats(run.summary.caveats.as_deref().unwrap_or_default(), Style::new().for_stderr());
    lines += &ChildTable::of(run).totals();
    let mut unapproved = |number: usize, noun: &str, rest: String| {
        lines.extend((number > 0).then(|| format!("Not part of this: {} {rest}\n", count(number as u64, noun))));
    };
    unapproved(waits.later, "contract", format!("that began to wait later; see `baton approve {id}`"));
    unapproved(waits.others.len(), "node", format!("waiting for another decision; see `baton status {id}`"));
    if let Some(Wait { run, node, through, .. }) = waits.contracts.first() {
        let example =
            through.first().map_or_else(|| format!("{run} {}", word(node)), |it| format!("{id} {}", word(it)));
        lines += &format!("To leave one out, reject it first, as in: baton reject {example}\n");
    }
    lines.extend(waits.digest.map(|digest| format!("Digest of the {number}: {digest}\n")));
    lines
}

fn bold(line: String) -> String {
    Style::new().for_stderr().bold().apply_to(line).to_string()
}
