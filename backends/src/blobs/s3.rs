//! Blobs as S3 objects, at `PREFIX/sha256/HEX`.

use std::{path::PathBuf, time::Duration};

use baton_proto::Digest;

use super::{
    error::BlobError,
    s3_api::{Bucket, S3Error},
    s3_client::S3Settings,
};

#[derive(Clone)]
pub(crate) struct S3 {
    pub bucket: Bucket,
    /// Empty, or ending in `/`.
    pub prefix: String,
    url: String,
    pub(super) spool: PathBuf,
    pub timeout: Duration,
}

impl S3 {
    pub async fn open(settings: &S3Settings) -> Result<Self, BlobError> {
        let bucket = &settings.bucket;
        if !Self::is_plain(bucket) {
            return Err(BlobError::Unusable(format!("s3.bucket must be a bucket's name alone, not {bucket:?}")));
        }
        let prefix = match settings.prefix.as_deref().unwrap_or_default().trim_matches('/') {
            "" => String::new(),
            prefix if prefix.split('/').all(Self::is_plain) => format!("{prefix}/"),
            prefix => {
                let rule = "names of ASCII letters, digits, `.`, `_` and `-`, with `/` between them";
                return Err(BlobError::Unusable(format!("s3.prefix must be {rule}, not {prefix:?}")));
            }
        };
        let endpoint = settings.checked_endpoint()?;
        Ok(Self {
            bucket: settings.client(&endpoint).await?,
            url: format!("{endpoint}/{bucket}/{prefix}"),
            prefix,
            spool: settings.spool.clone().unwrap_or_else(std::env::temp_dir),
            timeout: settings.timeout,
        })
    }

    pub fn is_plain(name: &str) -> bool {
        !matches!(name, "" | "." | "..") && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub(super) fn key(&self, digest: Digest) -> String {
        format!("{}sha256/{}", self.prefix, digest.hex())
    }

    /// The key of one of the small objects in which Baton notes something about its blobs.
    pub(super) fn mark_key(&self, name: &str) -> String {
        format!("{}gc/{name}", self.prefix)
    }

    pub(super) fn length(&self, length: Option<u64>) -> Result<u64, BlobError> {
        length.ok_or_else(|| BlobError::Unusable(format!("{} did not give an object's length", self.url)))
    }

    pub fn failure(&self, error: S3Error) -> BlobError {
        let url = &self.url;
        let S3Error::Answered { status, .. } = error else {
            let cause = error.to_string();
            // The client reports missing credentials as a failure to send, with no type of its own.
            return if cause.contains("credential") {
                let fix = if cause.contains("SSO") || cause.contains("UnauthorizedException") {
                    "run `aws sso login` as this user"
                } else {
                    "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, AWS_PROFILE or s3.instance_metadata"
                };
                BlobError::Unusable(format!("no credentials for {url} ({cause}); {fix}"))
            } else {
                BlobError::Unreachable(format!("{url}: {cause}"))
            };
        };
        let code = error.code().unwrap_or("with no code");
        let answer = format!("{url} answered {status} {code}");
        match (status, code) {
            // An upload can also fail after its 200, or be forgotten by a server that restarted.
            (200 | 408 | 409 | 429 | 500.., _) | (_, "RequestTimeout" | "NoSuchUpload") => {
                BlobError::Unreachable(answer)
            }
            (_, "RequestTimeTooSkewed") => BlobError::Unusable(format!("{answer}; set this machine's clock")),
            (401 | 403, _) => BlobError::Unusable(format!(
                "{answer}; check the credentials, and the bucket's policy against the rights in docs/operations.md"
            )),
            (404, _) => BlobError::Unusable(format!("{answer}; create the bucket or correct s3.bucket")),
            _ => BlobError::Unusable(format!(
                "{answer}: {}",
                error.message().unwrap_or("check s3.endpoint and s3.region")
            )),
        }
    }
}
