//! The only way from a sandbox to a model: it adds the real key, meters every response and enforces the budget.

mod account;
mod allowed;
mod bill;
mod meter;
mod overload;
mod price;
mod provider_error;
mod relay;
mod request;
mod settings;
mod shape;
#[cfg(test)]
mod tests;
mod turns;
mod upstream;

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, SystemTime},
};

use axum::body::Body;
use baton_backends::retry_after;
use baton_proto::{Code, Failure, text};
use http_body_util::{BodyExt, Limited};
use hyper::{Method, Request, Response, StatusCode, body::Incoming, http::request::Parts, server::conn::http1};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::Semaphore,
    time::Instant,
};

pub(crate) use self::{
    account::{ExtendAllowance, GatewayStop, SpendAccount},
    turns::TurnLimit,
    upstream::Upstreams,
};
use self::{
    bill::Bill,
    meter::TokenMeter,
    overload::Pauses,
    price::Rates,
    provider_error::ErrorKind,
    relay::Relay,
    request::{ModelRequest, Route},
    shape::ShapeCheck,
    upstream::{Upstream, root_cause},
};
pub use self::{
    price::Price,
    settings::{AllowedName, BaseUrl, ExtraHeaders, GatewaySettings},
};
use crate::log::AttemptLog;

const LARGEST_REQUEST: usize = 32 << 20;
/// The most requests that one attempt may have in flight. It also bounds how far the attempt can overshoot its budget.
const MOST_IN_FLIGHT: usize = 16;

pub(crate) struct Gateway<'a> {
    pub upstreams: &'a Upstreams,
    pub account: Arc<SpendAccount>,
    extend: ExtendAllowance<'a>,
    placeholder: String,
    in_flight: Arc<Semaphore>,
    log: AttemptLog,
}

/// The gateway's own answer to a request.
struct GatewayRefusal(StatusCode, String);

impl From<&GatewayStop> for GatewayRefusal {
    /// No agent program retries this status.
    fn from(halt: &GatewayStop) -> Self {
        Self(StatusCode::BAD_REQUEST, halt.failure.message.clone())
    }
}

/// How one try at a request ended.
enum Reply {
    Answered(Box<Relay>),
    Overloaded { message: String, retry_after: Option<Duration> },
}

/// Whether a request has already met an overload. If so, a server's other faults are taken as part of that.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Try {
    First,
    AfterOverload,
}

impl<'a> Gateway<'a> {
    pub(crate) fn new(
        upstreams: &'a Upstreams,
        account: Arc<SpendAccount>,
        extend: ExtendAllowance<'a>,
        log: AttemptLog,
    ) -> Self {
        let placeholder = format!("baton-{}", baton_proto::Nonce(baton_backends::random()));
        Self { upstreams, account, extend, placeholder, in_flight: Semaphore::new(MOST_IN_FLIGHT).into(), log }
    }

    /// What the agent gives as its key. It is unguessable because a host node's loopback is shared with the machine.
    pub(crate) fn placeholder(&self) -> &str {
        &self.placeholder
    }

    /// Fails if a budget in dollars could not be enforced on this model.
    pub(crate) fn check_price(&self, model: &str) -> Result<(), Failure> {
        self.rates(model, None).map(drop)
    }

    fn rates(&self, model: &str, surcharge: Option<&str>) -> Result<Option<Rates>, Failure> {
        let rates = price::find(&self.upstreams.settings.prices, model).filter(|_| surcharge.is_none());
        if rates.is_some() || !self.account.bounds_usd() {
            return Ok(rates);
        }
        let fix = match surcharge {
            Some(option) => format!(" under `{option}`: leave that option out"),
            None => ": add it to `gateway.prices` on the worker".to_owned(),
        };
        let model = text::line(model);
        let message = format!("the budget is in usd, and model {model:.200} has no price{fix}, or budget in tokens");
        Err(Failure::new(Code::Budget, message))
    }

