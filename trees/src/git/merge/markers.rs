//! The marks of a conflict in a tree, and whether an agent has left any.

use std::collections::{BTreeMap, HashMap};

use baton_proto::merge::Conflict;

use crate::git::{ContentReader, Error, Repo, Snapshot, TreeEntry};

/// The labels of a conflict's two sides.
pub const MERGED: &str = "baton-merged";
pub const INCOMING: &str = "baton-incoming";
/// This suffix and a number end the name of the note beside a conflict that git cannot mark.
pub const NOTE: &str = "~baton-conflict-";
/// Enough of a line to know it for a marker. Git lengthens the markers of a nested conflict.
const LINE_START: usize = 64;

#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Markers {
    pub any: usize,
    pub labelled: usize,
}

impl Markers {
    fn see(&mut self, line: &[u8]) {
        let Some(mark @ (b'<' | b'>')) = line.first() else { return };
        let (marks, label) = line.split_at(line.iter().take_while(|byte| *byte == mark).count());
        if marks.len() >= 7 && label.first().is_none_or(u8::is_ascii_whitespace) {
            self.any += 1;
            self.labelled +=
                usize::from([MERGED, INCOMING].iter().any(|it| label.trim_ascii().starts_with(it.as_bytes())));
        }
    }
}

/// Whether git wrote this line to mark a conflict.
pub(super) fn is_marker(line: &[u8]) -> bool {
    let mut markers = Markers::default();
    markers.see(line);
    markers.labelled > 0 || (line.len() >= 7 && line.iter().all(|&byte| byte == b'='))
}

pub fn is_note(path: &[u8]) -> bool {
    String::from_utf8_lossy(path).contains(NOTE)
}

/// Whether the path is there only to hold one side of a conflict.
pub fn is_scaffold(path: &[u8]) -> bool {
    is_note(path) || unlabelled(path) != path
}

/// Where a file and a folder clash, git moves the file to its path and its side's label.
pub(super) fn unlabelled(path: &[u8]) -> &[u8] {
    let bare = [MERGED, INCOMING].into_iter().find_map(|label| path.strip_suffix(label.as_bytes())?.strip_suffix(b"~"));
    bare.unwrap_or(path)
}

pub(super) async fn count<'a>(repo: &Repo, files: &[&'a TreeEntry]) -> Result<BTreeMap<&'a [u8], Markers>, Error> {
    let mut contents = ContentReader::start(repo, files.iter().copied())?;
    let mut found = BTreeMap::new();
    for file in files {
        let mut markers = Markers::default();
        let mut line = Vec::new();
        contents.next(file).await?;
        while let Some(bytes) = contents.chunk().await? {
            for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
                line.extend(piece.iter().take(LINE_START - line.len()));
                if piece.ends_with(b"\n") {
                    markers.see(&line);
                    line.clear();
                }
            }
        }
        markers.see(&line);
        found.insert(&*file.path, markers);
    }
    contents.finish().await.map(|()| found)
}

/// The conflicts that `tree` still has, of those that an agent was given. Markers that the source has do not count.
pub async fn unresolved(tree: &Snapshot, given: &[Conflict]) -> Result<Vec<Conflict>, Error> {
    let Some(first) = given.first() else { return Ok(Vec::new()) };
    let mut by_path: HashMap<&str, Vec<Conflict>> = HashMap::new();
    for conflict in given {
        by_path.entry(&conflict.path).or_default().push(conflict.clone());
    }
    let repo = tree.repo()?;
    let changed = tree.source.differences(&tree.listing);
    let [now, before] = [&tree.listing, &tree.source]
        .map(|listing| changed.iter().filter_map(|path| listing.get(path)).collect::<Vec<_>>());
    let now = count(&repo, &now).await?;
    let before = count(&repo, &before).await?;
    let mut open = BTreeMap::new();
    for (path, markers) in now {
        let usual = before.get(path).copied().unwrap_or_default();
        let path = String::from_utf8_lossy(path);
        let noted = path.rsplit_once(NOTE).map(|(beside, _)| beside);
        let known = by_path.get(noted.unwrap_or(&path));
        // A file may have been moved with its markers, by a later change or by the agent.
        if noted.is_some() || markers.labelled > usual.labelled || (known.is_some() && markers.any > usual.any) {
            let path = noted.unwrap_or(&path).to_owned();
            let moved = || vec![Conflict { path: path.clone(), ..first.clone() }];
            open.insert(path.clone(), known.cloned().unwrap_or_else(moved));
        }
    }
    Ok(open.into_values().flatten().collect())
}
