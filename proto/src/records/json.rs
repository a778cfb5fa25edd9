//! Records from JSON: one array of objects, or objects one after another.

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

use super::row::{Cell, Lines, Place, Row, named};
use crate::items::BadItems;

const MAX_DEPTH: usize = 32;

/// Either form is read under either name, as no file can be both, and exporters write JSON Lines to `.json` files.
pub(super) fn rows<'a>(text: &'a str, mut take: impl FnMut(Row<'a>) -> Result<(), BadItems>) -> Result<(), BadItems> {
    let invalid = |error| BadItems(format!("it is not valid JSON: {error}"));
    let mut lines = Lines::new(text);
    let mut give = |raw: &'a RawValue, record| {
        let place = Place { line: lines.of(raw.get()), record };
        let members = members(raw).map_err(|error| BadItems(format!("{place} {error}")))?;
        take(Row { place, cells: members.into_iter().map(|(name, value)| (name, Cell::Json(value))).collect() })
    };
    if text.trim_start().starts_with('[') {
        let array: Vec<&RawValue> = serde_json::from_str(text).map_err(invalid)?;
        array.into_iter().zip(1..).try_for_each(|(raw, number)| give(raw, Some(number)))
    } else {
        serde_json::Deserializer::from_str(text).into_iter().try_for_each(|raw| give(raw.map_err(invalid)?, None))
    }
}

/// Each reads on from the name of what is at fault.
#[derive(Debug, thiserror::Error)]
pub(super) enum BadValue {
    #[error("is not a JSON object, such as {{\"id\": \"a\"}}")]
    NotAnObject,
    #[error("has the member {} twice; remove one", named(.0))]
    Repeated(String),
    #[error("is nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("has a `\\u` escape that is half of a character")]
    HalfCharacter,
}

/// JSON that is written the same however its file was laid out, so that only an edit makes an item run again.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub(super) enum Value<'a> {
    Null,
    /// A number, `true` or `false`, as it is written: `3.10` is not `3.1`.
    Literal(&'a RawValue),
    Text(String),
    List(Vec<Value<'a>>),
    Object(BTreeMap<String, Value<'a>>),
}

impl<'a> Value<'a> {
    pub fn of(cell: &Cell<'a>) -> Result<Self, BadValue> {
        match cell {
            Cell::Text(text) => Ok(Self::Text(text.clone())),
            Cell::Json(raw) => Self::parse(raw, 0),
        }
    }

    fn parse(raw: &'a RawValue, depth: usize) -> Result<Self, BadValue> {
        if depth > MAX_DEPTH {
            return Err(BadValue::TooDeep);
        }
        let below = |raw| Self::parse(raw, depth + 1);
        Ok(match raw.get().as_bytes().first() {
            Some(b'n') => Self::Null,
            Some(b'"') => Self::Text(decode(raw)?),
            Some(b'[') => Self::List(decode::<Vec<_>>(raw)?.into_iter().map(below).collect::<Result<_, _>>()?),
            Some(b'{') => {
                let members = members(raw)?.into_iter().map(|(name, raw)| Ok((name, below(raw)?)));
                Self::Object(members.collect::<Result<_, BadValue>>()?)
            }
            _ => Self::Literal(raw),
        })
    }

    pub fn scalar(&self) -> Option<&str> {
        match self {
            Self::Literal(raw) => Some(raw.get()),
            Self::Text(text) => Some(text),
            Self::Null | Self::List(_) | Self::Object(_) => None,
        }
    }
}

/// The syntax has been checked, and its check passes over nothing but surrogates.
fn decode<'a, T: Deserialize<'a>>(raw: &'a RawValue) -> Result<T, BadValue> {
    serde_json::from_str(raw.get()).map_err(|_| BadValue::HalfCharacter)
}

fn members(raw: &RawValue) -> Result<BTreeMap<String, &RawValue>, BadValue> {
    if !raw.get().starts_with('{') {
        return Err(BadValue::NotAnObject);
    }
    let mut members = BTreeMap::new();
    for (name, value) in decode::<Members<'_>>(raw)?.0 {
        if members.contains_key(&name) {
            return Err(BadValue::Repeated(name));
        }
        members.insert(name, value);
    }
    Ok(members)
}

/// An object's members. A map would silently keep only the last of two with one name.
#[derive(Default)]
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
