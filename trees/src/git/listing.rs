//! A tree as the sorted list of its files, and the tree objects that such a list stands for.

use std::collections::HashSet;

use baton_proto::TreeId;

use super::{Error, FileMode, ObjectId, path};

pub const MOST_FILES: usize = 500_000;
/// From this size on, a tree is read and patched by how it differs from another, which takes more steps but less time.
pub(super) const MANY_FILES: usize = 1_000;
const LONGEST_LINK: u64 = 4095;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TreeEntry {
    pub path: Box<[u8]>,
    pub mode: FileMode,
    pub id: ObjectId,
    pub size: u64,
}

/// Files whose paths are safe to write: each stays inside the tree, comes once, and lies below no other.
#[derive(Debug)]
pub struct Listing {
    id: TreeId,
    files: Vec<TreeEntry>,
    objects: HashSet<ObjectId>,
}

impl Listing {
    pub fn new(mut files: Vec<TreeEntry>) -> Result<Self, Error> {
        if files.len() > MOST_FILES {
            return Err(too_many());
        }
        files.sort_by(|a, b| a.path.cmp(&b.path));
        let refuse =
            |at: &[u8], why: &str| Err(Error::Unsealable(format!("{} cannot be sealed: {why}", path::show(at))));
        for (at, file) in files.iter().enumerate() {
            if let Some(why) = path::refusal(&file.path, file.mode) {
                return refuse(&file.path, why);
            }
            if file.mode == FileMode::Link && !(1..=LONGEST_LINK).contains(&file.size) {
                return refuse(&file.path, "it is a link whose target is empty or too long for any system");
            }
            let later = &files[at + 1..];
            if later.first().is_some_and(|next| next.path.starts_with(&file.path))
                && (later[0].path == file.path || !below(later, &file.path).is_empty())
            {
                return refuse(&file.path, "two things have that path");
            }
        }
        let mut objects: HashSet<_> = files.iter().map(|file| file.id).collect();
        let root = trees(&files, &mut |id, _| {
            objects.insert(id);
            Ok(())
        })?;
        Ok(Self { id: root.into(), files, objects })
    }

    pub(crate) fn empty() -> Self {
        Self { id: TreeId::EMPTY, files: Vec::new(), objects: HashSet::new() }
    }

    pub fn id(&self) -> TreeId {
        self.id
    }

    /// The files, in the byte order of their paths.
    pub fn files(&self) -> &[TreeEntry] {
        &self.files
    }

    /// Roughly the bytes that the listing takes in memory.
    pub(super) fn bytes(&self) -> u64 {
        let paths: usize = self.files.iter().map(|file| file.path.len().next_multiple_of(16) + 16).sum();
        (paths + self.files.capacity() * size_of::<TreeEntry>() + self.objects.capacity() * size_of::<ObjectId>())
            as u64
    }

    pub fn get(&self, path: &[u8]) -> Option<&TreeEntry> {
        self.files.binary_search_by(|file| (*file.path).cmp(path)).ok().map(|at| &self.files[at])
    }

    /// Whether there is a file, a link or a folder at `path`.
    pub fn has(&self, path: &[u8]) -> bool {
        self.get(path).is_some() || !below(&self.files, path).is_empty()
    }

    /// The files below `folder`.
    pub fn below(&self, folder: &[u8]) -> &[TreeEntry] {
        below(&self.files, folder)
    }

    /// The paths that `other` adds, changes or deletes, in order.
    pub fn differences(&self, other: &Self) -> Vec<Vec<u8>> {
        let mut ours = self.files.iter().peekable();
        let mut paths = Vec::new();
        for theirs in &other.files {
            while let Some(deleted) = ours.next_if(|file| file.path < theirs.path) {
                paths.push(deleted.path.to_vec());
            }
            if ours.next_if(|file| file.path == theirs.path) != Some(theirs) {
                paths.push(theirs.path.to_vec());
            }
        }
        paths.extend(ours.map(|deleted| deleted.path.to_vec()));
        paths
    }

    /// This tree with only those changes of `other` whose paths are `chosen`.
    pub fn with_changes(&self, other: &Self, chosen: impl Fn(&[u8]) -> bool) -> Result<Self, Error> {
        let kept = self.files.iter().filter(|file| !chosen(&file.path));
        Self::new(kept.chain(other.files.iter().filter(|file| chosen(&file.path))).cloned().collect())
    }

    /// Only the files at `paths`.
    pub(super) fn only(&self, paths: &[Vec<u8>]) -> Result<Self, Error> {
        Self::new(paths.iter().filter_map(|path| self.get(path)).cloned().collect())
    }

    pub(crate) fn holds(&self, id: ObjectId) -> bool {
        self.objects.contains(&id)
    }

    /// Gives each tree object with its body, innermost first.
    pub(super) fn trees(&self, mut each: impl FnMut(ObjectId, &[u8]) -> Result<(), Error>) -> Result<(), Error> {
        trees(&self.files, &mut each).map(drop)
    }
}

pub(crate) fn too_many() -> Error {
    Error::Unsealable(format!("the tree has more than {MOST_FILES} files: ignore or remove those that are generated"))
}

fn below<'a>(files: &'a [TreeEntry], folder: &[u8]) -> &'a [TreeEntry] {
    let prefix = [folder, b"/"].concat();
    let from = &files[files.partition_point(|file| *file.path < *prefix)..];
    &from[..from.partition_point(|file| file.path.starts_with(&prefix))]
}

/// Whole paths in byte order are already in the order of git's trees, so one pass with a stack of open folders does.
fn trees(files: &[TreeEntry], each: &mut impl FnMut(ObjectId, &[u8]) -> Result<(), Error>) -> Result<ObjectId, Error> {
    fn add(body: &mut Vec<u8>, mode: &[u8], name: &[u8], id: ObjectId) {
        for part in [mode, b" ", name, b"\0", &id.0] {
            body.extend_from_slice(part);
        }
    }
    // The innermost open folder, as a prefix that is empty or ends in a slash, and those around it.
    let mut prefix: &[u8] = b"";
    let mut body = Vec::new();
    let mut outer: Vec<(&[u8], Vec<u8>)> = Vec::new();
    for file in files.iter().map(Some).chain([None]) {
        while !file.is_some_and(|file| file.path.starts_with(prefix)) {
            let Some((outer_prefix, mut outer_body)) = outer.pop() else { break };
            let id = ObjectId::of("tree", &body);
            each(id, &body)?;
            add(&mut outer_body, b"40000", &prefix[outer_prefix.len()..prefix.len() - 1], id);
            (prefix, body) = (outer_prefix, outer_body);
        }
        let Some(file) = file else { break };
        while let Some(slash) = file.path[prefix.len()..].iter().position(|&byte| byte == b'/') {
            outer.push((prefix, std::mem::take(&mut body)));
            prefix = &file.path[..prefix.len() + slash + 1];
        }
        add(&mut body, file.mode.octal(), &file.path[prefix.len()..], file.id);
    }
    let root = ObjectId::of("tree", &body);
    if !files.is_empty() {
        each(root, &body)?;
    }
    Ok(root)
}
