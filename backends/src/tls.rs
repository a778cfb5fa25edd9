//! The process's one TLS provider, and the operator's own certificate authorities.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    crypto::CryptoProvider,
    pki_types::{
        CertificateDer,
        pem::{self, PemObject},
    },
};

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with only a C compiler")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// Makes ring the provider for every TLS client in this process. Calling it again does nothing.
pub fn install_tls() {
    // The only failure is that a provider is installed already.
    let _ = Arc::unwrap_or_clone(provider()).install_default();
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use the CA file {}: {cause}", path.display())]
pub(crate) struct CaFileError {
    path: PathBuf,
    pub cause: CaFileProblem,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum CaFileProblem {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error(transparent)]
    NotPem(#[from] pem::Error),
    #[error(transparent)]
    BadCertificate(#[from] rustls::Error),
    #[error("it holds no PEM certificate")]
    Empty,
}

/// Reads a PEM file of authorities and checks it, because clients panic on a bad certificate or skip it.
pub(crate) fn read_ca_file(path: &Path) -> Result<Vec<u8>, CaFileError> {
    let read = || {
        let pem = std::fs::read(path)?;
        let mut roots = rustls::RootCertStore::empty();
        for certificate in CertificateDer::pem_slice_iter(&pem) {
            roots.add(certificate?)?;
        }
        if roots.is_empty() { Err(CaFileProblem::Empty) } else { Ok(pem) }
    };
    read().map_err(|cause| CaFileError { path: path.to_owned(), cause })
}
