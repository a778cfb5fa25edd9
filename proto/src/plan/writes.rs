//! Decides which paths a node's `writes` let it change.

use globset::{Candidate, Glob, GlobBuilder, GlobSet};

use super::{Template, Values};
use crate::text::quoted;

/// An entry of `writes` that cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.in_key("writes"))]
pub struct BadGlob {
    entry: String,
    why: String,
}

impl BadGlob {
    pub(crate) fn new(entry: &str, why: impl ToString) -> Self {
        Self { entry: entry.to_owned(), why: why.to_string() }
    }

    /// The message, for another key whose entries are written in the same way.
    pub fn in_key(&self, key: &str) -> String {
        format!("{} is not a valid entry of `{key}`: {}", crate::text::line(&quoted(&self.entry)), self.why)
    }
}

/// A path is allowed if an entry includes it and none excludes it, in any order. Exclusions alone allow all else.
#[derive(Debug, Clone)]
pub struct Writes {
    /// Absent includes every path.
    included: Option<GlobSet>,
    excluded: GlobSet,
}

impl Writes {
    /// Compiles a node's `writes`. No entries allow no path.
    pub fn new(entries: &[Template], values: Values<'_>) -> Result<Self, BadGlob> {
        let (mut included, mut excluded) = (Vec::new(), Vec::new());
        for entry in entries {
            let list = if entry.0.starts_with('!') { &mut excluded } else { &mut included };
            list.extend(globs(entry, values)?);
        }
        // The entries as written decide this, or a record's empty list would turn into every path.
        let includes_all = !entries.is_empty() && entries.iter().all(|entry| entry.0.starts_with('!'));
        Ok(Self {
            included: if includes_all { None } else { Some(compile(entries, &included)?) },
            excluded: compile(entries, &excluded)?,
        })
    }

    /// For an entry with no `!`: each text that it stands for, with the paths that that text includes.
    pub fn each_of(entry: &Template, values: Values<'_>) -> Result<Vec<(String, Self)>, BadGlob> {
        let texts = entry.fill_each(values, str::to_owned).map_err(|why| BadGlob::new(&entry.0, why))?;
        let of = |(text, escaped): (String, String)| {
            let included = compile(std::slice::from_ref(entry), &globs_of(entry, &escaped)?)?;
            Ok((text, Self { included: Some(included), excluded: GlobSet::empty() }))
        };
        texts.into_iter().zip(fill(entry, values)?).map(of).collect()
    }

    /// `path` is a file's path from the root of the workspace, as git gives it.
    pub fn allows(&self, path: &[u8]) -> bool {
        let path = Candidate::from_bytes(path);
        self.included.as_ref().is_none_or(|set| set.is_match_candidate(&path))
            && !self.excluded.is_match_candidate(&path)
    }
}

fn compile(entries: &[Template], globs: &[Glob]) -> Result<GlobSet, BadGlob> {
    let entry = || entries.iter().map(|entry| entry.0.as_str()).collect::<Vec<_>>().join(", ");
    GlobSet::new(globs).map_err(|error| BadGlob { entry: entry(), why: error.kind().to_string() })
}

/// Stands for an empty value while an entry is filled. No plan holds it.
const BLANK: char = '\0';

/// The globs that one entry stands for, less its `!`.
pub fn globs(entry: &Template, values: Values<'_>) -> Result<Vec<Glob>, BadGlob> {
    let each = fill(entry, values)?.into_iter().map(|filled| globs_of(entry, &filled));
    Ok(each.collect::<Result<Vec<_>, _>>()?.concat())
}

/// The entry less its `!`, with its values escaped: once, or once for each entry of a record's list.
fn fill(entry: &Template, values: Values<'_>) -> Result<Vec<String>, BadGlob> {
    if let Some(item) = entry.item_values(values).iter().find(|item| !names_a_path(item)) {
        let why = format!("the item {} does not name a path below it", crate::text::line(&quoted(item)));
        return Err(BadGlob::new(&entry.0, why));
    }
    let unmarked = Template::from(entry.0.strip_prefix('!').unwrap_or(&entry.0));
    unmarked.fill_each(values, escape).map_err(|why| BadGlob::new(&entry.0, why))
}

fn globs_of(entry: &Template, filled: &str) -> Result<Vec<Glob>, BadGlob> {
    let bad = |why: &str| BadGlob::new(&entry.0, why);
    // `src/{{ params.module }}` must not grow into all of `src`.
    if filled.split('/').any(|name| !name.is_empty() && name.chars().all(|c| c == BLANK)) {
        return Err(bad("an empty value leaves a name in it empty"));
    }
    let filled = filled.replace(BLANK, "");
    let names: Vec<_> = filled.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
    if filled.is_empty() || filled.starts_with('/') || names.contains(&"..") {
        return Err(bad("use a path inside the workspace, with no leading `/` and no `..`"));
    }
    if filled.trim() != filled || filled.contains(char::is_control) {
        return Err(bad("it has a control character, or a space at one end"));
    }
    // Otherwise `!tests\unit` would exclude nothing, and say nothing.
    if marks(&filled).any(|(escaped, c)| escaped && (c.is_alphanumeric() || c == '.')) {
        return Err(bad("use `/` between names"));
    }
    let path = names.join("/");
    let patterns = match names.last() {
        None => vec!["**".to_owned()],
        Some(_) if filled.ends_with('/') => vec![format!("{path}/**")],
        Some(last) if marks(last).any(|(escaped, c)| !escaped && "*?".contains(c)) => vec![path],
        Some(_) => vec![format!("{path}/**"), path],
    };
    let build = |pattern: &String| {
        GlobBuilder::new(pattern).literal_separator(true).backslash_escape(true).empty_alternates(true).build()
    };
    patterns.iter().map(|pattern| build(pattern).map_err(|error| bad(&error.kind().to_string()))).collect()
}

/// An item comes from a file that an agent may have written, so it must not stand for the folder that holds it.
fn names_a_path(item: &str) -> bool {
    let mut names = item.split('/');
    !item.starts_with('/') && names.clone().all(|name| name != "..") && names.any(|name| !matches!(name, "" | "."))
}

/// Each character of a glob, and whether a backslash escapes it.
fn marks(glob: &str) -> impl Iterator<Item = (bool, char)> {
    let mut chars = glob.chars();
    std::iter::from_fn(move || match chars.next()? {
        '\\' => chars.next().map(|c| (true, c)),
        c => Some((false, c)),
    })
}

fn escape(value: &str) -> String {
    if value.chars().all(|c| c == '/') {
        return BLANK.into();
    }
    value.chars().flat_map(|c| r"\*?[]{},!^".contains(c).then_some('\\').into_iter().chain([c])).collect()
}
