//! The size of a patch, and how it is counted.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = ChangeSize)]
pub struct Change {
    pub files: u64,
    /// Lines of text. A binary file counts none.
    pub added: u64,
    pub removed: u64,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.files {
            0 => f.write_str("no change"),
            1 => write!(f, "1 file +{} −{}", self.added, self.removed),
            files => write!(f, "{files} files +{} −{}", self.added, self.removed),
        }
    }
}

/// Counts a patch that git wrote, as it streams past. A chunk must not end within a `diff --git` line.
#[derive(Debug, Default)]
pub struct ChangeCounter {
    change: Change,
    /// A file that becomes a link has the same header twice.
    header: Vec<u8>,
    in_hunk: bool,
    mid_line: bool,
}

impl ChangeCounter {
    pub fn feed(&mut self, chunk: &[u8]) {
        for line in chunk.split_inclusive(|byte| *byte == b'\n') {
            match line[0] {
                _ if self.mid_line => {}
                b'+' if self.in_hunk => self.change.added += 1,
                b'-' if self.in_hunk => self.change.removed += 1,
                b'@' => self.in_hunk = true,
                _ if line.starts_with(b"diff --git ") => {
                    self.in_hunk = false;
                    self.change.files += u64::from(self.header != line);
                    line.clone_into(&mut self.header);
                }
                _ => {}
            }
            self.mid_line = !line.ends_with(b"\n");
        }
    }

    pub fn finish(self) -> Change {
        self.change
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_lines_of_hunks_count() {
        let mut counter = ChangeCounter::default();
        counter.feed(b"diff --git a/a b/a\n--- a/a\n+++ /dev/null\n@@ -1,2 +0,0 @@\n--- x\n-diff --git a/b b/b\n");
        counter.feed(b"diff --git a/a b/a\n--- /dev/null\n+++ b/a\n@@ -0,0 +1 @@\n+long");
        counter.feed(b"+line\n\\ No newline at end of file\ndiff --git a/c b/c\nGIT binary patch\nliteral 1\nIcmZ+-\n");
        assert_eq!(counter.finish().to_string(), "2 files +1 −2");
    }
}
