//! Passes a provider's response to the agent as it arrives, less the key, and charges for it exactly once.

use std::{io, sync::Arc};

use axum::body::Body;
use bytes::Bytes;
use hyper::{Response, header::CONTENT_TYPE};
use tokio::sync::OwnedSemaphorePermit;

use super::{SpendAccount, meter::TokenMeter, price::Rates};
use crate::log::AttemptLog;

const PASSED_HEADERS: [&str; 5] = ["content-type", "request-id", "retry-after", "x-request-id", "x-should-retry"];
const MASK: &[u8] = b"***";

/// A request that the provider may bill. However it ends, dropping it charges the account.
pub(super) struct Bill {
    pub meter: Option<TokenMeter>,
    pub rates: Option<Rates>,
    pub account: Arc<SpendAccount>,
    pub log: AttemptLog,
}

impl Bill {
    /// Cancels the charge, because the provider did no work.
    pub(super) fn waive(&mut self) {
        self.meter = None;
    }

    fn settle(&mut self) {
        let Some((tokens, estimated)) = self.meter.take().map(|meter| meter.total()) else { return };
        self.account.charge(&tokens, self.rates);
        if estimated {
            let total = tokens.prompt().saturating_add(tokens.output);
            self.log.note(format_args!(
                "gateway: a model's response was cut or gave no usage; charged an estimate of {total} tokens"
            ));
        }
    }
}

impl Drop for Bill {
    fn drop(&mut self) {
        self.settle();
    }
}

struct Relay {
    response: reqwest::Response,
    bill: Bill,
    filter: KeyFilter,
    _permit: OwnedSemaphorePermit,
}

pub(super) fn relay(
    response: reqwest::Response,
    mut bill: Bill,
    key: Option<&str>,
    permit: OwnedSemaphorePermit,
) -> Response<Body> {
    let filter = KeyFilter { key: key.unwrap_or_default().into(), held: Vec::new() };
    let mut answer = Response::new(Body::empty());
    *answer.status_mut() = response.status();
    for name in PASSED_HEADERS {
        if let Some(value) = response.headers().get(name).filter(|value| filter.find(value.as_bytes()).is_none()) {
            answer.headers_mut().insert(name, value.clone());
        }
    }
    let kind = response.headers().get(CONTENT_TYPE).map(|kind| kind.as_bytes().to_ascii_lowercase());
    if let Some(meter) = bill.meter.as_mut().filter(|_| kind.is_some_and(|it| it.starts_with(b"text/event-stream"))) {
        meter.expect_events();
    }
    let relay = Relay { response, bill, filter, _permit: permit };
    *answer.body_mut() = Body::from_stream(futures::stream::try_unfold(Some(relay), Relay::next));
    answer
}

impl Relay {
    async fn next(relay: Option<Self>) -> io::Result<Option<(Bytes, Option<Self>)>> {
        let Some(mut relay) = relay else { return Ok(None) };
        let Some(chunk) = relay.response.chunk().await.map_err(|error| io::Error::other(error.without_url()))? else {
            relay.bill.meter.iter_mut().for_each(TokenMeter::end_body);
            return Ok(Some((std::mem::take(&mut relay.filter.held).into(), None)));
        };
        if let Some(meter) = &mut relay.bill.meter {
            meter.feed(&chunk);
            // An agent that has seen the last event asks again at once, and by then this response must have been
            // charged.
            if meter.has_ended() {
                relay.bill.settle();
            }
        }
        Ok(Some((relay.filter.pass(&chunk), Some(relay))))
    }
}

/// Takes the key out of a stream. It holds back only bytes that could be the key's beginning.
struct KeyFilter {
    key: Vec<u8>,
    held: Vec<u8>,
}

impl KeyFilter {
    fn find(&self, bytes: &[u8]) -> Option<usize> {
        let first = self.key.first()?;
        (0..bytes.len()).find(|&at| bytes[at] == *first && bytes[at..].starts_with(&self.key))
    }

    fn pass(&mut self, chunk: &[u8]) -> Bytes {
        let bytes = [&self.held[..], chunk].concat();
        let mut rest = &bytes[..];
        let mut passed = Vec::with_capacity(bytes.len());
        while let Some(at) = self.find(rest) {
            passed.extend_from_slice(&rest[..at]);
            passed.extend_from_slice(MASK);
            rest = &rest[at + self.key.len()..];
        }
        let held = (1..self.key.len()).rev().find(|&length| rest.ends_with(&self.key[..length])).unwrap_or(0);
        let (clear, held) = rest.split_at(rest.len() - held);
        passed.extend_from_slice(clear);
        self.held = held.to_vec();
        passed.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_is_taken_out_wherever_the_stream_is_split() {
        let text = b"s sk-sk-secret and sk-secre\n";
        for split in 0..text.len() {
            let mut filter = KeyFilter { key: b"sk-secret".to_vec(), held: Vec::new() };
            let passed = [filter.pass(&text[..split]), filter.pass(&text[split..])].concat();
            assert_eq!(passed, b"s sk-*** and sk-secre\n");
        }
    }
}
