//! The HTTP client for a coordinator, whether it is across a network or in this process.

mod body;
mod cause;
mod server_url;
mod triggers;

use std::{path::Path, time::Duration};

use baton_proto::{
    Blob, NodeId, RunId, TokenName,
    api::{
        Approval, Decision, NodeDetail, NodeSandbox, Problem, Resubmit, RunSummary, RunView, ServerInfo, SetAside,
        Submit, Submitted, TestPage, UsageKey, UsageReport, Verb, Waits,
    },
    effect::{Recovery, RecoveryRequest},
    gc::{Collect, Collected},
    token::{CreatedToken, NewToken, TokenView},
    verify::Withhold,
};
use baton_worker::Secret;
use reqwest::{
    ClientBuilder, Method, RequestBuilder, StatusCode, Url,
    header::{CONTENT_LENGTH, ETAG, HeaderValue, IF_RANGE, RANGE},
};
use serde::de::DeserializeOwned;
use tokio_util::io::ReaderStream;

pub use self::body::{ResponseBody, Watch};
use self::cause::root_cause;
pub use self::server_url::ServerUrl;
use crate::error::{Error, Kind, Result, Transient};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(60);
/// A watch says something every ten seconds.
const WATCH_SILENCE: Duration = Duration::from_secs(35);
/// To resume an export, the coordinator reads the interrupted blob again from its start, and is silent meanwhile.
const DOWNLOAD_SILENCE: Duration = Duration::from_secs(300);
const GC_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
/// The slowest upload that is waited for, in bytes a second.
const SLOWEST_UPLOAD: u64 = 32 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LogRead {
    SoFar,
    /// Until the attempt ends.
    Follow,
}

pub struct BundleResponse {
    pub tag: Option<HeaderValue>,
    /// Otherwise the body starts at the bundle's first byte.
    pub is_the_rest: bool,
    pub body: ResponseBody,
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    base: Url,
    token: Secret,
}

impl Client {
    pub fn new(server: &ServerUrl, token: Secret, ca_file: Option<&Path>) -> Result<Self> {
        let builder = reqwest::Client::builder();
        Self::build(if server.is_loopback() { builder.no_proxy() } else { builder }, server, token, ca_file)
    }

    /// A client for a process on this machine, whichever of its addresses it listens on.
    pub fn local(server: &ServerUrl, token: Secret) -> Result<Self> {
        Self::build(reqwest::Client::builder().no_proxy(), server, token, None)
    }

