//! Text with `{{ params.X }}`, `{{ item }}`, `{{ item.FIELD }}` and `{{ run.id }}` in it. Values are filled in one pass, so they stay text.

use std::{borrow::Cow, collections::BTreeMap};

use serde::{Deserialize, Serialize};

use crate::{
    RunId, Version,
    records::{Field, Fields},
};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Template(pub String);

/// What fills a template.
#[derive(Debug, Clone, Copy)]
pub struct Values<'a> {
    /// The run's version, which decides what the variables are.
    pub version: Version,
    pub run: &'a RunId,
    pub params: &'a BTreeMap<String, String>,
    pub item: Option<&'a str>,
    /// Present if the item is a record.
    pub fields: Option<&'a Fields>,
}

/// Why a template cannot stand for the entries of a record's list.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum BadEntries {
    #[error("it names two lists; give each an entry of its own")]
    TwoLists,
    #[error("`{0}` starts as a list, and is not a JSON array of strings, such as [\"a\", \"b\"]")]
    NotJson(String),
}

/// The environment variable in which scripts find a parameter: `dry-run` is `BATON_PARAM_DRY_RUN`.
pub fn param_variable(name: &str) -> String {
    format!("BATON_PARAM_{}", name.to_ascii_uppercase().replace('-', "_"))
}

impl Values<'_> {
    fn get(&self, name: &str) -> Option<Cow<'_, str>> {
        match (self.version, name) {
            (Version::V1 | Version::V2, "item") => self.item.map(Cow::from),
            (Version::V1 | Version::V2, "run.id") => Some(self.run.as_str().into()),
            (Version::V2, _) if let Some(field) = self.field(name) => Some(field.text()),
            (Version::V1 | Version::V2, _) => self.params.get(name.strip_prefix("params.")?).map(Cow::from),
        }
    }

    /// The field that the variable `item.FIELD` stands for.
    pub fn field(&self, variable: &str) -> Option<&Field> {
        self.fields?.get(variable.strip_prefix("item.")?)
    }
}

impl Template {
    /// What stands in each pair of double braces, trimmed.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.pieces().filter_map(|(_, variable)| variable)
    }

    pub fn has_item(&self) -> bool {
        self.variables().any(|name| name == "item" || name.starts_with("item."))
    }

    pub fn fill(&self, values: Values<'_>) -> String {
        self.fill_with(values, str::to_owned)
    }

    /// Passes each value through `escape`. `{{ "{{" }}` gives two braces, and braces that name no value stay as written.
    pub fn fill_with(&self, values: Values<'_>, escape: impl Fn(&str) -> String) -> String {
        self.fill_from(|name| values.get(name), escape)
    }

    /// For an entry of a list in the plan: fills it once for each entry of the list that it names, or else just once.
    pub fn fill_each(&self, values: Values<'_>, escape: impl Fn(&str) -> String) -> Result<Vec<String>, BadEntries> {
        let mut lists = BTreeMap::new();
        for (name, field) in self.variables().filter_map(|name| Some((name, values.field(name)?))) {
            match field.entries() {
                Some(entries) => drop(lists.insert(name, entries)),
                None if field.is_malformed_list() => return Err(BadEntries::NotJson(name.to_owned())),
                None => {}
            }
        }
        let Some((list, entries)) = lists.pop_first() else { return Ok(vec![self.fill_with(values, escape)]) };
        if !lists.is_empty() {
            return Err(BadEntries::TwoLists);
        }
        let fill = |entry: &String| {
            self.fill_from(|name| if name == list { Some(entry.into()) } else { values.get(name) }, &escape)
        };
        Ok(entries.iter().map(fill).collect())
    }

    /// Each value that the template takes from the item or its record. A list gives its entries.
    pub(crate) fn item_values(&self, values: Values<'_>) -> Vec<String> {
        let of = |name| match values.field(name) {
            Some(field) => field.entries().map_or_else(|| vec![field.text().into_owned()], Cow::into_owned),
            None => Vec::from_iter(values.item.filter(|_| name == "item").map(str::to_owned)),
        };
        self.variables().flat_map(of).collect()
    }

    fn fill_from<'a>(&self, get: impl Fn(&str) -> Option<Cow<'a, str>>, escape: impl Fn(&str) -> String) -> String {
        let mut filled = String::with_capacity(self.0.len());
        for (text, variable) in self.pieces() {
            match variable.and_then(|name| if name == Self::BRACES { Some("{{".into()) } else { get(name) }) {
                Some(value) => filled.push_str(&escape(&value)),
                None => filled.push_str(text),
            }
        }
        filled
    }

    /// The variable that stands for two opening braces.
    pub const BRACES: &str = "\"{{\"";

    /// The template that gives this very text, whatever braces it has.
    pub fn literal(text: &str) -> Self {
        Self(text.replace("{{", &format!("{{{{ {} }}}}", Self::BRACES)))
    }

    /// Writes out the variables for which `text` gives one, and keeps the others.
    pub fn bind(&self, text: impl Fn(&str) -> Option<String>) -> Self {
        let piece = |(written, variable): (&str, Option<&str>)| match variable.and_then(&text) {
            Some(text) => Self::literal(&text).0,
            None => written.to_owned(),
        };
        Self(self.pieces().map(piece).collect())
    }

    /// The `FIELD` of each `{{ item.FIELD }}`.
    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.variables().filter_map(|name| name.strip_prefix("item."))
    }

    /// The text in order, each piece with the variable that it is, if any.
    fn pieces(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        let mut rest = self.0.as_str();
        std::iter::from_fn(move || {
            let braces = rest.find("{{").and_then(|open| Some((open, open + 2 + rest[open + 2..].find("}}")?)));
            let (end, variable) = match braces {
                Some((0, close)) => (close + 2, Some(rest[2..close].trim())),
                Some((open, _)) => (open, None),
                None => (rest.len(), None),
            };
            let piece;
            (piece, rest) = rest.split_at(end);
            (!piece.is_empty()).then_some((piece, variable))
        })
    }
}

impl From<&str> for Template {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_never_filled_again() {
        let params = BTreeMap::from([("a".to_owned(), "{{ run.id }}".to_owned())]);
        let values = Values {
            version: Version::CURRENT,
            run: &"r1".parse().unwrap(),
            params: &params,
            item: None,
            fields: None,
        };
        let template = Template::from("é{{params.a}}/{{ run.id }} {{ \"{{\" }} x }} {{ open");
        assert_eq!(template.fill(values), "é{{ run.id }}/r1 {{ x }} {{ open");
        assert_eq!(template.variables().collect::<Vec<_>>(), ["params.a", "run.id", Template::BRACES]);
    }
}
