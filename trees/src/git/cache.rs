//! The worker's cache of packs, and of the file lists and contents read from them.
//!
//! Its files may be deleted or damaged at any time. What is lost is fetched again to the same paths, so that the snapshots
//! which attempts hold stay good.

use std::{
    fmt, fs, io,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use baton_backends::{BlobError, Blobs};
use baton_proto::{Blob, Source, Tree, TreeId};

use super::{
    Error, Listing, Pack, Repo, Snapshot,
    cache_folder::CacheFolder,
    cached_pack::Comparison,
    lru::LruCache,
    unpacked::{Unpacked, UnpackedReader},
};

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
    folder: CacheFolder,
    repairs: AtomicU64,
}

/// How often the cache had been repaired at some moment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Repairs(u64);

impl Trees {
    pub const DEFAULT_BYTES: u64 = 4 << 30;

    /// Keeps up to `most_bytes` of files that no attempt is using, in a folder of its own inside `cache`. That folder
    /// goes with the last clone; those that killed processes left are removed here.
    pub fn open(cache: &Path, blobs: Blobs, most_bytes: u64) -> Result<Self, Error> {
        let folder =
            CacheFolder::create(cache).map_err(Error::io(format_args!("use {} as a cache", cache.display())))?;
        let packs = LruCache::new(most_bytes - most_bytes / 4);
        let unpacked = LruCache::new(most_bytes / 4);
        let listings = LruCache::new(MOST_LISTING_BYTES);
        Ok(Self(Arc::new(TreesInner { blobs, packs, listings, unpacked, folder, repairs: AtomicU64::new(0) })))
    }

    /// An empty repository in the cache's folder, so that it is swept if this process is killed.
    pub fn empty_repo(&self) -> Result<Repo, Error> {
        self.restore_folder()?;
        Repo::new(self.0.folder.path(), [])
    }

    pub fn blobs(&self) -> &Blobs {
        &self.0.blobs
    }

    /// Fails unless the source's pack holds all of the source, and the two packs together all of `tree`.
    #[tracing::instrument(skip_all, fields(tree = %tree.id))]
    pub async fn load(&self, source: &Source, tree: &Tree) -> Result<Snapshot, Error> {
        let before = self.repairs();
        let mut packs = Vec::new();
        match self.load_into(&mut packs, source, tree).await {
            Err(error) if self.was_damaged(before, &packs, &error).await? => {
                self.load_into(&mut Vec::new(), source, tree).await
            }
            loaded => loaded,
        }
    }

    async fn load_into(&self, packs: &mut Vec<Arc<Pack>>, source: &Source, tree: &Tree) -> Result<Snapshot, Error> {
        self.restore_folder()?;
        let (source_pack, tree_pack) = tokio::try_join!(self.pack(source.pack), self.pack(tree.pack))?;
        packs.extend(source_pack);
        let source_listing = self.listing(source.tree, [source.pack, None], packs, None).await?;
        packs.extend(tree_pack);
        let listing = self.listing(tree.id, [source.pack, tree.pack], packs, Some(&source_listing)).await?;
        Ok(Snapshot { listing, source: source_listing, packs: packs.clone(), scratch: self.0.folder.path().to_owned() })
    }

    /// Fetches again those of `packs` whose files are gone or cut. Call it before using packs that were loaded long ago,
    /// and keep the result for [`Self::was_damaged`].
    pub async fn restore(&self, packs: &[Arc<Pack>]) -> Result<Repairs, Error> {
        self.repair(packs, Comparison::Sizes).await
    }

    /// Whether damage to the cache may have caused `error`, in work on `packs` that began at `before`. If so the damage is
    /// repaired, and the work can be repeated. It reads all of the packs.
    pub async fn was_damaged(&self, before: Repairs, packs: &[Arc<Pack>], error: &Error) -> Result<bool, Error> {
        match error {
            Error::Blobs(BlobError::Io { .. })
            | Error::NoGit(_)
            | Error::Git { .. }
            | Error::Io { .. }
            | Error::Corrupt(_) => Ok(self.repair(packs, Comparison::Contents).await? != before),
            Error::Blobs(_) | Error::Unsealable(_) => Ok(false),
        }
    }