    fn build(builder: ClientBuilder, server: &ServerUrl, token: Secret, ca_file: Option<&Path>) -> Result<Self> {
        let mut builder = builder
            .user_agent(concat!("baton/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_keepalive(Duration::from_secs(15));
        if server.url().scheme() == "http" {
            // Loading the system's authorities takes time, and fails where there are none.
            builder = builder.tls_certs_only([]);
        } else if let Some(path) = ca_file {
            let pem = std::fs::read(path).map_err(Error::io(format_args!("read the CA file {}", path.display())))?;
            let found = reqwest::Certificate::from_pem_bundle(&pem).ok().filter(|found| !found.is_empty());
            let none = || Error::settings(format!("the CA file {} holds no PEM certificate", path.display()));
            builder = builder.tls_certs_only(found.ok_or_else(none)?);
        }
        let http =
            builder.build().map_err(|error| Error::settings(format!("cannot set up TLS: {}", root_cause(&error))))?;
        Ok(Self { http, base: server.url().clone(), token })
    }

    pub fn address(&self) -> &str {
        self.base.as_str().trim_end_matches('/')
    }

    pub async fn info(&self) -> Result<ServerInfo> {
        self.json(self.request(Method::GET, &["info"])).await
    }

    /// Whether the coordinator is there and serving.
    pub async fn answers(&self) -> bool {
        matches!(tokio::time::timeout(CONNECT_TIMEOUT, self.info()).await, Ok(Ok(_)))
    }

    pub async fn submit(&self, submit: &Submit) -> Result<Submitted> {
        self.json(self.request(Method::POST, &["runs"]).json(submit)).await
    }

    /// A worker may have to pull an image before the coordinator can answer.
    pub async fn rerun(&self, run: &RunId, request: &Resubmit) -> Result<Submitted> {
        let request = self.request(Method::POST, &["runs", run.as_str(), "rerun"]).json(request);
        body::parse(
            &ResponseBody::new(self.send(request, RESPONSE_TIMEOUT + DOWNLOAD_SILENCE).await?, RESPONSE_TIMEOUT)
                .whole()
                .await?,
        )
    }

    /// One page of runs, newest first.
    pub async fn runs(&self, query: &[(&str, String)]) -> Result<Vec<RunSummary>> {
        self.json(self.request(Method::GET, &["runs"]).query(query)).await
    }

    pub async fn usage(&self, since: &str, by: &UsageKey) -> Result<UsageReport> {
        self.json(self.request(Method::GET, &["usage"]).query(&[("since", since), ("by", &*by.to_string())])).await
    }

    pub async fn run(&self, run: &RunId) -> Result<RunView> {
        self.json(self.request(Method::GET, &["runs", run.as_str()])).await
    }

    /// The node that fetches the run's source, if it has one.
    pub async fn fetch_node(&self, run: &RunId) -> Result<Option<NodeId>> {
        let outline: serde_json::Value =
            self.json(self.request(Method::GET, &["runs", run.as_str(), "outline"])).await?;
        let first = &outline["nodes"][0];
        Ok(first["id"].as_str().filter(|_| first["kind"] == "fetch").and_then(|name| name.parse().ok()))
    }

    /// Unlike [`Self::run`], it has the coordinator read no log.
    pub async fn summary(&self, run: &RunId) -> Result<RunSummary> {
        match self.runs(&[("id", run.to_string())]).await {
            Ok(mut found) => found.pop().ok_or_else(|| Error::new(Kind::NotFound, format!("there is no run {run}"))),
            // A coordinator of an earlier release refuses `id`.
            Err(error) if error.kind == Kind::Input => Ok(self.run(run).await?.summary),
            Err(error) => Err(error),
        }
    }

    pub async fn watch(&self, run: &RunId) -> Result<Watch> {
        let request = self.request(Method::GET, &["runs", run.as_str(), "watch"]);
        Ok(Watch::new(ResponseBody::new(self.send(request, RESPONSE_TIMEOUT).await?, WATCH_SILENCE)))
    }

    pub async fn cancel(&self, run: &RunId) -> Result<RunSummary> {
        self.json(self.request(Method::POST, &["runs", run.as_str(), "cancel"])).await
    }

    pub async fn set_aside(&self, run: &RunId) -> Result<SetAside> {
        self.json(self.request(Method::POST, &["runs", run.as_str(), "set-aside"])).await
    }

    pub async fn resume(&self, run: &RunId) -> Result<RunSummary> {
        self.json(self.request(Method::POST, &["runs", run.as_str(), "resume"])).await
    }

    /// `from` is the tag of an earlier response, and how many of its bytes came.
    pub async fn bundle(
        &self,
        run: &RunId,
        withhold: &[Withhold],
        from: Option<(&HeaderValue, u64)>,
    ) -> Result<BundleResponse> {
        let request = self.request(Method::GET, &["runs", run.as_str(), "bundle"]);
        let mut request = withhold.iter().fold(request, |request, kind| request.query(&[("withhold", kind)]));
        if let Some((tag, offset)) = from {
            request = request.header(IF_RANGE, tag).header(RANGE, format!("bytes={offset}-"));
        }
        let response = self.send(request, DOWNLOAD_SILENCE).await?;
        Ok(BundleResponse {
            tag: response.headers().get(ETAG).cloned(),
            is_the_rest: response.status() == StatusCode::PARTIAL_CONTENT,
            body: ResponseBody::new(response, DOWNLOAD_SILENCE),
        })
    }

    pub async fn node(&self, run: &RunId, node: &NodeId) -> Result<NodeDetail> {
        self.json(self.request(Method::GET, &["runs", run.as_str(), "nodes", node.as_str()])).await
    }

    pub async fn sandbox(&self, run: &RunId, node: &NodeId) -> Result<NodeSandbox> {
        self.json(self.request(Method::GET, &["runs", run.as_str(), "nodes", node.as_str(), "sandbox"])).await
    }

    /// The coordinator reads a push's whole patch before it answers.
    pub async fn approval(&self, run: &RunId, node: &NodeId) -> Result<Approval> {
        let request = self.request(Method::GET, &["runs", run.as_str(), "nodes", node.as_str(), "approval"]);
        body::parse(&ResponseBody::new(self.send(request, DOWNLOAD_SILENCE).await?, RESPONSE_TIMEOUT).whole().await?)
    }

    pub async fn tests(&self, run: &RunId, node: &NodeId, offset: usize) -> Result<TestPage> {
        let request = self.request(Method::GET, &["runs", run.as_str(), "nodes", node.as_str(), "tests"]);
        self.json(request.query(&[("offset", offset)])).await
    }

    pub async fn decide(&self, run: &RunId, node: &NodeId, verb: Verb, decision: &Decision) -> Result<RunSummary> {
        let path = ["runs", run.as_str(), "nodes", node.as_str(), &verb.to_string()];
        self.json(self.request(Method::POST, &path).json(decision)).await
    }

    /// A coordinator that does not drive the run reads each of its unfinished children first.
    pub async fn waits(&self, run: &RunId) -> Result<Waits> {
        let request = self.request(Method::GET, &["runs", run.as_str(), "waits"]);
        body::parse(&ResponseBody::new(self.send(request, DOWNLOAD_SILENCE).await?, RESPONSE_TIMEOUT).whole().await?)
    }

    pub async fn approve_family(&self, run: &RunId, decision: &Decision) -> Result<RunSummary> {
        self.json(self.request(Method::POST, &["runs", run.as_str(), "approve"]).json(decision)).await
    }

    /// `NODE.results`, as JSON Lines.
    pub async fn results(&self, run: &RunId, node: &NodeId) -> Result<Vec<u8>> {
        let request = self.request(Method::GET, &["runs", run.as_str(), "nodes", node.as_str(), "results"]);
        ResponseBody::new(self.send(request, RESPONSE_TIMEOUT).await?, RESPONSE_TIMEOUT).whole().await
    }

    pub async fn recover(&self, request: &RecoveryRequest) -> Result<Recovery> {
        let response = self.send(self.request(Method::POST, &["recover"]).json(request), DOWNLOAD_SILENCE).await?;
        body::parse(&ResponseBody::new(response, RESPONSE_TIMEOUT).whole().await?)
    }

    pub async fn log(&self, run: &RunId, node: &NodeId, attempt: u32, read: LogRead) -> Result<ResponseBody> {
        let follow = read == LogRead::Follow;
        let request = self.request(Method::GET, &["runs", run.as_str(), "nodes", node.as_str(), "log"]);
        let request = request.query(&[("attempt", attempt.to_string()), ("follow", follow.to_string())]);
        let response = self.send(request, RESPONSE_TIMEOUT).await?;
        // A node may be silent until its own timeout.
        Ok(match read {
            LogRead::Follow => ResponseBody::new(response, WATCH_SILENCE).while_answering(self.clone()),
            LogRead::SoFar => ResponseBody::new(response, DOWNLOAD_SILENCE),
        })
    }

    /// The bytes as the server has them. The caller checks them.
    pub async fn blob(&self, blob: Blob) -> Result<ResponseBody> {
        let request = self.request(Method::GET, &["blobs", &blob.digest.to_string()]);
        Ok(ResponseBody::new(self.send(request, RESPONSE_TIMEOUT).await?, DOWNLOAD_SILENCE))
    }

    /// Sends the file unless the server has a sound copy.
    pub async fn upload(&self, blob: Blob, file: &Path) -> Result<()> {
        let path = ["blobs", &blob.digest.to_string()];
        let within = RESPONSE_TIMEOUT + Duration::from_secs(blob.size / SLOWEST_UPLOAD);
        match self.send(self.request(Method::HEAD, &path).query(&[("sound", true)]), within).await {
            Ok(found) if found.headers().get(CONTENT_LENGTH) == Some(&blob.size.into()) => return Ok(()),
            Err(error) if error.kind != Kind::NotFound => return Err(error),
            _ => {}
        }
        let file = tokio::fs::File::open(file).await.map_err(Error::io(format_args!("read {}", file.display())))?;
        let body = reqwest::Body::wrap_stream(ReaderStream::with_capacity(file, 256 << 10));
        let request = self.request(Method::PUT, &path).header(CONTENT_LENGTH, blob.size).body(body);
        self.send(request, within).await.map(drop)
    }

    pub async fn collect(&self, request: &Collect) -> Result<Collected> {
        let response = self.send(self.request(Method::POST, &["gc"]).json(request), GC_TIMEOUT).await?;
        body::parse(&ResponseBody::new(response, RESPONSE_TIMEOUT).whole().await?)
    }

    pub async fn create_token(&self, new: &NewToken) -> Result<CreatedToken> {
        self.json(self.request(Method::POST, &["tokens"]).json(new)).await
    }

    pub async fn tokens(&self) -> Result<Vec<TokenView>> {
        self.json(self.request(Method::GET, &["tokens"])).await
    }

    pub async fn revoke_token(&self, name: &TokenName) -> Result<TokenView> {
        self.json(self.request(Method::POST, &["tokens", name.as_str(), "revoke"])).await
    }

    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        // An HTTP URL always has a path.
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("v1").extend(path);
        }
        self.http.request(method, url).bearer_auth(self.token.expose())
    }

