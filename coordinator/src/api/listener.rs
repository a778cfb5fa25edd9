//! Lets the HTTP server take its connections from a TLS listener.

use std::net::SocketAddr;

use baton_backends::{TlsListener, TlsStream};

pub struct HttpsListener(pub TlsListener);

impl axum::serve::Listener for HttpsListener {
    type Io = TlsStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (TlsStream, SocketAddr) {
        self.0.accept().await
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.local_addr()
    }
}
