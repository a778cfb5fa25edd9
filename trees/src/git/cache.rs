//! The worker's cache of packs, and of the file lists and contents read from them.

use std::{
    fs::{self, File},
    io,
    path::Path,
    sync::Arc,
};

use baton_backends::Blobs;
use baton_proto::{Blob, Source, Tree, TreeId};
use tempfile::TempDir;

use super::{
    Error, Listing, Pack, Snapshot,
    lru::LruCache,
    repo::scratch,
    unpacked::{Unpacked, UnpackedReader},
};

const PREFIX: &str = "trees-";
const MOST_LISTING_BYTES: u64 = 64 << 20;
/// What an entry weighs beyond its content, so that many small ones count too.
const PACK_OVERHEAD: u64 = 256 << 10;
const LISTING_OVERHEAD: u64 = 16 << 10;
/// A tree is the source's pack and listing, and at most one more of each.
const ENTRIES_OF_A_TREE: usize = 2;

/// Loads the trees of runs from the blob store. Clones share one cache.
#[derive(Clone)]
pub struct Trees(Arc<TreesInner>);

struct TreesInner {
    blobs: Blobs,
    packs: LruCache<Blob, Pack>,
    /// Listings are keyed by the packs too, since a tree that another run's packs hold may be missing from this run's.
    listings: LruCache<(TreeId, [Option<Blob>; 2]), Listing>,
    /// Unpacked sources are keyed by their tree's id, which fixes every byte.
    unpacked: LruCache<TreeId, Unpacked>,
    folder: TempDir,
    _lock: File,
}

impl Trees {
    pub const DEFAULT_BYTES: u64 = 4 << 30;

    /// Keeps up to `most_bytes` of files that no attempt is using, in a folder of its own inside `cache`. That folder
    /// goes with the last clone; those that killed processes left are removed here.
    pub fn open(cache: &Path, blobs: Blobs, most_bytes: u64) -> Result<Self, Error> {
        let (folder, lock) =
            create_locked_folder(cache).map_err(Error::io(format_args!("use {} as a cache", cache.display())))?;
        let packs = LruCache::new(most_bytes - most_bytes / 4);
        let unpacked = LruCache::new(most_bytes / 4);
        let listings = LruCache::new(MOST_LISTING_BYTES);
        Ok(Self(Arc::new(TreesInner { blobs, packs, listings, unpacked, folder, _lock: lock })))
    }

    pub fn blobs(&self) -> &Blobs {
        &self.0.blobs
    }

    /// Fails unless the source's pack holds all of the source, and the two packs together all of `tree`.
    #[tracing::instrument(skip_all, fields(tree = %tree.id))]
    pub async fn load(&self, source: &Source, tree: &Tree) -> Result<Snapshot, Error> {
        let (source_pack, tree_pack) = tokio::try_join!(self.pack(source.pack), self.pack(tree.pack))?;
        let mut packs = Vec::from_iter(source_pack);
        let source_listing = self.listing(source.tree, [source.pack, None], &packs).await?;
        packs.extend(tree_pack);
        let listing = self.listing(tree.id, [source.pack, tree.pack], &packs).await?;
        Ok(Snapshot { listing, source: source_listing, packs, scratch: self.0.folder.path().to_owned() })
    }

    /// A reader of the files that `tree` shares with its source, or `None` if they would not fit in the cache or on its
    /// disk.
    pub async fn unpacked_source(&self, tree: &Snapshot) -> Result<Option<UnpackedReader>, Error> {
        let bytes = Unpacked::bytes(&tree.source);
        if bytes == 0 || bytes + PACK_OVERHEAD > self.0.unpacked.most {
            return Ok(None);
        }
        let make = Box::pin(Unpacked::make(tree));
        let unpacked = match self.0.unpacked.get(tree.source.id(), make, |_| bytes + PACK_OVERHEAD).await {
            Err(error @ Error::Io { .. }) => {
                tracing::warn!(%error, "reading the source from its pack instead; lower worker.cache_mib if the disk is full");
                return Ok(None);
            }
            unpacked => unpacked?,
        };
        UnpackedReader::open(unpacked, tree).await.map(Some).inspect_err(|_| self.discard_unpacked_source(tree))
    }

    /// Has the next attempt unpack the source again.
    pub fn discard_unpacked_source(&self, tree: &Snapshot) {
        self.0.unpacked.remove(&tree.source.id());
    }

    /// Drops what is idle and past the bounds. It spares the last tree, so that one which is larger than the whole cache
    /// is not fetched again for each node.
    pub fn trim(&self) {
        drop((self.0.packs.evict(ENTRIES_OF_A_TREE), self.0.listings.evict(ENTRIES_OF_A_TREE)));
        drop(self.0.unpacked.evict(0));
    }

    /// Takes in a pack that was made here and is not stored. Trees can be loaded from it while it is held.
    pub async fn adopt(&self, blob: Blob, file: &Path) -> Result<Arc<Pack>, Error> {
        let take = async {
            let pack = Pack::expect(self.0.folder.path(), blob)?;
            fs::rename(file, pack.file("pack")).map_err(Error::io("move a pack"))?;
            pack.index().await.map(|()| pack)
        };
        self.0.packs.get(blob, Box::pin(take), |pack| pack.bytes() + PACK_OVERHEAD).await
    }

    async fn pack(&self, blob: Option<Blob>) -> Result<Option<Arc<Pack>>, Error> {
        let Some(blob) = blob else { return Ok(None) };
        let fetch = async {
            let pack = Pack::expect(self.0.folder.path(), blob)?;
            self.0.blobs.get_file(blob, pack.file("pack")).await?;
            pack.index().await.map(|()| pack)
        };
        self.0.packs.get(blob, Box::pin(fetch), |pack| pack.bytes() + PACK_OVERHEAD).await.map(Some)
    }

    async fn listing(&self, id: TreeId, blobs: [Option<Blob>; 2], packs: &[Arc<Pack>]) -> Result<Arc<Listing>, Error> {
        let list = Pack::list(self.0.folder.path(), packs, id);
        self.0.listings.get((id, blobs), Box::pin(list), |listing| listing.bytes() + LISTING_OVERHEAD).await
    }
}

/// Makes this process's folder and locks it. The system drops a lock when its holder dies, which marks a leftover.
fn create_locked_folder(cache: &Path) -> io::Result<(TempDir, File)> {
    fs::create_dir_all(cache)?;
    // The whole cache is locked for a moment, so that no other process sees the new folder before it is locked.
    let whole = File::open(cache)?;
    whole.lock()?;
    let folder = scratch(cache, PREFIX)?;
    let lock = File::open(folder.path())?;
    lock.lock()?;
    let ours = fs::read_dir(cache)?.flatten().filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX));
    let unlocked = |folder_path: &_| File::open(folder_path).is_ok_and(|other| other.try_lock().is_ok());
    let leftovers: Vec<_> = ours.map(|entry| entry.path()).filter(unlocked).collect();
    whole.unlock()?;
    for leftover in leftovers {
        if let Err(error) = fs::remove_dir_all(&leftover) {
            tracing::warn!(%error, folder = %leftover.display(), "cannot remove a stale cache");
        }
    }
    Ok((folder, lock))
}
