//! Containers that are started before a node asks for one. Each is handed out once, or removed unused.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::oneshot;

use super::Sandbox;
use super::container::Blueprint;

/// The containers that are being prepared or are waiting, oldest first.
#[derive(Debug, Default)]
pub(super) struct Stock(Mutex<Vec<Voucher>>);

/// The right to one container. Dropping it has the container removed.
#[derive(Debug)]
pub(super) struct Voucher {
    blueprint: Blueprint,
    ready: Arc<AtomicBool>,
    ask: oneshot::Sender<oneshot::Sender<Sandbox>>,
}

/// The other end of a voucher. Dropping it frees the place in the stock.
pub(super) struct Order {
    ready: Arc<AtomicBool>,
    asked: oneshot::Receiver<oneshot::Sender<Sandbox>>,
}

impl Stock {
    /// One that is ready if there is any, and else the one that is furthest along.
    pub fn take(&self, blueprint: &Blueprint) -> Option<Voucher> {
        let mut vouchers = self.vouchers();
        let fitting = vouchers.iter().enumerate().filter(|(_, voucher)| voucher.blueprint == *blueprint);
        let (at, _) = fitting.min_by_key(|(_, voucher)| !voucher.is_ready())?;
        Some(vouchers.remove(at))
    }

    /// Finds a place among `most` for one more. A full stock gives one up only to even out the shares, since
    /// blueprints that took turns at evicting each other would waste a container on every node.
    pub fn order(&self, blueprint: &Blueprint, most: usize) -> Option<Order> {
        let mut vouchers = self.vouchers();
        if vouchers.len() >= most {
            let share = |of: &Blueprint| vouchers.iter().filter(|voucher| voucher.blueprint == *of).count();
            let (largest, at) = vouchers.iter().map(|voucher| share(&voucher.blueprint)).zip(0..).max()?;
            if largest < share(blueprint) + 2 {
                return None;
            }
            vouchers.remove(at);
        }
        let ((ask, asked), ready) = (oneshot::channel(), Arc::default());
        vouchers.push(Voucher { blueprint: blueprint.clone(), ready: Arc::clone(&ready), ask });
        Some(Order { ready, asked })
    }

    #[cfg(test)]
    pub fn ready(&self) -> usize {
        self.vouchers().iter().filter(|voucher| voucher.is_ready()).count()
    }

    fn vouchers(&self) -> MutexGuard<'_, Vec<Voucher>> {
        let mut vouchers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        vouchers.retain(|voucher| !voucher.ask.is_closed());
        vouchers
    }
}

impl Voucher {
    pub fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Relaxed)
    }

    /// None if the container could not be made, or has just expired.
    pub async fn redeem(self) -> Option<Sandbox> {
        let (deliver, delivered) = oneshot::channel();
        self.ask.send(deliver).ok()?;
        delivered.await.ok()
    }
}

impl Order {
    /// Keeps the sandbox until it is asked for, for at most `longest`.
    pub async fn fill(self, sandbox: Sandbox, longest: Duration) {
        self.ready.store(true, Ordering::Relaxed);
        if let Ok(Ok(deliver)) = tokio::time::timeout(longest, self.asked).await {
            // If the node has gone meanwhile, the sandbox is dropped, which ends it.
            let _ = deliver.send(sandbox);
        }
    }
}
