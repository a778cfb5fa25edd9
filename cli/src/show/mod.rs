//! How runs look to a person. Whatever users or agents wrote is escaped here, on its way out.

pub mod approval;
pub mod audit;
pub mod children;
pub mod contract;
pub mod family_approval;
pub mod filter;
pub mod payload;
pub mod progress;
pub mod report;
pub mod results;
pub mod triggers;

use std::{collections::BTreeMap, fmt::Display, time::Duration};

pub use baton_proto::text::word;
use baton_proto::{
    Caveat, CaveatCode, Usage,
    api::{NodeStatus, RunStatus, RunSummary},
    text,
};
use console::{Alignment, Style};

pub fn duration(time: Duration) -> String {
    match time.as_secs() {
        0..10 => format!("{:.1}s", time.as_secs_f64()),
        seconds @ 10..60 => format!("{seconds}s"),
        seconds @ 60..3600 if seconds % 60 == 0 => format!("{}m", seconds / 60),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

pub fn dollars(micro_usd: u64) -> String {
    let dollars = micro_usd as f64 / 1e6;
    match micro_usd {
        1..100 => "under $0.0001".to_owned(),
        100..1_000_000 => format!("${dollars:.4}"),
        _ => format!("${dollars:.2}"),
    }
}

pub fn usage(usage: &Usage) -> String {
    let tokens = usage.tokens();
    let cost = dollars(usage.micro_usd);
    match usage.unpriced_requests {
        0 => format!("{tokens} tokens, {cost}"),
        _ if usage.micro_usd == 0 => format!("{tokens} tokens, unpriced"),
        unpriced => format!("{tokens} tokens, {cost} plus {}", count(unpriced, "unpriced request")),
    }
}

pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Such as "2 done, 1 failed".
pub fn counts(counts: &BTreeMap<impl Display, u64>) -> String {
    let present = counts.iter().filter(|(_, count)| **count > 0);
    present.map(|(status, count)| format!("{count} {status}")).collect::<Vec<_>>().join(", ")
}

pub fn node_style(status: NodeStatus) -> Style {
    match status {
        NodeStatus::Done => Style::new().green(),
        NodeStatus::Failed => Style::new().red().bold(),
        NodeStatus::Waiting => Style::new().yellow(),
        NodeStatus::Running => Style::new().cyan(),
        NodeStatus::Pending | NodeStatus::Ready | NodeStatus::Skipped | NodeStatus::Cancelled => Style::new().dim(),
    }
}

/// A run's status in its colour. Only a success with no caveat is green.
pub fn standing(run: &RunSummary) -> String {
    let style = node_style(match run.status {
        _ if run.is_weak_success() => NodeStatus::Waiting,
        RunStatus::Running => NodeStatus::Running,
        RunStatus::Waiting => NodeStatus::Waiting,
        RunStatus::Succeeded => NodeStatus::Done,
        RunStatus::Failed | RunStatus::Cancelled => NodeStatus::Failed,
    });
    style.apply_to(run.standing()).to_string()
}

/// A paragraph, or nothing if there are no caveats. `style` says for which stream it is.
pub fn caveats(caveats: &[Caveat], style: Style) -> String {
    if caveats.is_empty() {
        return String::new();
    }
    let lines: String = caveats.iter().map(|caveat| format!("  {}\n", text::line(&caveat.to_string()))).collect();
    format!("{}\n{lines}\n", style.yellow().bold().apply_to("Caveats"))
}

/// Lines up cells that are already safe. A column with nothing in it takes no room.
pub fn table<const N: usize>(indent: &str, rows: &[[String; N]]) -> String {
    let width = |column: usize| rows.iter().map(|row| console::measure_text_width(&row[column])).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).filter(|(_, width)| *width > 0);
        let cells: Vec<_> = cells.map(|(cell, width)| console::pad_str(cell, width, Alignment::Left, None)).collect();
        format!("{indent}{}\n", cells.join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

/// The same under headings, each of which is left out if its column is empty.
pub fn headed_table<const N: usize>(indent: &str, headings: [&str; N], mut rows: Vec<[String; N]>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let is_used = |column: usize| rows.iter().any(|row| !row[column].is_empty());
    let headings = std::array::from_fn(|column| if is_used(column) { headings[column].into() } else { String::new() });
    rows.insert(0, headings);
    table(indent, &rows)
}

/// The start of a message's first line, with a mark if there is more.
pub fn headline(message: &str, most_chars: usize) -> String {
    let first: String = message.lines().next().unwrap_or_default().chars().take(most_chars).collect();
    if first.len() < message.trim_end().len() { first + " ..." } else { first }
}

pub fn caveat_codes<'a>(codes: impl IntoIterator<Item = &'a CaveatCode>) -> String {
    codes.into_iter().map(CaveatCode::to_string).collect::<Vec<_>>().join(" ")
}

/// Sets text off by a margin, so that it cannot pass for Baton's own lines.
pub fn quoted(text: &str) -> String {
    text::block(text).lines().map(|line| format!("  | {line}\n")).collect()
}

#[cfg(test)]
mod tests;
