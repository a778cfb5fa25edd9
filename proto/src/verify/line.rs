//! All that can be learnt from one line of a log without the others.

use super::seals::SealEvent;
use crate::{
    Blob, Digest,
    log::{Merkle, Record, RecordError},
};

/// A line that is ready for [`super::Verifier::line`]. Reading is most of a line's cost, and any thread can do it.
pub struct Line {
    pub(super) text: Vec<u8>,
    pub(super) leaf: Digest,
    pub(super) parsed: Result<ParsedRecord, RecordError>,
}

pub(super) struct ParsedRecord {
    pub record: Record,
    pub blobs: Vec<(String, Blob)>,
    pub claim: Option<SealEvent>,
}

impl Line {
    /// Takes the line less its newline.
    pub fn read(text: Vec<u8>) -> Self {
        let parsed = Record::parse(&text);
        let parsed = parsed.map(|record| ParsedRecord {
            blobs: record.event.blobs(),
            claim: SealEvent::of(&record.event),
            record,
        });
        Self { leaf: Merkle::leaf(&text), text, parsed }
    }
}
