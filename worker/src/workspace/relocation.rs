//! Points restored files at the sandbox that they are restored into.
//!
//! On the host each sandbox is a new folder, and a virtual environment or a build folder names the one that it was made
//! in. Those folders' names are all of one length, so one can replace another even in a program.

use std::{io, ops::Range, sync::LazyLock};

use aho_corasick::AhoCorasick;
use baton_proto::Isolation;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::transfer::CHUNK;
use crate::sandbox::{Area, Sandbox};

/// The form of a sandbox's folder in a path. Each `#` stands for a hexadecimal digit.
const NAME: &[u8] = b"/baton-########-################";
const AREAS: [&[u8]; 4] = [b"/workspace", b"/home", b"/inputs", b"/outputs"];

pub(super) struct Relocation {
    /// The folder of this worker's sandboxes, and then the name of this one.
    root: Vec<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Moved {
    All,
    /// A path of another worker is left, as this worker's would not fit in its place.
    NotAll,
}

impl Relocation {
    /// A container needs none, as its paths are always the same.
    pub(super) fn to(sandbox: &Sandbox) -> Option<Self> {
        let run = Some(sandbox.path(Area::Run)).filter(|_| *sandbox.isolation() == Isolation::None)?;
        let (root, _) = run.rsplit_once('/').filter(|(root, _)| root.len() >= NAME.len())?;
        Some(Self { root: root.into() })
    }

    /// Relocates a whole file or a link's target. Text may change its length.
    pub(super) fn whole(&self, content: &mut Vec<u8>) -> Moved {
        let foreign = self.swap_names(content);
        if foreign.is_empty() {
            return Moved::All;
        }
        if content.contains(&0) {
            return Moved::NotAll;
        }
        let mut text = Vec::with_capacity(content.len());
        let mut copied = 0;
        for name in foreign {
            let start = copied + start_of_path(&content[copied..=name.start]);
            text.extend_from_slice(&content[copied..start]);
            text.extend_from_slice(&self.root);
            copied = name.end;
        }
        text.extend_from_slice(&content[copied..]);
        *content = text;
        Moved::All
    }

    /// Relocates a stream, and keeps its length.
    pub(super) async fn copy(
        &self,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
    ) -> io::Result<Moved> {
        let longest_path = self.root.len() + AREAS[0].len();
        let mut held = Vec::new();
        let mut moved = Moved::All;
        loop {
            held.reserve(CHUNK);
            let has_ended = from.read_buf(&mut held).await? == 0;
            if !self.swap_names(&mut held).is_empty() {
                moved = Moved::NotAll;
            }
            let settled = if has_ended { held.len() } else { held.len().saturating_sub(longest_path) };
            to.write_all(&held[..settled]).await?;
            held.drain(..settled);
            if has_ended {
                return Ok(moved);
            }
        }
    }

    /// Replaces the names of this worker's other sandboxes, and gives the places of the names of other workers'.
    fn swap_names(&self, content: &mut [u8]) -> Vec<Range<usize>> {
        static PREFIX: LazyLock<AhoCorasick> =
            LazyLock::new(|| AhoCorasick::new(["/baton-"]).expect("one short pattern is within every limit"));
        let (parent, own) = self.root.split_at(self.root.len() - NAME.len());
        let starts = PREFIX.find_iter(&*content).map(|found| found.start());
        let mut names: Vec<_> = starts.filter(|&at| is_name(&content[at..])).map(|at| at..at + NAME.len()).collect();
        names.retain(|name| {
            if content[..name.start].ends_with(parent) {
                content[name.clone()].copy_from_slice(own);
            }
            content[name.clone()] != *own
        });
        names
    }
}

/// Whether `bytes` begin with the folder of a sandbox and one of its areas.
fn is_name(bytes: &[u8]) -> bool {
    bytes.split_at_checked(NAME.len()).is_some_and(|(name, rest)| {
        name.iter().zip(NAME).all(|(byte, form)| if *form == b'#' { byte.is_ascii_hexdigit() } else { byte == form })
            && AREAS.iter().any(|area| rest.starts_with(area))
    })
}

/// Where the absolute path begins that `text` ends in. It may follow a flag such as `-I`, or `file://`.
fn start_of_path(text: &[u8]) -> usize {
    let is_in_path = |byte: &u8| byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"/._-+@~".contains(byte);
    let word = text.iter().rposition(|byte| !is_in_path(byte)).map_or(0, |before| before + 1);
    (word..text.len()).find(|&at| text[at] == b'/' && text.get(at + 1) != Some(&b'/')).unwrap_or(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HERE: &str = "/my state/baton-0000000a-000000000000000b";
    const EARLIER: &str = "/my state/baton-0000000a-ffffffffffffffff";
    const ELSEWHERE: &str = "/var/lib/é/scratch/baton-11111111-2222222222222222";

    fn whole(content: &str) -> (String, Moved) {
        let mut bytes = content.into();
        let moved = Relocation { root: HERE.into() }.whole(&mut bytes);
        (String::from_utf8(bytes).unwrap(), moved)
    }

    #[test]
    fn text_is_moved_from_any_worker_and_a_program_from_this_one() {
        let text = "#!@/workspace/env/sh\n-I@/home PATH='/bin:@/inputs' file://@/outputs";
        for old in [EARLIER, ELSEWHERE] {
            assert_eq!(whole(&text.replace('@', old)), (text.replace('@', HERE), Moved::All));
        }
        assert_eq!(whole(&format!("\0x{EARLIER}/workspace\0")), (format!("\0x{HERE}/workspace\0"), Moved::All));
        let foreign = format!("\0{ELSEWHERE}/workspace\0");
        assert_eq!(whole(&foreign), (foreign, Moved::NotAll));
    }

    #[test]
    fn what_only_looks_like_a_sandbox_is_left() {
        for text in [format!("{EARLIER}/other"), EARLIER.replace('f', "g") + "/workspace", EARLIER.to_owned()] {
            assert_eq!(whole(&text), (text, Moved::All));
        }
    }

    #[tokio::test]
    async fn a_path_is_moved_wherever_the_stream_is_cut() {
        let content = format!("{}{EARLIER}/workspace/a{}", "\0".repeat(70), "\0".repeat(70));
        for cut in 0..content.len() {
            let (first, second) = content.as_bytes().split_at(cut);
            let mut copied = Vec::new();
            let moved = Relocation { root: HERE.into() }.copy(first.chain(second), &mut copied).await.unwrap();
            assert_eq!((copied, moved), (content.replace(EARLIER, HERE).into(), Moved::All), "{cut}");
        }
    }
}
