//! Content-addressed storage, in a directory or an S3 bucket. Every read is hashed again.

mod directory;
mod reader;
mod s3;
mod s3_client;
mod sweep;
mod writer;

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use baton_proto::{Blob, Digest};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use tokio::io::AsyncWriteExt;

use self::directory::Directory;
pub(crate) use self::s3::S3;
pub use self::{reader::BlobReader, s3_client::S3Settings, sweep::Swept, writer::BlobWriter};

/// The largest blob that [`Blobs::get_bytes`] holds in memory.
const MAX_IN_MEMORY: u64 = 256 << 20;
const FILE_CHUNK: usize = 256 << 10;
const PROBE: &[u8] = b"Baton writes this blob to check its store.\n";

type Chunks = BoxStream<'static, Result<Bytes, BlobError>>;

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
    fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }
}

/// A blob store. Clones share it.
#[derive(Clone)]
pub struct Blobs(Arc<Store>);

enum Store {
    Directory(Directory),
    S3(S3),
}

impl Blobs {
    /// Keeps blobs under `root`, which is made if need be.
    pub async fn directory(root: impl Into<PathBuf>) -> Result<Self, BlobError> {
        Ok(Self(Arc::new(Store::Directory(Directory::open(root.into()).await?))))
    }

    /// Checks the settings but sends no request; [`Self::probe`] does.
    pub async fn s3(settings: &S3Settings) -> Result<Self, BlobError> {
        Ok(Self(Arc::new(Store::S3(S3::open(settings).await?))))
    }

    pub async fn put_bytes(&self, bytes: impl Into<Bytes>) -> Result<Blob, BlobError> {
        let bytes = bytes.into();
        let blob = Blob::of(&bytes);
        self.store_bytes(blob, bytes).await?;
        Ok(blob)
    }

    /// Stores a copy of the file.
    pub async fn put_file(&self, path: impl AsRef<Path>) -> Result<Blob, BlobError> {
        let path = path.as_ref();
        let file = tokio::fs::File::open(path).await.map_err(BlobError::at(path))?;
        let mut chunks = file_chunks(file, path.to_owned());
        let mut writer = self.writer();
        while let Some(chunk) = chunks.try_next().await? {
            writer.write(&chunk).await?;
        }
        writer.finish().await
    }

    pub fn writer(&self) -> BlobWriter {
        BlobWriter::new(self.clone(), None)
    }

    /// A writer that stores nothing unless the content has this digest.
    pub fn writer_expecting(&self, digest: Digest) -> BlobWriter {
        BlobWriter::new(self.clone(), Some(digest))
    }

    pub async fn reader(&self, blob: Blob) -> Result<BlobReader, BlobError> {
        let reader = self.reader_by_digest(blob.digest).await?;
        if reader.size() != blob.size {
            let detail = format!("it has {} bytes, not {}", reader.size(), blob.size);
            return Err(BlobError::Corrupt { digest: blob.digest, detail });
        }
        Ok(reader)
    }

    pub async fn reader_by_digest(&self, digest: Digest) -> Result<BlobReader, BlobError> {
        let (size, chunks) = match &*self.0 {
            _ if is_empty(digest) => (0, futures::stream::empty().boxed()),
            Store::Directory(directory) => directory.read(digest).await?,
            Store::S3(s3) => s3.read(digest).await?,
        };
        BlobReader::new(Blob { digest, size }, chunks)
    }

    /// Reads a blob of up to 256 MiB into memory.
    pub async fn get_bytes(&self, blob: Blob) -> Result<Bytes, BlobError> {
        if blob.size > MAX_IN_MEMORY {
            return Err(BlobError::TooLarge { digest: blob.digest, size: blob.size, limit: MAX_IN_MEMORY });
        }
        let mut reader = self.reader(blob).await?;
        let mut bytes = Vec::with_capacity(blob.size as usize);
        while let Some(chunk) = reader.chunk().await? {
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes.into())
    }

    /// Writes the blob to `path`, which appears or changes only once the content is checked. Only its owner can
    /// read the file.
    pub async fn get_file(&self, blob: Blob, path: impl AsRef<Path>) -> Result<(), BlobError> {
        let path = path.as_ref();
        let mut reader = self.reader(blob).await?;
        let folder = path.parent().unwrap_or(Path::new("."));
        let (file, draft) = tempfile::NamedTempFile::new_in(folder).map_err(BlobError::at(path))?.into_parts();
        let mut file = tokio::fs::File::from_std(file);
        while let Some(chunk) = reader.chunk().await? {
            file.write_all(&chunk).await.map_err(BlobError::at(path))?;
        }
        file.flush().await.map_err(BlobError::at(path))?;
        draft.persist(path).map_err(|failed| BlobError::at(path)(failed.error))
    }

    /// The stored size, or `None` if the blob is missing. The content is not read.
    pub async fn size(&self, digest: Digest) -> Result<Option<u64>, BlobError> {
        match &*self.0 {
            _ if is_empty(digest) => Ok(Some(0)),
            Store::Directory(directory) => directory.size(digest).await,
            Store::S3(s3) => s3.size(digest).await,
        }
    }

    /// Shows that the store can be written and read now, by writing a small fixed blob and reading it back.
    pub async fn probe(&self) -> Result<(), BlobError> {
        let bytes = Bytes::from_static(PROBE);
        let blob = Blob::of(&bytes);
        match &*self.0 {
            Store::Directory(directory) => directory.write(blob, bytes).await?,
            Store::S3(s3) => s3.write(blob, bytes).await?,
        }
        self.get_bytes(blob).await.map(drop)
    }

    async fn store_bytes(&self, blob: Blob, bytes: Bytes) -> Result<(), BlobError> {
        match &*self.0 {
            _ if bytes.is_empty() => Ok(()),
            Store::Directory(directory) => directory.store_bytes(blob, bytes).await,
            Store::S3(s3) => s3.store_bytes(blob, bytes).await,
        }
    }

    async fn store_draft(&self, blob: Blob, draft: tempfile::NamedTempFile) -> Result<(), BlobError> {
        match &*self.0 {
            Store::Directory(directory) => directory.store_draft(blob, draft).await,
            Store::S3(s3) => s3.store_draft(blob, draft).await,
        }
    }

    /// Opens a file for content whose digest is not known yet.
    fn draft(&self) -> Result<tempfile::NamedTempFile, BlobError> {
        match &*self.0 {
            Store::Directory(directory) => directory.draft(),
            Store::S3(s3) => s3.draft(),
        }
    }
}

impl std::fmt::Display for Blobs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &*self.0 {
            Store::Directory(directory) => directory.root().display().fmt(f),
            Store::S3(s3) => f.write_str(s3.place()),
        }
    }
}

impl std::fmt::Debug for Blobs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Blobs({self})")
    }
}

fn is_empty(digest: Digest) -> bool {
    digest == Digest::of(b"")
}

fn file_chunks(file: tokio::fs::File, path: PathBuf) -> Chunks {
    tokio_util::io::ReaderStream::with_capacity(file, FILE_CHUNK)
        .map_err(move |cause| BlobError::at(&path)(cause))
        .boxed()
}
