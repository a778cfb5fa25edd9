//! What a leader commits, and the epoch that it commits under.

use baton_proto::{NodeId, RunId, Time, api::RunSummary, cache::CacheEntry, forge::Pushed, log::Checkpoint};

use super::error::int;
use crate::engine::{Idempotency, LogLine};

/// The right to write, until another coordinator takes the next epoch or a migration does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Epoch(pub(super) i64);

/// What a batch adds to one run.
#[derive(Debug, Clone)]
pub struct RunWrite {
    /// The log that must be stored for `lines` to be added to it. Absent for a new run.
    pub base: Option<Checkpoint>,
    /// Whether every event of `base` must be stored. Otherwise only its last one is looked for.
    pub needs_whole_log: bool,
    pub lines: Vec<LogLine>,
    /// A new run's place in lists.
    pub listed_at: Time,
    pub summary: RunSummary,
    /// The signed note, which covers the log up to and including the last of `lines`.
    pub checkpoint: String,
    pub idempotency: Option<Idempotency>,
    pub call: Option<WebhookCall>,
    /// The results in `lines` that later runs may reuse.
    pub cached: Vec<CacheEntry>,
    /// The pushes whose write has begun by the end of `lines`. Some may be stored already.
    pub pushed: Vec<(NodeId, Pushed)>,
}

impl RunWrite {
    /// What the run's stored note must say before its empty line.
    pub(super) fn base_text(&self) -> Option<String> {
        self.base.as_ref().map(|base| base.text().trim_end().to_owned())
    }

    /// The first event that must be stored, and how many there must be from it on.
    pub(super) fn expected_events(&self) -> (i64, i64) {
        let size = self.base.as_ref().map_or(0, |base| int(base.size));
        let from = if self.needs_whole_log { 0 } else { (size - 1).max(0) };
        (from, size - from)
    }
}

#[derive(Debug, Clone)]
pub struct WebhookCall {
    pub id: String,
    /// The body, in JSON. Its column is named `news`.
    pub payload: String,
    pub made_at: Time,
}

pub(super) fn lines(writes: &[RunWrite]) -> Vec<(&RunId, &LogLine)> {
    writes.iter().flat_map(|run| run.lines.iter().map(|line| (&run.summary.id, line))).collect()
}

pub(super) fn cached(writes: &[RunWrite]) -> Vec<(&RunId, &CacheEntry)> {
    writes.iter().flat_map(|run| run.cached.iter().map(|entry| (&run.summary.id, entry))).collect()
}

/// The labels of the runs that this batch starts.
pub(super) fn labels(writes: &[RunWrite]) -> Vec<(&RunId, String)> {
    let new = writes.iter().filter(|run| run.lines.first().is_some_and(|line| line.seq == 0)).map(|run| &run.summary);
    new.flat_map(|run| run.labels.iter().map(|(key, value)| (&run.id, format!("{key}={value}")))).collect()
}
