//! A run's trees with only the paths that its patches touch, made from the commit that the run started on.
//!
//! Patches, `writes` and merges concern only those paths, and the folders above them give the id of the whole tree.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fs,
    sync::Arc,
};

use baton_proto::{Source, TreeId, merge::Lineage};

use super::{
    Error, Objects,
    objects::{FolderEntry, folder_entries},
};
use crate::{
    checkout::ATTRIBUTES,
    git::{self, FileMode, Listing, ObjectId, Repo, TreeEntry, index, merge::Merger, path},
};

pub struct Excerpt<'a> {
    objects: &'a Objects,
    /// The source's folder and a slash, or nothing for the root.
    prefix: Vec<u8>,
    /// From the commit's root.
    paths: BTreeSet<Vec<u8>>,
    /// The tree objects at and above those, each by its path and a slash.
    folders: BTreeMap<Vec<u8>, Vec<u8>>,
    has_attributes: bool,
    /// The commit's files at the paths, and the attributes above them, by paths from the source's folder. In each folder,
    /// an empty file stands in for all other entries, so that git sees no folder as gone or renamed that is not.
    pub source: Arc<Listing>,
}

/// A path from the commit's root, and the file that is now there.
type Edit<'a> = (Vec<u8>, Option<&'a TreeEntry>);

impl<'a> Excerpt<'a> {
    /// `paths` start at `folder`, which is empty for the root of `tree`.
    pub async fn open(
        objects: &'a Objects,
        tree: TreeId,
        folder: &[u8],
        paths: impl Iterator<Item = Vec<u8>>,
    ) -> Result<Self, Error> {
        let prefix = if folder.is_empty() { Vec::new() } else { [folder, b"/"].concat() };
        let paths: BTreeSet<_> = paths.map(|at| [&prefix[..], &at].concat()).collect();
        let entered = paths.iter().chain([&prefix]).flat_map(|at| path::folders(at).chain([at.as_slice()]));
        let entered: HashSet<&[u8]> = entered.collect();
        let mut folders = BTreeMap::new();
        let mut files = Vec::new();
        let mut has_attributes = paths.iter().any(|at| path::names(at).next_back() == Some(ATTRIBUTES));
        let mut open = vec![(Vec::new(), ObjectId(tree.0))];
        while let Some((above, id)) = open.pop() {
            let body = objects.body(id, "tree").await?;
            let mut has_stand_in = false;
            for entry in folder_entries(&body) {
                let at = [&above[..], entry.name].concat();
                let mode = FileMode::parse(entry.mode);
                has_attributes |= entry.name == ATTRIBUTES;
                let (mode, id) = match mode.filter(|_| paths.contains(&at) || entry.name == ATTRIBUTES) {
                    Some(mode) => (mode, entry.id),
                    None if entry.is_folder() && entered.contains(at.as_slice()) => {
                        open.push(([&at[..], b"/"].concat(), entry.id));
                        continue;
                    }
                    None if std::mem::replace(&mut has_stand_in, true) => continue,
                    None => (FileMode::File, objects.repo.store("blob", b"")?),
                };
                if let Some(inside) = at.strip_prefix(prefix.as_slice()) {
                    files.push(TreeEntry { path: inside.into(), mode, id, size: objects.read(id, 0).await?.size });
                }
            }
            folders.insert(above, body);
        }
        Ok(Self { objects, prefix, paths, folders, has_attributes, source: Arc::new(Listing::new(files)?) })
    }

    /// Whether a `.gitattributes` could make git store one of the paths otherwise than it was checked.
    pub fn has_attributes(&self) -> bool {
        self.has_attributes
    }

    /// Whether one of the paths is at or below this one, which starts at the commit's root.
    pub fn reaches(&self, at: &[u8]) -> bool {
        let folder = [at, b"/"].concat();
        self.paths.contains(at) || self.paths.range(folder.clone()..).next().is_some_and(|it| it.starts_with(&folder))
    }

