//! Reads a patch as it streams past, into a list of every file with the start of each file's diff.

use std::fmt::{self, Write as _};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Change,
    plan::{HARNESS, Harness},
};

const LINES_OF_ONE_FILE: u64 = 500;
/// It is also more than the longest header, which has the longest path twice with each byte escaped.
const BYTES_OF_ONE_FILE: usize = 32 << 10;
const BYTES_OF_ALL_FILES: usize = 1 << 20;
const LINK_MODE: &str = "120000";
const PLAIN_MODE: &str = "100644";

/// All that a patch changes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ChangedFiles {
    pub total: Change,
    /// Every file, in the patch's order.
    pub files: Vec<ChangedFile>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ChangedFile {
    /// A byte that is not UTF-8 is written `\xNN`.
    pub path: String,
    pub added: u64,
    pub removed: u64,
    pub marks: Vec<FileMark>,
    /// As git writes it, such as `100644`. Null for a file that is new, or that keeps its mode.
    pub old_mode: Option<String>,
    /// Null for a file that is deleted, or that keeps its mode.
    pub new_mode: Option<String>,
    /// The file's hunks, or their start. Empty for a binary file.
    pub diff: String,
    /// `diff` is not all of the hunks.
    pub cut: bool,
    /// Where in the patch the file's part begins, in bytes.
    pub offset: u64,
    /// The bytes of that part.
    pub size: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileMark {
    New,
    Deleted,
    /// The diff does not show its content.
    Binary,
    ModeChanged,
    /// A new file that may be run.
    Executable,
    /// A symbolic link, whose diff is that of its target's name.
    Link,
    /// It decides how tests run, or how agents judge.
    Harness,
}

impl fmt::Display for FileMark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the patch is not one that git wrote: byte {offset} does not begin a file's header")]
pub struct BadPatch {
    pub offset: u64,
}

/// Its memory grows with the number of files, and not with their size.
pub struct PatchReader {
    files: Vec<FileReader>,
    /// The start of the line that has not ended yet.
    line: Vec<u8>,
    line_size: u64,
    /// The bytes before that line.
    offset: u64,
    /// How much of one file's diff is kept. It halves whenever all together are too much, so the longest are cut first.
    share: usize,
    kept: usize,
}

#[derive(Default)]
struct FileReader {
    file: ChangedFile,
    path: Vec<u8>,
    hunks: Vec<u8>,
    lines: u64,
    in_hunks: bool,
}

impl Default for PatchReader {
    fn default() -> Self {
        Self { files: Vec::new(), line: Vec::new(), line_size: 0, offset: 0, share: BYTES_OF_ONE_FILE, kept: 0 }
    }
}

impl PatchReader {
    pub fn feed(&mut self, bytes: &[u8]) -> Result<(), BadPatch> {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let room = BYTES_OF_ONE_FILE - self.line.len();
            self.line.extend_from_slice(&piece[..piece.len().min(room)]);
            self.line_size += piece.len() as u64;
            if piece.ends_with(b"\n") {
                self.end_line()?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<ChangedFiles, BadPatch> {
        if self.line_size > 0 {
            self.end_line()?;
        }
        let harness = Harness::new(&HARNESS).expect("the built-in globs are valid");
        let files: Vec<_> = self.files.into_iter().map(|file| file.finish(&harness)).collect();
        let added = files.iter().map(|file| file.added).sum();
        let removed = files.iter().map(|file| file.removed).sum();
        Ok(ChangedFiles { total: Change { files: files.len() as u64, added, removed }, files })
    }

    fn end_line(&mut self) -> Result<(), BadPatch> {
        let bad = BadPatch { offset: self.offset };
        // No line of a hunk can begin so, as each has its sign first.
        if let Some(paths) = self.line.strip_prefix(b"diff --git ") {
            let path = header_path(paths).ok_or(bad)?;
            match self.files.last_mut() {
                // Git writes a file that becomes a link as a deletion and then a new file.
                Some(last) if last.path == path => last.in_hunks = false,
                _ => {
                    let file = ChangedFile { offset: self.offset, ..ChangedFile::default() };
                    self.files.push(FileReader { file, path, ..FileReader::default() });
                }
            }
        }
        let last = self.files.last_mut().ok_or(bad)?;
        last.file.size += self.line_size;
        last.in_hunks |= self.line.starts_with(b"@@ ");
        if last.in_hunks {
            self.kept += last.read_hunk_line(&self.line, self.line_size, self.share);
        } else {
            last.read_header(self.line.trim_ascii_end());
        }
        while self.kept > BYTES_OF_ALL_FILES {
            self.share /= 2;
            self.kept = self.files.iter_mut().map(|file| file.cut_to(self.share)).sum();
        }
        self.offset += std::mem::take(&mut self.line_size);
        self.line.clear();
        Ok(())
    }
}

impl FileReader {
    fn read_header(&mut self, line: &[u8]) {
        let mode = |keys: [&str; 2]| {
            let mode = keys.iter().find_map(|key| line.strip_prefix(key.as_bytes()))?;
            Some(String::from_utf8_lossy(mode).into_owned())
        };
        if let Some(mode) = mode(["old mode ", "deleted file mode "]) {
            self.file.old_mode = Some(mode);
        } else if let Some(mode) = mode(["new mode ", "new file mode "]) {
            self.file.new_mode = Some(mode);
        } else if line == b"GIT binary patch" {
            self.file.marks.push(FileMark::Binary);
        } else if line.starts_with(b"index ") && line.ends_with(format!(" {LINK_MODE}").as_bytes()) {
            self.file.marks.push(FileMark::Link);
        }
    }

    /// Gives how many bytes it kept. `start` is the line, or the start of one that has `size` bytes.
    fn read_hunk_line(&mut self, start: &[u8], size: u64, share: usize) -> usize {
        self.file.added += u64::from(start.starts_with(b"+"));
        self.file.removed += u64::from(start.starts_with(b"-"));
        self.lines += 1;
        let is_full = self.file.cut || self.lines > LINES_OF_ONE_FILE;
        let kept = if is_full { 0 } else { start.len().min(share.saturating_sub(self.hunks.len())) };
        self.hunks.extend_from_slice(&start[..kept]);
        self.file.cut |= (kept as u64) < size;
        kept
    }

    /// Gives how many bytes are left.
    fn cut_to(&mut self, share: usize) -> usize {
        self.file.cut |= self.hunks.len() > share;
        self.hunks.truncate(share);
        self.hunks.shrink_to_fit();
        self.hunks.len()
    }

    fn finish(self, harness: &Harness) -> ChangedFile {
        let Self { mut file, path, hunks, .. } = self;
        let modes = (file.old_mode.as_deref(), file.new_mode.as_deref());
        let marks = [
            (FileMark::New, matches!(modes, (None, Some(_)))),
            (FileMark::Deleted, matches!(modes, (Some(_), None))),
            (FileMark::ModeChanged, matches!(modes, (Some(_), Some(_)))),
            (FileMark::Executable, matches!(modes, (None, Some(mode)) if mode != PLAIN_MODE && mode != LINK_MODE)),
            (FileMark::Link, modes.0 == Some(LINK_MODE) || modes.1 == Some(LINK_MODE)),
            (FileMark::Harness, harness.has(&path)),
        ];
        file.marks.extend(marks.into_iter().filter(|(_, holds)| *holds).map(|(mark, _)| mark));
        file.marks.sort_unstable();
        file.marks.dedup();
        ChangedFile { path: spelt_out(&path), diff: spelt_out(&hunks), ..file }
    }
}

/// Bytes that differ stay different, which they would not with a replacement character.
fn spelt_out(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            // Writing to a string cannot fail.
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

/// The path of `a/PATH b/PATH`. Baton's patches have no renames, so the two halves are equally long.
fn header_path(paths: &[u8]) -> Option<Vec<u8>> {
    let paths = paths.strip_suffix(b"\n")?;
    let first = &paths[..paths.len() / 2];
    match first.strip_prefix(b"\"a/") {
        Some(quoted) => unquoted(quoted.strip_suffix(b"\"")?),
        None => first.strip_prefix(b"a/").map(<[u8]>::to_vec),
    }
}

/// Undoes git's escapes, which are those of C.
fn unquoted(quoted: &[u8]) -> Option<Vec<u8>> {
    let mut path = Vec::new();
    let mut bytes = quoted.iter().copied();
    while let Some(byte) = bytes.next() {
        path.push(match byte {
            b'\\' => match bytes.next()? {
                first @ b'0'..=b'3' => {
                    u8::from_str_radix(str::from_utf8(&[first, bytes.next()?, bytes.next()?]).ok()?, 8).ok()?
                }
                itself @ (b'\\' | b'"') => itself,
                letter => (7..).zip(b"abtnvfr").find(|(_, known)| **known == letter)?.0,
            },
            plain => plain,
        });
    }
    Some(path)
}
