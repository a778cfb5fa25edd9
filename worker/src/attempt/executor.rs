//! What a worker calls to do a task's work.

use std::{collections::BTreeSet, time::Duration};

use baton_proto::{
    Blob, Code, Failure, Isolation, Outcome,
    cache::CacheQuestion,
    message::{CacheAnswer, HeldImages, NoImageId},
};
use futures::{FutureExt, future::BoxFuture};

use super::AttemptContext;
use crate::sandbox::Image;

/// What does the work of a task.
pub(crate) trait Executor: Send + Sync {
    /// Fills in `outcome` as it goes, so that what a failed attempt had by then is sealed too. The caller adds the
    /// error and the log. Once `context.stop` is raised, it must clean up and return.
    fn execute<'a>(
        &'a self,
        context: &'a AttemptContext,
        outcome: &'a mut Outcome,
    ) -> BoxFuture<'a, Result<(), Failure>>;

    /// The image that a name stands for here now, or why there is none.
    fn image<'a>(&'a self, _name: &'a str) -> BoxFuture<'a, Result<Image, NoImageId>> {
        std::future::ready(Err(NoImageId("it has no images".to_owned()))).boxed()
    }

    /// Those of the images that are here without a pull.
    fn held_images(&self, _names: BTreeSet<String>) -> BoxFuture<'_, HeldImages> {
        std::future::ready(HeldImages::new()).boxed()
    }

    fn cache_facts(&self, _question: CacheQuestion) -> BoxFuture<'_, CacheAnswer> {
        std::future::ready(Err(Failure::new(Code::ImageMissing, "it has no images"))).boxed()
    }

    /// Returns once nothing is left of any attempt, even of one that was dropped.
    fn close(&self) -> BoxFuture<'_, ()> {
        std::future::ready(()).boxed()
    }
}

/// Runs nothing, and reports that nothing changed: at once, or after the plan's parameter `seconds`. Every result is
/// sealed as a fixture, so the run and its proof say that no real work stands behind it.
pub(crate) struct Hollow;

impl Executor for Hollow {
    fn execute<'a>(
        &'a self,
        context: &'a AttemptContext,
        outcome: &'a mut Outcome,
    ) -> BoxFuture<'a, Result<(), Failure>> {
        outcome.fixture = true;
        let workspace = outcome.work.begin_run();
        workspace.sandbox = Some(Isolation::None);
        workspace.exit = Some(0);
        workspace.tree = Some(context.task.manifest.start);
        workspace.patch = Some(Blob::of(b""));
        match context.task.params.get("seconds").and_then(|seconds| seconds.parse().ok()) {
            Some(seconds) => context.stop.unless_raised(tokio::time::sleep(Duration::from_secs(seconds))).boxed(),
            None => std::future::ready(Ok(())).boxed(),
        }
    }
}
