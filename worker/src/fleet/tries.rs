//! The tries at one request to the coordinator: why one failed, and how long to wait before the next.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use baton_proto::{message::Request, wire};
use bytes::Bytes;

use crate::Error;

/// The wait for a reply starts here, and doubles while none comes so that a large message gets through.
pub(super) const FIRST_WAIT: Duration = Duration::from_secs(3);
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// The pauses between tries. Jitter at most doubles each, and keeps a fleet from coming back in step.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(5))
    .with_max_delay(Duration::from_millis(500))
    .with_jitter()
    .without_max_times();

pub(super) const STRANGER: &str =
    "its token is neither the administrator's nor a pool's token of the coordinator that answers";

/// Why one try got no answer.
#[derive(Debug, Clone, thiserror::Error)]
pub(super) enum TryError {
    /// The request was not acted on.
    #[error("{0}")]
    Unheard(String),
    /// The request may have been acted on.
    #[error("{0}")]
    Unanswered(String),
    /// What answered is not this token's coordinator, which may have acted on it too.
    #[error("{STRANGER}")]
    Stranger,
    #[error(transparent)]
    Fatal(Error),
}

/// The tries at one request.
pub(super) struct Tries {
    pub body: Bytes,
    /// The request, while it may share a message with others. Only the first try may.
    pub shared: Option<Request>,
    pub wait: Duration,
    pauses: ExponentialBackoff,
}

impl Tries {
    pub fn new(body: Bytes, shared: Option<Request>) -> Self {
        Self { body, shared, wait: FIRST_WAIT, pauses: PAUSES.build() }
    }

    /// The request's size on the bus.
    pub fn size(&self) -> usize {
        self.body.len() + wire::REQUEST_HEAD
    }

    pub async fn pause(&mut self, failure: &TryError) {
        self.shared = None;
        if matches!(failure, TryError::Unanswered(_)) {
            self.wait = (self.wait * 2).min(LONGEST_WAIT);
        }
        tokio::time::sleep(self.pauses.next().unwrap_or_default()).await;
    }
}
