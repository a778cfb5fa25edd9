//! Text from users and agents: reading it from bytes, and keeping it from acting on a terminal or in a prompt.

use std::{borrow::Cow, fmt::Write as _};

/// Bytes that are not text, with the place of the first that cannot be read. Lines and columns count from 1.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line} is not valid {encoding}; save the file as UTF-8")]
pub struct NotText {
    pub encoding: &'static str,
    pub line: usize,
    pub column: usize,
}

/// The text of a file as a person saved it: UTF-8, or the UTF-16 that a byte order mark names. The mark is removed.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, NotText> {
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(bytes);
    if !malformed {
        return Ok(text);
    }
    let readable = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
    let (index, last) = readable.split('\n').enumerate().last().unwrap_or_default();
    let encoding = if encoding == encoding_rs::UTF_8 { "UTF-8" } else { "UTF-16" };
    Err(NotText { encoding, line: index + 1, column: last.chars().count() + 1 })
}

fn acts(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes control and direction characters, and so gives one line.
pub fn line(text: &str) -> String {
    escape(text, acts)
}

/// The same, but keeps line feeds and tabs.
pub fn block(text: &str) -> String {
    escape(&text.replace("\r\n", "\n"), |c| acts(c) && c != '\n' && c != '\t')
}

/// The user's text in backquotes, cut if it is long.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(130) {
        Some((cut, _)) => format!("`{}…`", &text[..cut]),
        None => format!("`{text}`"),
    }
}

/// An argument of a command that a person is told to run, quoted for the shell if it has to be.
pub fn word(argument: &impl std::fmt::Display) -> String {
    let argument = line(&argument.to_string());
    let is_plain = argument.chars().all(|c| c.is_alphanumeric() || "-_./".contains(c));
    if is_plain { argument } else { format!("'{}'", argument.replace('\'', r"'\''")) }
}

/// The first few names, for a sentence.
pub fn some_of(names: impl ExactSizeIterator<Item = String>) -> String {
    const NAMED: usize = 10;
    let more = (names.len() > NAMED).then(|| format!("and {} more", names.len() - NAMED));
    names.take(NAMED).chain(more).collect::<Vec<_>>().join(", ")
}

fn escape(text: &str, must: fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if must(c) {
            // Writing to a string cannot fail.
            let _ = write!(escaped, "{}", c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_file_gives_the_same_text_however_it_is_marked() {
        for bytes in [&b"\xc3\xa9\n"[..], b"\xef\xbb\xbf\xc3\xa9\n", b"\xff\xfe\xe9\0\n\0", b"\xfe\xff\0\xe9\0\n"] {
            assert_eq!(super::decode(bytes).unwrap(), "é\n");
        }
        assert_eq!(super::decode(b"a\ncaf\xe9"), Err(super::NotText { encoding: "UTF-8", line: 2, column: 4 }));
    }

    #[test]
    fn escape_codes_become_visible() {
        assert_eq!(super::line("é\x1b[2J\n\u{202e}"), "é\\u{1b}[2J\\n\\u{202e}");
        assert_eq!(super::block("a\r\n\tb\rc"), "a\n\tb\\rc");
    }
}
