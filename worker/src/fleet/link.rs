//! The worker's line to the coordinator: signs requests, enrols when it has to, and asks until it is answered.

use std::{
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use baton_backends::{BlobError, Blobs, Bus, BusError, random};
use baton_proto::{
    Blob, Nonce,
    message::{self, Ask, MessageError, Reply, Request, WorkerInfo},
    seal::WorkerSigner,
    text,
    token::Credential,
    wire,
};
use bytes::Bytes;
use tokio::{sync::SetOnce, time::Instant};

use super::{courier::Courier, lock};
use crate::{Error, Secret, backoff::Backoff};

/// The wait for a reply starts here, and doubles while none comes so that a large message gets through.
const FIRST_WAIT: Duration = Duration::from_secs(3);
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// A blob store that is slow must not hold up the renewals that follow a new enrolment.
const PROBE_AGAIN_WITHIN: Duration = Duration::from_secs(1);
/// A larger request travels alone, so that it holds up no other.
const LARGEST_SHARED: usize = 16 << 10;

const STRANGER: &str = "its token is neither the administrator's nor a pool's token of the coordinator that answers";

pub(crate) struct Link {
    pub(super) bus: Bus,
    pub(super) blobs: Blobs,
    pub(super) signer: WorkerSigner,
    pub(super) info: WorkerInfo,
    pub(super) courier: Courier,
    credential: Credential,
    enrolment: Bytes,
    /// From the coordinator's latest reply.
    ticket: Mutex<Nonce>,
    /// When the latest enrolment was answered. Holding it keeps all but one caller from enrolling.
    enrolled_at: tokio::sync::Mutex<Instant>,
    lease: Mutex<Duration>,
    answering: AtomicBool,
    /// The coordinator's blob, from the first enrolment.
    pub(super) probe: OnceLock<Blob>,
    pub(super) fatal: SetOnce<Error>,
}

/// Why one try got no answer.
#[derive(Debug, Clone, thiserror::Error)]
pub(super) enum Miss {
    /// The request was not acted on.
    #[error("{0}")]
    Unheard(String),
    /// It may have been.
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
    body: Bytes,
    /// For the first try, if it may share a message.
    shared: Option<Request>,
    pub wait: Duration,
    backoff: Backoff,
}

impl Tries {
    fn new(body: Bytes) -> Self {
        Self { body, shared: None, wait: FIRST_WAIT, backoff: Backoff::new() }
    }

    /// On the bus.
    pub fn size(&self) -> usize {
        self.body.len() + wire::REQUEST_HEAD
    }

    pub async fn pause(&mut self, miss: &Miss) {
        self.shared = None;
        if matches!(miss, Miss::Unanswered(_)) {
            self.wait = (self.wait * 2).min(LONGEST_WAIT);
        }
        self.backoff.wait().await;
    }
}

impl Link {
    pub(super) fn new(info: WorkerInfo, token: &Secret, bus: Bus, blobs: Blobs) -> Self {
        let signer = WorkerSigner::from_seed(random());
        let (credential, ticket) = (Credential::new(token.expose()), Mutex::new(Nonce([0; 16])));
        let enrolment =
            message::encode(&Request::Enrol { worker: info.clone(), proof: credential.enrol(signer.key()) }).into();
        let (enrolled_at, lease, answering) = (Instant::now().into(), Mutex::default(), AtomicBool::new(true));
        Self {
            bus,
            blobs,
            signer,
            info,
            courier: Courier::new(),
            credential,
            enrolment,
            ticket,
            enrolled_at,
            lease,
            answering,
            probe: OnceLock::new(),
            fatal: SetOnce::new(),
        }
    }

    /// Enrols for the first time, waiting for a coordinator for as long as it takes.
    pub(super) async fn join(&self) -> Result<(), Error> {
        let mut tries = Tries::new(self.enrolment.clone());
        let probe = loop {
            match self.enrol(tries.wait).await {
                Ok(probe) => break probe,
                Err(Miss::Fatal(error)) => return Err(error),
                // At the start that means a wrong token. Later, an impostor must not be able to end a worker.
                Err(Miss::Stranger) => return Err(Error::Refused(STRANGER.to_owned())),
                Err(miss) => tries.pause(&miss).await,
            }
        };
        let read = self.read_probe(*self.probe.get_or_init(|| probe), LONGEST_WAIT).await;
        if read.is_err() {
            self.leave().await;
        }
        read
    }

    /// One try: a coordinator that misses it sees the leases run out instead.
    pub(super) async fn leave(&self) {
        if let Err(error) = self.exchange(&message::encode(&Request::Leave), FIRST_WAIT).await {
            tracing::debug!(%error, "left without telling the coordinator");
        }
    }

    pub(crate) fn lease(&self) -> Duration {
        *lock(&self.lease)
    }

    /// Whether the latest request was answered. Even an idle worker sends one for each renewal.
    pub(super) fn is_answered(&self) -> bool {
        self.answering.load(Ordering::Relaxed)
    }

    pub(super) fn tries(&self, request: &Request) -> Tries {
        let body = Bytes::from(message::encode(request));
        let shares = matches!(request, Request::Claim { .. } | Request::Finish { .. }) && body.len() <= LARGEST_SHARED;
        Tries { shared: shares.then(|| request.clone()), ..Tries::new(body) }
    }

    pub(super) async fn send_once(&self, request: &Request) -> Result<Reply, Miss> {
        self.send(&message::encode(request), FIRST_WAIT).await
    }

    pub(super) fn open_ask(&self, bytes: &[u8]) -> Result<(Nonce, Ask), MessageError> {
        self.credential.open_ask(self.signer.key(), bytes)
    }

    /// Sends the request until it gets a reply that `answer` takes. It can be cancelled.
    pub(crate) async fn ask<T>(&self, request: &Request, answer: impl Fn(Reply) -> Option<T>) -> T {
        self.insist(self.tries(request), answer).await
    }

    pub(super) async fn insist<T>(&self, mut tries: Tries, answer: impl Fn(Reply) -> Option<T>) -> T {
        loop {
            match self.try_once(&tries, &answer).await {
                Ok(answer) => return answer,
                Err(miss) => tries.pause(&miss).await,
            }
        }
    }

    pub(super) async fn try_once<T>(&self, tries: &Tries, answer: impl Fn(Reply) -> Option<T>) -> Result<T, Miss> {
        let reply = self.send_enrolled(tries).await.inspect_err(|miss| {
            if let Miss::Fatal(error) = miss
                && self.fatal.set(error.clone()).is_ok()
            {
                tracing::error!(%error, "the worker cannot go on");
            }
        })?;
        match reply {
            Reply::Later => Err(Miss::Unheard("the coordinator says to ask later".into())),
            reply => answer(reply).ok_or_else(|| self.missed(Miss::Unanswered("its reply does not fit".into()))),
        }
    }

    async fn send_enrolled(&self, tries: &Tries) -> Result<Reply, Miss> {
        let sent = Instant::now();
        let carried = match &tries.shared {
            Some(request) => self.courier.carry(request.clone()).await,
            None => None,
        };
        let reply = match carried {
            Some(answer) => answer?,
            None => self.send(&tries.body, tries.wait).await?,
        };
        if reply != Reply::NotEnrolled {
            return Ok(reply);
        }
        let mut enrolled_at = self.enrolled_at.lock().await;
        if *enrolled_at <= sent {
            let probe = self.enrol(tries.wait).await?;
            match self.read_probe(probe, PROBE_AGAIN_WITHIN).await {
                Err(error) if !error.is_unreachable() => return Err(Miss::Fatal(error)),
                Err(error) => tracing::warn!(%error, "enrolled again without reading the probe"),
                Ok(()) => {}
            }
            *enrolled_at = Instant::now();
        }
        drop(enrolled_at);
        self.send(&tries.body, tries.wait).await
    }

    async fn enrol(&self, wait: Duration) -> Result<Blob, Miss> {
        match self.send(&self.enrolment, wait).await? {
            Reply::Enrolled { lease_ms: 0, .. } => Err(Miss::Fatal(Error::Protocol("its lease is zero".into()))),
            Reply::Enrolled { lease_ms, probe } => {
                *lock(&self.lease) = Duration::from_millis(lease_ms);
                tracing::info!(name = self.info.name, key = %self.signer.key(), "enrolled");
                Ok(probe)
            }
            Reply::Refused { reason } => Err(Miss::Fatal(Error::Refused(text::line(&reason)))),
            _ => Err(Miss::Unheard("the coordinator did not answer the enrolment".into())),
        }
    }

    async fn read_probe(&self, probe: Blob, within: Duration) -> Result<(), Error> {
        let late = |_| Err(BlobError::Unreachable(format!("it did not answer within {within:?}")));
        let read = tokio::time::timeout(within, self.blobs.get_bytes(probe)).await.unwrap_or_else(late);
        read.map(drop).map_err(|cause| Error::Probe { store: self.blobs.to_string(), cause: Arc::new(cause) })
    }

    async fn exchange(&self, body: &[u8], wait: Duration) -> Result<Reply, Miss> {
        let (ticket, nonce) = (*lock(&self.ticket), Nonce(random()));
        let reply = self.bus.call_coordinator(self.signer.request(ticket, nonce, body), wait).await;
        let reply = reply.map_err(|error| match error {
            BusError::NobodyListens => Miss::Unheard(error.to_string()),
            BusError::Unusable(_) => Miss::Fatal(error.into()),
            _ => Miss::Unanswered(error.to_string()),
        })?;
        let (ticket, reply) =
            self.credential.open_reply(self.signer.key(), nonce, &reply).map_err(|error| match error {
                MessageError::Unsupported(_) => Miss::Fatal(Error::Protocol(error.to_string())),
                MessageError::Stranger => Miss::Stranger,
                _ => Miss::Unanswered(error.to_string()),
            })?;
        *lock(&self.ticket) = ticket;
        Ok(reply)
    }

    async fn send(&self, body: &[u8], wait: Duration) -> Result<Reply, Miss> {
        let mut reply = self.exchange(body, wait).await;
        if matches!(reply, Ok(Reply::Stale)) {
            reply = self.exchange(body, wait).await;
        }
        let reply = match reply {
            Ok(Reply::Stale) => return Err(Miss::Unheard("the lead is changing hands".into())),
            Err(miss @ Miss::Fatal(_)) => return Err(miss),
            reply => reply.map_err(|miss| self.missed(miss))?,
        };
        if !self.answering.swap(true, Ordering::Relaxed) {
            tracing::info!("the coordinator answers");
        }
        Ok(reply)
    }

    /// Warns once for each outage.
    fn missed(&self, miss: Miss) -> Miss {
        if self.answering.swap(false, Ordering::Relaxed) {
            tracing::warn!(cause = %miss, "waiting for the coordinator");
        }
        miss
    }
}
