//! Refuses a handoff that is not exactly right, in words that tell an agent what to mend.

use std::fmt::Display;

use serde_json::Value as Json;

use super::{Artifact, Handoff};
use crate::{RelPath, text};

/// The size of a handoff as JSON. A caller need not read more than one byte past it.
pub const MAX_HANDOFF_BYTES: usize = 256 << 10;
/// Entries in `artifacts`, in `proposal.cites` and in a node's `consumes`.
pub const MAX_REFERENCES: usize = 32;
/// `summary`, `question` and `proposal.text`.
const MAX_PROSE_BYTES: usize = 16 << 10;
/// `verify.command` and `verify.summary`.
const MAX_CLAIM_BYTES: usize = 4 << 10;
const MAX_NOTE_BYTES: usize = 1 << 10;
/// A revision or an evidence id.
const MAX_NAME_BYTES: usize = 256;

/// What to mend: at least one line, each safe to show.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.join("; "))]
pub struct BadHandoff(pub Vec<String>);

impl Handoff {
    /// Reads and validates a document.
    pub fn parse(bytes: &[u8]) -> Result<Self, BadHandoff> {
        if bytes.len() > MAX_HANDOFF_BYTES {
            return Err(refuse(too_large()));
        }
        let not_json = |error: &dyn Display| {
            refuse(format!("the handoff must be one JSON object in UTF-8 and nothing else: {error}"))
        };
        let text = text::decode(bytes).map_err(|error| not_json(&error))?;
        let json: Json = serde_json::from_str(&text).map_err(|error| not_json(&error))?;
        check_shape(&json)?;
        // From the text again, because `json` kept only the last of two equal keys.
        let handoff: Self = serde_json::from_str(&text).map_err(|error| refuse(error.to_string()))?;
        handoff.validate().map(|()| handoff)
    }

    /// Reports every field that breaks a rule. Whether an artifact exists is for the caller to check.
    pub fn validate(&self) -> Result<(), BadHandoff> {
        let mut problems = FieldProblems::default();
        if self.version != 1 {
            problems.0.push(wrong_version(&self.version));
        }
        problems.required("summary", &self.summary, MAX_PROSE_BYTES);
        for (index, artifact) in problems.references("artifacts", &self.artifacts) {
            problems.artifact(&format!("artifacts[{index}]."), artifact);
        }
        if let Some(claim) = &self.verify {
            problems.required("verify.command", &claim.command, MAX_CLAIM_BYTES);
            problems.bounded("verify.summary", claim.summary.as_deref().unwrap_or_default(), MAX_CLAIM_BYTES);
        }
        if let Some(proposal) = &self.proposal {
            problems.required("proposal.text", &proposal.text, MAX_PROSE_BYTES);
            for (index, id) in problems.references("proposal.cites", &proposal.cites) {
                let field = format!("proposal.cites[{index}]");
                problems.required(&field, id, MAX_NAME_BYTES);
                problems.check(!id.contains(char::is_control), &field, "must have no control character");
            }
        }
        if let Some(question) = &self.question {
            problems.required("question", question, MAX_PROSE_BYTES);
        }
        // Escapes can make fields that are each in bounds too large together, and then it could not be read back.
        if problems.0.is_empty() && crate::to_json(self).len() > MAX_HANDOFF_BYTES {
            problems.0.push(too_large());
        }
        problems.finish()
    }
}

impl Artifact {
    pub fn validate(&self) -> Result<(), BadHandoff> {
        let mut problems = FieldProblems::default();
        problems.artifact("", self);
        problems.finish()
    }
}

