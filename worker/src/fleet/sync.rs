//! Locking for the state that a worker's tasks share.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks state that is valid after every statement, so a panic elsewhere need not spread.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
