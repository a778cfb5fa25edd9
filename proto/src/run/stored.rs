//! Replay in two steps, so that one thread can parse and hash ahead of the one that applies.

use super::{ReplayError, RunState};
use crate::{
    Digest,
    log::{Merkle, Record, RecordError},
};

pub struct StoredLine {
    text: String,
    leaf: Digest,
    record: Result<Record, RecordError>,
}

impl StoredLine {
    pub fn parse(text: String) -> Self {
        Self { record: Record::parse(text.as_bytes()), leaf: Merkle::leaf(text.as_bytes()), text }
    }

    /// The first line makes the state.
    pub fn replay(self, state: &mut Option<RunState>) -> Result<(), ReplayError> {
        let (record, line) = (self.record?, self.text.as_bytes());
        match state {
            Some(state) => state.check(&record).map(|()| state.advance(record, self.leaf))?,
            None => *state = Some(RunState::begin(record, line)?),
        }
        Ok(())
    }
}