    /// Whether the cache has lost any file since `before`, for a caller that cannot say which packs it used.
    pub async fn has_lost_files(&self, before: Repairs) -> bool {
        for pack in self.0.packs.values() {
            if pack.has_lost_files().await {
                self.0.packs.remove(&pack.blob);
                self.count_repair(pack.objects());
            }
        }
        self.restore_folder().is_err() || self.repairs() != before
    }

    async fn repair(&self, packs: &[Arc<Pack>], comparison: Comparison) -> Result<Repairs, Error> {
        self.restore_folder()?;
        for pack in packs {
            if pack.fill(comparison, self.fetch(pack.blob, pack.file("pack"))).await.map_err(lost_for_good)? {
                self.count_repair(pack.objects());
            }
        }
        Ok(self.repairs())
    }

    fn restore_folder(&self) -> Result<(), Error> {
        let folder = &self.0.folder;
        if folder.restore().map_err(Error::io(format_args!("make {} again", folder.path().display())))? {
            self.count_repair(folder.path());
        }
        Ok(())
    }

    fn count_repair(&self, path: &Path) {
        tracing::warn!(path = %path.display(), "a part of the cache was deleted or damaged, and is fetched again");
        self.0.repairs.fetch_add(1, Ordering::Relaxed);
    }

    pub fn repairs(&self) -> Repairs {
        Repairs(self.0.repairs.load(Ordering::Relaxed))
    }

    /// A reader of the files that `tree` shares with its source, or `None` if they would not fit in the cache or on its
    /// disk.
    pub async fn unpacked_source(&self, tree: &Snapshot) -> Result<Option<UnpackedReader>, Error> {
        let bytes = Unpacked::bytes(&tree.source);
        if bytes == 0 || bytes + PACK_OVERHEAD > self.0.unpacked.most {
            return Ok(None);
        }
        if self.0.unpacked.peek(&tree.source.id()).is_some_and(|unpacked| !unpacked.has_size(bytes)) {
            self.discard_unpacked_source(tree);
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
        self.restore_folder()?;
        let take = |to: PathBuf| async move { fs::rename(file, to).map_err(Error::io("move a pack")) };
        self.cached(blob, take).await
    }

    async fn pack(&self, blob: Option<Blob>) -> Result<Option<Arc<Pack>>, Error> {
        let Some(blob) = blob else { return Ok(None) };
        self.cached(blob, |to| self.fetch(blob, to)).await.map(Some)
    }

    /// `put` writes the pack to a path, if the cache does not have it or has lost it.
    async fn cached<F>(&self, blob: Blob, put: impl Fn(PathBuf) -> F) -> Result<Arc<Pack>, Error>
    where
        F: Future<Output = Result<(), Error>>,
    {
        let make = async {
            let pack = Pack::expect(self.0.folder.path(), blob)?;
            pack.fill(Comparison::Sizes, put(pack.file("pack"))).await?;
            Ok::<_, Error>(pack)
        };
        let pack = self.0.packs.get(blob, Box::pin(make), |pack| pack.bytes() + PACK_OVERHEAD).await?;
        if Box::pin(pack.fill(Comparison::Sizes, put(pack.file("pack")))).await? {
            self.count_repair(pack.objects());
        }
        Ok(pack)
    }

    async fn fetch(&self, blob: Blob, to: PathBuf) -> Result<(), Error> {
        Ok(Box::pin(self.0.blobs.get_file(blob, to)).await?)
    }

    async fn listing(
        &self,
        id: TreeId,
        blobs: [Option<Blob>; 2],
        packs: &[Arc<Pack>],
        source: Option<&Listing>,
    ) -> Result<Arc<Listing>, Error> {
        let list = Pack::list(self.0.folder.path(), packs, id, source);
        self.0.listings.get((id, blobs), Box::pin(list), |listing| listing.bytes() + LISTING_OVERHEAD).await
    }
}

impl fmt::Debug for Trees {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Trees({})", self.0.folder.path().display())
    }
}

/// A pack that was adopted is in no store. Its loss is this machine's fault, and says nothing of the run's artifacts.
fn lost_for_good(error: Error) -> Error {
    match error {
        Error::Blobs(missing @ BlobError::Missing(_)) => {
            Error::io("fetch a lost pack again")(io::Error::other(missing))
        }
        other => other,
    }
}
