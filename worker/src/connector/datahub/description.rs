//! An entity's description as the server shows it, and how that compares with an append.

use baton_proto::{
    Code, Failure,
    effect::{Append, shows_append},
};
use serde_json::Value;

use super::limit::{DescriptionLimit, IMAGE_REMOVED};
use crate::connector::secrets::REDACTED;

/// The types whose edited description hides an ingested one.
const LAYERED: [&str; 6] = ["dataset", "container", "chart", "dashboard", "dataFlow", "dataJob"];
/// The types with one description. For any other, the server either does not show what it appends to, or overwrites.
const SINGLE: [&str; 4] = ["tag", "glossaryTerm", "glossaryNode", "domain"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Description {
    pub text: String,
    /// The text comes from ingestion, and nobody has edited it.
    pub ingested: bool,
    /// Why `text` may be less than the whole, and what to do about that.
    pub partial: Option<String>,
}

/// How a re-read description differs from the expected one.
#[derive(Debug, thiserror::Error)]
pub(super) enum AppendMismatch {
    #[error("the description cannot be read whole: {0}")]
    Partial(String),
    #[error("the description is still the value before")]
    Unchanged,
    #[error("the description no longer starts with the value before")]
    Overwritten,
    #[error("the description has changed, and lacks the run's marker")]
    NoMarker,
    #[error("the description has the run's marker, and is not the expected value")]
    OtherText,
    #[error("the description has the run's marker {0} times")]
    Repeated(usize),
}

impl Description {
    pub fn of(urn: &str, entity: &Value, limit: DescriptionLimit) -> Result<Self, Failure> {
        let kind = urn.strip_prefix("urn:li:").and_then(|rest| rest.split(':').next()).unwrap_or_default();
        if !LAYERED.contains(&kind) && !SINGLE.contains(&kind) {
            let kinds = [&LAYERED[..], &SINGLE].concat().join(", ");
            return Err(Failure::new(Code::Refused, format!("Baton cannot append to {urn:?}; it appends to: {kinds}")));
        }
        let text = |layer: &str| entity[layer]["description"].as_str().filter(|text| !text.is_empty());
        let ingested = LAYERED.contains(&kind) && text("editableProperties").is_none() && text("properties").is_some();
        let text = text("editableProperties").or(text("properties")).unwrap_or_default().to_owned();
        let partial = if limit.may_have_cut(&text) {
            Some(format!("it ends in `...` and looks cut: {}", limit.advice()))
        } else if text.contains(IMAGE_REMOVED) {
            Some("the server removed an embedded image from it".to_owned())
        } else {
            text.contains(REDACTED).then(|| "it holds one of the connector's secrets".to_owned())
        };
        Ok(Self { text, ingested, partial })
    }

    /// Whether this is still the description that `append` was drafted for.
    pub fn is_before(&self, append: &Append) -> bool {
        self.ingested == append.repeats_before && self.partial.is_none() && self.text == append.before
    }

    /// Checks that this is `expected`, which starts with `before`, and that it has `marker` once.
    pub fn check_appended(&self, before: &str, expected: &str, marker: &str) -> Result<(), AppendMismatch> {
        if let Some(why) = &self.partial {
            return Err(AppendMismatch::Partial(why.clone()));
        }
        let markers = self.text.lines().filter(|line| *line == marker).count();
        if markers == 1 && shows_append(&self.text, before, expected) {
            return Ok(());
        }
        Err(match markers {
            _ if self.text == before => AppendMismatch::Unchanged,
            _ if !self.text.starts_with(before) => AppendMismatch::Overwritten,
            0 => AppendMismatch::NoMarker,
            1 => AppendMismatch::OtherText,
            count => AppendMismatch::Repeated(count),
        })
    }
}
