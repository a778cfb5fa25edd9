//! Checkpoints under S3 Object Lock, at `PREFIX/checkpoints/RUN`.

use std::{sync::Arc, time::Duration};

use baton_proto::{
    RunId, Time,
    verify::{AnchorHistory, AnchorVersion},
};
use tokio::{io::AsyncReadExt as _, sync::OnceCell};

use crate::{
    BlobError, S3Settings,
    blobs::{S3, S3Error},
    now,
};

/// Baton writes one version for a run. Anything larger than a note is not read.
const MAX_VERSIONS: usize = 1000;
const MAX_NOTE: u64 = 64 << 10;
/// Long enough for any difference between two clocks that S3 accepts.
const PROBE_LOCK: Duration = Duration::from_secs(3600);

#[derive(Debug, thiserror::Error)]
pub enum AnchorError {
    /// Trying again later may work.
    #[error("the anchors' bucket is out of reach: {0}")]
    Unreachable(String),
    #[error("the anchors' bucket cannot be used: {0}")]
    Unusable(String),
    /// Other runs are not affected.
    #[error("{0} has more than {MAX_VERSIONS} versions, of which Baton wrote one; someone else writes to the bucket")]
    Flooded(String),
}

impl From<BlobError> for AnchorError {
    fn from(error: BlobError) -> Self {
        match error {
            BlobError::Unreachable(cause) => Self::Unreachable(cause),
            BlobError::Unusable(cause) => Self::Unusable(cause),
            other => Self::Unusable(other.to_string()),
        }
    }
}

/// A bucket of anchors. Clones share it.
#[derive(Clone)]
pub struct Anchors {
    s3: Arc<S3>,
    enforces_locks: Arc<OnceCell<()>>,
}

/// The settings for an anchor URL. Whatever the URL does not give comes from `defaults`.
fn locate(url: &str, defaults: &S3Settings) -> Option<S3Settings> {
    let url = url::Url::parse(url).ok()?;
    let bare = url.username().is_empty() && url.password().or(url.query()).or(url.fragment()).is_none();
    let path = url.path().trim_matches('/');
    let (endpoint, (bucket, prefix)) = match url.scheme() {
        "s3" if bare && url.port().is_none() => (defaults.endpoint.clone(), (url.host_str()?, path)),
        "http" | "https" if bare => {
            (Some(url.origin().ascii_serialization()), path.split_once('/').unwrap_or((path, "")))
        }
        _ => return None,
    };
    let plain = S3::is_plain(bucket) && (prefix.is_empty() || prefix.split('/').all(S3::is_plain));
    plain.then(|| S3Settings {
        endpoint,
        bucket: bucket.to_owned(),
        prefix: Some(prefix.to_owned()),
        ..defaults.clone()
    })
}

impl Anchors {
    /// Checks the URL but sends no request. Credentials, the region and the CA file come from `defaults`.
    pub async fn open(url: &str, defaults: &S3Settings) -> Result<Self, AnchorError> {
        let form =
            "its URL must be https://HOST/BUCKET/PREFIX or s3://BUCKET/PREFIX, with no login; the prefix is optional";
        let settings = locate(url, defaults).ok_or_else(|| AnchorError::Unusable(form.to_owned()))?;
        Ok(Self { s3: Arc::new(S3::open(&settings).await?), enforces_locks: Arc::default() })
    }

    /// The bucket's URL, as a reader gives it to `verify --anchor`.
    pub fn url(&self) -> &str {
        self.s3.url().trim_end_matches('/')
    }

    /// Locks a scratch version and tries to delete it, as some servers take the headers and enforce nothing. Once it has
    /// succeeded, it sends no more requests.
    pub async fn probe(&self) -> Result<(), AnchorError> {
        let probe = async || {
            let key = format!("{}probe", self.s3.prefix);
            let id = self.lock(&key, b"Baton tried to delete this version, to test the lock.\n", PROBE_LOCK).await?;
            let Err(refusal) = self.s3.bucket.delete_version(&key, &id).await else {
                return Err(self.no_locks("it let a locked version be deleted"));
            };
            match self.failure(refusal) {
                error @ AnchorError::Unreachable(_) => Err(error),
                _ => self.read_lock(&key, id).await.map(drop),
            }
        };
        self.enforces_locks.get_or_try_init(probe).await.copied()
    }

    /// Stores the note under a lock, and returns the time at which the lock ends. A repeat finds the first one's version, and writes nothing.
    #[tracing::instrument(level = "debug", skip(self, note))]
    pub async fn anchor(&self, run: &RunId, note: &str, retention: Duration) -> Result<Time, AnchorError> {
        self.probe().await?;
        // Whatever else is there stays, and cannot keep this note out.
        let history = match self.history(run).await {
            Err(AnchorError::Flooded(_)) => None,
            history => Some(history?),
        };
        let (ours, others): (Vec<_>, Vec<_>) =
            history.iter().flat_map(|history| &history.versions).partition(|version| version.note == note.as_bytes());
        if history.is_none() || !others.is_empty() {
            tracing::error!(%run, "someone else has written to this run's anchor; see `baton verify --anchor`");
        }
        if let Some(end) = ours.iter().filter_map(|version| version.locked_until).max().filter(|end| *end > now()) {
            return Ok(end);
        }
        let key = self.key(run);
        self.read_lock(&key, self.lock(&key, note.as_bytes(), retention).await?).await
    }

