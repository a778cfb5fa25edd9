//! Keeps the latest answers to a question that many tasks ask at once, so that only the first does the work.

use std::{
    hash::Hash,
    sync::{Arc, Mutex, PoisonError},
};

use hashlink::LruCache;
use tokio::sync::OnceCell;

pub struct OnceCache<K, V>(Mutex<LruCache<K, Arc<OnceCell<V>>>>);

impl<K: Hash + Eq, V: Clone> OnceCache<K, V> {
    pub fn new(entries: usize) -> Self {
        Self(Mutex::new(LruCache::new(entries)))
    }

    /// An error is not kept.
    pub async fn get_or<E>(&self, key: K, make: impl Future<Output = Result<V, E>>) -> Result<V, E> {
        self.cell(key).get_or_try_init(|| make).await.cloned()
    }

    fn cell(&self, key: K) -> Arc<OnceCell<V>> {
        let mut cells = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let cell = cells.get(&key).cloned().unwrap_or_default();
        cells.insert(key, cell.clone());
        cell
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use super::*;

    #[tokio::test]
    async fn an_answer_is_kept_until_it_is_the_oldest_and_an_error_never() {
        let cache = OnceCache::new(2);
        let ask = |key, answer: Result<u8, ()>| cache.get_or(key, ready(answer));
        assert_eq!(ask("a", Err(())).await, Err(()));
        assert_eq!([ask("a", Ok(1)).await, ask("b", Ok(2)).await, ask("a", Ok(3)).await], [Ok(1), Ok(2), Ok(1)]);
        assert_eq!([ask("c", Ok(4)).await, ask("a", Ok(5)).await, ask("b", Ok(6)).await], [Ok(4), Ok(1), Ok(6)]);
    }
}
