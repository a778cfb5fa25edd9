//! A company's proxy, through which the worker's own goes on. Its credentials stay in the worker.

use std::{io, net::SocketAddr, str::FromStr};

use axum::body::Body;
use base64::{Engine, prelude::BASE64_STANDARD};
use baton_proto::abilities::HostRule;
use hyper::{
    Method, Request, Response, StatusCode,
    header::{HeaderValue, PROXY_AUTHORIZATION},
};
use percent_encoding::{percent_decode, percent_decode_str};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use url::Url;

use super::{LOOPBACK, connect_to_first};
use crate::Secret;

/// The head of a company's proxy's answer to `CONNECT`. With a longer one, the program gets 502.
const LONGEST_HEAD: usize = 16 << 10;
/// An error page is searched whole for the proxy's credentials, so a longer one is withheld.
const LONGEST_ERROR_PAGE: usize = 1 << 20;
/// A shorter password would turn up in a page by chance.
const SHORTEST_SOUGHT: usize = 8;

/// `http://[USER:PASSWORD@]HOST[:PORT]`.
#[derive(Debug, Clone)]
pub struct ProxyUrl {
    host: String,
    port: u16,
    credentials: Option<Credentials>,
}

#[derive(Debug, Clone)]
struct Credentials {
    /// `USER:PASSWORD` in Base64.
    token: Secret,
    password: Secret,
}

/// It does not quote the text, which may hold a password.
#[derive(Debug, thiserror::Error)]
#[error("a proxy is http://HOST:PORT or http://USER:PASSWORD@HOST:PORT")]
pub struct BadProxyUrl;

impl FromStr for ProxyUrl {
    type Err = BadProxyUrl;

    fn from_str(text: &str) -> Result<Self, BadProxyUrl> {
        let url = Url::parse(text.trim()).map_err(|_| BadProxyUrl)?;
        let is_bare = url.scheme() == "http" && url.path() == "/" && url.query().or(url.fragment()).is_none();
        let host = url.host_str().filter(|_| is_bare).ok_or(BadProxyUrl)?;
        let [user, password] =
            [url.username(), url.password().unwrap_or_default()].map(|part| Vec::from_iter(percent_decode_str(part)));
        let credentials = (!user.is_empty() || !password.is_empty()).then(|| Credentials {
            token: BASE64_STANDARD.encode([&user[..], b":", &password].concat()).into(),
            password: String::from_utf8_lossy(&password).into_owned().into(),
        });
        Ok(Self { host: host.trim_matches(['[', ']']).to_owned(), port: url.port().unwrap_or(80), credentials })
    }
}

impl<'de> serde::Deserialize<'de> for ProxyUrl {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

pub(crate) struct Upstream {
    pub url: ProxyUrl,
    /// The hosts that are reached directly.
    pub bypassed: Vec<HostRule>,
}

/// None quotes the proxy, which could repeat its credentials.
#[derive(Debug, thiserror::Error)]
pub(super) enum UpstreamError {
    #[error("the proxy in `worker.proxy` does not answer: {0}")]
    Io(#[from] io::Error),
    #[error("the proxy in `worker.proxy` answered 407; check the user and the password there")]
    Credentials,
    #[error("the proxy in `worker.proxy` answered {0}")]
    Refused(StatusCode),
    #[error("the proxy in `worker.proxy` does not answer in HTTP")]
    NotHttp,
    #[error("TRACE does not pass the proxy in `worker.proxy`, as its answer would quote the credentials")]
    Trace,
    #[error("the answer {0} is withheld, as it could hold the credentials in `worker.proxy`")]
    Withheld(StatusCode),
}

impl Upstream {
    /// The other proxy would take `localhost` for its own machine.
    pub(super) fn is_bypassed_by_name(&self, host: &str, port: u16) -> bool {
        let bare = host.trim_matches(['[', ']']).trim_end_matches('.');
        LOOPBACK.iter().any(|own| bare.eq_ignore_ascii_case(own))
            || self.bypassed.iter().any(|rule| rule.names(host, port))
    }

    pub(super) fn is_bypassed_by_address(&self, found: &[SocketAddr]) -> bool {
        let is_named = |address: &SocketAddr| self.bypassed.iter().any(|rule| rule.names_address(*address));
        !found.is_empty() && found.iter().all(is_named)
    }

    /// A connection to the proxy, which for `CONNECT` is a tunnel to the host.
    pub(super) async fn connect(&self, host: &str, port: u16, method: &Method) -> Result<TcpStream, UpstreamError> {
        if method == Method::TRACE && self.url.credentials.is_some() {
            return Err(UpstreamError::Trace);
        }
        let addresses = tokio::net::lookup_host((self.url.host.as_str(), self.url.port)).await?;
        let mut stream = connect_to_first(addresses.collect()).await?;
        if method != Method::CONNECT {
            return Ok(stream);
        }
        let login = self.authorization().map(|value| format!("Proxy-Authorization: {value}\r\n")).unwrap_or_default();
        stream
            .write_all(format!("CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}\r\n{login}\r\n").as_bytes())
            .await?;
        // A byte at a time, as what follows the head is the tunnel's.
        let mut head = Vec::new();
        while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
            if head.len() == LONGEST_HEAD {
                return Err(UpstreamError::NotHttp);
            }
            head.push(stream.read_u8().await?);
        }
        let status = head.strip_prefix(b"HTTP/1.").and_then(|rest| StatusCode::from_bytes(rest.get(2..5)?).ok());
        match status.ok_or(UpstreamError::NotHttp)? {
            status if status.is_success() => Ok(stream),
            StatusCode::PROXY_AUTHENTICATION_REQUIRED => Err(UpstreamError::Credentials),
            status => Err(UpstreamError::Refused(status)),
        }
    }

    /// Turns a request for a path on `host` into one for a proxy.
    pub(super) fn address_request<B>(&self, request: &mut Request<B>, host: &str) -> Result<(), hyper::http::Error> {
        *request.uri_mut() = format!("http://{host}{}", request.uri()).parse()?;
        if let Some(value) = self.authorization() {
            request.headers_mut().insert(PROXY_AUTHORIZATION, HeaderValue::try_from(value)?);
        }
        Ok(())
    }

    /// Passes on the answer to such a request, unless it quotes the credentials, as some proxies' error pages do.
    pub(super) async fn screen(&self, response: Response<Body>) -> Result<Response<Body>, UpstreamError> {
        let status = response.status();
        if status == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
            return Err(UpstreamError::Credentials);
        }
        let Some(credentials) = &self.url.credentials else { return Ok(response) };
        if response.headers().values().any(|value| credentials.are_in(value.as_bytes())) {
            return Err(UpstreamError::Withheld(status));
        } else if status.as_u16() < 400 {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        match axum::body::to_bytes(body, LONGEST_ERROR_PAGE).await {
            Ok(page) if !credentials.are_in(&page) => Ok(Response::from_parts(head, page.into())),
            _ => Err(UpstreamError::Withheld(status)),
        }
    }

    fn authorization(&self) -> Option<String> {
        self.url.credentials.as_ref().map(|credentials| format!("Basic {}", credentials.token.expose()))
    }
}

impl Credentials {
    fn are_in(&self, bytes: &[u8]) -> bool {
        let password = Some(self.password.expose()).filter(|password| password.len() >= SHORTEST_SOUGHT);
        let texts = [String::from_utf8_lossy(bytes), percent_decode(bytes).decode_utf8_lossy()];
        let mut sought = password.into_iter().chain([self.token.expose().trim_end_matches('=')]);
        sought.any(|secret| texts.iter().any(|text| text.contains(secret)))
    }
}
