//! Brings a node's change into the user's folder by a three-way merge, with the source as its base.
//!
//! Only the paths that the node changed are read or written, and the user's repository is not. A file is replaced or
//! removed only if it is the source's, or if what the user changed in it is in the result. Applying again changes nothing.

mod folder;
mod merge;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use baton_proto::{Source, Tree};

use self::{
    folder::{Found, UserFolder, Version},
    merge::{FileMerger, is_same_text},
};
use super::{Error, Packs, view::open};
use crate::git::{ContentReader, ObjectId, Repo, Snapshot, TreeEntry, merge::renames, path};

/// How many of the source's files are looked for, to tell whether a folder is a copy of it.
const SAMPLE: usize = 200;

/// Why a path does not have the node's change alone. Except for `Marked`, the user's file is untouched.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Conflict {
    #[error("you both changed the same lines, which are now between conflict markers")]
    Marked,
    #[error("it still has the conflict markers of an earlier `baton apply`")]
    StillMarked,
    #[error("you both changed it, and it is binary or not to be merged")]
    Binary,
    #[error("you both changed it, and one version is a link")]
    Link,
    #[error("you changed it, and the node deleted it")]
    DeletedByNode,
    #[error("the node changed or moved it, and you do not have it")]
    DeletedByUser,
    #[error("a folder, a link or another file is in the way")]
    InTheWay,
}

#[derive(Debug, Default)]
pub struct Applied {
    /// The paths that were written or removed.
    pub changed: BTreeSet<Vec<u8>>,
    pub conflicts: BTreeMap<Vec<u8>, Conflict>,
    /// The new files that `git add` would pass over.
    pub ignored: Vec<Vec<u8>>,
}

/// The change from a source to a node's tree.
pub struct NodeChange(Snapshot);

impl NodeChange {
    pub async fn open(source: &Source, tree: &Tree, packs: Packs<'_>) -> Result<Self, Error> {
        Ok(Self(open(source, tree, packs).await?))
    }

    /// How many of a sample of the source's paths `folder` has, if it has most of them. Those that the node removed
    /// count only if there are no others, since the change may have been applied.
    pub fn likeness(&self, folder: &Path) -> Option<usize> {
        let Snapshot { source, listing, .. } = &self.0;
        let mut files: Vec<_> = source.files().iter().filter(|file| listing.get(&file.path).is_some()).collect();
        if files.is_empty() {
            files = source.files().iter().collect();
        }
        let sample = files.iter().step_by(files.len().div_ceil(SAMPLE).max(1));
        let wanted = sample.len();
        let found = sample.filter(|file| UserFolder(folder).full(&file.path).symlink_metadata().is_ok()).count();
        (2 * found >= wanted).then_some(found)
    }

    #[tracing::instrument(skip_all)]
    pub async fn apply(&self, folder: &Path) -> Result<Applied, Error> {
        let real = fs::canonicalize(folder).ok().filter(|real| real.is_dir());
        let folder = real.ok_or_else(|| Error::NoTarget(folder.into()))?;
        let Snapshot { source, listing, .. } = &self.0;
        let mut applier = Applier {
            change: &self.0,
            repo: self.0.repo()?,
            folder: UserFolder(&folder),
            merger: FileMerger::new(&folder)?,
            applied: Applied::default(),
        };
        let mut open = BTreeSet::from_iter(source.differences(listing));
        for (from, to) in BTreeMap::from_iter(renames(&applier.repo, source.id(), listing.id()).await?) {
            if let Some((old, new)) = source.get(&from).zip(listing.get(&to))
                && applier.rename(old, new).await?
            {
                open.remove(&from);
                open.remove(&to);
            }
        }
        // Deletions come before the rest, as a folder may take a file's place or a file a folder's.
        for old in open.iter().filter(|at| listing.get(at).is_none()).filter_map(|at| source.get(at)) {
            applier.delete(old).await?;
        }
        let written: Vec<_> = open.iter().filter_map(|at| listing.get(at)).collect();
        let mut contents = ContentReader::start(&applier.repo, written.iter().copied())?;
        for new in written {
            let theirs = Version { mode: new.mode, content: contents.whole(new).await? };
            applier.write(&new.path, source.get(&new.path), theirs).await?;
        }
        contents.finish().await?;

        let Applier { mut applied, merger, .. } = applier;
        let added = applied.changed.iter().filter(|at| source.get(at).is_none()).cloned().collect();
        applied.ignored = merger.ignored(added).await?;
        Ok(applied)
    }
}

