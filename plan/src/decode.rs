//! Turns the tree into typed values. A type says once what it accepts, for the parser and for the JSON Schema.

use std::ops::Deref;

use baton_proto::text::quoted;
use schemars::{Schema, SchemaGenerator, json_schema};

use crate::{
    diagnostic::{Place, Report},
    limits::MAX_ENTRIES,
    yaml::{Entry, Shape, Value},
};

pub(crate) trait Decode: Sized {
    /// Whether `value` has the shape of this type. It chooses between the forms of a key.
    fn fits(shape: &Shape) -> bool;
    /// That shape in words.
    fn expected() -> String;
    /// Reads a value that fits. `None` means that an error was reported.
    fn read(value: &Value, site: Site<'_>, report: &mut Report) -> Option<Self>;
    fn schema(generator: &mut SchemaGenerator) -> Schema;
}

/// Where a value stands: the key that holds it, and the place to report.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    pub key: &'a str,
    pub at: Place,
}

/// A value and where it was written.
#[derive(Clone)]
pub(crate) struct At<T> {
    pub at: Place,
    pub value: T,
}

impl<T> Deref for At<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

pub(crate) fn decode<T: Decode>(value: &Value, site: Site<'_>, report: &mut Report) -> Option<At<T>> {
    if T::fits(&value.shape) {
        return Some(At { at: site.at, value: T::read(value, site, report)? });
    }
    let (found, hint) = match &value.shape {
        Shape::Empty => ("nothing", Some("give it a value, or remove it")),
        Shape::Null => ("null", Some("for the text, write \"null\" in quotes")),
        Shape::Scalar { .. } => ("text", T::fits(&Shape::List([].into())).then_some("write a list as [a, b]")),
        Shape::List(_) => ("a list", None),
        Shape::Map(_) => ("a mapping", Some("put text that holds `: ` or starts with `{` in quotes")),
    };
    let message = format!("{}: expected {}, found {found}", quoted(site.key), T::expected());
    let takes_text = T::fits(&Shape::Scalar { text: "".into(), plain: false });
    match hint.filter(|_| takes_text || matches!(value.shape, Shape::Empty | Shape::Scalar { .. })) {
        Some(hint) => report.hinted(site.at, message, hint),
        None => report.error(site.at, message),
    }
    None
}

/// A type that is written as one scalar, whatever YAML would make of its spelling.
pub(crate) trait Scalar: Sized {
    const EXPECTED: &str = "text";
    /// The error is a whole message.
    fn parse(text: &str) -> Result<Self, String>;
    fn schema() -> Schema {
        json_schema!({"type": ["string", "number", "boolean"]})
    }
}

impl<T: Scalar> Decode for T {
    fn fits(shape: &Shape) -> bool {
        matches!(shape, Shape::Scalar { .. })
    }

    fn expected() -> String {
        T::EXPECTED.to_owned()
    }

    fn read(value: &Value, site: Site<'_>, report: &mut Report) -> Option<Self> {
        let Shape::Scalar { text, .. } = &value.shape else { return None };
        T::parse(text).map_err(|why| report.error(site.at, format!("{}: {why}", quoted(site.key)))).ok()
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        <T as Scalar>::schema()
    }
}

/// A value, or `null` for none. Writing nothing is a slip unless `EMPTY`: it must not switch off a default check.
pub(crate) struct Nullable<T, const EMPTY: bool = false>(pub Option<T>);

impl<T: Decode, const EMPTY: bool> Decode for Nullable<T, EMPTY> {
    fn fits(shape: &Shape) -> bool {
        matches!(shape, Shape::Null) || (EMPTY && matches!(shape, Shape::Empty)) || T::fits(shape)
    }

    fn expected() -> String {
        format!("{} or null", T::expected())
    }

    fn read(value: &Value, site: Site<'_>, report: &mut Report) -> Option<Self> {
        Some(Self(if T::fits(&value.shape) { Some(T::read(value, site, report)?) } else { None }))
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [T::schema(generator), {"type": "null"}]})
    }
}

