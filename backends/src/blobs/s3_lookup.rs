//! Finds out whether S3 has a blob, and whether its copy can be trusted, without downloading it.
//!
//! Two things tell a copy that should be replaced. Baton's uploads carry their digest as metadata, which whatever else
//! overwrites the object drops. And a reader that gets wrong bytes, or none, leaves the mark `gc/suspect/HEX`.

use baton_proto::{Digest, Time};

use super::{error::BlobError, s3::S3};

pub(super) struct ObjectHead {
    pub size: u64,
    /// When the object was written, by the server's clock.
    pub written: Time,
    pub tag: Option<String>,
    /// What the object was uploaded as, if Baton uploaded it.
    digest: Option<Digest>,
}

pub(super) enum Lookup {
    Found(ObjectHead),
    Missing,
    /// AWS also answers so for a missing key, unless the user has `s3:ListBucket`.
    Denied(BlobError),
}

impl Lookup {
    /// For a caller that loses nothing by taking a denied object for a missing one.
    pub fn found(self) -> Option<ObjectHead> {
        self.certain().ok().flatten()
    }

    pub fn certain(self) -> Result<Option<ObjectHead>, BlobError> {
        match self {
            Self::Found(head) => Ok(Some(head)),
            Self::Missing => Ok(None),
            Self::Denied(error) => Err(error),
        }
    }
}

impl S3 {
    pub(super) async fn look_up(&self, key: &str) -> Result<Lookup, BlobError> {
        let head = match self.bucket.head(key).await {
            Ok(head) => head,
            Err(error) => {
                return match error.status() {
                    Some(404) => Ok(Lookup::Missing),
                    Some(403) => Ok(Lookup::Denied(self.failure(error))),
                    _ => Err(self.failure(error)),
                };
            }
        };
        let no_time = || BlobError::Unusable(format!("{} did not give an object's time", self.url()));
        Ok(Lookup::Found(ObjectHead {
            size: self.length(head.length)?,
            written: head.written.ok_or_else(no_time)?,
            digest: head.digest,
            tag: head.tag,
        }))
    }

    pub async fn size(&self, digest: Digest) -> Result<Option<u64>, BlobError> {
        match self.look_up(&self.key(digest)).await? {
            Lookup::Found(head) => Ok(Some(head.size)),
            // The answer to HEAD has no body. A listing's tells a missing blob from a missing bucket or a wrong login.
            Lookup::Missing => self.may_list().await.map(|_| None),
            Lookup::Denied(error) if self.may_list().await? => Err(error),
            Lookup::Denied(_) => Ok(None),
        }
    }

    pub(super) async fn may_list(&self) -> Result<bool, BlobError> {
        match self.bucket.list_one().await {
            Ok(()) => Ok(true),
            Err(error) if error.code() == Some("AccessDenied") => Ok(false),
            Err(error) => Err(self.failure(error)),
        }
    }

    /// The size of the stored copy, unless there is none or a reason to doubt it. It counts as a use of the blob.
    pub(super) async fn keep_sound(&self, digest: Digest) -> Result<Option<u64>, BlobError> {
        let Some(copy) = self.touch(digest).await?.filter(|copy| copy.digest == Some(digest)) else { return Ok(None) };
        let suspicion = self.look_up(&self.suspect_key(digest)).await?.found();
        // An upload outdates the mark, so that mending needs no right to delete.
        Ok(suspicion.is_none_or(|mark| mark.written < copy.written).then_some(copy.size))
    }

    pub(super) fn suspect_key(&self, digest: Digest) -> String {
        self.mark_key(&format!("suspect/{}", digest.hex()))
    }

    /// Has whoever stores the blob next upload it. A needless mark costs one upload.
    pub(super) async fn suspect(&self, digest: Digest) {
        if let Err(error) = self.mark(&self.suspect_key(digest)).await {
            tracing::warn!(%error, %digest, "cannot note that a blob is unreadable, so storing it again may not mend it");
        }
    }
}
