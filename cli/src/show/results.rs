//! `NODE.results` as columns, for a terminal.

use baton_proto::{Code, api::NodeStatus, run::ItemResult, text};
use console::Style;

use super::{caveat_codes, headed_table, headline, node_style, usage};

const NOTE_CHARS: usize = 80;

pub fn render(results: &[ItemResult]) -> String {
    let headings = ["KEY", "STATUS", "CHANGE", "TESTS", "COST", "CAVEATS", "RUN", "URL", "ERROR OR SUMMARY"];
    headed_table("", headings, results.iter().map(cells).collect())
}

fn cells(result: &ItemResult) -> [String; 9] {
    let is_rejected = result.error.as_ref().is_some_and(|error| error.code == Code::Rejected);
    let status = match result.status {
        NodeStatus::Skipped if is_rejected => Style::new().yellow().apply_to("rejected").to_string(),
        NodeStatus::Done if !result.caveats.is_empty() => Style::new().yellow().apply_to(result.status).to_string(),
        status => node_style(status).apply_to(status).to_string(),
    };
    let error = result.error.as_ref().map(|error| format!("{}: {}", error.code, error.message));
    let note = error.or_else(|| result.summary.clone()).unwrap_or_default();
    [
        text::line(&result.key),
        status,
        result.change.as_ref().map(ToString::to_string).unwrap_or_default(),
        result.tests.map(|tests| tests.to_string()).unwrap_or_default(),
        result.usage.as_ref().map(usage).unwrap_or_default(),
        caveat_codes(&result.caveats),
        result.run.as_ref().map(ToString::to_string).unwrap_or_default(),
        result.url.as_deref().map(text::line).unwrap_or_default(),
        text::line(&headline(&note, NOTE_CHARS)),
    ]
}
