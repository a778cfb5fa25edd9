//! One slot: takes a notice, claims it, runs the attempt and delivers its seal, over and over.

use std::time::Duration;

use baton_backends::{MAX_MESSAGE, telemetry};
use baton_proto::{
    Amount, AttemptId, Code, Failure, Manifest, Nonce, Outcome, Task,
    leases::Moment,
    message::{Notice, Reply, Request},
    text,
};
use tracing::{Instrument, Span};

use super::{
    held::AttemptHandle,
    intake::TakenNotice,
    state::WorkerState,
    tries::{Tries, TryError},
};
use crate::attempt::{self, AttemptContext, StopSignal};

/// An acknowledgement may be lost, so it is not worth a longer wait.
const ACK_WITHIN: Duration = Duration::from_secs(1);
/// How long a notice waits for this worker to let go of the node's last attempt. The coordinator then sends another.
const RELEASE_WITHIN: Duration = Duration::from_secs(1);
/// A renewal may say that an attempt is over just before the answer comes that accepts its result.
const LATE_ANSWER: Duration = Duration::from_millis(200);

enum ClaimResult {
    Granted {
        task: Box<Task>,
        allowance: Amount,
        sent: Moment,
        traceparent: Option<String>,
    },
    Refused,
    /// No coordinator heard it, and the worker wants no more work.
    Withdrawn,
}

pub(super) async fn work(worker: &WorkerState) {
    let link = &worker.link;
    loop {
        let taken = tokio::select! {
            biased;
            () = worker.draining.cancelled() => return,
            _ = link.fatal.wait() => return,
            taken = take(worker) => taken,
        };
        match claim(worker, &taken.notice().clone()).await {
            ClaimResult::Granted { task, allowance, sent, traceparent } => {
                let held = worker.held.hold(&task, sent);
                ack(taken).await;
                let span = span(&task.id, traceparent);
                serve(worker, *task, allowance, &held.handle).instrument(span).await;
            }
            ClaimResult::Refused => ack(taken).await,
            ClaimResult::Withdrawn => return,
        }
    }
}

/// Waits for a notice, and takes none while the worker rests.
async fn take(worker: &WorkerState) -> TakenNotice {
    loop {
        worker.wait_for_status(|status| status.resting.is_none()).await;
        tokio::select! {
            biased;
            taken = worker.intake.next(&worker.link.bus) => return taken,
            () = worker.wait_for_status(|status| status.resting.is_some()) => {}
        }
    }
}

fn span(id: &AttemptId, traceparent: Option<String>) -> Span {
    let span = tracing::info_span!("attempt", run = %id.run, node = %id.node, number = id.number);
    telemetry::join_trace(&span, id, traceparent);
    span
}

async fn ack(taken: TakenNotice) {
    if let TakenNotice::Queued(delivery) = taken {
        let _ = tokio::time::timeout(ACK_WITHIN, delivery.ack()).await;
    }
}

async fn claim(worker: &WorkerState, notice: &Notice) -> ClaimResult {
    // If the database has lost the start of an attempt that is held here, the next one gets the same number.
    if let Some(earlier) = worker.held.find_node(notice)
        && tokio::time::timeout(RELEASE_WITHIN, earlier.released.cancelled()).await.is_err()
    {
        return ClaimResult::Refused;
    }
    let link = &worker.link;
    let mut tries = link.tries(&Request::Claim { notice: notice.clone(), nonce: Nonce(baton_backends::random()) });
    // A repeated claim gets the first one's answer, so the lease may have begun at any try that could have been heard.
    let mut first_heard = None;
    loop {
        let sent = first_heard.unwrap_or_else(|| worker.held.now());
        let answer = |reply| match reply {
            Reply::Granted { task, allowance, traceparent } => {
                Some(ClaimResult::Granted { task, allowance, sent, traceparent })
            }
            Reply::Refused { reason } => {
                tracing::debug!(run = %notice.run, node = %notice.node, reason = text::line(&reason), "claim refused");
                Some(ClaimResult::Refused)
            }
            _ => None,
        };
        let failure = match link.try_once(&tries, answer).await {
            Ok(claim) => return claim,
            Err(failure) => failure,
        };
        match failure {
            TryError::Fatal(_) => return ClaimResult::Withdrawn,
            TryError::Unanswered(_) | TryError::Stranger => first_heard = Some(sent),
            TryError::Unheard(_) if first_heard.is_none() && worker.draining.is_cancelled() => {
                return ClaimResult::Withdrawn;
            }
            TryError::Unheard(_) => {}
        }
        tries.pause(&failure).await;
    }
}