struct Applier<'a> {
    change: &'a Snapshot,
    repo: Repo,
    folder: UserFolder<'a>,
    merger: FileMerger,
    applied: Applied,
}

impl Applier<'_> {
    /// Takes the user's edits along to the new path. Returns false if the two paths are to be handled apart.
    async fn rename(&mut self, old: &TreeEntry, new: &TreeEntry) -> Result<bool, Error> {
        let at_old = self.folder.look(&old.path)?;
        match (&at_old, self.folder.look(&new.path)?) {
            (Found::File(ours), Found::Nothing) => {
                let base = self.version(old, ours).await?;
                let theirs = self.version(new, ours).await?;
                let merged = self.merger.merge(&new.path, Some(base), ours, theirs).await?;
                let Some(version) = &merged.version else { return Ok(false) };
                self.put(&new.path, &Found::Nothing, version)?;
                self.remove(&old.path, &at_old)?;
                self.note(&new.path, merged.conflict);
            }
            (Found::Nothing, Found::File(ours)) => {
                let theirs = self.version(new, &ours).await?;
                self.write(&new.path, Some(old), theirs).await?;
            }
            (Found::Nothing, Found::Nothing) => self.note(&old.path, Some(Conflict::DeletedByUser)),
            _ => return Ok(false),
        }
        Ok(true)
    }

    async fn delete(&mut self, old: &TreeEntry) -> Result<(), Error> {
        let at = &*old.path;
        let found = self.folder.look(at)?;
        let conflict = match &found {
            Found::File(ours) if is_same_text(ours, &self.version(old, ours).await?) => {
                return self.remove(at, &found);
            }
            Found::File(_) => Some(Conflict::DeletedByNode),
            // The file is still there through a link, unless that is the node's own.
            Found::Blocked if !path::folders(at).any(|above| self.change.listing.get(above).is_some()) => {
                self.folder.full(at).symlink_metadata().ok().map(|_| Conflict::InTheWay)
            }
            Found::Blocked | Found::Nothing | Found::Other => None,
        };
        self.note(at, conflict);
        Ok(())
    }

    async fn write(&mut self, at: &[u8], old: Option<&TreeEntry>, theirs: Version) -> Result<(), Error> {
        let found = self.folder.look(at)?;
        let conflict = match (&found, old) {
            (Found::Nothing, None) => return self.put(at, &found, &theirs),
            (Found::Nothing, Some(_)) => Some(Conflict::DeletedByUser),
            (Found::Other | Found::Blocked, _) => Some(Conflict::InTheWay),
            (Found::File(ours), _) => {
                let base = match old {
                    Some(old) => Some(self.version(old, ours).await?),
                    None => None,
                };
                let merged = self.merger.merge(at, base, ours, theirs).await?;
                if let Some(version) = merged.version.filter(|version| version != ours) {
                    self.put(at, &found, &version)?;
                }
                merged.conflict
            }
        };
        self.note(at, conflict);
        Ok(())
    }

    /// Most of the user's files are the source's, so git is asked only if `likely` has other content.
    async fn version(&self, file: &TreeEntry, likely: &Version) -> Result<Version, Error> {
        if ObjectId::of("blob", &likely.content) == file.id {
            return Ok(Version { mode: file.mode, content: likely.content.clone() });
        }
        let mut contents = ContentReader::start(&self.repo, [file])?;
        let content = contents.whole(file).await?;
        contents.finish().await?;
        Ok(Version { mode: file.mode, content })
    }

    fn put(&mut self, at: &[u8], old: &Found, new: &Version) -> Result<(), Error> {
        self.applied.changed.insert(at.to_vec());
        self.folder.write(at, old, new)
    }

    fn remove(&mut self, at: &[u8], old: &Found) -> Result<(), Error> {
        self.applied.changed.insert(at.to_vec());
        self.folder.remove(at, old)
    }

    fn note(&mut self, at: &[u8], conflict: Option<Conflict>) {
        self.applied.conflicts.extend(conflict.map(|conflict| (at.to_vec(), conflict)));
    }
}
