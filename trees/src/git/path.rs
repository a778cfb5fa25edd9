//! Paths within a tree, which are bytes: which of them git accepts, and how to show one.

use std::{ffi::OsStr, fmt::Write as _, os::unix::ffi::OsStrExt, path::Path};

use baton_proto::text;

use super::FileMode;

/// The longest path in a tree. It leaves room for the folder that holds the tree within the system's 4,096 bytes.
pub const LONGEST: usize = 3_072;

/// Why a tree cannot hold a file or link at `path`, if it cannot.
pub fn refusal(path: &[u8], mode: FileMode) -> Option<&'static str> {
    if path.len() > LONGEST {
        return Some("its path is longer than 3,072 bytes");
    }
    if path.contains(&0) || names(path).any(|name| matches!(name, b"" | b"." | b"..")) {
        return Some("its path does not stay inside the tree");
    }
    // Git guards the spellings of other systems everywhere, so a patch with one of them would not apply.
    let spelt = |reserved: &[&[u8]]| {
        let mut names = path.split(|byte| matches!(byte, b'/' | b'\\')).map(stem);
        names.any(|name| reserved.iter().any(|reserved| name.eq_ignore_ascii_case(reserved)))
    };
    if spelt(&[b".git", b"git~1"]) {
        return Some("git refuses a name that could stand for `.git`");
    }
    (mode == FileMode::Link && spelt(&[b".gitmodules", b"gitmod~1"]))
        .then_some("git refuses a link named `.gitmodules`")
}

/// A name less what Windows ignores: a stream suffix, and dots and spaces at the end.
fn stem(name: &[u8]) -> &[u8] {
    let name = &name[..name.iter().position(|&byte| byte == b':').unwrap_or(name.len())];
    &name[..name.iter().rposition(|byte| !matches!(byte, b'.' | b' ')).map_or(0, |last| last + 1)]
}

pub fn names(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/')
}

/// The folders above `path`, outermost first.
pub fn folders(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.iter().enumerate().filter(|(_, byte)| **byte == b'/').map(|(end, _)| &path[..end])
}

/// `name` in `folder`, where the empty folder is the root.
pub fn join(folder: &[u8], name: &[u8]) -> Vec<u8> {
    if folder.is_empty() { name.to_vec() } else { [folder, b"/", name].concat() }
}

pub fn native(path: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(path))
}

/// The path in backquotes, on one line, with bytes that are not UTF-8 as `\xNN`.
pub fn show(path: &[u8]) -> String {
    let mut shown = String::from("`");
    for chunk in path.utf8_chunks() {
        shown.push_str(&text::line(chunk.valid()));
        for byte in chunk.invalid() {
            // Writing to a string cannot fail.
            let _ = write!(shown, "\\x{byte:02x}");
        }
    }
    shown + "`"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_that_escape_or_stand_for_the_repository_are_refused() {
        for path in ["", "/a", "a/", "a//b", "../a", "a/./b", ".git/config", "a/.GIT", "GIT~1/a", ".git. ", "a\\.git:x"]
        {
            assert!(refusal(path.as_bytes(), FileMode::File).is_some(), "{path}");
        }
        assert!(refusal(&[b'a'; LONGEST + 1], FileMode::File).is_some());
        assert!(refusal(b"a/.gitmodules", FileMode::Link).is_some());
        for path in [".gitmodules", ".gitignore", "a.git", "...", " ", "a\\b", ":a", "-a", "a\nb"] {
            assert_eq!(refusal(path.as_bytes(), FileMode::File), None, "{path}");
        }
    }

    #[test]
    fn a_shown_path_cannot_act_on_a_terminal() {
        assert_eq!(show(b"caf\xc3\xa9\n\x1b\xff"), "`café\\n\\u{1b}\\xff`");
    }
}
