//! One record as its file gives it, and its place there.

use std::{collections::BTreeMap, fmt};

use serde_json::value::RawValue;

use crate::text;

pub(super) struct Row<'a> {
    pub place: Place,
    pub cells: BTreeMap<String, Cell<'a>>,
}

pub(super) enum Cell<'a> {
    Text(String),
    /// Parsed only if the node takes it.
    Json(&'a RawValue),
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Place {
    pub line: usize,
    /// Its number in a JSON array, which may be all on one line.
    pub record: Option<usize>,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.record {
            Some(record) => write!(f, "record {record} (line {})", self.line),
            None => write!(f, "line {}", self.line),
        }
    }
}

/// Finds the lines of places that are asked for in order, in one pass over the text.
pub(super) struct Lines<'a> {
    text: &'a str,
    counted: usize,
    line: usize,
}

impl<'a> Lines<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, counted: 0, line: 1 }
    }

    /// The line on which `part`, a slice of the text, starts.
    pub fn of(&mut self, part: &str) -> usize {
        let offset = part.as_ptr().addr() - self.text.as_ptr().addr();
        let (passed, onwards) = (&self.text[self.counted..offset], &self.text[self.counted..]);
        let lone_returns = passed.match_indices('\r').filter(|(at, _)| !onwards[at + 1..].starts_with('\n'));
        self.line += passed.matches('\n').count() + lone_returns.count();
        self.counted = offset;
        self.line
    }
}

/// A field's name, for a message.
pub(super) fn named(name: &str) -> String {
    text::line(&text::quoted(name))
}
