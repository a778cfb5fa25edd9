//! The continuity record: what was written, on which evidence and with whose approval, left in the outside system itself.
//!
//! As text it is the note, an empty line, `Baton-Run: RUN/NODE`, an empty line, then `Baton-Record: ` and one line of JSON.

use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::{
    evidence::Citation,
    format::{self, FormatError, VERSION},
    scope::WriteScope,
};
use crate::{Blob, Digest, Mandate, NodeId, RunId, to_json};

pub(super) const MARKER: &str = "Baton-Run: ";
const RECORD: &str = "Baton-Record: ";

/// How a record's text ends in a contract, where the approval is not known yet. Only this ending is ever filled, so
/// no text before it can be a slot.
const SLOTS: &str = concat!(
    r#""contract":{{contract}},"approved_by":{{approved_by}},"approved_at":{{approved_at}},"#,
    r#""log_size":{{log_size}},"log_root":{{log_root}}}"#
);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Record)]
pub struct ContinuityRecord {
    pub version: u32,
    pub run: RunId,
    pub node: NodeId,
    pub target: String,
    pub tool: String,
    /// The note that was appended.
    pub text: Blob,
    pub evidence: Vec<EvidenceSource>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fixture: bool,
    pub contract: Digest,
    /// Null where the operator set `require_approval = false`.
    pub approved_by: Option<String>,
    /// RFC 3339.
    pub approved_at: String,
    /// The size of the run's log, up to and including the approval.
    pub log_size: u64,
    pub log_root: Digest,
}

/// An item of evidence, and the digest of the sealed evidence that holds it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct EvidenceSource {
    pub id: String,
    pub tool: String,
    pub digest: Digest,
}

/// Where a record is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = Place)]
pub enum RecordPlace {
    /// A document of its own, related to the target.
    Document,
    /// The end of the appended text.
    Append,
    /// The commit's trailer.
    Trailer,
}

/// A record as found in a text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FoundRecord {
    pub record: ContinuityRecord,
    /// The note before the record, if the note still has the digest that the record gives.
    pub text: Option<String>,
}

/// The line that follows a node's note. The node's name is escaped, as that of a `for_each` instance can hold any text.
pub fn marker(run: &RunId, node: &NodeId) -> String {
    format!("{MARKER}{run}/{}", escape(node.as_str()))
}

/// A note with its marker.
pub fn marked_note(note: &str, marker: &str) -> String {
    format!("{note}\n\n{marker}")
}

/// A note with its marker and its record.
pub fn recorded_note(note: &str, marker: &str, record: &str) -> String {
    format!("{}\n\n{record}", marked_note(note, marker))
}

/// The title of the document that holds a record. With no node, it is the start of every such title of the run.
pub fn document_title(run: &RunId, node: Option<&NodeId>) -> String {
    format!("Baton record {run}/{}", node.map_or("", NodeId::as_str))
}

/// Whether `text` holds the start of a marker or a record. Case, spaces and invisible characters are ignored, since a
/// person reading the target would overlook them.
pub(super) fn imitates_marker(text: &str) -> bool {
    let bare: String = text.chars().filter(char::is_ascii_graphic).map(|c| c.to_ascii_lowercase()).collect();
    [MARKER, RECORD].iter().any(|word| bare.contains(&word.trim().to_ascii_lowercase()))
}

/// Escapes, inside JSON's strings, all that a catalogue might take for markup, or a reader for a marker.
fn escape(json: &str) -> String {
    let escapes =
        [("<", "\\u003c"), (">", "\\u003e"), ("&", "\\u0026"), ("data:", "data\\u003a"), ("Baton-", "Baton\\u002d")];
    escapes.iter().fold(json.to_owned(), |json, (plain, escaped)| json.replace(plain, escaped))
}

/// The record's line, with its slots open.
pub(super) fn template(scope: &WriteScope, tool: &str, text: &str, citations: &[Citation]) -> String {
    let source =
        |cited: &Citation| EvidenceSource { id: cited.id.clone(), tool: cited.tool.clone(), digest: cited.blob.digest };
    let fields = [
        ("version", json!(VERSION)),
        ("run", json!(scope.run)),
        ("node", json!(scope.node)),
        ("target", json!(scope.target)),
        ("tool", json!(tool)),
        ("text", json!(Blob::of(text.as_bytes()))),
        ("evidence", json!(citations.iter().map(source).collect::<Vec<_>>())),
    ];
    let fields = fields.into_iter().chain(scope.fixture.then_some(("fixture", json!(true))));
    let known: String = fields.map(|(name, value)| format!("\"{name}\":{value},")).collect();
    format!("{RECORD}{{{}{SLOTS}", escape(&known))
}

/// Fills the slots that `text` ends with, if it does.
pub(super) fn fill(text: &str, mandate: &Mandate) -> String {
    let Some(known) = text.strip_suffix(SLOTS) else { return text.to_owned() };
    let Mandate { contract, approved_by, approved_at, log_size, log_root, .. } = mandate;
    let contract = contract.digest;
    let by = escape(&to_json(approved_by));
    format!(
        "{known}\"contract\":\"{contract}\",\"approved_by\":{by},\"approved_at\":\"{approved_at}\",\
         \"log_size\":{log_size},\"log_root\":\"{log_root}\"}}"
    )
}

impl ContinuityRecord {
    /// The records of `run` in a description or a document. Fails if a record that follows the run's marker cannot
    /// be read.
    pub fn find(text: &str, run: &RunId) -> Result<Vec<FoundRecord>, FormatError> {
        let mut found = Vec::new();
        for (at, _) in text.match_indices(&format!("{MARKER}{run}/")) {
            let mut lines = text[at..].lines();
            let marked = lines.next().unwrap_or_default();
            let Some(json) = lines.nth(1).and_then(|line| line.strip_prefix(RECORD)) else { continue };
            let record: Self = format::parse(json.as_bytes())?;
            if marked == marker(&record.run, &record.node) {
                let note = text[..at].strip_suffix("\n\n").and_then(|before| {
                    before.get(before.len().checked_sub(usize::try_from(record.text.size).ok()?)?..)
                });
                let text = note.filter(|note| Blob::of(note.as_bytes()) == record.text).map(str::to_owned);
                found.push(FoundRecord { record, text });
            }
        }
        Ok(found)
    }

    /// Whether `description` has a marker of `run`, with or without a record.
    pub fn is_marked(description: &str, run: &RunId) -> bool {
        description.contains(&format!("{MARKER}{run}/"))
    }
}

impl FoundRecord {
    /// Whether `description` holds the note as it was written, with its marker.
    pub fn is_in(&self, description: &str) -> bool {
        let marker = marker(&self.record.run, &self.record.node);
        self.text.as_ref().is_some_and(|text| description.contains(&marked_note(text, &marker)))
    }
}
