//! Answers workers. Signatures are made and checked here, on every core, so that the engine spends no time on them.

use std::sync::{Arc, Mutex, PoisonError};

use baton_backends::{Blobs, Bus, BusError, MAX_MESSAGE, Requests, telemetry};
use baton_proto::{
    AttemptId, Intent, Pool, WorkerKey,
    abilities::Abilities,
    message::{MOST_TOGETHER, Reply, Request, WorkerInfo},
    seal::Seal,
    token::EnrolmentProof,
    wire::{CoordinatorSigner, SignedRequest},
};
use futures::StreamExt as _;
use tokio::task::JoinSet;

use super::{
    handle::{LeaderHandle, Unavailable},
    inquiries::Inquiries,
    roster::UNKNOWN_TOKEN,
    state::TermState,
    tickets::{Freshness, Tickets},
};
use crate::{
    store::Store,
    tokens::{TokenError, Tokens},
    write_marks::WriteMarks,
};

/// Messages that may wait for a commit at once.
const IN_FLIGHT: usize = 2048;

pub struct Responder {
    bus: Bus,
    signer: Arc<CoordinatorSigner>,
    tokens: Arc<Tokens>,
    marks: WriteMarks,
    inquiries: Inquiries,
    leader: LeaderHandle,
}

impl Responder {
    pub fn new(
        bus: &Bus,
        signer: &Arc<CoordinatorSigner>,
        tokens: &Arc<Tokens>,
        store: &Store,
        blobs: &Blobs,
        leader: &LeaderHandle,
    ) -> Arc<Self> {
        Arc::new(Self {
            bus: bus.clone(),
            signer: signer.clone(),
            tokens: tokens.clone(),
            marks: WriteMarks::new(blobs),
            inquiries: Inquiries::new(store, blobs, leader),
            leader: leader.clone(),
        })
    }

    /// Subscribes to workers' requests, and answers them among a term's tasks.
    pub(super) async fn start(self: &Arc<Self>, tasks: &mut JoinSet<()>) -> Result<(), BusError> {
        tasks.spawn(answer(self.clone(), self.bus.serve_coordinator().await?));
        Ok(())
    }
}

/// Returns if an answer panics, which ends the term.
async fn answer(responder: Arc<Responder>, mut requests: Requests) {
    let tickets = Arc::new(Mutex::new(Tickets::new()));
    let mut answers = JoinSet::new();
    loop {
        tokio::select! {
            Some(incoming) = requests.next(), if answers.len() < IN_FLIGHT => {
                let responder = responder.clone();
                let tickets = tickets.clone();
                answers.spawn(async move {
                    // With no answer the worker asks again, and so reaches whoever leads then.
                    if let Some(reply) = handle(&responder, &tickets, &incoming.bytes).await
                        && let Err(error) = incoming.reply(reply).await
                    {
                        tracing::debug!(%error, "a reply was not sent");
                    }
                });
            }
            Some(ended) = answers.join_next() => if ended.is_err() { return },
            else => return,
        }
    }
}

async fn handle(responder: &Responder, tickets: &Mutex<Tickets>, bytes: &[u8]) -> Option<Vec<u8>> {
    let tickets = || tickets.lock().unwrap_or_else(PoisonError::into_inner);
    let received = SignedRequest::open(bytes).inspect_err(|error| tracing::warn!(%error, "dropped a request")).ok()?;
    let freshness = tickets().redeem(received.ticket, received.nonce);
    let mut reply = match freshness {
        Freshness::Fresh => decide(responder, &received).await.ok()?,
        Freshness::Stale => Reply::Stale,
        Freshness::Repeated => return None,
    };
    add_traces(&mut reply);
    let ticket = tickets().current();
    let signed = responder.signer.reply(&received, ticket, &reply);
    let only_alone = signed.len() > MAX_MESSAGE && matches!(reply, Reply::Several(_));
    Some(if only_alone { responder.signer.reply(&received, ticket, &Reply::Later) } else { signed })
}

fn add_traces(reply: &mut Reply) {
    match reply {
        Reply::Granted { task, traceparent, .. } => *traceparent = telemetry::traceparent(&task.id),
        Reply::Several(replies) => replies.iter_mut().for_each(add_traces),
        _ => {}
    }
}

fn refusal(reason: impl ToString) -> Reply {
    let reason = reason.to_string();
    tracing::warn!(reason = baton_proto::text::line(&reason), "refused a worker's request");
    Reply::Refused { reason }
}

