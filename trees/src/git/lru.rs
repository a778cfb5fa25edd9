//! A cache of values that are costly to make, bounded by their total weight.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Mutex, PoisonError},
};

use tokio::sync::OnceCell;

/// Values made once however many ask at a time, and dropped, least recently used first, past a total weight.
pub struct LruCache<K, V> {
    entries: Mutex<(u64, HashMap<K, CacheEntry<V>>)>,
    pub most: u64,
}

pub struct CacheEntry<V> {
    cell: Arc<OnceCell<(Arc<V>, u64)>>,
    used: u64,
}

impl<V> CacheEntry<V> {
    /// The weight, unless somebody is making or using the value.
    fn idle_weight(&self) -> Option<u64> {
        let weight =
            self.cell.get().map_or(Some(0), |(value, weight)| (Arc::strong_count(value) == 1).then_some(*weight));
        weight.filter(|_| Arc::strong_count(&self.cell) == 1)
    }
}

impl<K: Copy + Eq + Hash, V> LruCache<K, V> {
    pub fn new(most: u64) -> Self {
        Self { entries: Mutex::new((0, HashMap::new())), most }
    }

    pub async fn get<E>(
        &self,
        key: K,
        make: impl Future<Output = Result<V, E>>,
        weigh: impl FnOnce(&V) -> u64,
    ) -> Result<Arc<V>, E> {
        let cell = {
            let (clock, entries) = &mut *self.entries.lock().unwrap_or_else(PoisonError::into_inner);
            *clock += 1;
            let entry = entries.entry(key).or_insert_with(|| CacheEntry { cell: Arc::default(), used: 0 });
            entry.used = *clock;
            entry.cell.clone()
        };
        if !cell.initialized() {
            drop(self.evict(0));
        }
        let made = cell.get_or_try_init(|| async {
            let value = make.await?;
            let weight = weigh(&value);
            Ok::<_, E>((Arc::new(value), weight))
        });
        Ok(made.await?.0.clone())
    }

    /// The value, if it has been made. This does not count as a use.
    pub fn peek(&self, key: &K) -> Option<Arc<V>> {
        let (_, entries) = &*self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        Some(entries.get(key)?.cell.get()?.0.clone())
    }

    pub fn values(&self) -> Vec<Arc<V>> {
        let (_, entries) = &*self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        entries.values().filter_map(|entry| Some(entry.cell.get()?.0.clone())).collect()
    }

    pub fn remove(&self, key: &K) {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner).1.remove(key);
    }

    /// Removes the entry only if it still holds this very value.
    pub fn discard(&self, key: &K, value: &Arc<V>) {
        let (_, entries) = &mut *self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        if entries.get(key).and_then(|entry| entry.cell.get()).is_some_and(|(held, _)| Arc::ptr_eq(held, value)) {
            entries.remove(key);
        }
    }

    /// Evicts the idle values that nobody has asked for since the call that returned `moment`.
    pub fn evict_unused_since(&self, moment: u64) -> u64 {
        let (clock, entries) = &mut *self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        entries.retain(|_, entry| entry.used > moment || entry.idle_weight().is_none());
        *clock
    }

    /// Evicts idle values down to the bound, except the `spared` most recent. Returns them, so that their files are
    /// deleted after the lock is released.
    pub fn evict(&self, spared: usize) -> Vec<CacheEntry<V>> {
        let (_, entries) = &mut *self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        let mut total = 0;
        // An entry with no weight is one whose value could not be made.
        entries.retain(|_, entry| entry.idle_weight().inspect(|weight| total += weight) != Some(0));
        if total <= self.most {
            return Vec::new();
        }
        let mut all: Vec<_> = entries.iter().map(|(key, entry)| (entry.used, *key, entry.idle_weight())).collect();
        all.sort_unstable_by_key(|(used, ..)| *used);
        all.truncate(all.len().saturating_sub(spared));
        let surplus = all.into_iter().filter_map(|(_, key, weight)| Some((key, weight?))).take_while(|(_, weight)| {
            let is_over = total > self.most;
            total = total.saturating_sub(*weight);
            is_over
        });
        surplus.filter_map(|(key, _)| entries.remove(&key)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn get(cache: &LruCache<u8, ()>, key: u8, weight: u64) -> Arc<()> {
        cache.get(key, async { Ok::<_, ()>(()) }, |()| weight).await.unwrap()
    }

    fn keys(cache: &LruCache<u8, ()>) -> Vec<u8> {
        let mut keys = Vec::from_iter(cache.entries.lock().unwrap().1.keys().copied());
        keys.sort_unstable();
        keys
    }

    #[tokio::test]
    async fn the_least_recently_used_go_first_and_failures_leave_nothing() {
        let cache = LruCache::new(30);
        for key in [1, 2, 3, 1, 4] {
            get(&cache, key, 10).await;
        }
        assert!(cache.get(5, async { Err(()) }, |()| 10).await.is_err());
        cache.evict(0);
        assert_eq!(keys(&cache), [1, 3, 4]);
    }

    #[tokio::test]
    async fn a_value_expires_unless_it_is_held_or_asked_for_again() {
        let cache = LruCache::new(100);
        let _held = get(&cache, 1, 10).await;
        let stale = get(&cache, 2, 10).await;
        get(&cache, 3, 10).await;
        cache.discard(&3, &stale);
        drop(stale);
        let moment = cache.evict_unused_since(0);
        assert_eq!(keys(&cache), [1, 2, 3]);
        get(&cache, 3, 10).await;
        cache.evict_unused_since(moment);
        assert_eq!(keys(&cache), [1, 3]);
    }

    #[tokio::test]
    async fn what_was_in_use_together_goes_once_it_is_idle_but_for_the_spared() {
        let cache = LruCache::new(5);
        let held = futures::future::join_all((1..=4).map(|key| get(&cache, key, 10))).await;
        cache.evict(0);
        assert_eq!(keys(&cache), [1, 2, 3, 4]);
        drop(held);
        cache.evict(2);
        assert_eq!(keys(&cache), [3, 4]);
    }
}
