//! Requests and replies on core NATS.
//!
//! A message too large for the server travels as an offer: headers with its size and a subject, from which the
//! receiver fetches it piece by piece. The receiver sets the pace, so other messages pass between the pieces.

use std::{sync::Arc, time::Duration};

use async_nats::{HeaderMap, Message, Request, RequestErrorKind, Subject, Subscriber};
use bytes::Bytes;
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::sync::Semaphore;

use super::client::{NatsClient, lost, promptly, unreachable};
use crate::bus::transport::{Address, BusError, Incoming, MAX_MESSAGE, Requests, lock};

const SIZE_HEADER: &str = "Baton-Size";
const FETCH_HEADER: &str = "Baton-Fetch";
/// A larger request or reply travels in pieces of this size.
const PIECE: usize = 512 << 10;
/// An offer is withdrawn when nobody has fetched from it for this long.
const OFFER_LASTS: Duration = Duration::from_secs(30);
/// How many requests in pieces one listener reads at once.
const FETCHES_AT_ONCE: usize = 4;
/// How many may wait for that. The callers of any more time out.
const FETCHES_WAITING: usize = 1024;

impl NatsClient {
    fn subject(&self, address: Address) -> Subject {
        match address {
            Address::Coordinator => format!("{}.coordinator", self.fleet).into(),
            Address::Worker(key) => format!("{}.worker.{key}", self.fleet).into(),
        }
    }

    fn piece(&self) -> usize {
        PIECE.min(self.raw.max_payload())
    }

    /// The caller bounds the wait.
    pub async fn call(&self, address: Address, bytes: Bytes) -> Result<Bytes, BusError> {
        let mut connection = self.connection.clone();
        connection.mark_unchanged();
        self.check_up()?;
        let exchange = async {
            let request = Request::new().timeout(None);
            let (request, offer) = if bytes.len() <= self.piece() {
                (request.payload(bytes), None)
            } else {
                let (headers, fetches) = self.offer(bytes.len()).await?;
                (request.headers(headers), Some((fetches, bytes)))
            };
            let hand_out = async {
                if let Some((fetches, bytes)) = offer {
                    hand_out(self.raw.clone(), fetches, bytes, self.piece()).await;
                }
                std::future::pending().await
            };
            let reply = tokio::select! {
                reply = self.raw.send_request(self.subject(address), request) => reply,
                never = hand_out => never,
            };
            let reply = reply.map_err(|error| match error.kind() {
                RequestErrorKind::NoResponders => BusError::NobodyListens,
                _ => unreachable(error),
            })?;
            self.content(&reply).await
        };
        tokio::select! {
            biased;
            reply = exchange => reply,
            // The reply is lost with the connection, so there is no use in waiting for it.
            _ = connection.changed() => Err(lost()),
        }
    }

    pub async fn tell(&self, address: Address, bytes: Bytes) -> Result<(), BusError> {
        self.send(self.subject(address), bytes).await
    }

    pub async fn send(&self, subject: Subject, bytes: Bytes) -> Result<(), BusError> {
        self.check_up()?;
        promptly(async {
            if bytes.len() <= self.piece() {
                return self.raw.publish(subject, bytes).await.map_err(unreachable);
            }
            let (headers, fetches) = self.offer(bytes.len()).await?;
            self.raw.publish_with_headers(subject, headers, Bytes::new()).await.map_err(unreachable)?;
            let mut transfers = lock(&self.transfers);
            while transfers.try_join_next().is_some() {}
            transfers.spawn(hand_out(self.raw.clone(), fetches, bytes, self.piece()));
            Ok(())
        })
        .await
    }

    pub async fn serve(&self, address: Address) -> Result<Requests, BusError> {
        let messages = promptly(async {
            let messages = self.raw.subscribe(self.subject(address)).await.map_err(unreachable)?;
            // The server handles commands in order, so once it has refused this one, it has the subscription.
            match self.raw.request(self.raw.new_inbox(), Bytes::new()).await {
                Err(error) if error.kind() != RequestErrorKind::NoResponders => Err(unreachable(error)),
                _ => Ok(messages),
            }
        });
        let listener = RequestStream {
            nats: self.clone(),
            messages: messages.await?,
            fetching: FuturesUnordered::new(),
            permits: Arc::new(Semaphore::new(FETCHES_AT_ONCE)),
        };
        Ok(futures::stream::unfold(listener, |mut listener| async { Some((listener.next().await?, listener)) }).boxed())
    }

