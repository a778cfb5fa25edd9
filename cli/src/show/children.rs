//! A run's children as a table, with their totals.

use baton_proto::{
    api::{ChildFilter, ChildRow, ChildState, ChildTotals, RunView},
    text,
};
use console::Style;

use super::{caveat_codes, counts, headed_table, report::awaited, usage};

/// The most rows at the end of a run. `status` prints them all.
const ROWS_IN_A_REPORT: usize = 50;

pub struct ChildTable {
    rows: Vec<ChildRow>,
    /// Of all the children, whichever rows are kept.
    pub totals: ChildTotals,
}

impl ChildTable {
    pub fn of(run: &RunView) -> Self {
        let rows: Vec<_> = run.nodes.iter().filter_map(|(name, node)| ChildRow::of(name, node)).collect();
        let mut totals = ChildTotals::default();
        rows.iter().for_each(|row| totals.add(row));
        Self { rows, totals }
    }

    pub fn filtered(mut self, filter: &ChildFilter) -> String {
        self.rows.retain(|row| filter.admits(row));
        let fit = format!("  {} of {} fit the filters\n", self.rows.len(), self.totals.count);
        self.render(if *filter == ChildFilter::default() { "" } else { &fit })
    }

    /// If not all fit, those that need a look are kept.
    pub fn shortened(mut self, run: &RunView) -> String {
        let hidden = self.rows.len().saturating_sub(ROWS_IN_A_REPORT);
        if hidden == 0 {
            return self.render("");
        }
        self.rows.sort_by_key(|row| match row.state {
            ChildState::Failed => 0,
            ChildState::Waiting => 1,
            ChildState::Done if row.caveats.is_empty() => 3,
            _ => 2,
        });
        self.rows.truncate(ROWS_IN_A_REPORT);
        self.render(&format!("  and {hidden} more; `baton status {}` lists all\n", run.summary.id))
    }

    fn render(&self, last_row: &str) -> String {
        if self.totals.count == 0 {
            return String::new();
        }
        let headings = ["CHILD", "STATE", "CHANGE", "TESTS", "COST", "CAVEATS", "RUN"];
        format!("\n{}{last_row}{}", headed_table("  ", headings, self.rows.iter().map(cells).collect()), self.totals())
    }

    /// Such as "30 children: 28 done (3 with caveats), 2 failed; 25 changed 50 files +75 −75".
    pub fn totals(&self) -> String {
        let ChildTotals { count, states, caveats, done_with_caveats, changed, change, tests, usage: used } =
            &self.totals;
        if *count == 0 {
            return String::new();
        }
        let state = |(state, number): (&ChildState, &u64)| match state {
            ChildState::Done if *done_with_caveats > 0 => format!("{number} done ({done_with_caveats} with caveats)"),
            _ => format!("{number} {state}"),
        };
        let mut line = format!("{count} {}: ", if *count == 1 { "child" } else { "children" });
        line += &states.iter().map(state).collect::<Vec<_>>().join(", ");
        line.extend((*changed > 0).then(|| format!("; {changed} changed {change}")));
        line.extend(tests.map(|tests| format!("; tests: {tests}")));
        line.extend(used.map(|used| format!("; {}", usage(&used))));
        line.extend((!caveats.is_empty()).then(|| format!("\nChildren with each caveat: {}", counts(caveats))));
        line + "\n"
    }
}

fn cells(row: &ChildRow) -> [String; 7] {
    let state = match (row.state, row.waits_for, &row.skipped, &row.error) {
        (_, Some(reason), ..) => format!("waiting for {}", awaited(reason)),
        (_, _, Some(why), _) => format!("skipped, as {}", text::line(why)),
        (ChildState::Failed, ..) if row.failure_allowed => "failed, allowed".to_owned(),
        (ChildState::Skipped, _, _, Some(error)) => format!("skipped ({})", error.code),
        (state, ..) => state.to_string(),
    };
    let change = row.change.as_ref().map(|change| match row.state {
        ChildState::Failed | ChildState::Cancelled | ChildState::Skipped if change.files > 0 => {
            format!("failed work: {change}")
        }
        _ => change.to_string(),
    });
    [
        text::line(row.node.as_str()),
        look(row).apply_to(state).to_string(),
        change.unwrap_or_default(),
        row.tests.map(|tests| tests.to_string()).unwrap_or_default(),
        row.usage.as_ref().map(usage).unwrap_or_default(),
        caveat_codes(&row.caveats),
        row.run.as_ref().map(ToString::to_string).unwrap_or_default(),
    ]
}

/// Green is for a child that is done with no caveat.
pub(super) fn look(row: &ChildRow) -> Style {
    match row.state {
        ChildState::Done if row.caveats.is_empty() => Style::new().green(),
        ChildState::Done | ChildState::Waiting | ChildState::Rejected => Style::new().yellow(),
        ChildState::Failed if row.failure_allowed => Style::new().yellow(),
        ChildState::Failed => Style::new().red().bold(),
        ChildState::Running => Style::new().cyan(),
        ChildState::Pending | ChildState::Ready | ChildState::Skipped | ChildState::Cancelled => Style::new().dim(),
    }
}
