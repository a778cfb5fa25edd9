//! One attempt, from its task to an outcome that is ready to seal.

mod agent;
mod baseline;
mod cached;
mod capture;
mod check;
mod command;
mod conflicts;
mod context;
mod coordinator;
mod dispatch;
mod effect;
mod executor;
mod exposed;
mod fetch;
mod grants;
mod home;
mod image_copy;
mod item_file;
mod machine;
mod merge;
mod network;
mod outage;
mod read;
mod room;
mod run;
mod shell;
mod staged;
mod stop;
#[cfg(test)]
mod tests;

use std::{panic::AssertUnwindSafe, time::Duration};

use baton_proto::{Code, Failure, Gate, Outcome};
use futures::FutureExt;

pub use self::shell::{OpenShell, Shell, ShellPlace};
pub(crate) use self::{
    context::AttemptContext,
    coordinator::CoordinatorRequests,
    executor::{Executor, Hollow},
    machine::Machine,
    stop::StopSignal,
};

/// How long an attempt may take to clean up after a stop, before it is dropped where it stands.
const STOP_WITHIN: Duration = Duration::from_secs(5).saturating_add(crate::sandbox::STOP_GRACE);
/// A cancel does not wait out an outage of the blob store.
const STORE_CANCELLED_LOG_WITHIN: Duration = Duration::from_secs(10);

/// Does the work. A panic fails this attempt and no other.
pub(crate) async fn perform(executor: &dyn Executor, context: &AttemptContext) -> Outcome {
    let mut outcome = Outcome::default();
    let work = AssertUnwindSafe(async { executor.execute(context, &mut outcome).await }).catch_unwind();
    let overdue = async {
        let failure = context.stop.raised().await;
        tokio::time::sleep(STOP_WITHIN).await;
        failure
    };
    let done = tokio::select! {
        // The panic's message may hold anything, so it stays out of the seal.
        done = work => done.unwrap_or_else(|_| {
            Err(Failure::new(Code::WorkerFault, "the worker hit a bug in Baton; its standard error has the details"))
        }),
        failure = overdue => Err(failure),
    };
    if let Some(workspace) = outcome.work.workspace_mut().filter(|_| !context.has_second_version()) {
        let of_check = workspace.check.as_mut().map(|check| &mut check.sandbox);
        workspace.sandbox.iter_mut().chain(of_check).for_each(|sandbox| *sandbox = sandbox.plain());
    }
    Outcome { error: done.err(), ..outcome }
}

/// Ends the log with the error, if there is one, and stores it.
pub(crate) async fn conclude(context: &AttemptContext, mut outcome: Outcome) -> Outcome {
    if let Some(error) = &mut outcome.error {
        error.message = context.log.mask(&error.message);
        context.log.note_failure(error);
    }
    let (bytes, cut) = context.log.contents();
    let overdue = async {
        context.stop.cancelled().await;
        tokio::time::sleep(STORE_CANCELLED_LOG_WITHIN).await;
    };
    let stored = tokio::select! {
        stored = context.store(bytes) => stored,
        () = overdue => Err(Failure::new(Code::WorkerFault, "the blob store did not take it in time")),
    };
    match stored {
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
