//! One attempt, from its task to an outcome that is ready to seal.

mod agent;
mod check;
mod command;
mod context;
mod effect;
mod grants;
mod machine;
mod merge;
mod network;
mod outage;
mod read;
mod run;
mod site;
mod stop;
#[cfg(test)]
mod tests;

use std::{panic::AssertUnwindSafe, time::Duration};

use baton_proto::{Blob, Code, Failure, Gate, Isolation, Outcome};
use futures::{FutureExt, future::BoxFuture};

pub(crate) use self::{context::Context, machine::Machine, stop::Stop};

/// How long an attempt may take to clean up after a stop, before it is dropped where it stands.
const STOP_WITHIN: Duration = Duration::from_secs(5);

/// What does the work of a task.
pub(crate) trait Executor: Send + Sync {
    /// Fills in `outcome` as it goes, so that what a failed attempt had by then is sealed too. The caller adds the
    /// error and the log. Once `context.stop` is raised, it must clean up and return.
    fn execute<'a>(&'a self, context: &'a Context, outcome: &'a mut Outcome) -> BoxFuture<'a, Result<(), Failure>>;

    /// The id that an image has here now, or why it has none.
    fn image_id<'a>(&'a self, _name: &'a str) -> BoxFuture<'a, Result<String, String>> {
        std::future::ready(Err("it has no images".to_owned())).boxed()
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
    fn execute<'a>(&'a self, context: &'a Context, outcome: &'a mut Outcome) -> BoxFuture<'a, Result<(), Failure>> {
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

/// Does the work. A panic fails this attempt and no other.
pub(crate) async fn perform(executor: &dyn Executor, context: &Context) -> Outcome {
    let mut outcome = Outcome::default();
    let work = AssertUnwindSafe(async { executor.execute(context, &mut outcome).await }).catch_unwind();
    let overdue = async {
        let failure = context.stop.raised().await;
        tokio::time::sleep(STOP_WITHIN).await;
        failure
    };
    let done = tokio::select! {
        // The panic's own words may hold anything, so they stay out of the seal.
        done = work => done.unwrap_or_else(|_| {
            Err(Failure::new(Code::WorkerFault, "the worker hit a bug in Baton; its standard error has the details"))
        }),
        failure = overdue => Err(failure),
    };
    Outcome { error: done.err(), ..outcome }
}

/// Ends the log with the error, if there is one, and stores it.
pub(crate) async fn conclude(context: &Context, mut outcome: Outcome) -> Outcome {
    if let Some(error) = &mut outcome.error {
        error.message = context.log.mask(&error.message);
        context.log.note(format_args!("{}: {error}", error.code));
    }
    let (bytes, cut) = context.log.contents();
    match context.store(bytes).await {
        Ok(blob) => outcome.log = baton_proto::Log { blob, cut },
        Err(lost) => {
            let lost = format!("the attempt's log could not be stored: {lost}");
            outcome.error = Some(match outcome.error {
                Some(error) => Failure::new(error.code, format!("{error}; also, {lost}")),
                None => Failure::new(Code::WorkerFault, lost),
            });
        }
    }
    if let (Some(_), Some(workspace)) = (&outcome.error, outcome.work.workspace_mut()) {
        workspace.gate.take_if(|gate| *gate == Gate::Closed);
    }
    outcome
}
