//! Sends one request to a forge's API. A read is tried again; a write only after a rate limit turned it away.

use std::{
    fmt::Display,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, SystemTime},
};

use baton_proto::{Code, Failure, text};
use reqwest::{Method, Response, StatusCode, header::HeaderMap};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::{address::Dialect, pacing::rate_limit, server::Forge};
use crate::connector::{failure::connector_failed, secrets::ConnectorSecrets};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REPLY_BYTES: usize = 32 << 20;
const MAX_ERROR_CHARS: usize = 500;
/// The pauses before a read's further tries.
const READ_PAUSES: [Duration; 3] = [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(3)];

pub(super) struct ForgeClient<'a> {
    pub forge: &'a Forge,
    pub http: reqwest::Client,
    /// How long one request may wait for rate limits, in all.
    patience: Duration,
    scrubbed: AtomicBool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    /// Repeating it does no harm.
    Read,
    Write,
}

pub(super) struct Request<'a> {
    pub access: Access,
    pub method: Method,
    pub url: Url,
    pub body: Option<Value>,
    /// Whose rate limit it counts against.
    pub account: &'a str,
}

impl<'a> Request<'a> {
    pub fn get(url: Url, account: &'a str) -> Self {
        Self { access: Access::Read, method: Method::GET, url, body: None, account }
    }
}

/// A request that did not succeed, with the status of its reply if it had one.
pub(super) struct ApiError {
    pub status: Option<StatusCode>,
    pub failure: Failure,
}

impl ApiError {
    pub fn is_absent(&self) -> bool {
        matches!(self.status, Some(StatusCode::NOT_FOUND | StatusCode::GONE))
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        error.failure
    }
}

impl From<Failure> for ApiError {
    fn from(failure: Failure) -> Self {
        Self { status: None, failure }
    }
}

pub(super) struct Reply {
    pub headers: HeaderMap,
    /// With the secrets removed.
    pub value: Value,
    pub bytes: usize,
}

/// Why one try failed.
enum Miss {
    /// No whole reply came.
    Lost(String),
    Oversized,
    RateLimited(Duration),
    Status(StatusCode, String),
}

