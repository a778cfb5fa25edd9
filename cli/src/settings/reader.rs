//! Merges the settings file with the environment, and hands out typed values.
//!
//! Errors name a key and where it was set, but never quote a value, which may be a secret.

use std::{
    collections::BTreeMap,
    ops::RangeInclusive,
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use config::{Config, ConfigError, Environment, File, FileFormat, Map, Source, Value, ValueKind};

use crate::{
    error::{Error, Result},
    suggest,
};

/// The keys outside any section.
const TOP_LEVEL: [&str; 3] = ["BATON_SERVER", "BATON_TOKEN", "BATON_HOME"];

pub type Variables = BTreeMap<String, String>;

pub struct Reader<'a> {
    file: Option<&'a Path>,
    variables: &'a Variables,
    /// The values that have not been read yet.
    unread: Map<String, Value>,
    /// Every key that was asked for.
    pub known: Vec<&'static str>,
}

impl<'a> Reader<'a> {
    pub fn new(file: Option<(&'a Path, &str)>, variables: &'a Variables) -> Result<Self> {
        // A node's parameters are in its environment, and a node may run Baton.
        let is_setting =
            |name: &str| TOP_LEVEL.contains(&name) || (name.contains("__") && !name.starts_with("BATON_PARAM_"));
        let ours = variables.iter().filter(|(name, _)| name.starts_with("BATON_") && is_setting(name));
        let ours = ours.map(|(name, value)| (name.clone(), value.clone())).collect();
        let (file, text) = file.unzip();
        let merged = Config::builder()
            .add_source(File::from_str(text.unwrap_or_default(), FileFormat::Toml))
            .add_source(Environment::with_prefix("BATON").prefix_separator("_").separator("__").source(Some(ours)))
            .build()
            .and_then(|config| config.collect());
        let unread = merged.map_err(|error| match (error, file) {
            (ConfigError::FileParse { cause, .. }, Some(file)) => {
                let cause = cause.to_string();
                let in_margin = |c: char| c == ' ' || c.is_ascii_digit();
                let is_excerpt = |line: &&str| line.trim_start_matches(in_margin).starts_with('|');
                let said: Vec<&str> = cause.lines().filter(|line| !is_excerpt(line)).collect();
                Error::settings(format!("{}: {}", file.display(), said.join(": ")))
            }
            _ => Error::settings("the settings cannot be merged").hint("check the names of the BATON_* variables"),
        })?;
        Ok(Self { file, variables, unread, known: Vec::new() })
    }

    fn take(&mut self, key: &'static str) -> Option<Value> {
        self.known.push(key);
        remove(&mut self.unread, key)
    }

    fn in_environment(&self, key: &str) -> bool {
        self.file.is_none() || self.variables.contains_key(&variable(key))
    }

    fn origin(&self, key: &str) -> String {
        match self.file {
            Some(file) if !self.in_environment(key) => format!("{key} in {}", file.display()),
            _ => variable(key),
        }
    }

    /// `expected` follows "must be".
    pub fn get<T>(
        &mut self,
        key: &'static str,
        expected: &str,
        convert: impl FnOnce(Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(value) = self.take(key) else { return Ok(None) };
        convert(value).map(Some).ok_or_else(|| Error::settings(format!("{} must be {expected}", self.origin(key))))
    }

    pub fn parsed<T: FromStr>(&mut self, key: &'static str, expected: &str) -> Result<Option<T>> {
        self.get(key, expected, |value| value.into_string().ok().filter(|text| !text.is_empty())?.parse().ok())
    }

    pub fn text(&mut self, key: &'static str) -> Result<Option<String>> {
        self.parsed(key, "text that is not empty")
    }

    pub fn flag(&mut self, key: &'static str) -> Result<Option<bool>> {
        self.get(key, "true or false", |value| value.into_bool().ok())
    }

    pub fn number(&mut self, key: &'static str, range: RangeInclusive<u32>) -> Result<Option<u32>> {
        let expected = format!("a whole number from {} to {}", range.start(), range.end());
        self.get(key, &expected, |value| value.into_string().ok()?.parse().ok().filter(|number| range.contains(number)))
    }

    pub fn duration(&mut self, key: &'static str, least: u64) -> Result<Option<Duration>> {
        let range = Duration::from_secs(least)..=Duration::from_secs(7 * 24 * 3600);
        let expected = format!("a time with its unit, such as 30s or 5m, from {least}s to 7d");
        let read = |value: Value| humantime::parse_duration(&value.into_string().ok()?).ok();
        self.get(key, &expected, |value| read(value).filter(|time| range.contains(time)))
    }

    /// A path in the file is relative to the file, so that the working folder changes nothing.
    pub fn path(&mut self, key: &'static str) -> Result<Option<PathBuf>> {
        let folder = self.file.filter(|_| !self.in_environment(key)).and_then(Path::parent).unwrap_or(Path::new(""));
        self.get(key, "a path, with no `~`", |value| {
            let path = value.into_string().ok().filter(|path| !path.is_empty() && !path.starts_with('~'))?;
            std::path::absolute(folder.join(path)).ok()
        })
    }

    pub fn list<T: FromStr>(&mut self, key: &'static str, of: &str) -> Result<Option<Vec<T>>> {
        self.get(key, &format!("a list of {of}"), |value| items(value)?.iter().map(|item| item.parse().ok()).collect())
    }

    /// Refuses whatever was set and never asked for.
    pub fn finish(&self) -> Result<()> {
        for key in &self.known {
            let right = variable(key);
            let typo = variable(key).replace("__", "_");
            if typo != right && self.variables.contains_key(&typo) && !self.variables.contains_key(&right) {
                return Err(Error::settings(format!("{typo} is not a setting")).hint(format!("did you mean {right}?")));
            }
        }
        let unknown = self.unread.iter().map(|(name, value)| first_key(name, value));
        let Some(key) = unknown.min() else { return Ok(()) };
        let name = key.rsplit('.').next();
        let meant = suggest::nearest(&key, self.known.iter().copied())
            .or_else(|| self.known.iter().copied().find(|known| known.rsplit('.').next() == name));
        Err(Error::settings(format!("{} is not a setting", self.origin(&key))).hint(match meant {
            Some(meant) if self.in_environment(&key) => format!("did you mean {}?", variable(meant)),
            Some(meant) => format!("did you mean {meant}?"),
            None => "docs/settings.md lists every setting".to_owned(),
        }))
    }
}

/// An array, or text with commas between the items.
pub fn items(value: Value) -> Option<Vec<String>> {
    match value.kind {
        ValueKind::Array(items) => items.into_iter().map(|item| item.into_string().ok()).collect(),
        ValueKind::String(text) => Some(text.split(',').map(|item| item.trim().to_owned()).collect()),
        _ => None,
    }
}

/// Removes a key, and its section if that is then empty.
fn remove(table: &mut Map<String, Value>, key: &str) -> Option<Value> {
    let Some((section, rest)) = key.split_once('.') else { return table.remove(key) };
    let ValueKind::Table(inner) = &mut table.get_mut(section)?.kind else { return None };
    let value = remove(inner, rest);
    if inner.is_empty() {
        table.remove(section);
    }
    value
}

fn first_key(name: &str, value: &Value) -> String {
    let ValueKind::Table(table) = &value.kind else { return name.to_owned() };
    let first = table.iter().min_by_key(|(name, _)| *name);
    first.map_or_else(|| name.to_owned(), |(inner, value)| format!("{name}.{}", first_key(inner, value)))
}

fn variable(key: &str) -> String {
    format!("BATON_{}", key.replace('.', "__").to_uppercase())
}
