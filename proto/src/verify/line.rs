//! All that can be learnt from one line of a log without the others.

use super::seals::Claim;
use crate::{
    Blob, Digest,
    log::{Merkle, Record, RecordError},
};

/// A line that is ready for [`super::Verifier::line`]. Reading is most of a line's cost, and any thread can do it.
pub struct Line {
    pub(super) text: Vec<u8>,
    pub(super) leaf: Digest,
    pub(super) parsed: Result<Parsed, RecordError>,
}

pub(super) struct Parsed {
    pub record: Record,
    pub blobs: Vec<(String, Blob)>,
    pub claim: Option<Claim>,
}

impl Line {
    /// Takes the line less its newline.
    pub fn read(text: Vec<u8>) -> Self {
        let parsed = Record::parse(&text);
        let parsed =
            parsed.map(|record| Parsed { blobs: record.event.blobs(), claim: Claim::of(&record.event), record });
        Self { leaf: Merkle::leaf(&text), text, parsed }
    }
}
