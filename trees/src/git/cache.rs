//! The worker's cache of packs, and of the file lists and contents read from them.

use std::{
    collections::HashMap,
    fs::{self, File},
    hash::Hash,
    io,
    path::Path,
    sync::{Arc, Mutex, PoisonError},
};

use baton_backends::Blobs;
use baton_proto::{Blob, Source, Tree, TreeId};
use tempfile::TempDir;
use tokio::sync::OnceCell;

use super::{
    Error, Listing, Pack, Snapshot,
    repo::scratch,
    unpacked::{Shelf, Unpacked},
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
pub struct Trees(Arc<Shared>);

struct Shared {
    blobs: Blobs,
    packs: Recent<Blob, Pack>,
    /// Keyed by the packs too: that some other run's packs held a tree says nothing about this one's.
    listings: Recent<(TreeId, [Option<Blob>; 2]), Listing>,
    /// By the id of the source, which fixes every byte.
    unpacked: Recent<TreeId, Unpacked>,
    folder: TempDir,
    _lock: File,
}

impl Trees {
    pub const DEFAULT_BYTES: u64 = 4 << 30;

    /// Keeps up to `most_bytes` of files that no attempt is using, in a folder of its own inside `cache`. That folder
    /// goes with the last clone; those that killed processes left are removed here.
    pub fn open(cache: &Path, blobs: Blobs, most_bytes: u64) -> Result<Self, Error> {
        let (folder, lock) = claim(cache).map_err(Error::io(format_args!("use {} as a cache", cache.display())))?;
        let (packs, unpacked) = (Recent::new(most_bytes - most_bytes / 4), Recent::new(most_bytes / 4));
        let listings = Recent::new(MOST_LISTING_BYTES);
        Ok(Self(Arc::new(Shared { blobs, packs, listings, unpacked, folder, _lock: lock })))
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

    /// The files that `tree` shares with its source. None if they would not fit in the cache, or on its disk.
    pub async fn shelf(&self, tree: &Snapshot) -> Result<Option<Shelf>, Error> {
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
        Shelf::open(unpacked, tree).await.map(Some).inspect_err(|_| self.distrust_shelf(tree))
    }

    /// Has the next attempt unpack the source again.
    pub fn distrust_shelf(&self, tree: &Snapshot) {
        self.0.unpacked.slots.lock().unwrap_or_else(PoisonError::into_inner).1.remove(&tree.source.id());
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
fn claim(cache: &Path) -> io::Result<(TempDir, File)> {
    fs::create_dir_all(cache)?;
    // Held for a moment, so that no other process meets the new folder before it is locked.
    let whole = File::open(cache)?;
    whole.lock()?;
    let folder = scratch(cache, PREFIX)?;
    let lock = File::open(folder.path())?;
    lock.lock()?;
    let ours = fs::read_dir(cache)?.flatten().filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX));
    let unlocked = |place: &_| File::open(place).is_ok_and(|other| other.try_lock().is_ok());
    let leftovers: Vec<_> = ours.map(|entry| entry.path()).filter(unlocked).collect();
    whole.unlock()?;
    for leftover in leftovers {
        if let Err(error) = fs::remove_dir_all(&leftover) {
            tracing::warn!(%error, folder = %leftover.display(), "cannot remove a stale cache");
        }
    }
    Ok((folder, lock))
}

/// Values made once however many ask at a time, and dropped, least recently used first, past a total weight.
struct Recent<K, V> {
    slots: Mutex<(u64, HashMap<K, Slot<V>>)>,
    most: u64,
}

struct Slot<V> {
    cell: Arc<OnceCell<(Arc<V>, u64)>>,
    used: u64,
}

impl<V> Slot<V> {
    /// The weight, unless somebody is making or using the value.
    fn idle_weight(&self) -> Option<u64> {
        let weight =
            self.cell.get().map_or(Some(0), |(value, weight)| (Arc::strong_count(value) == 1).then_some(*weight));
        weight.filter(|_| Arc::strong_count(&self.cell) == 1)
    }
}

impl<K: Copy + Eq + Hash, V> Recent<K, V> {
    fn new(most: u64) -> Self {
        Self { slots: Mutex::new((0, HashMap::new())), most }
    }

    async fn get(
        &self,
        key: K,
        make: impl Future<Output = Result<V, Error>>,
        weigh: impl FnOnce(&V) -> u64,
    ) -> Result<Arc<V>, Error> {
        let cell = {
            let (clock, slots) = &mut *self.slots.lock().unwrap_or_else(PoisonError::into_inner);
            *clock += 1;
            let slot = slots.entry(key).or_insert_with(|| Slot { cell: Arc::default(), used: 0 });
            slot.used = *clock;
            slot.cell.clone()
        };
        if !cell.initialized() {
            drop(self.evict(0));
        }
        let made = cell.get_or_try_init(|| async {
            let value = make.await?;
            let weight = weigh(&value);
            Ok::<_, Error>((Arc::new(value), weight))
        });
        Ok(made.await?.0.clone())
    }

    /// Leaves the `spared` most recent alone. Returns what it took out, so that files are deleted after the lock is
    /// released.
    fn evict(&self, spared: usize) -> Vec<Slot<V>> {
        let (_, slots) = &mut *self.slots.lock().unwrap_or_else(PoisonError::into_inner);
        let mut total = 0;
        // A slot with no weight is one whose making failed.
        slots.retain(|_, slot| slot.idle_weight().inspect(|weight| total += weight) != Some(0));
        if total <= self.most {
            return Vec::new();
        }
        let mut all: Vec<_> = slots.iter().map(|(key, slot)| (slot.used, *key, slot.idle_weight())).collect();
        all.sort_unstable_by_key(|(used, ..)| *used);
        all.truncate(all.len().saturating_sub(spared));
        let surplus = all.into_iter().filter_map(|(_, key, weight)| Some((key, weight?))).take_while(|(_, weight)| {
            let is_over = total > self.most;
            total = total.saturating_sub(*weight);
            is_over
        });
        surplus.filter_map(|(key, _)| slots.remove(&key)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn get(cache: &Recent<u8, ()>, key: u8, weight: u64) -> Arc<()> {
        cache.get(key, async { Ok(()) }, |()| weight).await.unwrap()
    }

    fn keys(cache: &Recent<u8, ()>) -> Vec<u8> {
        let mut keys = Vec::from_iter(cache.slots.lock().unwrap().1.keys().copied());
        keys.sort_unstable();
        keys
    }

    #[tokio::test]
    async fn the_least_recently_used_go_first_and_failures_leave_nothing() {
        let cache = Recent::new(30);
        for key in [1, 2, 3, 1, 4] {
            get(&cache, key, 10).await;
        }
        assert!(cache.get(5, async { Err(Error::Corrupt(String::new())) }, |()| 10).await.is_err());
        cache.evict(0);
        assert_eq!(keys(&cache), [1, 3, 4]);
    }

    #[tokio::test]
    async fn what_was_in_use_together_goes_once_it_is_idle_but_for_the_spared() {
        let cache = Recent::new(5);
        let held = futures::future::join_all((1..=4).map(|key| get(&cache, key, 10))).await;
        cache.evict(0);
        assert_eq!(keys(&cache), [1, 2, 3, 4]);
        drop(held);
        cache.evict(2);
        assert_eq!(keys(&cache), [3, 4]);
    }
}
