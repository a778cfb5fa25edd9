//! What an attempt needs of the coordinator while it runs.

use std::time::Duration;

use baton_proto::{
    Amount, AttemptId, Failure, Intent, Spend,
    message::{Information, Inquiry},
};
use futures::future::BoxFuture;

/// Each request is repeated until the coordinator grants or refuses it, or its future is dropped.
pub(crate) trait CoordinatorRequests: Send + Sync {
    /// The length of the worker's leases.
    fn lease(&self) -> Duration;

    /// Asks for a new allowance, counted from the attempt's start.
    fn extend(&self, attempt: AttemptId, used: Spend) -> BoxFuture<'_, Result<Amount, Failure>>;

    /// Asks for leave to make a write.
    fn intend(&self, attempt: AttemptId, intent: Intent) -> BoxFuture<'_, Result<(), Failure>>;

    fn inquire(&self, attempt: AttemptId, about: Inquiry) -> BoxFuture<'_, Result<Information, Failure>>;
}
