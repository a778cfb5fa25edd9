//! Passes a provider's response to the agent as it arrives, less the worker's secrets.

use std::{io, sync::Arc, time::Duration};

use axum::body::Body;
use bytes::Bytes;
use hyper::{HeaderMap, Response, header::CONTENT_TYPE};
use tokio::sync::OwnedSemaphorePermit;

use super::{
    bill::Bill,
    meter::LONGEST_EVENT,
    provider_error::{ErrorKind, ProviderError},
    request::Route,
    upstream::{READ_TIMEOUT, Upstream},
};
use crate::masking::{MASK, Masker, SecretFinder};

const PASSED_HEADERS: [&str; 5] = ["content-type", "request-id", "retry-after", "x-request-id", "x-should-retry"];
/// How long a response with no output yet is kept from the agent, so that its request can be sent again.
const LONGEST_OPENING: Duration = Duration::from_secs(60);

pub(super) struct Relay {
    response: reqwest::Response,
    route: Route,
    bill: Bill,
    upstream: Arc<Upstream>,
    /// What has been read, and not yet passed on.
    unsent: Vec<u8>,
    is_read: bool,
    /// Whether the response's error has been acted on.
    is_reported: bool,
}

impl Relay {
    pub fn new(response: reqwest::Response, route: Route, mut bill: Bill, upstream: Arc<Upstream>) -> Self {
        bill.is_due &= response.status().is_success();
        let kind = response.headers().get(CONTENT_TYPE).map(|kind| kind.as_bytes().to_ascii_lowercase());
        if kind.is_some_and(|kind| kind.starts_with(b"text/event-stream")) {
            bill.meter.expect_events();
        }
        Self { response, route, bill, upstream, unsent: Vec::new(), is_read: false, is_reported: false }
    }

    pub fn headers(&self) -> &HeaderMap {
        self.response.headers()
    }

    /// Whether the response, once opened, has not turned out to be an error.
    pub fn is_answer(&self) -> bool {
        !self.is_reported
    }

    /// Reads up to the first output, and gives any error that came by then. The agent has seen nothing yet, so the
    /// request can still be sent again. Once an overload has broken a stream, the next is read to its end.
    pub async fn open(&mut self) -> reqwest::Result<Option<ProviderError>> {
        let reads_all = self.bill.account.overload().broke_stream;
        let read = async {
            while !self.is_read && !self.bill.meter.has_ended() && self.unsent.len() < LONGEST_EVENT {
                if self.bill.meter.has_output() && !reads_all {
                    break;
                }
                self.read().await?;
            }
            Ok(())
        };
        let read = tokio::time::timeout(if reads_all { READ_TIMEOUT } else { LONGEST_OPENING }, read).await;
        let status = self.response.status();
        let mut error = self.bill.meter.error.clone();
        if status.is_success() {
            read.unwrap_or(Ok(()))?;
        } else {
            error.get_or_insert_default().status = Some(status.as_u16());
        }
        self.is_reported = error.is_some();
        Ok(error)
    }

    async fn read(&mut self) -> reqwest::Result<()> {
        let Bill { meter, account, .. } = &mut self.bill;
        match self.response.chunk().await? {
            Some(chunk) => {
                meter.feed(&chunk);
                self.unsent.extend_from_slice(&chunk);
            }
            None => {
                meter.end_body();
                self.is_read = true;
            }
        }
        account.issued().extend(meter.ids.drain(..));
        Ok(())
    }

    pub fn into_response(self, permit: OwnedSemaphorePermit) -> Response<Body> {
        let mut answer = Response::new(Body::empty());
        *answer.status_mut() = self.response.status();
        let private = &self.upstream.private;
        for name in PASSED_HEADERS {
            if let Some(value) = self.headers().get(name).filter(|value| !private.is_in(value.as_bytes())) {
                answer.headers_mut().insert(name, value.clone());
            }
        }
        self.bill.account.overload().refusal = None;
        let masker = Masker::new(if self.is_reported { private } else { &self.upstream.credentials }.clone(), MASK);
        let stream = futures::stream::try_unfold(Some((self, masker, permit)), |state| async {
            let Some((mut relay, mut masker, permit)) = state else { return Ok::<_, io::Error>(None) };
            let bytes = relay.next(&mut masker).await?;
            Ok(Some((bytes, (!relay.is_read).then_some((relay, masker, permit)))))
        });
        *answer.body_mut() = Body::from_stream(stream);
        answer
    }

    async fn next(&mut self, masker: &mut Masker<Arc<SecretFinder>>) -> io::Result<Bytes> {
        if self.unsent.is_empty() && !self.is_read {
            self.read().await.map_err(|error| io::Error::other(error.without_url()))?;
        }
        // An agent that has seen the last event asks again at once, and by then this response must have been charged.
        if self.bill.meter.has_ended() {
            self.conclude()?;
        }
        let mut passed = Vec::new();
        masker.write(&std::mem::take(&mut self.unsent), |bytes| passed.extend_from_slice(bytes));
        if self.is_read {
            masker.finish(|bytes| passed.extend_from_slice(bytes));
        }
        Ok(passed.into())
    }

    /// Charges for the response, and acts on an error that came after its first output.
    fn conclude(&mut self) -> io::Result<()> {
        self.bill.settle();
        let Bill { meter, account, log, .. } = &self.bill;
        let Some(error) = &meter.error else {
            account.overload().broke_stream = false;
            return Ok(());
        };
        if std::mem::replace(&mut self.is_reported, true) {
            return Ok(());
        }
        if let Some(failure) = self.upstream.account_failure(error) {
            return Err(io::Error::other(account.stop(failure.into()).failure.message.clone()));
        }
        let message = self.upstream.describe(error);
        log.note(format_args!("gateway: {message}"));
        if error.kind() == ErrorKind::Overload {
            let mut overload = account.overload();
            overload.refusal = Some(message);
            overload.broke_stream = true;
            // Codex gives up its whole turn at this event, but asks again after a broken connection.
            if self.route == Route::Responses {
                return Err(io::ErrorKind::ConnectionAborted.into());
            }
        }
        Ok(())
    }
}
