//! Chooses between the kinds of store for each write.

use baton_proto::Blob;
use bytes::Bytes;

use super::{archive::Archive, directory::Directory, error::BlobError, s3::S3};

pub(super) enum BlobBackend {
    Directory(Directory),
    S3(S3),
    Archive(Archive),
}

impl BlobBackend {
    pub async fn store_bytes(&self, blob: Blob, bytes: Bytes) -> Result<(), BlobError> {
        match self {
            _ if bytes.is_empty() => Ok(()),
            Self::Directory(directory) => directory.store_bytes(blob, bytes).await,
            Self::S3(s3) => s3.store_bytes(blob, bytes).await,
            Self::Archive(archive) => Err(archive.read_only()),
        }
    }

    pub async fn store_draft(&self, blob: Blob, draft: tempfile::NamedTempFile) -> Result<(), BlobError> {
        match self {
            Self::Directory(directory) => directory.store_draft(blob, draft).await,
            Self::S3(s3) => s3.store_draft(blob, draft).await,
            Self::Archive(archive) => Err(archive.read_only()),
        }
    }

    /// Opens a file for content whose digest is not known yet.
    pub fn draft(&self) -> Result<tempfile::NamedTempFile, BlobError> {
        match self {
            Self::Directory(directory) => directory.draft(),
            Self::S3(s3) => s3.draft(),
            Self::Archive(archive) => Err(archive.read_only()),
        }
    }
}
