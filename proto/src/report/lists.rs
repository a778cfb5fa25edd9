//! The plan's lists of tests, and which ids they stand for.

use std::collections::HashSet;

use super::{Test, TestResults};
use crate::{
    plan::{BadEntries, Template, Values},
    text,
};

pub const MOST_LIST_BYTES: u64 = 64 << 20;

/// Stands for a `*` in a filled value, which matches only itself. No plan holds it.
const LITERAL_STAR: &str = "\0";

#[derive(Debug, thiserror::Error)]
pub enum BadList {
    #[error(transparent)]
    NotText(#[from] text::NotText),
    #[error("it starts with `[`, and is not a JSON array of strings: {0}")]
    NotJson(#[from] serde_json::Error),
    #[error(transparent)]
    Entries(#[from] BadEntries),
    #[error("an empty field would widen {}", text::line(&text::quoted(.0)))]
    EmptyField(String),
}

#[derive(Debug, Clone, Default)]
pub struct TestSet {
    entries: Vec<Entry>,
    literals: HashSet<String>,
    /// Indexes of the entries that have a `*`.
    patterns: Vec<usize>,
}

#[derive(Debug, Clone)]
pub(super) struct Entry {
    pub written: String,
    /// Each way to spell the entry, as the text between its stars.
    spellings: Vec<Vec<String>>,
}

impl TestSet {
    pub fn of_patterns(patterns: &[Template], values: Values<'_>) -> Result<Self, BadList> {
        let mut filled = Vec::new();
        for pattern in patterns {
            if pattern.0.contains('*') && pattern.item_values(values).iter().any(String::is_empty) {
                return Err(BadList::EmptyField(pattern.0.clone()));
            }
            filled.extend(pattern.fill_each(values, |value| value.replace('*', LITERAL_STAR))?);
        }
        // No id lacks `::`, and to pytest a file stands for its tests.
        let whole = |entry: String| if entry.ends_with(".py") && !entry.contains("::") { entry + "::*" } else { entry };
        Ok(Self::new(filled.into_iter().map(whole)))
    }

    /// Reads literal ids: one on each line, or a JSON array.
    pub fn of_file(bytes: &[u8]) -> Result<Self, BadList> {
        let text = text::decode(bytes)?;
        let ids: Vec<String> = match text.trim_start().starts_with('[') {
            true => serde_json::from_str(&text)?,
            false => text.split(['\r', '\n']).map(str::trim).filter(|id| !id.is_empty()).map(str::to_owned).collect(),
        };
        Ok(Self::new(ids.iter().map(|id| id.replace('*', LITERAL_STAR))))
    }

    fn new(patterns: impl Iterator<Item = String>) -> Self {
        let mut set = Self::default();
        for pattern in patterns {
            let split = |spelling: String| spelling.split('*').map(|text| text.replace(LITERAL_STAR, "*")).collect();
            let spellings: Vec<Vec<String>> = spellings(&pattern).into_iter().map(split).collect();
            match pattern.contains('*') {
                true => set.patterns.push(set.entries.len()),
                false => set.literals.extend(spellings.iter().flatten().cloned()),
            }
            set.entries.push(Entry { written: pattern.replace(LITERAL_STAR, "*"), spellings });
        }
        set
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn has(&self, id: &str) -> bool {
        self.literals.contains(id) || self.patterns.iter().any(|&index| self.entries[index].matches(id))
    }

    pub(super) fn entries(&self) -> &[Entry] {
        &self.entries
    }
}

impl Entry {
    fn matches(&self, id: &str) -> bool {
        self.spellings.iter().any(|pieces| matches(pieces, id))
    }

    pub fn is_in(&self, results: &TestResults) -> bool {
        self.spellings.iter().any(|pieces| match &pieces[..] {
            [id] => results.get(id).is_some(),
            _ => results.tests().iter().any(|Test { id, .. }| matches(pieces, id)),
        })
    }
}

fn matches(pieces: &[String], id: &str) -> bool {
    let [first, middle @ .., last] = pieces else { return pieces.first().is_some_and(|whole| whole == id) };
    let between = id.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    between.and_then(|rest| middle.iter().try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1))).is_some()
}

/// The entry itself, and pytest's own `a/b.py::C::t[x]` as its reports spell it: `a.b.C::t[x]`.
fn spellings(entry: &str) -> Vec<String> {
    let (path, parameters) = entry.split_at(entry.find('[').unwrap_or(entry.len()));
    let mut spellings = vec![entry.to_owned()];
    let Some((class, name)) = path.rsplit_once("::") else { return spellings };
    let (file, classes) = class.split_at(class.find("::").unwrap_or(class.len()));
    if let Some(module) = file.strip_suffix(".py").or((file == "*").then_some(file)) {
        let class = module.trim_start_matches("./").replace('/', ".") + &classes.replace("::", ".");
        spellings.push(format!("{class}::{name}{parameters}"));
        // In pytest's spelling, this star also stands for the classes in the file.
        spellings.extend(name.starts_with('*').then(|| format!("{class}.{name}{parameters}")));
    }
    spellings.dedup();
    spellings
}
