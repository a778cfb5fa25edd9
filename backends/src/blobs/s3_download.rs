//! Downloads a blob from S3, and asks for the rest if the connection is cut. The reader checks the digest of the whole.

use std::time::Duration;

use aws_smithy_types::byte_stream::ByteStream;
use baton_proto::Digest;
use bytes::Bytes;
use futures::{StreamExt as _, stream};

use super::{error::BlobError, file_io::Chunks, s3::S3};

/// How often in a row a download may be cut before it has brought a byte.
const MOST_FRUITLESS_CUTS: u32 = 5;
const PAUSE_AFTER_FRUITLESS_CUT: Duration = Duration::from_millis(100);

struct Download {
    s3: S3,
    digest: Digest,
    size: u64,
    received: u64,
    body: ByteStream,
}

impl S3 {
    pub async fn read(&self, digest: Digest) -> Result<(u64, Chunks), BlobError> {
        let (size, body) = self.get(digest, 0).await?;
        let download = Download { s3: self.clone(), digest, size, received: 0, body };
        let chunks = stream::try_unfold(download, |mut download| async move {
            Ok(download.chunk().await?.map(|chunk| (chunk, download)))
        });
        Ok((size, chunks.boxed()))
    }

    /// The object from `offset` on, and how many bytes that is.
    async fn get(&self, digest: Digest, offset: u64) -> Result<(u64, ByteStream), BlobError> {
        match self.bucket.get(&self.key(digest), None, offset).await {
            Ok((object, body)) => Ok((self.length(object.length)?, body)),
            Err(error) if error.code() == Some("NoSuchKey") => Err(BlobError::Missing(digest)),
            Err(error) if error.code() == Some("AccessDenied") => Err(BlobError::Unusable(format!(
                "{} answered 403 AccessDenied for {digest}: either s3:GetObject is denied, or the blob is missing and \
                 s3:ListBucket is denied; grant both",
                self.url()
            ))),
            Err(error) => {
                // A server that finds its own copy rotten answers so. SlowDown is only load.
                let failed = error.status().is_some_and(|status| status >= 500);
                if failed && error.code() != Some("SlowDown") {
                    Box::pin(self.suspect(digest)).await;
                }
                Err(self.failure(error))
            }
        }
    }
}

impl Download {
    async fn chunk(&mut self) -> Result<Option<Bytes>, BlobError> {
        let mut cuts = 0;
        loop {
            let cause = match tokio::time::timeout(self.s3.timeout, self.body.try_next()).await {
                Ok(Ok(Some(chunk))) => {
                    self.received += chunk.len() as u64;
                    return Ok(Some(chunk));
                }
                _ if self.received >= self.size => return Ok(None),
                Ok(Ok(None)) => "it ended early".to_owned(),
                Ok(Err(error)) => crate::with_causes(&error),
                Err(_) => format!("nothing came for {:?}", self.s3.timeout),
            };
            if cuts == MOST_FRUITLESS_CUTS {
                // A server that finds rot after it has sent the headers can only hang up.
                Box::pin(self.s3.suspect(self.digest)).await;
                return Err(self.broke_off(&cause));
            }
            tracing::debug!(digest = %self.digest, offset = self.received, cause, "resuming a download");
            tokio::time::sleep(PAUSE_AFTER_FRUITLESS_CUT * cuts).await;
            cuts += 1;
            let (length, body) = Box::pin(self.s3.get(self.digest, self.received)).await?;
            if length != self.size - self.received {
                return Err(self.broke_off(&format!("{cause}; and the server did not give the rest")));
            }
            self.body = body;
        }
    }

    fn broke_off(&self, cause: &str) -> BlobError {
        BlobError::Unreachable(format!("the download of {} broke off at byte {}: {cause}", self.digest, self.received))
    }
}
