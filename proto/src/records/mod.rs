//! The items of a `for_each` that has a `key`: records, of which each instance gets only what its node names.

mod csv;
mod json;
mod read;
mod row;
#[cfg(test)]
mod tests;

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use serde::{Deserialize, Serialize};

pub use self::read::{Expansion, LARGEST_FILE, read};
use crate::{Blob, to_json};

/// How a list gives records, and what the node takes from each.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Records {
    /// The field that names each instance.
    pub key: String,
    pub format: Format,
    /// The fields that the node's templates name.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub fields: BTreeSet<String>,
    /// The fields that a child gets as files.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub files: BTreeSet<String>,
    /// A command of the node may read the whole record.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub whole: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Jsonl,
    Json,
    Csv,
}

pub type Fields = BTreeMap<String, Field>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Field {
    Text(String),
    List(Vec<String>),
}

impl Field {
    /// What fills a template. A list is written as JSON.
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Text(text) => text.into(),
            Self::List(entries) => to_json(entries).into(),
        }
    }

    /// The entries, if it is a list. CSV has no lists, so text that is a JSON array of strings counts as one.
    pub fn entries(&self) -> Option<Cow<'_, [String]>> {
        match self {
            Self::Text(text) => serde_json::from_str::<Vec<String>>(text).ok().map(Cow::from),
            Self::List(entries) => Some(entries.into()),
        }
    }

    /// Whether text that gives no entries was meant to, as Python's `['a']` is. A name such as `[slug].tsx` was not.
    pub(crate) fn is_malformed_list(&self) -> bool {
        let text = self.text();
        text.trim_start().strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with(['"', '\'', '[', '{']))
    }
}

/// What one instance gets of its record. The other fields stay in the list.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Item {
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub fields: Fields,
    /// By the name of the field.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, Blob>,
    /// The whole record, as a JSON object.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub record: Option<Blob>,
}

impl Item {
    pub fn blobs(&self) -> impl Iterator<Item = Blob> {
        self.files.values().copied().chain(self.record)
    }

    /// Whether it holds just what the node takes.
    pub(crate) fn fits(&self, records: &Records) -> bool {
        self.fields.keys().eq(&records.fields)
            && self.files.keys().eq(&records.files)
            && self.record.is_some() == records.whole
    }
}
