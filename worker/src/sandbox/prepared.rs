//! Containers that are started before a node asks for one. Each is handed out once, or removed unused.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::oneshot;

use super::Sandbox;
use super::container::ContainerSpec;

/// The containers that are being prepared or are waiting, oldest first.
#[derive(Debug, Default)]
pub(super) struct WarmPool(Mutex<Vec<Reservation>>);

/// The right to one prepared container. Dropping the reservation removes the container.
#[derive(Debug)]
pub(super) struct Reservation {
    spec: ContainerSpec,
    ready: Arc<AtomicBool>,
    ask: oneshot::Sender<oneshot::Sender<Sandbox>>,
}

/// The preparing task's end of a reservation. Dropping it frees the reservation's room in the pool.
pub(super) struct PendingContainer {
    ready: Arc<AtomicBool>,
    asked: oneshot::Receiver<oneshot::Sender<Sandbox>>,
}

impl WarmPool {
    /// Takes a container that is ready if there is one, and else the one that is furthest along.
    pub fn take(&self, spec: &ContainerSpec) -> Option<Reservation> {
        let mut reservations = self.reservations();
        let fitting = reservations.iter().enumerate().filter(|(_, reservation)| reservation.spec == *spec);
        let (at, _) = fitting.min_by_key(|(_, reservation)| !reservation.is_ready())?;
        Some(reservations.remove(at))
    }

    /// Makes room for one more container among `most`. A full pool evicts one only to even out the specs' shares, since
    /// specs that evicted each other in turn would waste a container on every node.
    pub fn reserve(&self, spec: &ContainerSpec, most: usize) -> Option<PendingContainer> {
        let mut reservations = self.reservations();
        if reservations.len() >= most {
            let share = |of: &ContainerSpec| reservations.iter().filter(|reservation| reservation.spec == *of).count();
            let (largest, at) = reservations.iter().map(|reservation| share(&reservation.spec)).zip(0..).max()?;
            if largest < share(spec) + 2 {
                return None;
            }
            reservations.remove(at);
        }
        let (ask, asked) = oneshot::channel();
        let ready = Arc::default();
        reservations.push(Reservation { spec: spec.clone(), ready: Arc::clone(&ready), ask });
        Some(PendingContainer { ready, asked })
    }

    #[cfg(test)]
    pub fn ready(&self) -> usize {
        self.reservations().iter().filter(|reservation| reservation.is_ready()).count()
    }

    fn reservations(&self) -> MutexGuard<'_, Vec<Reservation>> {
        let mut reservations = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        reservations.retain(|reservation| !reservation.ask.is_closed());
        reservations
    }
}

impl Reservation {
    pub fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Relaxed)
    }

    /// Waits for the container. Returns `None` if it could not be made, or has just expired.
    pub async fn claim(self) -> Option<Sandbox> {
        let (deliver, delivered) = oneshot::channel();
        self.ask.send(deliver).ok()?;
        delivered.await.ok()
    }
}

impl PendingContainer {
    /// Keeps the sandbox until it is asked for, for at most `longest`.
    pub async fn fill(self, sandbox: Sandbox, longest: Duration) {
        self.ready.store(true, Ordering::Relaxed);
        if let Ok(Ok(deliver)) = tokio::time::timeout(longest, self.asked).await {
            // If the node has gone meanwhile, the sandbox is dropped, which ends it.
            let _ = deliver.send(sandbox);
        }
    }
}