/// Refuses what serde would take or explain badly: an array for an object, and a version with other fields.
fn check_shape(json: &Json) -> Result<(), BadHandoff> {
    if !json.is_object() {
        return Err(refuse(
            r#"the handoff must be a JSON object, such as {"version": 1, "summary": "..."}"#.to_owned(),
        ));
    }
    if let Some(version) = json.get("version").filter(|version| **version != 1) {
        return Err(refuse(wrong_version(version)));
    }
    for field in ["verify", "proposal"] {
        if !json[field].is_null() && !json[field].is_object() {
            return Err(refuse(format!("`{field}` must be an object")));
        }
    }
    if !json["verdict"].is_null() && json["verdict"] != "pass" && json["verdict"] != "fail" {
        return Err(refuse(r#"`verdict` must be "pass" or "fail""#.to_owned()));
    }
    match json["artifacts"].as_array().and_then(|list| list.iter().position(|item| !item.is_object())) {
        Some(index) => {
            Err(refuse(format!(r#"`artifacts[{index}]` must be an object, such as {{"path": "src/a.rs"}}"#)))
        }
        None => Ok(()),
    }
}

fn refuse(problem: String) -> BadHandoff {
    BadHandoff(vec![shown(&problem)])
}

fn wrong_version(version: &impl Display) -> String {
    format!("`version` must be the number 1: version {version} is unsupported")
}

fn too_large() -> String {
    format!("the handoff is larger than the limit of {MAX_HANDOFF_BYTES} bytes: put the detail in a file and name it")
}

/// A message may quote the document, so it is escaped and its middle is cut.
fn shown(problem: &str) -> String {
    const END: usize = 200;
    if problem.len() <= 2 * END {
        return text::line(problem);
    }
    let (head, tail) = (problem.floor_char_boundary(END), problem.ceil_char_boundary(problem.len() - END));
    text::line(&format!("{}…{}", &problem[..head], &problem[tail..]))
}

#[derive(Default)]
struct FieldProblems(Vec<String>);

impl FieldProblems {
    fn check(&mut self, holds: bool, field: &str, rule: &str) {
        if !holds {
            self.0.push(format!("`{field}` {rule}"));
        }
    }

    fn bounded(&mut self, field: &str, text: &str, most: usize) {
        self.check(text.len() <= most, field, &format!("has {} bytes: shorten it to the limit of {most}", text.len()));
        self.check(!text.contains('\0'), field, "must have no NUL character");
    }

    fn required(&mut self, field: &str, text: &str, most: usize) {
        self.check(!text.trim().is_empty(), field, "must not be empty");
        self.bounded(field, text, most);
    }

    fn references<'a, T>(&mut self, field: &str, list: &'a [T]) -> impl Iterator<Item = (usize, &'a T)> + use<'a, T> {
        let rule = format!("has {} entries: keep to the limit of {MAX_REFERENCES}", list.len());
        self.check(list.len() <= MAX_REFERENCES, field, &rule);
        list.iter().take(MAX_REFERENCES).enumerate()
    }

    fn artifact(&mut self, prefix: &str, Artifact { path, rev, note }: &Artifact) {
        self.check(
            path.parse::<RelPath>().is_ok() && !path.starts_with('-'),
            &format!("{prefix}path"),
            "must be relative to the workspace, such as src/a.rs: up to 1024 bytes, with no `.` or `..` as a name, no \
             `/` at either end, no leading `-`, and no backslash or control character",
        );
        self.check(
            rev.as_deref().is_none_or(is_plain_revision),
            &format!("{prefix}rev"),
            "must be a plain commit id, branch or tag: up to 256 ASCII letters, digits, `.`, `_`, `-` and `/`, \
             starting with a letter or digit, with no `..`",
        );
        self.bounded(&format!("{prefix}note"), note.as_deref().unwrap_or_default(), MAX_NOTE_BYTES);
    }

    fn finish(self) -> Result<(), BadHandoff> {
        if self.0.is_empty() { Ok(()) } else { Err(BadHandoff(self.0)) }
    }
}

fn is_plain_revision(rev: &str) -> bool {
    rev.len() <= MAX_NAME_BYTES
        && rev.starts_with(|c: char| c.is_ascii_alphanumeric())
        && rev.chars().all(|c| c.is_ascii_alphanumeric() || "._-/".contains(c))
        && !rev.contains("..")
        && !rev.split('/').any(str::is_empty)
}
