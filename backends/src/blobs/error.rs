//! Why a blob cannot be stored or read.

use std::{
    io,
    path::{Path, PathBuf},
};

use baton_proto::Digest;

#[derive(Debug, thiserror::Error)]
pub enum BlobError {
    #[error("the blob {0} is not in the store")]
    Missing(Digest),
    /// What the store holds is not what the reader named.
    #[error("the stored blob {digest} is corrupt: {detail}")]
    Corrupt { digest: Digest, detail: String },
    /// What a writer was given is not what it was told to expect. Nothing was stored.
    #[error("the content has the digest {found}, not the expected {expected}")]
    Mismatch { expected: Digest, found: Digest },
    #[error("the blob {digest} has {size} bytes, over the limit of {limit} for reading it whole")]
    TooLarge { digest: Digest, size: u64, limit: u64 },
    /// Trying again later may work.
    #[error("the blob store is out of reach: {0}")]
    Unreachable(String),
    /// The settings, credentials or bucket are wrong, so trying again will not help.
    #[error("the blob store cannot be used: {0}")]
    Unusable(String),
    #[error("cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
}

impl BlobError {
    pub(super) fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }
}
