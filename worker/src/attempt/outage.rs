//! Retries uses of the blob store while it is unreachable.

use std::{fmt::Display, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use baton_backends::BlobError;
use baton_trees::git;
use tokio::time::Instant;

use crate::workspace;

const LONGEST_OUTAGE: Duration = Duration::from_secs(5 * 60);
/// The jitter keeps a fleet from coming back in step.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(5))
    .with_max_delay(Duration::from_millis(500))
    .with_jitter()
    .without_max_times();

/// An error that may come from the blob store.
pub(super) trait BlobStoreFailure: Display {
    /// Whether the store was out of reach, so that the same call may work later.
    fn is_unreachable(&self) -> bool;
}

impl BlobStoreFailure for BlobError {
    fn is_unreachable(&self) -> bool {
        matches!(self, Self::Unreachable(_))
    }
}

impl BlobStoreFailure for git::Error {
    fn is_unreachable(&self) -> bool {
        matches!(self, Self::Blobs(error) if BlobStoreFailure::is_unreachable(error))
    }
}

impl BlobStoreFailure for workspace::Error {
    fn is_unreachable(&self) -> bool {
        matches!(self, Self::Git(error) if error.is_unreachable())
    }
}

/// Repeats `operation` while the store is unreachable, for at most [`LONGEST_OUTAGE`].
pub(super) async fn retry<T, E: BlobStoreFailure, F>(operation: impl FnMut() -> F) -> Result<T, E>
where
    F: Future<Output = Result<T, E>>,
{
    retry_within(LONGEST_OUTAGE, operation).await
}

async fn retry_within<T, E: BlobStoreFailure, F>(limit: Duration, operation: impl FnMut() -> F) -> Result<T, E>
where
    F: Future<Output = Result<T, E>>,
{
    // The limit counts the tries as well as the pauses, since a try at an unreachable store can take long.
    let mut began = None;
    let is_worth_retrying = |error: &E| {
        let begin = || {
            tracing::warn!(%error, "waiting for the blob store");
            Instant::now()
        };
        error.is_unreachable() && began.get_or_insert_with(begin).elapsed() < limit
    };
    operation.retry(BACKOFF).when(is_worth_retrying).await
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use super::*;

    impl BlobStoreFailure for &str {
        fn is_unreachable(&self) -> bool {
            *self == "unreachable"
        }
    }

    #[tokio::test]
    async fn only_an_unreachable_store_is_waited_for_and_not_for_ever() {
        for last in [Ok(7), Err("corrupt")] {
            let mut answers = [Err("unreachable"), Err("unreachable"), last].into_iter();
            assert_eq!(retry(|| ready(answers.next().unwrap())).await, last);
        }
        let never = || ready(Err::<(), _>("unreachable"));
        assert_eq!(retry_within(Duration::from_millis(50), never).await, Err("unreachable"));
    }
}
