//! The tree of a merge under way. A change costs only the folders above it.

use std::{collections::BTreeMap, fs};

use baton_proto::TreeId;

use super::delta::{PathChange, PathState};
use crate::git::{Error, FileMode, Listing, ObjectId, Repo, object};

#[derive(Default)]
pub(super) struct MutableTree {
    /// A folder's name ends in a slash, which is also the order of git's trees. No folder is empty.
    entries: BTreeMap<Vec<u8>, TreeChild>,
    /// The tree's id, absent from a change until it is next needed.
    id: Option<ObjectId>,
    stored: bool,
}

enum TreeChild {
    File(FileMode, ObjectId),
    Folder(MutableTree),
}

/// The first folder of a path with its slash, and the rest.
fn descend(path: &[u8]) -> Option<(&[u8], &[u8])> {
    path.iter().position(|&byte| byte == b'/').map(|slash| path.split_at(slash + 1))
}

impl MutableTree {
    /// The tree of a listing whose tree objects the repository holds.
    pub fn of(listing: &Listing) -> Self {
        let mut merged_tree = Self::default();
        for file in listing.files() {
            merged_tree.set(&file.path, Some((file.mode, file.id)));
        }
        merged_tree.assume_stored();
        merged_tree
    }

    fn assume_stored(&mut self) {
        self.stored = !self.entries.is_empty();
        self.folders().for_each(Self::assume_stored);
    }

    fn folders(&mut self) -> impl Iterator<Item = &mut Self> {
        self.entries
            .values_mut()
            .filter_map(|child| if let TreeChild::Folder(folder) = child { Some(folder) } else { None })
    }

    fn child(&mut self, path: &[u8]) -> Option<&mut TreeChild> {
        match descend(path).filter(|(_, rest)| !rest.is_empty()) {
            None => self.entries.get_mut(path),
            Some((name, rest)) => match self.entries.get_mut(name)? {
                TreeChild::Folder(folder) => folder.child(rest),
                TreeChild::File(..) => None,
            },
        }
    }

    /// Whether what the change starts from is still here, so that git would have nothing to merge, and no rename of a
    /// file or a folder to follow.
    pub fn applies_cleanly(&mut self, change: &PathChange) -> bool {
        let file = match self.child(&change.path) {
            Some(TreeChild::File(mode, id)) => PathState::File(*mode, *id),
            _ => PathState::Nothing,
        };
        let folder = match self.child(&[&change.path, &b"/"[..]].concat()) {
            Some(TreeChild::Folder(folder)) => Some(folder),
            _ => None,
        };
        match (change.before, change.after) {
            (PathState::Folder(_), PathState::Folder(_)) => folder.is_some(),
            (PathState::Folder(before), _) => folder.is_some_and(|folder| folder.object() == before),
            (_, PathState::Folder(_)) => file == PathState::Nothing,
            (before, _) => file == before && folder.is_none(),
        }
    }

    /// The files that differ in `tree`, which git has just written, found with no process. Gives nothing if the two
    /// trees have other paths, or a folder that differs is in a pack.
    pub fn edits_to(&mut self, repo: &Repo, tree: TreeId) -> Option<Vec<PathChange>> {
        let mut edits = Vec::new();
        self.find_edits(repo, ObjectId(tree.0), b"", &mut edits).map(|()| edits)
    }

    fn find_edits(&mut self, repo: &Repo, other: ObjectId, folder: &[u8], edits: &mut Vec<PathChange>) -> Option<()> {
        if self.object() == other {
            return Some(());
        }
        let body = object::loose_tree(&fs::read(repo.file("objects").join(other.loose_path())).ok()?)?;
        let mut rest = &body[..];
        for (name, child) in &mut self.entries {
            let (mode, after_mode) = rest.split_at(rest.iter().position(|&byte| byte == b' ')?);
            let after_name =
                after_mode[1..].strip_prefix(name.strip_suffix(b"/").unwrap_or(name))?.strip_prefix(b"\0")?;
            let id;
            (id, rest) = after_name.split_first_chunk()?;
            let path = || [folder, name].concat();
            match child {
                TreeChild::Folder(below) if mode == b"40000" => {
                    below.find_edits(repo, ObjectId(*id), &path(), edits)?
                }
                TreeChild::Folder(_) => return None,
                TreeChild::File(own_mode, own_id) => {
                    let before = PathState::File(*own_mode, *own_id);
                    let after = PathState::File(FileMode::parse(mode)?, ObjectId(*id));
                    edits.extend((before != after).then(|| PathChange { path: path(), before, after }));
                }
            }
        }
        rest.is_empty().then_some(())
    }

    pub fn apply(&mut self, changes: &[PathChange]) {
        for change in changes.iter().filter(|change| change.is_file()) {
            self.set(&change.path, if let PathState::File(mode, id) = change.after { Some((mode, id)) } else { None });
        }
    }

    pub fn set(&mut self, path: &[u8], file: Option<(FileMode, ObjectId)>) {
        self.id = None;
        self.stored = false;
        let Some((name, rest)) = descend(path) else {
            match file {
                Some((mode, id)) => self.entries.insert(path.to_vec(), TreeChild::File(mode, id)),
                None => self.entries.remove(path),
            };
            return;
        };
        if let TreeChild::Folder(folder) =
            self.entries.entry(name.to_vec()).or_insert(TreeChild::Folder(Self::default()))
        {
            folder.set(rest, file);
            if folder.entries.is_empty() {
                self.entries.remove(name);
            }
        }
    }

    pub fn id(&mut self) -> TreeId {
        self.object().into()
    }

    fn object(&mut self) -> ObjectId {
        let id = self.id.unwrap_or_else(|| ObjectId::of("tree", &self.body()));
        *self.id.insert(id)
    }

    fn body(&mut self) -> Vec<u8> {
        let mut body = Vec::new();
        for (name, child) in &mut self.entries {
            let (mode, name, id) = match child {
                TreeChild::File(mode, id) => (mode.octal(), &name[..], *id),
                TreeChild::Folder(folder) => (&b"40000"[..], &name[..name.len() - 1], folder.object()),
            };
            for part in [mode, b" ", name, b"\0", &id.0] {
                body.extend_from_slice(part);
            }
        }
        body
    }

    /// Writes the folders that have changed since the last call.
    pub fn store(&mut self, repo: &Repo) -> Result<TreeId, Error> {
        if !self.stored {
            self.folders().try_for_each(|folder| folder.store(repo).map(drop))?;
            let body = self.body();
            self.id = Some(repo.store("tree", &body)?);
            self.stored = true;
        }
        Ok(self.id())
    }
}
