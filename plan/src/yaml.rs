//! Reads YAML or JSON into a tree in which each value has its position and each scalar its spelling.
//!
//! This module takes the parser's events and not serde's data model, which stops at the first error and drops tags.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
    rc::Rc,
};

use baton_proto::text::{self, NotText, quoted};
use serde_saphyr::granit_parser::{ErrorKind, Event, Marker, Parser, ScalarStyle, ScanError};

use crate::{
    diagnostic::{DiagnosticSink, Position},
    limits::{MAX_DEPTH, MAX_FILE_BYTES, MAX_PLAN_BYTES, MAX_VALUES},
};

#[derive(Clone)]
pub(crate) struct Value {
    pub at: Position,
    pub shape: Shape,
}

impl Value {
    /// The entries of a mapping. Any other value has none.
    pub fn entries(&self) -> &[MapEntry] {
        if let Shape::Map(entries) = &self.shape { entries } else { &[] }
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.entries().iter().find(|entry| &*entry.key == key).map(|entry| &entry.value)
    }

    /// About how many bytes it has with its aliases expanded.
    pub fn expanded_bytes(&self) -> usize {
        size_of::<Self>()
            + match &self.shape {
                Shape::Empty | Shape::Null => 0,
                Shape::Scalar { text, .. } => text.len(),
                Shape::List(items) => items.iter().map(Self::expanded_bytes).sum(),
                Shape::Map(entries) => entries.iter().map(|entry| entry.key.len() + entry.value.expanded_bytes()).sum(),
            }
    }
}

/// The content of a value. It is shared, so that an alias costs no copy.
#[derive(Clone)]
pub(crate) enum Shape {
    /// Nothing was written.
    Empty,
    Null,
    Scalar {
        text: Rc<str>,
        plain: bool,
    },
    List(Rc<[Value]>),
    Map(Rc<[MapEntry]>),
}

#[derive(Clone)]
pub(crate) struct MapEntry {
    pub at: Position,
    pub key: Rc<str>,
    pub value: Value,
}

pub(crate) fn read(bytes: &[u8], report: &mut DiagnosticSink) -> Option<Value> {
    let text = decode(bytes, report)?;
    let mut builder =
        TreeBuilder { report, open: Vec::new(), anchors: HashMap::new(), total: Size::default(), root: None };
    for event in Parser::new_from_str(&text) {
        match event {
            Ok((event, span)) => builder.take(event, position(span.tag_start().unwrap_or(span.start)))?,
            Err(error) => {
                explain(&error, &text, builder.report);
                return None;
            }
        }
    }
    Some(builder.root.unwrap_or(Value { at: Position::START, shape: Shape::Empty }))
}

fn position(marker: Marker) -> Position {
    Position { line: marker.line().max(1) as u32, column: marker.col() as u32 + 1 }
}

/// The position of the byte that follows `before`.
fn position_after(before: &[u8]) -> Position {
    let last = before.rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
    let line = before.iter().filter(|byte| **byte == b'\n').count();
    Position { line: line as u32 + 1, column: String::from_utf8_lossy(last).chars().count() as u32 + 1 }
}

fn decode<'a>(bytes: &'a [u8], report: &mut DiagnosticSink) -> Option<Cow<'a, str>> {
    const RESAVE: &str = "save the file as UTF-8";
    if bytes.len() > MAX_FILE_BYTES {
        let message = format!("the plan is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20);
        report.hinted(position_after(&bytes[..MAX_FILE_BYTES]), message, "move long scripts into the source");
        return None;
    }
    let refuse = |NotText { encoding, line, column }| {
        let at = Position { line: line as u32, column: column as u32 };
        report.hinted(at, format!("the text is not valid {encoding}"), RESAVE);
    };
    let text = text::decode(bytes).map_err(refuse).ok()?;
    if let Some(nul) = text.find('\0') {
        let message = "the file holds a NUL byte, as binary files, UTF-32 and UTF-16 with no byte order mark do";
        report.hinted(position_after(&text.as_bytes()[..nul]), message, RESAVE);
        return None;
    }
    Some(text)
}

fn explain(error: &ScanError, text: &str, report: &mut DiagnosticSink) {
    let at = position(*error.marker());
    // A line that is not `key: value` runs on into the next, where the parser stops.
    let mut nearby = text.lines().zip(1..=at.line).skip((at.line as usize).saturating_sub(2));
    let suspect = nearby.find_map(|(line, number)| {
        let trimmed = line.trim_start_matches([' ', '\t']);
        if trimmed.starts_with('\u{a0}') || line.contains(":\u{a0}") {
            Some(format!("line {number} has a no-break space: use a plain one"))
        } else {
            trimmed.starts_with("//").then(|| format!("line {number} starts with `//`: a comment starts with `#`"))
        }
    });
    let line = text.lines().nth(at.line as usize - 1).unwrap_or_default();
    let indent = &line[..line.len() - line.trim_start().len()];
    let message = format!("this is not valid YAML or JSON: {}", error.info());
    match error.kind() {
        ErrorKind::RecursionLimitExceeded => report.error(at, too_deep()),
        _ if let Some(hint) = suspect => report.hinted(at, message, hint),
        _ if indent.contains('\t') => report.hinted(at, message, "the line is indented with a tab: use spaces"),
        _ if line.starts_with("```") => report.hinted(at, message, "remove the Markdown fence around the plan"),
        ErrorKind::UnknownAnchor => report.hinted(at, message, "put text that starts with `*` in quotes"),
        _ if line.contains("{{") || line.matches(": ").count() > 1 => {
            report.hinted(at, message, "put text that holds `{{` or `: ` in quotes");
        }
        _ => report.error(at, message),
    }
}

