//! A tree whose packs are on this machine and were found to hold it.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use baton_proto::{Blob, TreeId};
use tempfile::TempDir;
use tokio::sync::Mutex;

use super::{
    Error, Git, Listing, Repo,
    cached_pack::PackFiles,
    listing::MANY_FILES,
    ls_tree::{ls_tree, ls_tree_from},
    repo::scratch,
};

/// A folder of objects that holds one pack and its index, and is removed when it is dropped.
#[derive(Debug)]
pub struct Pack {
    folder: TempDir,
    pub(super) blob: Blob,
    /// Empty unless the pack is in the cache.
    pub(super) files: Mutex<PackFiles>,
}

impl Pack {
    /// Makes room for the pack. The caller puts it at [`Self::file`], then calls [`Self::index`].
    pub(crate) fn expect(parent: &Path, blob: Blob) -> Result<Self, Error> {
        let folder = scratch(parent, "baton-pack-")
            .and_then(|folder| fs::create_dir(folder.path().join("pack")).map(|()| folder));
        let folder = folder.map_err(Error::io(format_args!("make a folder in {}", parent.display())))?;
        Ok(Self { folder, blob, files: Mutex::default() })
    }

    /// The path of the pack for the extension `pack`, or of its index for `idx`.
    pub fn file(&self, extension: &str) -> PathBuf {
        self.folder.path().join(format!("pack/pack-{}.{extension}", self.blob.digest.hex()))
    }

    /// The bytes that the pack and its index take on disk.
    pub(super) fn bytes(&self) -> u64 {
        let index = ["idx", "rev"].into_iter().filter_map(|extension| fs::metadata(self.file(extension)).ok());
        self.blob.size + index.map(|file| file.len()).sum::<u64>()
    }

    pub(super) fn objects(&self) -> &Path {
        self.folder.path()
    }

    /// Indexes the pack. Git names each object by hashing it, so whatever is later found under an id is that object.
    pub(crate) async fn index(&self) -> Result<(), Error> {
        let indexed = Git::new(self.folder.path(), "index-pack").arg(self.file("pack")).output().await;
        let corrupt = |message| Error::Corrupt(format!("{} is not a git pack: {message}", self.blob.digest));
        indexed.map(drop).map_err(|error| error.if_refused(corrupt))
    }

    /// Lists `tree`, and fails unless `packs` hold all of it and it is a tree that Baton could have sealed. They
    /// are known to hold all of `source`.
    pub(crate) async fn list(
        parent: &Path,
        packs: &[Arc<Self>],
        tree: TreeId,
        source: Option<&Listing>,
    ) -> Result<Listing, Error> {
        if tree == TreeId::EMPTY {
            return Ok(Listing::empty());
        }
        let corrupt = |why: String| Error::Corrupt(format!("the stored packs do not hold tree {tree}: {why}"));
        let listed = async {
            let repo = Self::repo(parent, packs)?;
            Listing::new(match source.filter(|source| source.files().len() >= MANY_FILES) {
                Some(source) => ls_tree_from(&repo, source, tree).await?,
                None => ls_tree(&repo, tree).await?.0,
            })
        };
        match listed.await {
            // Anything that the list leaves out, such as a submodule or an empty folder, changes the id.
            Ok(listing) if listing.id() == tree => Ok(listing),
            Ok(_) => Err(corrupt("it is not made of files, links and their folders alone".into())),
            Err(Error::Corrupt(why) | Error::Unsealable(why)) => Err(corrupt(why)),
            Err(error) => Err(error.if_refused(corrupt)),
        }
    }

    fn repo(parent: &Path, packs: &[Arc<Self>]) -> Result<Repo, Error> {
        Repo::new(parent, packs.iter().map(|pack| pack.folder.path()))
    }
}

/// A tree of a run, ready to be read. Its packs stay on disk for as long as it lives.
#[derive(Debug, Clone)]
pub struct Snapshot {
    pub listing: Arc<Listing>,
    pub source: Arc<Listing>,
    pub packs: Vec<Arc<Pack>>,
    /// Where scratch repositories go.
    pub scratch: PathBuf,
}

impl Snapshot {
    pub fn id(&self) -> TreeId {
        self.listing.id()
    }

    /// A scratch repository that can read this tree and the source.
    pub fn repo(&self) -> Result<Repo, Error> {
        Pack::repo(&self.scratch, &self.packs)
    }

    /// A scratch repository in `parent` that can read all of `trees`.
    pub fn joint_repo<'a>(parent: &Path, trees: impl IntoIterator<Item = &'a Self>) -> Result<Repo, Error> {
        Repo::new(parent, trees.into_iter().flat_map(|tree| &tree.packs).map(|pack| pack.folder.path()))
    }
}
