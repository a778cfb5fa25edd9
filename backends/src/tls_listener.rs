//! Accepts TLS connections with the operator's certificate.

use std::{io, net::SocketAddr, path::Path, sync::Arc, time::Duration};

use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::{
    io::{AsyncReadExt as _, AsyncWriteExt as _},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Further connections wait in the system's queue.
const MAX_HANDSHAKES: usize = 512;

/// The first byte of a TLS handshake.
const HANDSHAKE: u8 = 0x16;
const NOT_TLS: &str = "HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\nconnection: close\r\n\r\n\
                       {\"error\":\"this server speaks only TLS; start its URL with https://\"}";

pub type TlsStream = tokio_rustls::server::TlsStream<TcpStream>;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TlsError(String);

/// A certificate chain and its key, which are known to belong together.
#[derive(Clone)]
pub struct ServerTls(TlsAcceptor);

impl ServerTls {
    pub async fn load(certificate: &Path, key: &Path) -> Result<Self, TlsError> {
        let unusable =
            |path: &Path, cause: &dyn std::fmt::Display| TlsError(format!("cannot use {}: {cause}", path.display()));
        let read = async |path| tokio::fs::read(path).await.map_err(|error| unusable(path, &error));
        // The parser's own errors can quote the file, which may hold the key.
        let chain: Option<Vec<_>> = CertificateDer::pem_slice_iter(&read(certificate).await?).map(Result::ok).collect();
        let chain = chain.filter(|chain| !chain.is_empty());
        let chain = chain.ok_or_else(|| unusable(certificate, &"it holds no PEM certificate"))?;
        let private = PrivateKeyDer::from_pem_slice(&read(key).await?);
        let private = private.map_err(|_| unusable(key, &"it holds no PEM private key, or an encrypted one"))?;
        let builder = rustls::ServerConfig::builder_with_provider(crate::tls::provider());
        let builder = builder.with_safe_default_protocol_versions().map_err(|error| TlsError(error.to_string()))?;
        let config = builder.with_no_client_auth().with_single_cert(chain, private);
        let mismatch = |error| unusable(key, &format_args!("it is not the key of {} ({error})", certificate.display()));
        Ok(Self(Arc::new(config.map_err(mismatch)?).into()))
    }
}

pub struct TlsListener {
    tcp: TcpListener,
    tls: ServerTls,
    /// Handshakes run concurrently, so that a client that stalls holds up no other.
    handshakes: JoinSet<Option<(TlsStream, SocketAddr)>>,
}

impl TlsListener {
    pub fn new(tcp: TcpListener, tls: ServerTls) -> Self {
        Self { tcp, tls, handshakes: JoinSet::new() }
    }

    /// The next connection whose handshake succeeds. Safe to cancel.
    pub async fn accept(&mut self) -> (TlsStream, SocketAddr) {
        loop {
            tokio::select! {
                Some(done) = self.handshakes.join_next() => if let Ok(Some(connection)) = done {
                    return connection;
                },
                accepted = self.tcp.accept(), if self.handshakes.len() < MAX_HANDSHAKES => match accepted {
                    Ok((socket, peer)) => {
                        let secured = tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake(self.tls.clone(), socket, peer));
                        self.handshakes.spawn(async move { Some((secured.await.ok()??, peer)) });
                    }
                    Err(error) => {
                        // A cause such as running out of file descriptors does not pass at once.
                        tracing::warn!(%error, "cannot accept a connection");
                        tokio::time::sleep(Duration::from_millis(100)).await;
                    }
                },
            }
        }
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}

async fn handshake(tls: ServerTls, mut socket: TcpStream, peer: SocketAddr) -> Option<TlsStream> {
    // A watch sends small writes, which must not wait for each other.
    socket.set_nodelay(true).ok()?;
    let mut first = [0];
    if socket.peek(&mut first).await.ok()? == 1 && first != [HANDSHAKE] {
        // A client that waits for an answer would otherwise take the hang-up for an outage, and keep retrying.
        socket.read(&mut vec![0; 16 << 10]).await.ok().filter(|count| *count > 0)?;
        socket.write_all(NOT_TLS.as_bytes()).await.ok()?;
        return None;
    }
    tls.0.accept(socket).await.inspect_err(|error| tracing::debug!(%peer, %error, "a TLS handshake failed")).ok()
}
