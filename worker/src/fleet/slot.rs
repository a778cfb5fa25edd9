//! One slot: takes a notice, claims it, runs the attempt and delivers its seal, over and over.

use std::time::Duration;

use baton_backends::{Delivery, MAX_MESSAGE, telemetry};
use baton_proto::{
    Amount, AttemptId, Code, Failure, Nonce, Outcome, Task,
    leases::Moment,
    message::{Notice, Reply, Request},
    text,
};
use tracing::{Instrument, Span};

use super::{
    Shared,
    holdings::Handle,
    link::{Miss, Tries},
};
use crate::attempt::{self, Context};

/// An acknowledgement may be lost, so it is not worth a longer wait.
const ACK_WITHIN: Duration = Duration::from_secs(1);

/// The longest that a slot stays idle after its attempts have failed for the worker's own faults.
const LONGEST_REST: Duration = Duration::from_secs(30);

enum Claim {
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

pub(super) async fn work(worker: &Shared) {
    let link = &worker.link;
    let mut faults = 0;
    loop {
        let take = async {
            // A broken worker fails at once, and so would take every node and use up its attempts.
            if let Some(rest) = rest_after(faults) {
                tracing::warn!(faults, ?rest, "a slot rests, as this worker keeps failing its attempts");
                tokio::time::sleep(rest).await;
            }
            link.bus.take(&link.info.pools).await
        };
        let delivery = tokio::select! {
            biased;
            () = worker.draining.cancelled() => return,
            _ = link.fatal.wait() => return,
            delivery = take => delivery,
        };
        match claim(worker, &delivery.notice).await {
            Claim::Granted { task, allowance, sent, traceparent } => {
                let holding = worker.holdings.hold(&task, sent);
                ack(delivery).await;
                let span = span(&task.id, traceparent);
                let code = serve(worker, *task, allowance, &holding.handle).instrument(span).await;
                faults = if code == Some(Code::WorkerFault) { faults + 1 } else { 0 };
            }
            Claim::Refused => ack(delivery).await,
            Claim::Withdrawn => return,
        }
    }
}

fn span(id: &AttemptId, traceparent: Option<String>) -> Span {
    let span = tracing::info_span!("attempt", run = %id.run, node = %id.node, number = id.number);
    telemetry::join_trace(&span, id, traceparent);
    span
}

/// One fault may be the node's doing, or chance.
fn rest_after(faults_in_a_row: u32) -> Option<Duration> {
    let doublings = faults_in_a_row.checked_sub(2)?;
    Some(Duration::from_secs(2u64.saturating_pow(doublings)).min(LONGEST_REST))
}

async fn ack(delivery: Delivery) {
    let _ = tokio::time::timeout(ACK_WITHIN, delivery.ack()).await;
}

async fn claim(worker: &Shared, notice: &Notice) -> Claim {
    let link = &worker.link;
    let mut tries = link.tries(&Request::Claim { notice: notice.clone(), nonce: Nonce(baton_backends::random()) });
    // A repeated claim gets the first one's answer, so the lease may have begun at any try that could have been heard.
    let mut first_heard = None;
    loop {
        let sent = first_heard.unwrap_or_else(|| worker.holdings.now());
        let answer = |reply| match reply {
            Reply::Granted { task, allowance, traceparent } => {
                Some(Claim::Granted { task, allowance, sent, traceparent })
            }
            Reply::Refused { reason } => {
                tracing::debug!(run = %notice.run, node = %notice.node, reason = text::line(&reason), "claim refused");
                Some(Claim::Refused)
            }
            _ => None,
        };
        let miss = match link.try_once(&tries, answer).await {
            Ok(claim) => return claim,
            Err(miss) => miss,
        };
        match miss {
            Miss::Fatal(_) => return Claim::Withdrawn,
            Miss::Unanswered(_) | Miss::Stranger => first_heard = Some(sent),
            Miss::Unheard(_) if first_heard.is_none() && worker.draining.is_cancelled() => return Claim::Withdrawn,
            Miss::Unheard(_) => {}
        }
        tries.pause(&miss).await;
    }
}

/// Gives the code that the attempt failed with, if it did.
async fn serve(worker: &Shared, task: Task, allowance: Amount, handle: &Handle) -> Option<Code> {
    telemetry::describe_span(&Span::current(), format!("execute {}", task.id.node.plan_node()), []);
    let Handle { log, stop, cleared, .. } = handle;
    let (link, blobs) = (worker.link.clone(), worker.link.blobs.clone());
    let context = Context { task, allowance, blobs, log: log.clone(), stop: stop.clone(), link };
    let outcome = match stop.unless_raised(cleared.cancelled()).await {
        Ok(()) => attempt::perform(&*worker.executor, &context).await,
        Err(failure) => failure.into(),
    };
    let code = outcome.error.as_ref().map(|error| error.code);
    tokio::select! {
        biased;
        () = stop.fenced() => tracing::warn!("the attempt is no longer this worker's, so it reports nothing"),
        () = deliver(worker, &context, outcome) => {}
    }
    code
}

async fn deliver(worker: &Shared, context: &Context, outcome: Outcome) {
    let outcome = attempt::conclude(context, outcome).await;
    outcome.error.iter().for_each(|error| telemetry::fail_span(&Span::current(), error.code));
    let code = outcome.error.as_ref().map(|error| tracing::field::display(error.code));
    let refusal = |reply| match reply {
        Reply::Accepted => Some(None),
        Reply::Refused { reason } => Some(Some(reason)),
        _ => None,
    };
    let mut tries = finish(worker, &context.task, &outcome);
    if tries.size() > MAX_MESSAGE {
        let message = format!("the node's seal is over {} MiB; put its outputs in an archive", MAX_MESSAGE >> 20);
        let failure = Failure::new(Code::CaptureFailed, message);
        tries = finish(worker, &context.task, &outcome.without_products(failure));
    }
    match worker.link.insist(tries, refusal).await {
        None => tracing::info!(error = code, "the result is accepted"),
        Some(reason) => tracing::warn!(reason = text::line(&reason), "the result is refused"),
    }
}

fn finish(worker: &Shared, task: &Task, outcome: &Outcome) -> Tries {
    worker.link.tries(&Request::Finish { seal: worker.link.signer.seal(&task.id, &task.manifest, outcome) })
}