/// Two forms of a key, which differ in shape.
pub(crate) enum Either<A, B> {
    Short(A),
    Long(B),
}

impl<A: Decode, B: Decode> Decode for Either<A, B> {
    fn fits(shape: &Shape) -> bool {
        A::fits(shape) || B::fits(shape)
    }

    fn expected() -> String {
        format!("{} or {}", A::expected(), B::expected())
    }

    fn read(value: &Value, site: Site<'_>, report: &mut Report) -> Option<Self> {
        if A::fits(&value.shape) {
            A::read(value, site, report).map(Self::Short)
        } else {
            B::read(value, site, report).map(Self::Long)
        }
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [A::schema(generator), B::schema(generator)]})
    }
}

pub(crate) struct List<T, const MOST: usize = MAX_ENTRIES>(pub Vec<At<T>>);

impl<T: Decode, const MOST: usize> Decode for List<T, MOST> {
    fn fits(shape: &Shape) -> bool {
        matches!(shape, Shape::List(_))
    }

    fn expected() -> String {
        "a list".to_owned()
    }

    fn read(value: &Value, site: Site<'_>, report: &mut Report) -> Option<Self> {
        let Shape::List(items) = &value.shape else { return None };
        within(items.get(MOST).map(|extra| extra.at), MOST, site, report)?;
        Some(Self(items.iter().filter_map(|item| decode(item, Site { at: item.at, ..site }, report)).collect()))
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "array", "items": T::schema(generator), "maxItems": MOST})
    }
}

/// A mapping whose keys the user chooses, in the order of the file.
pub(crate) struct Map<K, V, const MOST: usize = MAX_ENTRIES>(pub Vec<(K, At<V>)>);

impl<K: Scalar, V: Decode, const MOST: usize> Decode for Map<K, V, MOST> {
    fn fits(shape: &Shape) -> bool {
        matches!(shape, Shape::Map(_))
    }

    fn expected() -> String {
        "a mapping".to_owned()
    }

    fn read(value: &Value, site: Site<'_>, report: &mut Report) -> Option<Self> {
        let Shape::Map(entries) = &value.shape else { return None };
        within(entries.get(MOST).map(|extra| extra.at), MOST, site, report)?;
        let pairs = entries.iter().filter_map(|Entry { at, key, value }| {
            let name = K::parse(key).map_err(|why| report.error(*at, format!("{}: {why}", quoted(site.key))));
            name.ok().zip(decode(value, Site { key, at: *at }, report))
        });
        Some(Self(pairs.collect()))
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "additionalProperties": V::schema(generator), "maxProperties": MOST})
    }
}

fn within(extra: Option<Place>, most: usize, site: Site<'_>, report: &mut Report) -> Option<()> {
    let Some(at) = extra else { return Some(()) };
    report.error(at, format!("{} has more than the limit of {most} entries", quoted(site.key)));
    None
}

/// Keeps a large value out of line, so that a list of them stays small.
pub(crate) struct Boxed<T>(pub Box<T>);

impl<T: Decode> Decode for Boxed<T> {
    fn fits(shape: &Shape) -> bool {
        T::fits(shape)
    }

    fn expected() -> String {
        T::expected()
    }

    fn read(value: &Value, site: Site<'_>, report: &mut Report) -> Option<Self> {
        T::read(value, site, report).map(|value| Self(Box::new(value)))
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        T::schema(generator)
    }
}

/// A value that is passed on as JSON, so it is kept as it was written.
pub(crate) struct Verbatim(pub Value);

impl Decode for Verbatim {
    fn fits(shape: &Shape) -> bool {
        matches!(shape, Shape::Map(_))
    }

    fn expected() -> String {
        "a mapping".to_owned()
    }

    fn read(value: &Value, _: Site<'_>, _: &mut Report) -> Option<Self> {
        Some(Self(value.clone()))
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object"})
    }
}