    /// What the patch makes of `from`. Git's refusal of the patch is [`git::Error::Unsealable`].
    pub async fn apply(&self, from: &Listing, patch: &[u8]) -> Result<Listing, Error> {
        let folder = tempfile::tempdir_in(&self.objects.scratch).map_err(git::Error::io("make a scratch folder"))?;
        let file = folder.path().join("index");
        let written = fs::write(&file, index::encode(from.files(), &vec![[0; 8]; from.files().len()]));
        written.map_err(git::Error::io("write an index"))?;
        let git = self.objects.repo.git("apply").env("GIT_INDEX_FILE", &file).args(["--cached", "--whitespace=nowarn"]);
        let refusal = |message| git::Error::Unsealable(format!("git cannot apply it: {message}"));
        git.input(patch.to_vec()).output().await.map_err(|error| error.if_refused(refusal))?;
        let applied = fs::read(&file).map_err(git::Error::io("read an index"))?;
        let mut files = Vec::new();
        for (at, mode, id) in index::decode_with_modes(&applied).ok_or_else(|| git::Error::unreadable("apply"))? {
            let mode = FileMode::parse(format!("{mode:o}").as_bytes());
            let mode = mode.ok_or_else(|| refusal(format!("{} is no file or link", path::show(&at))))?;
            let size = match from.get(&at).filter(|old| old.id == id) {
                Some(old) => old.size,
                None => self.objects.read(id, 0).await?.size,
            };
            files.push(TreeEntry { path: at.into(), mode, id, size });
        }
        Ok(Listing::new(files)?)
    }

    /// The id of the whole tree that `listing` is an excerpt of.
    pub fn whole_id(&self, listing: &Listing) -> TreeId {
        self.graft(&self.prefix, &self.edits(listing)).map_or(TreeId::EMPTY, TreeId::from)
    }

    /// The id of the commit's tree, with that whole tree as the source's folder.
    pub fn root_id(&self, listing: &Listing) -> TreeId {
        self.graft(b"", &self.edits(listing)).map_or(TreeId::EMPTY, TreeId::from)
    }

    fn edits<'l>(&self, listing: &'l Listing) -> Vec<Edit<'l>> {
        let edit = |at: Vec<u8>| ([&self.prefix[..], &at].concat(), listing.get(&at));
        self.source.differences(listing).into_iter().map(edit).collect()
    }

    /// `edits` are in order, and all below `folder`. A folder that they leave empty has no id.
    fn graft(&self, folder: &[u8], mut edits: &[Edit<'_>]) -> Option<ObjectId> {
        let mut entries = Vec::new();
        // Each name, with whether it is a folder's.
        let mut replaced = BTreeSet::new();
        while let Some((at, file)) = edits.first() {
            let name = path::names(&at[folder.len()..]).next().unwrap_or_default();
            let inner = at.get(..folder.len() + name.len() + 1);
            let count = inner.map_or(1, |inner| edits.partition_point(|(other, _)| other.starts_with(inner)));
            let made = match inner {
                Some(inner) => self.graft(inner, &edits[..count]).map(|id| (FolderEntry::FOLDER, id)),
                None => file.map(|file| (file.mode.octal(), file.id)),
            };
            entries.extend(made.map(|(mode, id)| FolderEntry { mode, name, id }));
            replaced.insert((name, inner.is_some()));
            edits = &edits[count..];
        }
        let before = folder_entries(self.folders.get(folder).map_or(&[], Vec::as_slice));
        entries.extend(before.filter(|entry| !replaced.contains(&(entry.name, entry.is_folder()))));
        entries.sort_by_cached_key(|entry| [entry.name, if entry.is_folder() { b"/" } else { b"" }].concat());
        let mut body = Vec::new();
        for part in entries.iter().flat_map(|entry| [entry.mode, b" ", entry.name, b"\0", &entry.id.0]) {
            body.extend_from_slice(part);
        }
        (!entries.is_empty()).then(|| ObjectId::of("tree", &body))
    }

    /// `lineage` names the ids of `trees`, which are excerpts, in the place of the whole trees.
    pub async fn merger<'l>(
        &self,
        sealed: &Source,
        lineage: &'l Lineage,
        trees: &[Arc<Listing>],
    ) -> Result<Merger<'l>, git::Error> {
        let repo = Repo::new(&self.objects.scratch, [self.objects.repo.file("objects").as_path()])?;
        for listing in trees.iter().chain([&self.source]) {
            repo.store_trees(listing, &Listing::empty())?;
        }
        Merger::within(repo, self.source.clone(), &self.objects.scratch, sealed, lineage).await
    }
}
