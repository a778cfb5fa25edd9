//! Turns the tree into typed values. A type says once what it accepts, for the parser and for the JSON Schema.

use std::ops::Deref;

use baton_proto::text::quoted;
use schemars::{Schema, SchemaGenerator, json_schema};

use crate::{
    diagnostic::{DiagnosticSink, Position},
    limits::MAX_ENTRIES,
    scalar_error::ScalarError,
    variables::field_in,
    yaml::{MapEntry, Shape, Value},
};

pub(crate) trait Decode: Sized {
    /// Whether a value of this shape can be this type. The answer chooses between the forms of a key.
    fn fits(shape: &Shape) -> bool;
    /// Describes the shape that fits, for an error.
    fn expected() -> String;
    /// Reads a value that fits. `None` means that an error was reported.
    fn read(value: &Value, context: KeyContext<'_>, report: &mut DiagnosticSink) -> Option<Self>;
    fn schema(generator: &mut SchemaGenerator) -> Schema;
}

/// Where a value stands: the key that holds it, and the position to report.
#[derive(Clone, Copy)]
pub(crate) struct KeyContext<'a> {
    pub key: &'a str,
    pub at: Position,
    pub dialect: Dialect,
}

/// What in the rest of the plan decides how a value is read.
#[derive(Clone, Copy, Default)]
pub(crate) struct Dialect {
    /// A node is called `files`, so `files.patch` is that node's product.
    pub has_files_node: bool,
    /// Some `for_each` has a `key`. In any other plan, `{{ item.FIELD }}` in a script is another tool's.
    pub has_records: bool,
}

/// A value and where it was written.
#[derive(Clone)]
pub(crate) struct Positioned<T> {
    pub at: Position,
    pub value: T,
}

impl<T> Deref for Positioned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

pub(crate) fn decode<T: Decode>(
    value: &Value,
    context: KeyContext<'_>,
    report: &mut DiagnosticSink,
) -> Option<Positioned<T>> {
    if T::fits(&value.shape) {
        return Some(Positioned { at: context.at, value: T::read(value, context, report)? });
    }
    report_misfit(value, &T::expected(), T::fits, context, report);
    None
}

/// Not generic, as `decode` is compiled for over a hundred types.
fn report_misfit(
    value: &Value,
    expected: &str,
    fits: fn(&Shape) -> bool,
    context: KeyContext<'_>,
    report: &mut DiagnosticSink,
) {
    let (found, hint) = match &value.shape {
        Shape::Empty => ("nothing", Some("give it a value, or remove it")),
        Shape::Null => ("null", Some("for the text, write \"null\" in quotes")),
        Shape::Scalar { .. } => ("text", fits(&Shape::List([].into())).then_some("write a list as [a, b]")),
        Shape::List(_) => ("a list", None),
        Shape::Map(_) => ("a mapping", Some("put text that holds `: ` or starts with `{` in quotes")),
    };
    let message = format!("{}: expected {expected}, found {found}", quoted(context.key));
    let takes_text = fits(&Shape::Scalar { text: "".into(), plain: false });
    match hint.filter(|_| takes_text || matches!(value.shape, Shape::Empty | Shape::Scalar { .. })) {
        Some(hint) => report.hinted(context.at, message, hint),
        None => report.error(context.at, message),
    }
}

/// A type that is written as one scalar, whatever YAML would make of its spelling.
pub(crate) trait Scalar: Sized {
    const EXPECTED: &str = "text";
    const IS_TEMPLATE: bool = false;
    fn parse(text: &str) -> Result<Self, ScalarError>;
    fn schema() -> Schema {
        json_schema!({"type": ["string", "number", "boolean"]})
    }
}

fn parse<T: Scalar>(text: &str, context: KeyContext<'_>, report: &mut DiagnosticSink) -> Option<T> {
    let parsed = match (context.dialect.has_records && !T::IS_TEMPLATE).then(|| field_in(text)).flatten() {
        Some(variable) => Err(ScalarError::UnfilledField(variable.into())),
        None => T::parse(text),
    };
    parsed.map_err(|why| report.error(context.at, format!("{}: {why}", quoted(context.key)))).ok()
}