async fn serve(worker: &WorkerState, mut task: Task, allowance: Amount, handle: &AttemptHandle) {
    telemetry::describe_span(&Span::current(), format!("execute {}", task.id.node.plan_node()), []);
    let AttemptHandle { log, stop, may_start, .. } = handle;
    let began = worker.held.now();
    let link = worker.link.clone();
    let blobs = link.blobs.clone();
    // The seal covers the manifest as the log has it.
    let manifest = task.manifest.clone();
    let prepare = async {
        may_start.cancelled().await;
        worker.lists.fill(&link, &mut task).await
    };
    let prepared = stop.unless_raised(prepare).await;
    let context = AttemptContext { task, allowance, blobs, log: log.clone(), stop: stop.clone(), link };
    let outcome = match prepared {
        Ok(Ok(())) => attempt::perform(&*worker.executor, &context).await,
        Ok(Err(failure)) | Err(failure) => failure.into(),
    };
    let tries = tokio::select! {
        biased;
        () = stop.fenced() => return tracing::warn!("the attempt is no longer this worker's, so it reports nothing"),
        tries = seal(worker, &context, &manifest, outcome, began) => tries,
    };
    deliver(worker, stop, tries).await;
}

/// Gives the request that reports the outcome, and the code of its error.
async fn seal(
    worker: &WorkerState,
    context: &AttemptContext,
    manifest: &Manifest,
    outcome: Outcome,
    began: Moment,
) -> (Tries, Option<Code>) {
    let outcome = attempt::conclude(context, outcome).await;
    // Only now are secrets masked in the error, which a rest quotes.
    worker.on_attempt_ended(outcome.error.as_ref(), began);
    outcome.error.iter().for_each(|error| telemetry::fail_span(&Span::current(), error.code));
    let code = outcome.error.as_ref().map(|error| error.code);
    let mut tries = finish(worker, &context.task.id, manifest, &outcome);
    if tries.size() > MAX_MESSAGE {
        let message = format!("the node's seal is over {} MiB; put its outputs in an archive", MAX_MESSAGE >> 20);
        let failure = Failure::new(Code::CaptureFailed, message);
        tries = finish(worker, &context.task.id, manifest, &outcome.without_products(failure));
    }
    (tries, code)
}

async fn deliver(worker: &WorkerState, stop: &StopSignal, (tries, code): (Tries, Option<Code>)) {
    let refusal = |reply| match reply {
        Reply::Accepted => Some(None),
        Reply::Refused { reason } => Some(Some(reason)),
        _ => None,
    };
    let given_up = async {
        stop.fenced().await;
        tokio::time::sleep(LATE_ANSWER).await;
    };
    tokio::select! {
        () = given_up => tracing::warn!("the attempt is no longer this worker's, and its result got no answer"),
        refused = worker.link.send_until_answered(tries, refusal) => match refused {
            None => tracing::info!(error = code.map(tracing::field::display), "the result is accepted"),
            Some(reason) => tracing::warn!(reason = text::line(&reason), "the result is refused"),
        },
    }
}

fn finish(worker: &WorkerState, id: &AttemptId, manifest: &Manifest, outcome: &Outcome) -> Tries {
    worker.link.tries(&Request::Finish { seal: worker.link.signer.seal(id, manifest, outcome) })
}