    /// Serves one connection. Dropping the future ends its requests, and charges them.
    pub(crate) async fn serve(&self, connection: impl AsyncRead + AsyncWrite + Unpin, turns: &TurnLimit) {
        let service =
            hyper::service::service_fn(|request| async { Ok::<_, Infallible>(self.answer(request, turns).await) });
        if let Err(error) = http1::Builder::new().serve_connection(TokioIo::new(connection), service).await {
            tracing::debug!(%error, "a connection to the gateway ended");
        }
    }

    async fn answer(&self, request: Request<Incoming>, turns: &TurnLimit) -> Response<Body> {
        // Agent programs probe with other methods, and go on without an answer.
        let is_probe = request.method() != Method::POST;
        self.forward(request, turns).await.unwrap_or_else(|GatewayRefusal(status, message)| {
            if !is_probe && self.account.halt().is_none() {
                self.log.note(format_args!("gateway: {message}"));
            }
            // Both providers' clients read this shape.
            let error = serde_json::json!({"type": "invalid_request_error", "message": format!("Baton: {message}")});
            let mut response = Response::new(serde_json::json!({"type": "error", "error": error}).to_string().into());
            *response.status_mut() = status;
            response.headers_mut().insert("content-type", hyper::header::HeaderValue::from_static("application/json"));
            response
        })
    }

    fn stop(&self, halt: impl Into<GatewayStop>) -> GatewayRefusal {
        self.account.stop(halt.into()).into()
    }

    async fn forward(&self, request: Request<Incoming>, turns: &TurnLimit) -> Result<Response<Body>, GatewayRefusal> {
        let (head, body) = request.into_parts();
        let route = Route::of(head.uri.path()).filter(|_| head.method == Method::POST).ok_or_else(|| {
            GatewayRefusal(
                StatusCode::NOT_FOUND,
                format!("{} {:.200} is not a model route", head.method, head.uri.path()),
            )
        })?;
        let given = ["x-api-key", "authorization"].into_iter().filter_map(|name| head.headers.get(name));
        if !given.into_iter().any(|key| key.as_bytes().ends_with(self.placeholder.as_bytes())) {
            let fix = "send the key that is in $ANTHROPIC_API_KEY or $OPENAI_API_KEY";
            return Err(GatewayRefusal(StatusCode::FORBIDDEN, format!("the request lacks this attempt's key; {fix}")));
        }
        let permit = self.in_flight.clone().acquire_owned().await.expect("the semaphore is never closed");
        let body = Limited::new(body, LARGEST_REQUEST).collect().await.map_err(|_| {
            GatewayRefusal(StatusCode::PAYLOAD_TOO_LARGE, "the request was cut, or is larger than 32 MiB".into())
        })?;
        let call = self.parse(route, body.to_bytes())?;
        let upstream = self.upstreams.get(route.provider()).map_err(|failure| self.stop(failure))?;
        let is_free = route == Route::CountTokens;
        let rates = if is_free { Ok(None) } else { self.rates(&call.model, call.surcharge) };
        let rates = rates.map_err(|failure| self.stop(failure))?;
        for name in &call.allowed {
            let name = text::quoted(name);
            self.log.note(format_args!("gateway: a request passes only because `gateway.allow` lists {name}"));
        }
        self.account.allowed().extend(call.allowed.iter().cloned());
        if !is_free && !turns.take() {
            return Err(GatewayRefusal(StatusCode::BAD_REQUEST, "the agent has used its `max_turns`".into()));
        }
        let relay = self.send_until_answered(&upstream, &head, &call, rates).await;
        if !is_free && !relay.as_ref().is_ok_and(|relay| relay.is_answer()) {
            turns.give_back();
        }
        Ok(relay?.into_response(permit))
    }

