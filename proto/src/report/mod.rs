//! Test reports: reading them, and judging their tests against the baseline and the plan.
//!
//! The worker seals what these functions give, and an audit calls them again.

mod judge;
mod junit;
mod lists;
mod results;
mod runners;
#[cfg(test)]
mod tests;

pub use judge::{Finding, Findings, Judge, TestRun};
pub use junit::{BadReport, MOST_REPORT_BYTES, MOST_REPORTS, ReportReader};
pub use lists::{BadList, MOST_LIST_BYTES, TestSet};
pub use results::{Test, TestResults, TestStatus};
