//! The HTTP proxy that is a sandbox's only way to the hosts in its node's `network`.

mod grant;
#[cfg(test)]
mod tests;
mod upstream;

use std::{convert::Infallible, io, net::SocketAddr, sync::OnceLock, time::Duration};

use axum::body::Body;
use futures::{StreamExt, stream::FuturesUnordered};
use http_body_util::BodyExt;
use hyper::{
    HeaderMap, Method, Request, Response, StatusCode,
    body::Incoming,
    header::{CONNECTION, HOST, HeaderValue},
    upgrade::OnUpgrade,
};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

pub use self::upstream::{BadProxyUrl, ProxyUrl};
pub(crate) use self::{grant::Access, upstream::Upstream};
use crate::log::AttemptLog;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Behind a company's proxy, the worker's own resolver may never answer for a name outside.
const LOOKUP_BEHIND_PROXY: Duration = Duration::from_secs(2);
/// How long each address has to itself before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);
const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

pub(crate) struct Proxy {
    access: Access,
    upstream: Option<Upstream>,
    log: AttemptLog,
}

/// The kind of program that uses a proxy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ProxyClient {
    Agent,
    Command,
}

/// The proxy's own answer to a request that it does not pass on.
struct ProxyRefusal(StatusCode, String);

/// The two ends of an accepted `CONNECT`.
type TunnelEnds = OnceLock<(OnUpgrade, TcpStream)>;

impl Proxy {
    pub(crate) fn new(access: Access, upstream: Option<Upstream>, log: AttemptLog) -> Self {
        Self { access, upstream, log }
    }

    /// The variables that send a program's requests to `port`. The sandbox's own loopback stays direct unless the
    /// node lists it, and `127.0.0.1` always does for an agent, whose gateway is there.
    pub(crate) fn environment(&self, port: u16, client: ProxyClient) -> Vec<(String, String)> {
        let is_direct = |host: &&str| {
            (client == ProxyClient::Agent && *host == "127.0.0.1") || !self.access.lists_on_any_port(host)
        };
        let direct = LOOPBACK.into_iter().filter(is_direct).collect::<Vec<_>>().join(",");
        let url = format!("http://127.0.0.1:{port}");
        let variables = [("http_proxy", &url), ("https_proxy", &url), ("no_proxy", &direct)].into_iter();
        let in_both_cases =
            |(name, value): (&str, &String)| [name.to_owned(), name.to_uppercase()].map(|it| (it, value.clone()));
        variables.flat_map(in_both_cases).chain([("NODE_USE_ENV_PROXY".into(), "1".into())]).collect()
    }

    /// The same as options of a JVM, which has all of loopback direct or none of it. Maven 3.9 heeds them only if told.
    pub(crate) fn java_options(&self, port: u16, client: ProxyClient) -> String {
        let lists_loopback = LOOPBACK.iter().any(|host| self.access.lists_on_any_port(host));
        let direct = if lists_loopback && client == ProxyClient::Command { "" } else { "localhost" };
        format!(
            "-Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort={port} -Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort={port} \
             -Dhttp.nonProxyHosts={direct} -Daether.connector.http.useSystemProperties=true"
        )
    }

    /// Serves one connection. Dropping the future closes all that it opened.
    pub(crate) async fn serve(&self, connection: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let tunnel = TunnelEnds::new();
        let service = hyper::service::service_fn(|request| async {
            Ok::<_, Infallible>(self.answer(request, &tunnel).await.unwrap_or_else(|refusal| self.refuse(refusal)))
        });
        let mut http = hyper::server::conn::http1::Builder::new();
        // Simple clients close their side as soon as the request is sent.
        http.half_close(true).preserve_header_case(true);
        if let Err(error) = http.serve_connection(TokioIo::new(connection), service).with_upgrades().await {
            tracing::debug!(%error, "a connection to the proxy ended");
        }
        if let Some((upgrade, mut server)) = tunnel.into_inner()
            && let Ok(client_side) = upgrade.await
            && let Err(error) = tokio::io::copy_bidirectional(&mut TokioIo::new(client_side), &mut server).await
        {
            tracing::debug!(%error, "a tunnel through the proxy ended");
        }
    }

    fn refuse(&self, ProxyRefusal(status, why): ProxyRefusal) -> Response<Body> {
        let why = format!("network: {}", baton_proto::text::line(&why));
        self.log.note(&why);
        let mut response = Response::new(format!("Baton {why}\n").into());
        *response.status_mut() = status;
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        response
    }

