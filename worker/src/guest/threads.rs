//! Starts the guest's threads, and locks what they share.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

/// The stack is small because the guest's memory counts against the node's limit.
pub fn small_thread() -> thread::Builder {
    thread::Builder::new().stack_size(1 << 20)
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
