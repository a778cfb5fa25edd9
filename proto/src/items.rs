//! The items of a `for_each`: how a file gives them, what they may be, and what each is called below `inputs/`.

use std::collections::{HashMap, HashSet};

use serde_json::value::RawValue;

use crate::{
    Blob, LONGEST_ITEM, RelPath, Version,
    records::{self, Expansion, Records},
    text,
};

pub const MOST_ITEMS: usize = 100_000;
const LARGEST_FILE: u64 = 16 << 20;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadItems(pub String);

/// Call it before a list is fetched.
pub fn check_size(records: Option<&Records>, size: u64) -> Result<(), BadItems> {
    let limit = if records.is_some() { records::LARGEST_FILE } else { LARGEST_FILE };
    if size > limit { Err(BadItems(format!("it has more than {} MiB", limit >> 20))) } else { Ok(()) }
}

/// Reads a list of either kind. `store` is as for [`records::read`].
pub fn read(
    version: Version,
    records: Option<&Records>,
    bytes: &[u8],
    store: impl FnMut(Blob, Vec<u8>),
) -> Result<Expansion, BadItems> {
    match records {
        Some(records) => records::read(records, bytes, store),
        None => parse(version, bytes).map(Expansion::from),
    }
}

/// Reads a JSON array of strings or numbers, or one item a line. Lines are trimmed, and blank ones passed over.
pub fn parse(version: Version, bytes: &[u8]) -> Result<Vec<String>, BadItems> {
    let is_allowed = match version {
        Version::V1 => str::from_utf8(bytes).is_ok(),
        Version::V2 => true,
    };
    let text = text::decode(bytes).map_err(|error| BadItems(format!("it is not UTF-8 text: {error}")))?;
    if !is_allowed || text.contains('\0') {
        return Err(BadItems("it is not UTF-8 text; save it as UTF-8, not as UTF-16 or UTF-32".into()));
    }
    // Files that were joined or saved twice can begin with several marks.
    let text = text.trim_start_matches('\u{feff}');
    // A name such as `[slug].tsx` is a line. An array that is broken or cut short must not pass for lines.
    let opens_array = |rest: &str| {
        rest.is_empty() || rest.starts_with(|c: char| "\"']{[-".contains(c) || c.is_whitespace() || c.is_ascii_digit())
    };
    let is_json = text.trim().strip_prefix('[').is_some_and(opens_array);
    let (items, places): (Vec<String>, Vec<usize>) = if is_json {
        let values: Vec<&RawValue> = serde_json::from_str(text)
            .map_err(|error| BadItems(format!("it begins as a JSON array, and is not one: {error}")))?;
        let items = values.iter().zip(1..).map(|(value, place)| match serde_json::from_str(value.get()) {
            Ok(serde_json::Value::String(item)) => Ok((item, place)),
            Ok(serde_json::Value::Number(_)) => Ok((value.get().to_owned(), place)),
            _ => Err(BadItems(format!("item {place} is not a string or a number"))),
        });
        items.collect::<Result<_, _>>()?
    } else {
        let end = if text.contains('\n') { '\n' } else { '\r' };
        let lines = text.split(end).map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty());
        // As a model writes a list: in a Markdown fence, or after a line about it.
        let is_wrapping = |line: &str| line.starts_with("```") || line.starts_with("[\"") || line == "[";
        if let Some((_, place)) = lines.clone().find(|(line, _)| is_wrapping(line)) {
            let rule = "the file must hold the items and nothing else";
            return Err(BadItems(format!("line {place} is a Markdown fence, or starts a JSON array; {rule}")));
        }
        lines.take(MOST_ITEMS + 1).map(|(line, place)| (line.to_owned(), place)).unzip()
    };
    check(&items, |index| format!("{} {}", if is_json { "item" } else { "line" }, places[index]))?;
    Ok(items)
}