impl<'a> ForgeClient<'a> {
    pub fn new(forge: &'a Forge, patience: Duration) -> Result<Self, Failure> {
        baton_backends::install_tls();
        // A redirect could lead outside `repos`. An idle connection may have been closed, and so lose a write.
        let mut http = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .pool_idle_timeout(Duration::from_millis(500))
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT)
            .user_agent(concat!("baton/", env!("CARGO_PKG_VERSION")));
        if forge.address.is_loopback() {
            http = http.no_proxy();
        }
        if forge.address.is_loopback() && forge.address.is_plain_http() {
            http = http.tls_certs_only([]);
        }
        let http = http.build().map_err(|error| connector_failed(&forge.connector, describe(error)))?;
        Ok(Self { forge, http, patience, scrubbed: AtomicBool::new(false) })
    }

    pub fn failure(&self, error: impl Display) -> Failure {
        connector_failed(&self.forge.connector, error)
    }

    pub fn refusal(&self, error: impl Display) -> Failure {
        Failure { code: Code::Refused, ..self.failure(error) }
    }

    /// Whether a secret was removed from any reply.
    pub fn has_scrubbed(&self) -> bool {
        self.scrubbed.load(Ordering::Relaxed)
    }

    pub fn parse<T: DeserializeOwned>(&self, url: &Url, value: Value) -> Result<T, Failure> {
        serde_json::from_value(value).map_err(|error| {
            let error = shortened(&error.to_string());
            self.failure(format!("the reply to {} is not a forge's: {error}; check `url` and `kind`", url.path()))
        })
    }

    pub async fn json(&self, request: &Request<'_>, secrets: &ConnectorSecrets) -> Result<Reply, ApiError> {
        let read = |response: Response| async move { Ok((response.headers().clone(), body(response).await?)) };
        let (headers, bytes) = self.persist(request, secrets, StatusCode::is_success, read).await?;
        let mut value = serde_json::from_slice(&bytes).map_err(|_| {
            self.failure(format!("the reply to {} is not JSON; check `url` and `kind`", request.url.path()))
        })?;
        self.scrubbed.fetch_or(secrets.scrub_value(&mut value), Ordering::Relaxed);
        Ok(Reply { headers, value, bytes: bytes.len() })
    }

    /// A success or a redirect, whose body is not yet read.
    pub async fn open(&self, request: &Request<'_>, secrets: &ConnectorSecrets) -> Result<Response, ApiError> {
        let accepts = |status: &StatusCode| status.is_success() || status.is_redirection();
        self.persist(request, secrets, accepts, |response| std::future::ready(Ok(response))).await
    }

    async fn persist<T, F: Future<Output = Result<T, Miss>>>(
        &self,
        request: &Request<'_>,
        secrets: &ConnectorSecrets,
        accepts: fn(&StatusCode) -> bool,
        read: impl Fn(Response) -> F,
    ) -> Result<T, ApiError> {
        let pacing = &self.forge.pacing;
        let mut patience = self.patience;
        let mut pauses = READ_PAUSES.into_iter().filter(|_| request.access == Access::Read);
        loop {
            let limited = pacing.pause_of(request.account).await;
            if !limited.is_zero() {
                let Some(left) = patience.checked_sub(limited) else {
                    return Err(self.error(request, secrets, Miss::RateLimited(limited)));
                };
                patience = left;
                tracing::info!(connector = self.forge.connector, ?limited, "waiting for the forge's rate limit");
                tokio::time::sleep(limited).await;
                continue;
            }
            let outcome = match self.send(request, secrets).await {
                Ok(response) if accepts(&response.status()) => read(response).await,
                Ok(response) => Err(miss(response).await),
                Err(error) => Err(Miss::Lost(describe(error))),
            };
            let miss = match outcome {
                Ok(read) => return Ok(read),
                Err(Miss::RateLimited(pause)) => {
                    pacing.limit(request.account, pause).await;
                    continue;
                }
                Err(miss) => miss,
            };
            let may_pass = match &miss {
                Miss::Lost(_) => true,
                Miss::Status(status, _) => status.is_server_error(),
                Miss::Oversized | Miss::RateLimited(_) => false,
            };
            match pauses.next().filter(|_| may_pass) {
                Some(pause) => tokio::time::sleep(pause).await,
                None => return Err(self.error(request, secrets, miss)),
            }
        }
    }

    async fn send(&self, request: &Request<'_>, secrets: &ConnectorSecrets) -> reqwest::Result<Response> {
        let is_github = self.forge.address.dialect == Dialect::GitHub;
        let mut sent = self.http.request(request.method.clone(), request.url.clone());
        if let Some((_, token)) = secrets.named.first() {
            sent = sent.bearer_auth(token.trim());
        }
        sent = match is_github {
            true => sent.header("accept", "application/vnd.github+json").header("x-github-api-version", "2022-11-28"),
            false => sent.header("accept", "application/json"),
        };
        if let Some(body) = &request.body {
            sent = sent.json(body);
        }
        if !is_github || request.access == Access::Read {
            return sent.send().await;
        }
        self.forge.pacing.begin_write().await;
        let response = sent.send().await;
        self.forge.pacing.end_write();
        response
    }

    fn error(&self, request: &Request<'_>, secrets: &ConnectorSecrets, miss: Miss) -> ApiError {
        let is_write = request.access == Access::Write;
        let (status, is_refusal, words) = match miss {
            Miss::Lost(cause) => (None, false, format!("got no answer: {cause}")),
            Miss::Oversized => (None, false, format!("got a reply of more than {} MiB", MAX_REPLY_BYTES >> 20)),
            Miss::RateLimited(pause) => {
                let whole_seconds = |span: Duration| humantime::format_duration(Duration::from_secs(span.as_secs()));
                let (pause, patience) = (whole_seconds(pause), whole_seconds(self.patience));
                let words = format!("met a rate limit that lasts {pause} more, and Baton waits at most {patience}");
                (None, is_write, words)
            }
            Miss::Status(status, said) => {
                let is_refusal = match request.access {
                    // With these two, a proxy says that it gave up waiting.
                    Access::Write => status.is_client_error() && !matches!(status.as_u16(), 408 | 499),
                    Access::Read => matches!(status.as_u16(), 301 | 404 | 410),
                };
                let said = shortened(&secrets.scrub(&said));
                let said = if said.is_empty() { said } else { format!(": {said}") };
                (Some(status), is_refusal, format!("got {status}{said}{}", advice(status)))
            }
        };
        let message = secrets.scrub(&format!("{} {} {words}", request.method, request.url.path()));
        ApiError { status, failure: if is_refusal { self.refusal(message) } else { self.failure(message) } }
    }
}

fn advice(status: StatusCode) -> &'static str {
    match status.as_u16() {
        300..=399 => "; Baton follows no redirect, so give the repository's present name and the forge's own URL",
        401 => "; check the secret that `secrets` names",
        403 => "; check the token's rights",
        404 => "; check the name, and that the token may see it",
        _ => "",
    }
}

async fn body(mut response: Response) -> Result<Vec<u8>, Miss> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| Miss::Lost(describe(error)))? {
        if bytes.len() + chunk.len() > MAX_REPLY_BYTES {
            return Err(Miss::Oversized);
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

async fn miss(response: Response) -> Miss {
    let status = response.status();
    let headers = response.headers().clone();
    let reply: Value = serde_json::from_slice(&body(response).await.unwrap_or_default()).unwrap_or_default();
    let details = reply["errors"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|error| error.as_str().or(error["message"].as_str()).map_or_else(|| error.to_string(), str::to_owned));
    let said = reply["message"].as_str().map(str::to_owned).into_iter().chain(details).collect::<Vec<_>>().join(": ");
    match rate_limit(status, &headers, &said, SystemTime::now()) {
        Some(pause) => Miss::RateLimited(pause),
        None => Miss::Status(status, said),
    }
}

fn shortened(words: &str) -> String {
    match words.char_indices().nth(MAX_ERROR_CHARS) {
        Some((cut, _)) => text::line(&words[..cut]) + "…",
        None => text::line(words),
    }
}

/// The error with its causes. It leaves out the URL, as that of a log is a credential.
pub(super) fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
