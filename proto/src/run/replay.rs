//! The ways in which a line joins a run's state: as a new event, or from storage.

use std::borrow::Cow;

use super::{
    rules::check_submission,
    state::RunState,
    violation::{Violation, broken},
};
use crate::{
    Digest, Time, Version,
    log::{Event, Merkle, Record, RecordError, Submission},
    to_json,
};

#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error(transparent)]
    Record(#[from] RecordError),
    #[error(transparent)]
    Violation(#[from] Violation),
}

impl RunState {
    /// Begins a run, and gives its first line.
    pub fn submit(submission: Submission, at: Time) -> Result<(Self, String), Violation> {
        Self::submit_as(Version::CURRENT, submission, at)
    }

    /// Begins a run as the Baton that wrote `version` would, so that tests can reach that version's rules.
    pub fn submit_as(version: Version, submission: Submission, at: Time) -> Result<(Self, String), Violation> {
        let event = Event::Submitted(Box::new(submission));
        let record = Record { version: Some(version), seq: 0, prev: None, at, event };
        let line = to_json(&record);
        Ok((Self::begin(record, line.as_bytes(), Merkle::leaf(line.as_bytes()))?, line))
    }

    /// Begins a replay, from the log's first line.
    pub fn open(line: &[u8]) -> Result<Self, ReplayError> {
        Ok(Self::begin(Record::parse(line)?, line, Merkle::leaf(line))?)
    }

    /// `record` and `leaf` are those of `line`.
    pub(crate) fn begin(record: Record, line: &[u8], leaf: Digest) -> Result<Self, Violation> {
        let Record { version: Some(version), seq: 0, prev: None, at, event: Event::Submitted(submission) } = record
        else {
            return broken!("the log does not begin with a submission");
        };
        check_submission(&submission, version)?;
        let mut state = Self::new(version, *submission, at, line)?;
        state.on_line(leaf, at);
        state.ready_first_nodes();
        Ok(state)
    }

    /// Adds an event if it is legal, and gives its line. An illegal event changes nothing.
    pub fn apply(&mut self, event: Event, now: Time) -> Result<String, Violation> {
        let record = Record { version: None, seq: self.size(), prev: self.last_leaf(), at: self.time_at(now), event };
        self.check(&record)?;
        let line = to_json(&record);
        self.advance(record, Merkle::leaf(line.as_bytes()));
        Ok(line)
    }

    /// Applies the next stored line.
    pub fn replay(&mut self, line: &[u8]) -> Result<(), ReplayError> {
        let record = Record::parse(line)?;
        self.check(&record)?;
        self.advance(record, Merkle::leaf(line));
        Ok(())
    }
}

/// A line that is parsed and hashed, so that one thread can do that ahead of the thread that replays.
pub struct StoredLine {
    /// Empty unless the line has the sequence number 0. No other line's text is needed again.
    text: String,
    leaf: Digest,
    record: Result<Record, RecordError>,
}

impl StoredLine {
    pub fn parse(text: Cow<'_, str>) -> Self {
        let record = Record::parse(text.as_bytes());
        let leaf = Merkle::leaf(text.as_bytes());
        let text = if matches!(record, Ok(Record { seq: 0, .. })) { text.into_owned() } else { String::new() };
        Self { text, leaf, record }
    }

    /// Applies the line to the state. The log's first line makes the state.
    pub fn replay(self, state: &mut Option<RunState>) -> Result<(), ReplayError> {
        let record = self.record?;
        match state {
            Some(state) => state.check(&record).map(|()| state.advance(record, self.leaf))?,
            None => *state = Some(RunState::begin(record, self.text.as_bytes(), self.leaf)?),
        }
        Ok(())
    }
}