    /// Reads every version, those under a delete marker too.
    pub async fn history(&self, run: &RunId) -> Result<AnchorHistory, AnchorError> {
        let key = self.key(run);
        let place = format!("{}/checkpoints/{run}", self.url());
        let mut history = AnchorHistory { place, read_at: now(), ..Default::default() };
        let mut ids = Vec::new();
        let mut after = None;
        loop {
            let page =
                self.s3.bucket.list_versions(&key, after.as_deref()).await.map_err(|error| self.failure(error))?;
            let before = ids.len() + history.delete_markers as usize;
            let versions = page.versions.iter().filter(|(found, _)| *found == key);
            ids.extend(versions.map(|(_, id)| id.as_deref().unwrap_or("null").to_owned()));
            history.delete_markers += page.delete_markers.iter().filter(|found| **found == key).count() as u64;
            let count = ids.len() + history.delete_markers as usize;
            // A key sorts before all that start with it, so a page that ends in another key has had all its versions.
            let more = page.is_truncated && page.next_key.is_none_or(|next| next.starts_with(&key));
            after = page.next_version;
            let mut keys = page.versions.iter().map(|(found, _)| found).chain(&page.delete_markers);
            let went_past = keys.any(|found| *found != key);
            if count > MAX_VERSIONS {
                return Err(AnchorError::Flooded(history.place));
            } else if !more || went_past {
                break;
            } else if count == before || after.is_none() {
                return Err(AnchorError::Unusable(format!("{} does not list its versions to the end", history.place)));
            }
        }
        for id in ids {
            history.versions.push(self.read(&key, id).await?);
        }
        Ok(history)
    }

    fn key(&self, run: &RunId) -> String {
        format!("{}checkpoints/{run}", self.s3.prefix)
    }

    /// Writes a locked version, and returns its id.
    async fn lock(&self, key: &str, bytes: &[u8], retention: Duration) -> Result<String, AnchorError> {
        match self.s3.bucket.put_locked(key, bytes, now().after(retention)).await {
            Ok(version) => version.ok_or_else(|| self.no_locks("it keeps no versions")),
            Err(error) if error.code() == Some("InvalidRequest") => {
                Err(self.no_locks(error.message().unwrap_or_default()))
            }
            Err(error) => Err(self.failure(error)),
        }
    }

    async fn read_lock(&self, key: &str, id: String) -> Result<Time, AnchorError> {
        let end = self.read(key, id).await?.locked_until;
        end.ok_or_else(|| {
            self.no_locks("a version reads back with no COMPLIANCE lock, or s3:GetObjectRetention is denied")
        })
    }

    async fn read(&self, key: &str, id: String) -> Result<AnchorVersion, AnchorError> {
        let (object, body) = self.s3.bucket.get(key, Some(&id), 0).await.map_err(|error| self.failure(error))?;
        let locked_until = object.locked_until;
        let stored_at = object.written.unwrap_or_default();
        let mut body = body.into_async_read().take(MAX_NOTE);
        let mut note = Vec::new();
        match tokio::time::timeout(self.s3.timeout, body.read_to_end(&mut note)).await {
            Ok(Ok(_)) => Ok(AnchorVersion { id, stored_at, locked_until, note }),
            _ => Err(AnchorError::Unreachable(format!("a download from {} broke off", self.url()))),
        }
    }

    fn no_locks(&self, sign: &str) -> AnchorError {
        let fix = "anchors need a bucket that was created with Object Lock, on a server that enforces it";
        AnchorError::Unusable(format!("{} does not enforce locks ({sign}); {fix}", self.url()))
    }

    fn failure(&self, error: S3Error) -> AnchorError {
        match error.code() {
            Some(code @ ("NoSuchBucket" | "NoSuchKey" | "NoSuchVersion")) => {
                AnchorError::Unusable(format!("{} answered {code}", self.url()))
            }
            _ => self.s3.failure(error).into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_names_a_bucket_and_a_prefix_and_holds_no_login() {
        let defaults =
            S3Settings { endpoint: Some("http://usual".into()), prefix: Some("blobs".into()), ..Default::default() };
        let parts =
            |url| locate(url, &defaults).map(|s3| [s3.endpoint.unwrap(), s3.bucket, s3.prefix.unwrap()].join(" "));
        assert_eq!(parts("https://host:9000/audit/a/b/").unwrap(), "https://host:9000 audit a/b");
        assert_eq!(parts("s3://audit").unwrap(), "http://usual audit ");
        for bad in
            ["audit", "https://host", "https://me:pw@host/audit", "s3://audit/a b", "s3://audit?x", "ftp://host/audit"]
        {
            assert_eq!(parts(bad), None, "{bad}");
        }
    }
}
