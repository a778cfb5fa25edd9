//! The signal that tells an attempt to stop, and why.

use baton_proto::{Failure, leases::Halt};
use tokio::sync::watch;

/// An attempt's stop signal, which clones share.
#[derive(Clone, Default)]
pub(crate) struct StopSignal(watch::Sender<Option<Halt>>);

impl StopSignal {
    /// The first reason stands, except that a fence overrides any.
    pub fn raise(&self, why: Halt) {
        self.0.send_modify(|halt| *halt = halt.filter(|_| why != Halt::Fenced).or(Some(why)));
    }

    pub fn is_raised(&self) -> bool {
        self.0.borrow().is_some()
    }

    pub async fn raised(&self) -> Failure {
        self.wait_for(|_| true).await.into()
    }

    pub async fn fenced(&self) {
        self.wait_for(|halt| halt == Halt::Fenced).await;
    }

    pub async fn cancelled(&self) {
        self.wait_for(|halt| halt == Halt::Cancelled).await;
    }

    /// Drops `work` if the signal comes first, and does not begin it if the signal has come.
    pub async fn unless_raised<T>(&self, work: impl Future<Output = T>) -> Result<T, Failure> {
        tokio::select! {
            biased;
            failure = self.raised() => Err(failure),
            done = work => Ok(done),
        }
    }

    async fn wait_for(&self, wanted: fn(Halt) -> bool) -> Halt {
        let mut signal = self.0.subscribe();
        loop {
            if let Some(halt) = signal.borrow_and_update().filter(|halt| wanted(*halt)) {
                return halt;
            }
            // The wait fails only once every sender is gone, and `self` is a sender.
            let _ = signal.changed().await;
        }
    }
}
