//! What each kind of step does to its target. The worker calls these in one fixed order for every step of a contract.

use baton_proto::Failure;
use futures::{FutureExt as _, future::BoxFuture};

pub(crate) trait StepWriter: Send {
    /// Checks the step's precondition and prepares its write. It must change nothing in the target.
    fn prepare(&mut self) -> BoxFuture<'_, Result<(), Failure>>;

    /// Checks the precondition again, after a long wait for the intent. A write by compare-and-swap needs no such check.
    fn recheck(&mut self) -> BoxFuture<'_, Result<(), Failure>> {
        std::future::ready(Ok(())).boxed()
    }

    /// Sends the write, and never repeats it. After a failure the write may have happened all the same.
    fn write(&mut self) -> BoxFuture<'_, Result<WriteReply, Failure>>;

    /// Whether this failure of [`Self::write`] says that the write was not made and never will be.
    fn is_refusal(&self, _: &Failure) -> bool {
        false
    }

    /// The page of the pull request or the comment that [`Self::reread`] has found.
    fn url(&self) -> Option<String> {
        None
    }

    /// Reads the target through a connection that had no part in the write.
    fn reread<'a>(&'a mut self, sent: &'a SendResult) -> BoxFuture<'a, Result<Reread, Failure>>;
}

/// What a target answered to a write that it accepted.
pub(crate) struct WriteReply {
    /// The id of what the write created, if the target chose one.
    pub created: Option<String>,
}

/// What this attempt knows of a step's write. It never decides whether the step is verified, as a failed write may
/// have happened and an accepted one may not have.
pub(crate) enum SendResult {
    /// An earlier attempt spent the step's intent.
    Earlier,
    Accepted(WriteReply),
    Failed(Failure),
}

/// What a re-read found.
pub(crate) struct Reread {
    /// The value of the contract's target, if the step writes to that.
    pub observed: Option<String>,
    /// How the target differs from the step's expected value.
    pub mismatch: Option<String>,
}
