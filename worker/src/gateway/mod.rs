//! The only way from a sandbox to a model: it adds the real key, meters every response and enforces the budget.

mod account;
mod meter;
mod price;
mod relay;
mod request;
#[cfg(test)]
mod tests;
mod upstream;

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, SystemTime},
};

use axum::body::Body;
use backon::{ExponentialBuilder, Retryable};
use baton_proto::{Code, Failure, text};
use http_body_util::{BodyExt, Limited};
use hyper::{
    HeaderMap, Method, Request, Response, StatusCode, body::Incoming, http::request::Parts, server::conn::http1,
};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::Semaphore,
};

pub(crate) use self::{
    account::{ExtendAllowance, GatewayStop, SpendAccount},
    upstream::Upstreams,
};
use self::{
    meter::TokenMeter,
    price::Rates,
    relay::{Bill, relay},
    request::{ModelRequest, Route},
    upstream::{CONNECT_TIMEOUT, Upstream, root_cause},
};
pub use self::{
    price::Price,
    upstream::{BaseUrl, GatewaySettings},
};
use crate::log::AttemptLog;

const LARGEST_REQUEST: usize = 32 << 20;
/// The most requests that one attempt may have in flight. It also bounds how far the attempt can overshoot its budget.
const MOST_IN_FLIGHT: usize = 16;
/// A rate-limited request is sent this often, or waits this long in all, before the attempt gives its slot back.
const MOST_TRIES: usize = 6;
const LONGEST_RATE_LIMIT_WAIT: Duration = Duration::from_secs(60);
/// The pause doubles from a second, with jitter so that agents that were limited together do not return together.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new().with_jitter().without_max_times();
const OVERLOADED: u16 = 529;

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

/// Why one try at a request has no response to relay.
enum SendError {
    Refused(GatewayRefusal),
    RateLimited { message: String, retry_after: Option<Duration> },
}

impl From<GatewayRefusal> for SendError {
    fn from(refusal: GatewayRefusal) -> Self {
        Self::Refused(refusal)
    }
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
        let rates = self.upstreams.rates(model).filter(|_| surcharge.is_none());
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
    pub(crate) async fn serve(&self, connection: impl AsyncRead + AsyncWrite + Unpin) {
        let service = hyper::service::service_fn(|request| async { Ok::<_, Infallible>(self.answer(request).await) });
        if let Err(error) = http1::Builder::new().serve_connection(TokioIo::new(connection), service).await {
            tracing::debug!(%error, "a connection to the gateway ended");
        }
    }

    async fn answer(&self, request: Request<Incoming>) -> Response<Body> {
        // Agent programs probe with other methods, and go on without an answer.
        let is_probe = request.method() != Method::POST;
        self.forward(request).await.unwrap_or_else(|GatewayRefusal(status, message)| {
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

    async fn forward(&self, request: Request<Incoming>) -> Result<Response<Body>, GatewayRefusal> {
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
        let call = ModelRequest::parse(route, body.to_bytes())
            .map_err(|error| GatewayRefusal(StatusCode::BAD_REQUEST, error.to_string()))?;
        let upstream = self.upstreams.get(route.provider()).map_err(|failure| self.stop(failure))?;
        let is_free = route == Route::CountTokens;
        let rates = if is_free { Ok(None) } else { self.rates(&call.model, call.surcharge) };
        let rates = rates.map_err(|failure| self.stop(failure))?;

        let mut pauses = Vec::new();
        let next_pause = |error: &SendError, backoff: Option<Duration>| {
            let SendError::RateLimited { message, retry_after } = error else { return None };
            let pause = retry_after.or(backoff)?;
            pauses.push(pause);
            let waited = pauses.iter().copied().fold(Duration::ZERO, Duration::saturating_add);
            if pauses.len() >= MOST_TRIES || waited > LONGEST_RATE_LIMIT_WAIT {
                return None;
            }
            self.log.note(format_args!("gateway: {message}; trying again in {:.1} s", pause.as_secs_f64()));
            Some(pause)
        };
        let send = || self.send(&upstream, &head, &call, rates);
        match send.retry(BACKOFF).adjust(next_pause).await {
            Ok((response, bill)) => Ok(relay(response, bill, upstream.secret(), permit)),
            Err(SendError::Refused(refusal)) => Err(refusal),
            Err(SendError::RateLimited { message, .. }) => {
                Err(self
                    .stop(GatewayStop { failure: Failure::new(Code::RateLimited, message), retry_after: pauses.pop() }))
            }
        }
    }

    /// Sends the request once, if the budget has room for it.
    async fn send(
        &self,
        upstream: &Upstream<'_>,
        head: &Parts,
        call: &ModelRequest,
        rates: Option<Rates>,
    ) -> Result<(reqwest::Response, Bill), SendError> {
        self.account.admit(&self.extend).await.map_err(GatewayRefusal::from)?;
        let meter = (call.route != Route::CountTokens).then(|| TokenMeter::new(call));
        let mut bill = Bill { meter, rates, account: self.account.clone(), log: self.log.clone() };
        let sent = upstream.request(call, head).send().await;
        if sent.as_ref().map_or_else(reqwest::Error::is_connect, |response| !response.status().is_success()) {
            bill.waive();
        }
        let response = sent.map_err(|error| {
            let cause = root_cause(&error.without_url());
            GatewayRefusal(StatusCode::BAD_GATEWAY, format!("no answer from {}: {cause}", upstream.host()))
        })?;
        match response.status().as_u16() {
            // The body is withheld, because providers quote parts of the key in it.
            401 => Err(self.refused_key(upstream, "was refused (HTTP 401); set a valid one").into()),
            300..=399 => {
                let why = "answered with a redirect, which the gateway never follows; set the final URL";
                Err(GatewayRefusal(StatusCode::BAD_REQUEST, format!("{} {why}", upstream.host())).into())
            }
            status @ (429 | OVERLOADED) => {
                let retry_after = retry_after(response.headers(), SystemTime::now());
                if is_out_of_credit(response).await {
                    return Err(self.refused_key(upstream, "has no credit left (insufficient_quota)").into());
                }
                let message = format!("{} is limiting requests (HTTP {status})", upstream.host());
                Err(SendError::RateLimited { message, retry_after })
            }
            _ => Ok((response, bill)),
        }
    }

    fn refused_key(&self, upstream: &Upstream<'_>, what: &str) -> GatewayRefusal {
        let message = format!("the worker's {} for {} {what}", upstream.key_name, upstream.host());
        self.stop(Failure::new(Code::ModelAuth, message))
    }
}

fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let read = |name: &str| headers.get(name)?.to_str().ok().map(str::trim);
    let number = |name, unit: f64| Duration::try_from_secs_f64(read(name)?.parse::<f64>().ok()? * unit).ok();
    let date = || Some(httpdate::parse_http_date(read("retry-after")?).ok()?.duration_since(now).unwrap_or_default());
    number("retry-after-ms", 0.001).or_else(|| number("retry-after", 1.0)).or_else(date)
}

/// OpenAI answers 429 to an account with no credit too, and waiting does not help that.
async fn is_out_of_credit(response: reqwest::Response) -> bool {
    let body = Limited::new(reqwest::Body::from(response), 64 << 10).collect();
    let Ok(Ok(body)) = tokio::time::timeout(CONNECT_TIMEOUT, body).await else { return false };
    let answer: serde_json::Value = serde_json::from_slice(&body.to_bytes()).unwrap_or_default();
    answer["error"]["code"] == "insufficient_quota"
}