async fn decide(responder: &Responder, received: &SignedRequest<'_>) -> Result<Reply, Unavailable> {
    let key = received.worker;
    match received.request() {
        Ok(Request::Enrol { worker, proof, abilities }) => {
            enrol(responder, key, worker, abilities.map(|it| *it), proof).await
        }
        Ok(Request::Several(requests)) if requests.len() > MOST_TOGETHER => Ok(refusal("it sent too many at once")),
        Ok(Request::Several(requests)) if requests.iter().any(|it| matches!(it, Request::Intend { .. })) => {
            Ok(refusal("leave to write must be asked for alone"))
        }
        Ok(Request::Intend { attempt, intent }) => intend(responder, key, attempt, intent).await,
        Ok(Request::Inquire { attempt, about }) => responder.inquiries.answer(key, attempt, about).await,
        Ok(Request::Several(requests)) => {
            let checked: Vec<_> = requests.into_iter().map(|request| check(key, request)).collect();
            responder.leader.call(|term| Reply::Several(checked.into_iter().map(|it| it(term)).collect())).await
        }
        Ok(request) => responder.leader.call(check(key, request)).await,
        Err(error) => Ok(refusal(error)),
    }
}

/// Commits the intent, stores its mark, and commits once more before it says yes. So a mark exists only for an intent
/// that was committed, and any leader that finds the intent lost comes after the mark.
async fn intend(
    responder: &Responder,
    key: WorkerKey,
    attempt: AttemptId,
    intent: Intent,
) -> Result<Reply, Unavailable> {
    let ask = || {
        let request = Request::Intend { attempt: attempt.clone(), intent };
        let run = attempt.run.clone();
        responder.leader.confirm(move |term| {
            let rerun_of = term.engine.earlier_id(&run);
            (term.engine.request(key, request), rerun_of)
        })
    };
    let (reply, rerun_of) = ask().await?;
    if reply != Reply::Accepted {
        return Ok(reply);
    }
    if let Err(error) = responder.marks.store(&attempt, intent, rerun_of.as_ref()).await {
        tracing::warn!(%attempt, %error, "cannot store the mark of a write, which waits for that");
        return Ok(Reply::Later);
    }
    Ok(ask().await?.0)
}

/// Does the part of a request that needs no engine, and gives the rest.
fn check(key: WorkerKey, request: Request) -> Box<dyn FnOnce(&mut TermState) -> Reply + Send> {
    let Request::Finish { seal: text } = request else {
        return Box::new(move |term| match request {
            Request::Claim { notice, .. } if !term.intake.admits(&notice.run, &term.engine) => {
                Reply::Refused { reason: "the process that holds the state is leaving".to_owned() }
            }
            request => term.engine.request(key, request),
        });
    };
    let opened = Seal::open(text.as_bytes());
    Box::new(move |term| match opened {
        Err(error) => refusal(format!("the seal is refused: {error}")),
        Ok(seal) if seal.signer != key => refusal("the seal is another worker's"),
        // The worker's token may have been revoked since the last term gave it the attempt.
        Ok(_) if !term.roster.has(key) => Reply::NotEnrolled,
        Ok(seal) => term.engine.finish(seal, text),
    })
}

async fn enrol(
    responder: &Responder,
    key: WorkerKey,
    worker: WorkerInfo,
    abilities: Option<Abilities>,
    proof: EnrolmentProof,
) -> Result<Reply, Unavailable> {
    let Some(token) = proof.token_for(key) else { return Ok(refusal("its proof of a token does not hold")) };
    let mut named = None;
    if !responder.tokens.is_administrator(token) {
        let token = match responder.tokens.find_live(token).await {
            Ok(token) if !token.pools.is_empty() => token,
            Ok(_) | Err(TokenError::Unknown) => return Ok(refusal(UNKNOWN_TOKEN)),
            Err(TokenError::Expired(expired)) => return Ok(refusal(expired)),
            Err(TokenError::Store(_)) => return Err(Unavailable),
        };
        if let Some(pool) = worker.pools.iter().find(|pool| !token.pools.contains(pool)) {
            let allowed = token.pools.iter().map(Pool::as_str).collect::<Vec<_>>().join(", ");
            return Ok(refusal(format!(
                "the token {} is not for the pool {pool}; worker.pools may hold {allowed}",
                token.name
            )));
        }
        named = Some(token);
    }
    responder.leader.call(move |term| term.roster.enrol(&mut term.engine, key, worker, abilities, named)).await
}