    async fn answer(
        &self,
        mut request: Request<Incoming>,
        tunnel: &TunnelEnds,
    ) -> Result<Response<Body>, ProxyRefusal> {
        let uri = request.uri().clone();
        let is_tunnel = request.method() == Method::CONNECT;
        let port = if is_tunnel { uri.port_u16() } else { Some(uri.port_u16().unwrap_or(80)) };
        let (Some(host), Some(port), true) = (uri.host(), port, is_tunnel || uri.scheme_str() == Some("http")) else {
            let why = "refused a request that is neither CONNECT HOST:PORT nor for an http:// URL";
            return Err(ProxyRefusal(StatusCode::BAD_REQUEST, why.into()));
        };
        let (server, upstream) = self.connect(host, port, request.method()).await?;
        if is_tunnel {
            tunnel.get_or_init(|| (hyper::upgrade::on(&mut request), server));
            return Ok(Response::new(Body::empty()));
        }
        let failed =
            |error: &dyn std::error::Error| ProxyRefusal(StatusCode::BAD_GATEWAY, format!("{host}:{port}: {error}"));
        drop_hop_headers(request.headers_mut());
        // The server must be asked for the host that was checked, and not for another at the same address.
        let named = if port == 80 { host.to_owned() } else { format!("{host}:{port}") };
        request.headers_mut().insert(HOST, named.as_str().try_into().map_err(|error| failed(&error))?);
        *request.uri_mut() = uri.path_and_query().cloned().map(Into::into).unwrap_or_default();
        if let Some(upstream) = upstream {
            upstream.address_request(&mut request, &named).map_err(|error| failed(&error))?;
        }
        let mut client = hyper::client::conn::http1::Builder::new();
        let handshake = client.preserve_header_case(true).handshake(TokioIo::new(server));
        let (mut sender, driver) = handshake.await.map_err(|error| failed(&error))?;
        let driver = AbortOnDropHandle::new(tokio::spawn(driver));
        let mut response = sender.send_request(request).await.map_err(|error| failed(&error))?;
        drop_hop_headers(response.headers_mut());
        let own_driver = move |frame| {
            let _owned = &driver;
            frame
        };
        let response = response.map(|body| Body::new(body.map_frame(own_driver)));
        match upstream {
            Some(upstream) => upstream.screen(response).await.map_err(|error| failed(&error)),
            None => Ok(response),
        }
    }

    /// Resolves the name once, and connects only to addresses that it has checked, or else to the upstream proxy, which
    /// it then gives too. For `CONNECT`, the stream is a tunnel through that.
    async fn connect(
        &self,
        host: &str,
        port: u16,
        method: &Method,
    ) -> Result<(TcpStream, Option<&Upstream>), ProxyRefusal> {
        let refused = |why: String| ProxyRefusal(StatusCode::FORBIDDEN, format!("refused {host:.260}:{port}: {why}"));
        let failed =
            |why: String| ProxyRefusal(StatusCode::BAD_GATEWAY, format!("cannot reach {host:.260}:{port}: {why}"));
        if !self.access.lists(host, port) {
            return Err(refused("the node's `network` does not list it".into()));
        }
        let connect = async {
            let lookup = tokio::net::lookup_host((host.trim_matches(['[', ']']), port));
            let upstream = self.upstream.as_ref().filter(|upstream| !upstream.is_bypassed_by_name(host, port));
            let found: Vec<_> = match upstream {
                None => lookup.await.map_err(|error| failed(error.to_string()))?.collect(),
                Some(_) => timeout(LOOKUP_BEHIND_PROXY, lookup).await.into_iter().flatten().flatten().collect(),
            };
            let upstream = upstream.filter(|upstream| !upstream.is_bypassed_by_address(&found));
            let (open, closed): (Vec<_>, Vec<_>) = found.into_iter().partition(|it| self.access.may_reach(*it));
            // An upstream proxy picks the address itself, so all must be open.
            if let Some(address) = closed.first().filter(|_| open.is_empty() || upstream.is_some()) {
                let why = format!("{} is not a public address, and `worker.network` does not name it", address.ip());
                return Err(refused(why));
            }
            let stream = match upstream {
                None => connect_to_first(open).await.map_err(|error| error.to_string()),
                Some(upstream) => upstream.connect(host, port, method).await.map_err(|error| error.to_string()),
            };
            Ok((stream.map_err(failed)?, upstream))
        };
        timeout(CONNECT_TIMEOUT, connect).await.map_err(|_| failed("no answer in 30 s".into()))?
    }
}

async fn connect_to_first(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let attempt = |(address, position): (SocketAddr, u32)| async move {
        if position > 0 {
            tokio::time::sleep(HEAD_START * position).await;
        }
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true).map(|()| stream)
    };
    let mut attempts: FuturesUnordered<_> = addresses.into_iter().zip(0..).map(attempt).collect();
    let mut last_error = io::Error::other("it has no address");
    while let Some(connected) = attempts.next().await {
        match connected {
            Ok(stream) => return Ok(stream),
            Err(error) => last_error = error,
        }
    }
    Err(last_error)
}

fn drop_hop_headers(headers: &mut HeaderMap) {
    let named = headers.get_all(CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let named: Vec<String> = named.flat_map(|names| names.split(',')).map(|name| name.trim().to_owned()).collect();
    let always = ["connection", "keep-alive", "proxy-authorization", "proxy-connection", "te", "upgrade"];
    for name in named.iter().map(String::as_str).chain(always) {
        headers.remove(name);
    }
}