    async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        body::parse(&ResponseBody::new(self.send(request, RESPONSE_TIMEOUT).await?, RESPONSE_TIMEOUT).whole().await?)
    }

    /// Returns once the server leaves a small request unanswered for `patience`. It is first asked after that long.
    ///
    /// TCP notices a server that is gone, but not one that is suspended or stuck.
    async fn falls_silent(&self, patience: Duration) -> Error {
        loop {
            tokio::time::sleep(patience).await;
            if self.is_silent(patience).await {
                return Error::transient(Transient::Unavailable, format!("{} has stopped answering", self.address()));
            }
        }
    }

    /// Any answer will do. This route waits for neither the database nor the leader.
    async fn is_silent(&self, patience: Duration) -> bool {
        let probe = self.http.head(format!("{}/healthz", self.address())).timeout(patience);
        probe.send().await.is_err_and(|error| error.is_timeout())
    }

    async fn send(&self, request: RequestBuilder, within: Duration) -> Result<reqwest::Response> {
        let server = self.address();
        let sent = tokio::select! {
            biased;
            sent = tokio::time::timeout(within, request.send()) => sent,
            error = self.falls_silent(RESPONSE_TIMEOUT) => return Err(error),
        };
        let response = match sent {
            Ok(Ok(response)) => response,
            // rustls's own type is hidden inside two layers of `io::Error`.
            Ok(Err(error)) if root_cause(&error).starts_with("invalid peer certificate") => {
                return Err(Error::settings(format!("cannot trust {server}: {}", root_cause(&error))).hint(
                    "set client.ca_file to the authority that signed its certificate, and use a name that it has",
                ));
            }
            Ok(Err(error)) if error.is_connect() => {
                return Err(Error::transient(
                    Transient::Unsent,
                    format!("cannot reach {server}: {}", root_cause(&error)),
                ));
            }
            Ok(Err(error)) => {
                return Err(Error::transient(Transient::Broken, format!("{server} broke off: {}", root_cause(&error))));
            }
            Err(_) => {
                let message = format!("{server} did not answer within {} s", within.as_secs());
                return Err(Error::transient(Transient::Unavailable, message));
            }
        };
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let problem =
            ResponseBody::new(response, CONNECT_TIMEOUT).whole().await.and_then(|bytes| body::parse::<Problem>(&bytes));
        Err(refusal(server, status, problem.ok()))
    }
}

fn refusal(server: &str, status: StatusCode, problem: Option<Problem>) -> Error {
    let is_foreign = problem.is_none();
    let message = problem.map_or_else(|| format!("{server} answered {status}"), |problem| problem.error);
    let error = match status.as_u16() {
        403 if !is_foreign => Error::new(Kind::Denied, message),
        401 if !is_foreign => Error::new(Kind::Denied, format!("{server} refused the request: {message}"))
            .hint("set BATON_TOKEN to a token that it accepts"),
        401 | 403 => {
            return Error::new(Kind::Denied, format!("{server} refused the request: {message}"));
        }
        429 | 502..=504 => return Error::transient(Transient::Unavailable, message),
        404 => Error::new(Kind::NotFound, message),
        409 => Error::new(Kind::Conflict, message),
        400..=499 => Error::input(message),
        500 if !is_foreign => Error::new(Kind::Corrupt, message),
        _ => Error::new(Kind::Unreachable, message),
    };
    if is_foreign { error.hint("check that BATON_SERVER is the address of a Baton coordinator") } else { error }
}

#[cfg(test)]
mod tests;
