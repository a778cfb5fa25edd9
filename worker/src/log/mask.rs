//! Replaces secrets in a stream of bytes, however the stream is split into writes.

use std::{ops::Range, sync::Arc};

use aho_corasick::{AhoCorasick, BuildError};

const MASK: &[u8] = b"***";

#[derive(Default)]
pub(super) struct MaskedValues {
    values: Vec<Vec<u8>>,
    /// The searcher for `values`, absent while there are none.
    finder: Option<AhoCorasick>,
}

impl MaskedValues {
    pub fn with<'a>(&self, more: impl IntoIterator<Item = &'a str>) -> Result<Self, BuildError> {
        // A shell drops the line break that a value read from a file ends with.
        let more = more.into_iter().map(str::trim).filter(|value| !value.is_empty());
        // An agent's transcript is JSON, and so is much of what it quotes.
        let spellings = more.flat_map(|value| std::iter::successors(Some(value.to_owned()), |it| escaped(it)).take(3));
        let values: Vec<_> = self.values.iter().cloned().chain(spellings.map(Vec::from)).collect();
        let finder = (!values.is_empty()).then(|| AhoCorasick::new(&values)).transpose()?;
        Ok(Self { values, finder })
    }

    /// Where the longest ending of `bytes` starts that more bytes could make into a secret.
    fn undecided_from(&self, bytes: &[u8]) -> usize {
        let from = |value: &Vec<u8>| {
            let mut starts = bytes.len().saturating_sub(value.len() - 1)..bytes.len();
            starts.find(|start| value.starts_with(&bytes[*start..]))
        };
        self.values.iter().filter_map(from).min().unwrap_or(bytes.len())
    }
}

/// The text as it stands inside a JSON string, if that differs.
fn escaped(text: &str) -> Option<String> {
    let json = baton_proto::to_json(text);
    (json.len() > text.len() + 2).then(|| json[1..json.len() - 1].to_owned())
}

pub(super) struct Masker {
    secrets: Arc<MaskedValues>,
    /// The bytes that are held back because they may be the start of a secret.
    undecided: Vec<u8>,
    /// How much of `undecided` lies under a mask that is already out.
    covered: usize,
}

impl Masker {
    pub fn new(secrets: Arc<MaskedValues>) -> Self {
        Self { secrets, undecided: Vec::new(), covered: 0 }
    }

    pub fn write(&mut self, bytes: &[u8], mut emit: impl FnMut(&[u8])) {
        if self.secrets.finder.is_none() {
            return emit(bytes);
        }
        self.undecided.extend_from_slice(bytes);
        self.release(self.secrets.undecided_from(&self.undecided), emit);
    }

    pub fn finish(&mut self, emit: impl FnMut(&[u8])) {
        self.release(self.undecided.len(), emit);
    }

    fn release(&mut self, end: usize, mut emit: impl FnMut(&[u8])) {
        let mut done = self.covered;
        for secret in self.found_before(end) {
            if secret.start >= done {
                emit(&self.undecided[done..secret.start]);
                emit(MASK);
            }
            done = done.max(secret.end);
        }
        emit(&self.undecided[done.min(end)..end]);
        self.covered = done.saturating_sub(end);
        self.undecided.drain(..end);
    }

    /// The secrets that start before `end`, in order. Those that overlap are joined, so no part of either shows.
    fn found_before(&self, end: usize) -> Vec<Range<usize>> {
        let mut found: Vec<Range<usize>> = Vec::new();
        let matches = self.secrets.finder.iter().flat_map(|finder| finder.find_overlapping_iter(&self.undecided));
        for mut range in matches.map(|secret| secret.range()).filter(|range| range.start < end) {
            while let Some(earlier) = found.pop_if(|earlier| earlier.end > range.start) {
                range.start = range.start.min(earlier.start);
            }
            found.push(range);
        }
        found
    }
}
