//! Texts of very many lines, which Baton compares, patches and merges itself.
//!
//! Git needs about 100 bytes of memory for each line of each version, so 50 MB of short lines take gigabytes. The code
//! here holds the versions, and besides them an amount that does not grow with their lines.

mod apply;
mod edits;
mod merge;
#[cfg(test)]
mod tests;
mod unified;

pub(super) use self::{
    apply::confirm_sections,
    merge::{Clash, merge},
    unified::write_sections,
};
use super::{ContentReader, Error, FileMode, Listing, Repo, TreeEntry};

/// A text with more lines is long.
pub(super) const MOST_LINES: u64 = 250_000;
/// Git calls a file binary if it has a NUL among these first bytes, or is larger than it will compare.
const SNIFFED_BYTES: usize = 8000;
const LARGEST_TEXT: u64 = 1023 << 20;

/// A regular file that is added, changed or deleted.
#[derive(Debug, Clone)]
pub(super) struct FileChange {
    pub path: Vec<u8>,
    old: Option<TreeEntry>,
    new: Option<TreeEntry>,
}

/// What the start of a file shows it to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ContentKind {
    Binary,
    Short,
    Long,
}

impl FileChange {
    /// The changes of content in which a version is large enough to be long. It starts no process.
    pub fn large_between(from: &Listing, to: &Listing) -> Vec<Self> {
        let is_large = |file: &&TreeEntry| file.size > MOST_LINES;
        let deleted = from.files().iter().filter(is_large);
        let added = to.files().iter().filter(is_large);
        let added = added.filter(|file| from.get(&file.path).filter(is_large).is_none());
        let change = |file: &TreeEntry| Self {
            path: file.path.to_vec(),
            old: from.get(&file.path).cloned(),
            new: to.get(&file.path).cloned(),
        };
        let is_of_content = |change: &Self| {
            change.old.as_ref().map(|file| file.id) != change.new.as_ref().map(|file| file.id)
                && change.versions().all(|file| file.mode != FileMode::Link && file.size <= LARGEST_TEXT)
        };
        deleted.chain(added).map(change).filter(is_of_content).collect()
    }

    /// Those of the changes whose versions are texts, one of them long.
    pub async fn long_among(repo: &Repo, mut changes: Vec<Self>) -> Result<Vec<Self>, Error> {
        let mut kinds = kinds(repo, &changes.iter().flat_map(Self::versions).collect::<Vec<_>>()).await?.into_iter();
        changes.retain(|change| {
            let kinds: Vec<_> = kinds.by_ref().take(change.versions().count()).collect();
            kinds.contains(&ContentKind::Long) && !kinds.contains(&ContentKind::Binary)
        });
        Ok(changes)
    }

    fn versions(&self) -> impl Iterator<Item = &TreeEntry> {
        self.old.iter().chain(&self.new)
    }
}

pub(super) async fn kinds(repo: &Repo, files: &[&TreeEntry]) -> Result<Vec<ContentKind>, Error> {
    if files.is_empty() {
        return Ok(Vec::new());
    }
    let mut contents = ContentReader::start(repo, files.iter().copied())?;
    let mut kinds = Vec::new();
    for file in files {
        contents.next(file).await?;
        let mut unsniffed = SNIFFED_BYTES;
        let mut is_binary = file.size > LARGEST_TEXT;
        let mut lines = 0;
        while !is_binary
            && lines <= MOST_LINES
            && let Some(bytes) = contents.chunk().await?
        {
            is_binary = bytes[..unsniffed.min(bytes.len())].contains(&0);
            unsniffed = unsniffed.saturating_sub(bytes.len());
            lines += count_line_feeds(bytes);
        }
        kinds.push(match () {
            () if is_binary => ContentKind::Binary,
            () if lines > MOST_LINES => ContentKind::Long,
            () => ContentKind::Short,
        });
    }
    contents.finish().await.map(|()| kinds)
}

pub(super) fn count_line_feeds(text: &[u8]) -> u64 {
    text.iter().filter(|&&byte| byte == b'\n').count() as u64
}

/// Each line with its line feed. The last may have none.
fn lines(text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n')
}

/// An absent file is empty.
pub(super) async fn read(repo: &Repo, file: Option<&TreeEntry>) -> Result<Vec<u8>, Error> {
    let Some(file) = file else { return Ok(Vec::new()) };
    let mut contents = ContentReader::start(repo, [file])?;
    let content = contents.whole(file).await?;
    contents.finish().await.map(|()| content)
}

/// Keeps seconds of computing off the runtime's threads.
pub(super) async fn blocking<T: Send + 'static>(
    action: &'static str,
    work: impl FnOnce() -> std::io::Result<T> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(Into::into).flatten().map_err(Error::io(action))
}
