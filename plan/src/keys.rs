//! Mappings whose keys are fixed: one declaration gives the struct, its reader and its JSON Schema.

use baton_proto::text::quoted;
use schemars::{Schema, SchemaGenerator, json_schema};

use crate::{
    decode::{Decode, KeyContext, Positioned, decode},
    diagnostic::{DiagnosticSink, Position},
    yaml::{MapEntry, Shape, Value},
};

/// A key of a mapping whose keys are fixed: `Positioned<T>` if it is required, else `Option<Positioned<T>>`.
pub(crate) trait Field: Sized {
    const REQUIRED: bool;
    type Value: Decode;
    fn from_value(value: Option<Positioned<Self::Value>>) -> Option<Self>;
    fn position(&self) -> Option<Position>;

    fn pick(key: &str, entries: &[MapEntry], owner: KeyContext<'_>, report: &mut DiagnosticSink) -> Option<Self> {
        match entries.iter().find(|entry| &*entry.key == key) {
            Some(entry) => {
                Self::from_value(Some(decode(&entry.value, KeyContext { key, at: entry.at, ..owner }, report)?))
            }
            None => {
                if Self::REQUIRED {
                    report.error(owner.at, format!("{} lacks the key `{key}`", quoted(owner.key)));
                }
                Self::from_value(None)
            }
        }
    }
}

impl<T: Decode> Field for Positioned<T> {
    const REQUIRED: bool = true;
    type Value = T;

    fn from_value(value: Option<Positioned<T>>) -> Option<Self> {
        value
    }

    fn position(&self) -> Option<Position> {
        Some(self.at)
    }
}

impl<T: Decode> Field for Option<Positioned<T>> {
    const REQUIRED: bool = false;
    type Value = T;

    fn from_value(value: Option<Positioned<T>>) -> Option<Self> {
        Some(value)
    }

    fn position(&self) -> Option<Position> {
        self.as_ref().map(|value| value.at)
    }
}

/// A mapping whose keys are fixed. `keys!` implements it.
pub(crate) trait Keys: Sized {
    fn names() -> impl Iterator<Item = &'static str> + Clone;
    /// The keys that the file has.
    fn given(&self) -> impl Iterator<Item = (&'static str, Position)>;
    fn pick(entries: &[MapEntry], context: KeyContext<'_>, report: &mut DiagnosticSink) -> Option<Self>;
    /// Each key's name and schema, and whether it is required.
    fn describe(generator: &mut SchemaGenerator) -> Vec<(&'static str, Schema, bool)>;
}

pub(crate) fn read_keys<T: Keys>(value: &Value, context: KeyContext<'_>, report: &mut DiagnosticSink) -> Option<T> {
    let Shape::Map(entries) = &value.shape else { return None };
    for entry in entries.iter().filter(|entry| !T::names().any(|name| name == &*entry.key)) {
        report_unknown(entry, &T::names().collect::<Vec<_>>(), context, report);
    }
    T::pick(entries, context, report)
}

fn report_unknown(entry: &MapEntry, known: &[&str], context: KeyContext<'_>, report: &mut DiagnosticSink) {
    let MapEntry { at, key, .. } = entry;
    let message = format!("unknown key {} in {}", quoted(key), quoted(context.key));
    if key.contains('\u{a0}') {
        report.hinted(*at, message, "it has a no-break space: use a plain one");
    } else {
        report.unknown(*at, message, key, known.iter().copied());
    }
}

pub(crate) fn describe_keys<T: Keys>(doc: &str, generator: &mut SchemaGenerator) -> Schema {
    mapping_schema(doc, T::describe(generator))
}

/// Not generic, as collecting a map compiles a whole sort for each caller.
fn mapping_schema(doc: &str, keys: Vec<(&'static str, Schema, bool)>) -> Schema {
    let required: Vec<_> = keys.iter().filter(|key| key.2).map(|key| key.0).collect();
    let properties: serde_json::Map<_, _> = keys.into_iter().map(|key| (key.0.to_owned(), key.1.into())).collect();
    let mut schema = json_schema!({"type": "object", "properties": properties, "additionalProperties": false});
    if !required.is_empty() {
        schema.insert("required".to_owned(), required.into());
    }
    described(schema, doc)
}

pub(crate) fn described(mut schema: Schema, doc: &str) -> Schema {
    schema.insert("description".to_owned(), doc.trim().into());
    schema
}

/// A field's name as a plan spells it.
pub(crate) fn key_name(field: &'static str) -> &'static str {
    field.trim_start_matches("r#")
}

/// Declares a mapping whose keys are its fields, and those of the type after `..`. Comments become descriptions.
macro_rules! keys {
    ($(
        $(#[doc = $doc:literal])+
        struct $name:ident as $title:literal {
            $($(#[doc = $about:literal])+ $key:ident: $field:ty,)+
            $(..$rest:ident: $more:ty)?
        }
    )+) => {$(
        $(#[doc = $doc])+
        pub(crate) struct $name {
            $(pub $key: $field,)+
            $(pub $rest: $more,)?
        }

        impl Keys for $name {
            fn names() -> impl Iterator<Item = &'static str> + Clone {
                [$(stringify!($key)),+].iter().copied().map($crate::keys::key_name)$(.chain(<$more>::names()))?
            }

            fn given(&self) -> impl Iterator<Item = (&'static str, Position)> {
                let positions = [$(($crate::keys::key_name(stringify!($key)), self.$key.position())),+];
                positions.into_iter().filter_map(|(key, at)| Some((key, at?)))$(.chain(self.$rest.given()))?
            }

            fn pick(entries: &[MapEntry], context: KeyContext<'_>, report: &mut DiagnosticSink) -> Option<Self> {
                $(let $key = <$field>::pick($crate::keys::key_name(stringify!($key)), entries, context, report);)+
                $(let $rest = <$more>::pick(entries, context, report);)?
                Some(Self { $($key: $key?,)+ $($rest: $rest?,)? })
            }

            fn describe(generator: &mut SchemaGenerator) -> Vec<(&'static str, Schema, bool)> {
                let keys = [$((
                    $crate::keys::key_name(stringify!($key)),
                    described(<<$field as Field>::Value as Decode>::schema(generator), concat!($($about),+)),
                    <$field>::REQUIRED,
                )),+];
                keys.into_iter()$(.chain(<$more>::describe(generator)))?.collect()
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                $title.into()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                describe_keys::<Self>(concat!($($doc),+), generator)
            }
        }

        impl Decode for $name {
            fn fits(shape: &Shape) -> bool {
                matches!(shape, Shape::Map(_))
            }

            fn expected() -> String {
                "a mapping".to_owned()
            }

            fn read(value: &Value, context: KeyContext<'_>, report: &mut DiagnosticSink) -> Option<Self> {
                read_keys(value, context, report)
            }

            fn schema(generator: &mut SchemaGenerator) -> Schema {
                generator.subschema_for::<Self>()
            }
        }
    )+};
}

pub(crate) use keys;
