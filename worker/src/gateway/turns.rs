//! Counts a program's turns, for one that cannot limit them itself. A turn is a request that the model answers.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering},
};

use tokio_util::sync::CancellationToken;

#[derive(Clone)]
pub(crate) struct TurnLimit {
    left: Arc<AtomicU32>,
    /// Cancelled when the program asks for a turn too many.
    pub exceeded: CancellationToken,
}

impl TurnLimit {
    pub(crate) fn new(most: Option<u32>) -> Self {
        Self { left: Arc::new(most.unwrap_or(u32::MAX).into()), exceeded: CancellationToken::new() }
    }

    pub(super) fn take(&self) -> bool {
        let has_turn = self.left.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |left| left.checked_sub(1)).is_ok();
        if !has_turn {
            self.exceeded.cancel();
        }
        has_turn
    }

    /// The request failed, and the program may send it again.
    pub(super) fn give_back(&self) {
        self.left.fetch_add(1, Ordering::SeqCst);
    }
}