    async fn offer(&self, size: usize) -> Result<(HeaderMap, Subscriber), BusError> {
        let subject = self.raw.new_inbox();
        let mut headers = HeaderMap::new();
        headers.insert(SIZE_HEADER, size.to_string());
        headers.insert(FETCH_HEADER, subject.as_str());
        Ok((headers, self.raw.subscribe(subject).await.map_err(unreachable)?))
    }

    /// The message's own bytes, or those that it transfers.
    async fn content(&self, message: &Message) -> Result<Bytes, BusError> {
        let Some(size) = header(message, SIZE_HEADER) else { return Ok(message.payload.clone()) };
        let malformed = || BusError::Unusable("a large message is malformed".into());
        let size: usize = size.parse().map_err(|_| malformed())?;
        // Only an inbox, so that a sender cannot have this connection call the server's API.
        let subject = header(message, FETCH_HEADER).filter(|subject| subject.starts_with("_INBOX."));
        let subject = Subject::from(subject.ok_or_else(malformed)?);
        if size > MAX_MESSAGE {
            return Err(BusError::TooLarge(size));
        }
        let mut bytes = Vec::with_capacity(size);
        while bytes.len() < size {
            let fetch = self.raw.request(subject.clone(), bytes.len().to_string().into());
            let piece = promptly(async { fetch.await.map_err(unreachable) }).await?.payload;
            if piece.is_empty() || bytes.len() + piece.len() > size {
                return Err(malformed());
            }
            bytes.extend_from_slice(&piece);
        }
        Ok(bytes.into())
    }

    fn incoming(&self, bytes: Bytes, reply: Option<Subject>) -> Incoming {
        let Some(subject) = reply else { return Incoming::one_way(bytes) };
        let nats = self.clone();
        Incoming::new(bytes, async move |reply| nats.send(subject, reply).await)
    }
}

fn header<'a>(message: &'a Message, name: &'static str) -> Option<&'a str> {
    Some(message.headers.as_ref()?.get(name)?.as_str())
}

/// Answers each fetch, which names an offset, until the last piece has gone.
async fn hand_out(client: async_nats::Client, mut fetches: Subscriber, bytes: Bytes, piece: usize) {
    while let Ok(Some(fetch)) = tokio::time::timeout(OFFER_LASTS, fetches.next()).await {
        let start = str::from_utf8(&fetch.payload).ok().and_then(|text| text.parse::<usize>().ok());
        let (Some(start), Some(reply)) = (start.filter(|start| *start < bytes.len()), fetch.reply) else { continue };
        let end = bytes.len().min(start + piece);
        if client.publish(reply, bytes.slice(start..end)).await.is_err() || end == bytes.len() {
            return;
        }
    }
}

struct RequestStream {
    nats: NatsClient,
    messages: Subscriber,
    fetching: FuturesUnordered<BoxFuture<'static, Result<Incoming, BusError>>>,
    permits: Arc<Semaphore>,
}

impl RequestStream {
    async fn next(&mut self) -> Option<Incoming> {
        loop {
            tokio::select! {
                message = self.messages.next() => {
                    let message = message?;
                    if header(&message, SIZE_HEADER).is_none() {
                        return Some(self.nats.incoming(message.payload, message.reply));
                    }
                    self.fetch(message);
                }
                Some(fetched) = self.fetching.next() => match fetched {
                    Ok(incoming) => return Some(incoming),
                    Err(error) => tracing::warn!(%error, "a large request did not arrive whole"),
                },
            }
        }
    }

    fn fetch(&mut self, message: Message) {
        if self.fetching.len() >= FETCHES_WAITING {
            return tracing::warn!("too many large requests are waiting; this one's caller will time out");
        }
        let nats = self.nats.clone();
        let permits = self.permits.clone();
        let fetch = async move {
            let _permit = permits.acquire().await;
            let bytes = nats.content(&message).await?;
            Ok(nats.incoming(bytes, message.reply))
        };
        self.fetching.push(fetch.boxed());
    }
}
