//! Finds Baton's template variables in text.

use baton_proto::text::quoted;

/// The first of Baton's own variables that stands in double braces. Other tools' variables are ignored.
pub(crate) fn variable_in(text: &str) -> Option<&str> {
    closed(text).find(|name| !is_field(name))
}

/// The first `item.FIELD` in double braces. Other tools write that too, so it is Baton's only where items are records.
pub(crate) fn field_in(text: &str) -> Option<&str> {
    closed(text).find(|name| is_field(name))
}

pub(crate) fn is_field(name: &str) -> bool {
    name.starts_with("item.")
}

fn closed(text: &str) -> impl Iterator<Item = &str> {
    openings(text).filter_map(|(name, rest)| rest.trim_start().starts_with("}}").then_some(name))
}

/// Each of Baton's variables that follows two opening braces, with the text after it.
pub(crate) fn openings(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.match_indices('{').filter_map(|(open, _)| {
        let inside = text[open..].strip_prefix("{{")?.trim_start();
        let end = inside.find(|c: char| !c.is_alphanumeric() && !"_-.".contains(c)).unwrap_or(inside.len());
        let (name, rest) = inside.split_at(end);
        (matches!(name, "item" | "run.id") || name.starts_with("params.") || is_field(name)).then_some((name, rest))
    })
}

pub(crate) fn braced(name: &str) -> String {
    quoted(&format!("{{{{ {name} }}}}"))
}
