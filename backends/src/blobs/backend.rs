//! Chooses between the two kinds of store for each write.

use baton_proto::Blob;
use bytes::Bytes;

use super::{directory::Directory, error::BlobError, s3::S3};

pub(super) enum BlobBackend {
    Directory(Directory),
    S3(S3),
}

impl BlobBackend {
    pub async fn store_bytes(&self, blob: Blob, bytes: Bytes) -> Result<(), BlobError> {
        match self {
            _ if bytes.is_empty() => Ok(()),
            Self::Directory(directory) => directory.store_bytes(blob, bytes).await,
            Self::S3(s3) => s3.store_bytes(blob, bytes).await,
        }
    }

    pub async fn store_draft(&self, blob: Blob, draft: tempfile::NamedTempFile) -> Result<(), BlobError> {
        match self {
            Self::Directory(directory) => directory.store_draft(blob, draft).await,
            Self::S3(s3) => s3.store_draft(blob, draft).await,
        }
    }

    /// Opens a file for content whose digest is not known yet.
    pub fn draft(&self) -> Result<tempfile::NamedTempFile, BlobError> {
        match self {
            Self::Directory(directory) => directory.draft(),
            Self::S3(s3) => s3.draft(),
        }
    }
}