    fn parse(&self, route: Route, body: bytes::Bytes) -> Result<ModelRequest, GatewayRefusal> {
        let is_issued = |id: &str| self.account.issued().contains(id);
        let shapes =
            ShapeCheck { allowed: &self.upstreams.settings.allow, needed: Default::default(), is_issued: &is_issued };
        ModelRequest::parse(route, body, &shapes)
            .map_err(|error| GatewayRefusal(StatusCode::BAD_REQUEST, error.to_string()))
    }

    /// Waits out an overload while the agent waits for its answer, so the agent keeps its conversation.
    async fn send_until_answered(
        &self,
        upstream: &Arc<Upstream>,
        head: &Parts,
        call: &ModelRequest,
        rates: Option<Rates>,
    ) -> Result<Box<Relay>, GatewayRefusal> {
        let limit = self.upstreams.overload_wait();
        let mut pauses = Pauses::new(limit);
        let mut which = Try::First;
        let began = Instant::now();
        loop {
            let sent = Instant::now();
            let (message, retry_after) = match self.send(upstream, head, call, rates, which).await? {
                Reply::Answered(relay) => return Ok(relay),
                Reply::Overloaded { message, retry_after } => (message, retry_after),
            };
            let Some(pause) = pauses.next(began.elapsed(), retry_after) else {
                let limit = humantime::format_duration(limit);
                let message = format!("{message}; that outlasts the `gateway.overload_wait` of {limit}");
                return Err(self.stop(GatewayStop { failure: Failure::new(Code::RateLimited, message), retry_after }));
            };
            self.log.note(format_args!("gateway: {message}; trying again in {:.1} s", pause.as_secs_f64()));
            self.account.overload().refusal = Some(message);
            self.account.overload().add_wait(sent, Instant::now() + pause);
            tokio::time::sleep(pause).await;
            which = Try::AfterOverload;
        }
    }

    /// Sends the request once, if the budget has room for it.
    async fn send(
        &self,
        upstream: &Arc<Upstream>,
        head: &Parts,
        call: &ModelRequest,
        rates: Option<Rates>,
        which: Try,
    ) -> Result<Reply, GatewayRefusal> {
        self.account.admit(&self.extend).await?;
        let is_due = call.route != Route::CountTokens;
        let meter = TokenMeter::new(call);
        let model = call.model.clone();
        let mut bill = Bill { meter, model, is_due, rates, account: self.account.clone(), log: self.log.clone() };
        let unanswered = |error: reqwest::Error| {
            let message = format!("no answer from {}: {}", upstream.host(), root_cause(&error.without_url()));
            match which {
                Try::First => Err(GatewayRefusal(StatusCode::BAD_GATEWAY, message)),
                Try::AfterOverload => Ok(Reply::Overloaded { message, retry_after: None }),
            }
        };
        let mut relay = match upstream.request(call, head).send().await {
            Ok(response) => Box::new(Relay::new(response, call.route, bill, upstream.clone())),
            Err(error) => {
                bill.is_due &= !error.is_connect();
                return unanswered(error);
            }
        };
        let error = match relay.open().await {
            Ok(Some(error)) => error,
            Ok(None) => return Ok(Reply::Answered(relay)),
            Err(error) => return unanswered(error),
        };
        if matches!(error.status, Some(300..=399)) {
            let why = "answered with a redirect, which the gateway never follows; set the final URL";
            return Err(GatewayRefusal(StatusCode::BAD_REQUEST, format!("{} {why}", upstream.host())));
        }
        if let Some(failure) = upstream.account_failure(&error) {
            return Err(self.stop(failure));
        }
        let message = upstream.describe(&error);
        if let (ErrorKind::Overload, _) | (ErrorKind::ServerFault, Try::AfterOverload) = (error.kind(), which) {
            return Ok(Reply::Overloaded { message, retry_after: retry_after(relay.headers(), SystemTime::now()) });
        }
        self.log.note(format_args!("gateway: {message}"));
        Ok(Reply::Answered(relay))
    }
}