/// `place` names the item at an index, for the error.
pub fn check(items: &[String], place: impl Fn(usize) -> String) -> Result<(), BadItems> {
    if items.len() > MOST_ITEMS {
        return Err(BadItems(format!("it has more than {MOST_ITEMS} items; split the work")));
    }
    let mut seen = HashMap::new();
    for (index, item) in items.iter().enumerate() {
        if item.is_empty() || item.len() > LONGEST_ITEM || item.chars().any(char::is_control) {
            let rule = format!("an item has 1 to {LONGEST_ITEM} bytes, and no tab or other control character");
            return Err(BadItems(format!("{} is not an item: {rule}", place(index))));
        }
        if let Some(first) = seen.insert(item, index) {
            return Err(BadItems(format!("{} repeats {}: {item:?}", place(index), place(first))));
        }
    }
    Ok(())
}

/// The item as it is, if that is a plain relative path which lies below no other item. Otherwise one percent-encoded
/// name, so that no item can leave its folder or be both a file and a folder.
pub(crate) fn input_name(item: &str, all: &HashSet<&str>) -> String {
    let below_another = item.match_indices('/').any(|(at, _)| all.contains(&item[..at]));
    if item.parse::<RelPath>().is_ok() && !below_another {
        return item.to_owned();
    }
    let encode = |c: char| if "%/\\.".contains(c) { format!("%{:02X}", c as u32) } else { c.to_string() };
    item.chars().map(encode).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What both versions give.
    fn parse(bytes: &[u8]) -> Result<Vec<String>, BadItems> {
        let [first, second] = [Version::V1, Version::V2].map(|version| super::parse(version, bytes));
        assert_eq!(first.as_ref().ok(), second.as_ref().ok());
        second
    }

    #[test]
    fn only_version_2_reads_utf_16() {
        let file = b"\xff\xfea\0\r\0\n\0\xe9\0";
        assert!(super::parse(Version::V1, file).unwrap_err().0.contains("not UTF-8"));
        assert_eq!(super::parse(Version::V2, file).unwrap(), ["a", "é"]);
    }

    #[test]
    fn files_as_people_write_them_give_the_same_items() {
        let files = [
            "\u{feff}src/a b\r\n\r\n  é \r\n1.10",
            "src/a b\né\n1.10\n\n",
            "src/a b\ré\r1.10\r",
            "\u{feff} [\r\n\"src/a b\", \"\\u00e9\", 1.10]\r\n",
        ];
        for file in files {
            assert_eq!(parse(file.as_bytes()).unwrap(), ["src/a b", "é", "1.10"]);
        }
        assert_eq!(parse(b"[slug].tsx\nb").unwrap(), ["[slug].tsx", "b"]);
        assert!(parse(b"").unwrap().is_empty() && parse(b"[]").unwrap().is_empty());
    }

    #[test]
    fn a_bad_file_is_refused_with_the_place() {
        let many: String = (0..=MOST_ITEMS).map(|n| format!("{n}\n")).collect();
        let cases = [
            (&b"a\n\nb\na"[..], "line 4 repeats line 1"),
            (b"[\"a\",\n", "begins as a JSON array"),
            (b"```\na\n```", "line 1 is a Markdown fence"),
            (b"// today\n[\"a\"]", "line 2 is a Markdown fence, or starts a JSON array"),
            (b"['a']", "begins as a JSON array"),
            (b"[\"a\", {}]", "item 2 is not a string"),
            (b"[\"\"]", "item 1 is not an item"),
            (b"a\tb", "line 1 is not an item"),
            (b"a\ncaf\xe9", "line 2 is not valid UTF-8"),
            (b"a\0b\0", "not UTF-8"),
            (&[b'x'; 513], "line 1 is not an item"),
            (many.as_bytes(), "more than 100000"),
        ];
        for (file, why) in cases {
            assert!(parse(file).unwrap_err().0.contains(why), "{why}");
        }
    }

    #[test]
    fn no_item_leaves_its_folder() {
        let items = ["a", "a/b", "c/d.txt", "../x", "/etc", "."];
        let names = items.map(|item| input_name(item, &items.into()));
        assert_eq!(names, ["a", "a%2Fb", "c/d.txt", "%2E%2E%2Fx", "%2Fetc", "%2E"]);
    }
}