fn too_deep() -> String {
    format!("the plan nests deeper than the limit of {MAX_DEPTH} levels")
}

/// What a value amounts to with its aliases expanded.
#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    bytes: usize,
}

#[derive(Clone)]
struct Anchored {
    shape: Shape,
    size: Size,
    height: usize,
}

/// A collection whose end is still to come. A mapping's items are keys and values in turn.
struct OpenCollection {
    at: Position,
    anchor: usize,
    is_map: bool,
    items: Vec<Value>,
    before: Size,
    height: usize,
}

struct TreeBuilder<'a> {
    report: &'a mut DiagnosticSink,
    open: Vec<OpenCollection>,
    anchors: HashMap<usize, Anchored>,
    total: Size,
    root: Option<Value>,
}

impl TreeBuilder<'_> {
    fn take(&mut self, event: Event<'_>, at: Position) -> Option<()> {
        if let Some(tag) = event.tag() {
            let message = format!("YAML tags such as {} are not supported", quoted(&tag.original()));
            self.report.hinted(at, message, "remove the tag, or put text that starts with `!` in quotes");
        }
        let before = self.total;
        match event {
            Event::DocumentStart { .. } if self.root.is_some() => {
                self.report.hinted(at, "a second YAML document starts here", "a file holds one plan: remove the `---`");
                return None;
            }
            Event::Scalar { value, style, anchor_id, .. } => {
                self.grow(at, Size { values: 1, bytes: value.len() }, 0)?;
                if value.contains('\0') {
                    self.report.error(at, "text cannot hold a NUL character");
                }
                let plain = matches!(style, ScalarStyle::Plain { .. });
                let is_key = self.open.last().is_some_and(|open| open.is_map && open.items.len() % 2 == 0);
                let shape = match &*value {
                    _ if style.is_omitted() => Shape::Empty,
                    "~" | "null" | "Null" | "NULL" if plain && !is_key => Shape::Null,
                    text => Shape::Scalar { text: text.into(), plain },
                };
                self.add(Value { at, shape }, anchor_id, before, 0);
            }
            Event::Alias { anchor_id, .. } => {
                let Some(Anchored { shape, size, height }) = self.anchors.get(&anchor_id).cloned() else {
                    self.report.error(at, "an alias cannot stand inside the value that it names");
                    return None;
                };
                self.grow(at, size, height)?;
                self.add(Value { at, shape }, 0, before, height);
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                self.grow(at, Size { values: 1, bytes: 0 }, 1)?;
                let is_map = matches!(event, Event::MappingStart { .. });
                self.open.push(OpenCollection { at, anchor: anchor_id, is_map, items: Vec::new(), before, height: 1 });
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                if let Some(OpenCollection { at, anchor, is_map, items, before, height }) = self.open.pop() {
                    let shape =
                        if is_map { Shape::Map(self.entries(&items).into()) } else { Shape::List(items.into()) };
                    self.add(Value { at, shape }, anchor, before, height);
                }
            }
            _ => {}
        }
        Some(())
    }

    fn grow(&mut self, at: Position, size: Size, height: usize) -> Option<()> {
        self.total = Size { values: self.total.values + size.values, bytes: self.total.bytes + size.bytes };
        let message = if self.open.len() + height > MAX_DEPTH {
            too_deep()
        } else if self.total.values > MAX_VALUES {
            format!("with its aliases expanded, the plan passes the limit of {MAX_VALUES} values")
        } else if self.total.bytes > MAX_PLAN_BYTES {
            format!("with its aliases expanded, the plan passes the limit of {} MiB", MAX_PLAN_BYTES >> 20)
        } else {
            return Some(());
        };
        self.report.error(at, message);
        None
    }

    fn add(&mut self, value: Value, anchor: usize, before: Size, height: usize) {
        if anchor != 0 {
            let size = Size { values: self.total.values - before.values, bytes: self.total.bytes - before.bytes };
            self.anchors.insert(anchor, Anchored { shape: value.shape.clone(), size, height });
        }
        match self.open.last_mut() {
            Some(parent) => {
                parent.height = parent.height.max(height + 1);
                parent.items.push(value);
            }
            None => self.root = Some(value),
        }
    }

    /// Pairs keys with values. A mapping's own keys win over merged ones, and earlier merged ones over later.
    fn entries(&mut self, items: &[Value]) -> Vec<MapEntry> {
        let mut entries = Vec::with_capacity(items.len() / 2);
        let mut lines = HashMap::with_capacity(items.len() / 2);
        let mut merged: &[Value] = &[];
        for [key, value] in items.as_chunks().0 {
            let Shape::Scalar { text, plain } = &key.shape else {
                self.report.hinted(key.at, "a key must be text", "put text that starts with `{{` in quotes");
                continue;
            };
            if let Some(first) = lines.insert(text, key.at.line) {
                self.report.hinted(key.at, format!("duplicate key {}", quoted(text)), format!("see line {first}"));
            } else if *plain && &**text == "<<" {
                merged = if let Shape::List(list) = &value.shape { list } else { std::slice::from_ref(value) };
            } else {
                entries.push(MapEntry { at: key.at, key: text.clone(), value: value.clone() });
            }
        }
        let mut taken = HashSet::new();
        for source in merged {
            let Shape::Map(more) = &source.shape else {
                self.report.error(source.at, "`<<` takes a mapping, or a list of mappings");
                continue;
            };
            let new = more.iter().filter(|entry| !lines.contains_key(&entry.key) && taken.insert(entry.key.clone()));
            entries.extend(new.cloned());
        }
        entries
    }
}