impl<T: Scalar> Decode for T {
    fn fits(shape: &Shape) -> bool {
        matches!(shape, Shape::Scalar { .. })
    }

    fn expected() -> String {
        T::EXPECTED.to_owned()
    }

    fn read(value: &Value, context: KeyContext<'_>, report: &mut DiagnosticSink) -> Option<Self> {
        let Shape::Scalar { text, .. } = &value.shape else { return None };
        parse(text, context, report)
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        <T as Scalar>::schema()
    }
}

/// A value, or `null` for none. Writing nothing is a mistake unless `EMPTY`: it must not switch off a default check.
pub(crate) struct Nullable<T, const EMPTY: bool = false>(pub Option<T>);

impl<T: Decode, const EMPTY: bool> Decode for Nullable<T, EMPTY> {
    fn fits(shape: &Shape) -> bool {
        matches!(shape, Shape::Null) || (EMPTY && matches!(shape, Shape::Empty)) || T::fits(shape)
    }

    fn expected() -> String {
        format!("{} or null", T::expected())
    }

    fn read(value: &Value, context: KeyContext<'_>, report: &mut DiagnosticSink) -> Option<Self> {
        Some(Self(if T::fits(&value.shape) { Some(T::read(value, context, report)?) } else { None }))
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

    fn read(value: &Value, context: KeyContext<'_>, report: &mut DiagnosticSink) -> Option<Self> {
        if A::fits(&value.shape) {
            A::read(value, context, report).map(Self::Short)
        } else {
            B::read(value, context, report).map(Self::Long)
        }
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [A::schema(generator), B::schema(generator)]})
    }
}

pub(crate) struct List<T, const MAX: usize = MAX_ENTRIES>(pub Vec<Positioned<T>>);

impl<T: Decode, const MAX: usize> Decode for List<T, MAX> {
    fn fits(shape: &Shape) -> bool {
        matches!(shape, Shape::List(_))
    }

    fn expected() -> String {
        "a list".to_owned()
    }

    fn read(value: &Value, context: KeyContext<'_>, report: &mut DiagnosticSink) -> Option<Self> {
        let Shape::List(items) = &value.shape else { return None };
        within(items.get(MAX).map(|extra| extra.at), MAX, context, report)?;
        Some(Self(
            items.iter().filter_map(|item| decode(item, KeyContext { at: item.at, ..context }, report)).collect(),
        ))
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "array", "items": T::schema(generator), "maxItems": MAX})
    }
}

/// A mapping whose keys the user chooses, in the order of the file.
pub(crate) struct Map<K, V, const MAX: usize = MAX_ENTRIES>(pub Vec<(K, Positioned<V>)>);

impl<K: Scalar, V: Decode, const MAX: usize> Decode for Map<K, V, MAX> {
    fn fits(shape: &Shape) -> bool {
        matches!(shape, Shape::Map(_))
    }

    fn expected() -> String {
        "a mapping".to_owned()
    }

    fn read(value: &Value, context: KeyContext<'_>, report: &mut DiagnosticSink) -> Option<Self> {
        let Shape::Map(entries) = &value.shape else { return None };
        within(entries.get(MAX).map(|extra| extra.at), MAX, context, report)?;
        let pairs = entries.iter().filter_map(|MapEntry { at, key, value }| {
            let name = parse::<K>(key, KeyContext { at: *at, ..context }, report);
            name.zip(decode(value, KeyContext { key, at: *at, ..context }, report))
        });
        Some(Self(pairs.collect()))
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "additionalProperties": V::schema(generator), "maxProperties": MAX})
    }
}

fn within(extra: Option<Position>, most: usize, context: KeyContext<'_>, report: &mut DiagnosticSink) -> Option<()> {
    let Some(at) = extra else { return Some(()) };
    report.error(at, format!("{} has more than the limit of {most} entries", quoted(context.key)));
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

    fn read(value: &Value, context: KeyContext<'_>, report: &mut DiagnosticSink) -> Option<Self> {
        T::read(value, context, report).map(|value| Self(Box::new(value)))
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

    fn read(value: &Value, _: KeyContext<'_>, _: &mut DiagnosticSink) -> Option<Self> {
        Some(Self(value.clone()))
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object"})
    }
}
