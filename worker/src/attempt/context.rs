//! All that the steps of one attempt share.

use std::{sync::Arc, time::Duration};

use baton_backends::{BlobError, Blobs};
use baton_proto::{
    Amount, Blob, Code, Failure, FixPrompt, Intent, Spend, Task, Version,
    message::{Reply, Request},
};
use bytes::Bytes;

use super::{Stop, outage};
use crate::{fleet::Link, log::Log};

pub(crate) struct Context {
    pub task: Task,
    /// What the attempt may spend on models before it has to [`Self::extend`].
    pub allowance: Amount,
    pub blobs: Blobs,
    pub log: Log,
    pub stop: Stop,
    pub link: Arc<Link>,
}

impl Context {
    /// For `setup` and the work together.
    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.task.node.timeout_ms)
    }

    /// Asks for more of the budget until it is given or refused. The new allowance counts from the attempt's start.
    pub async fn extend(&self, used: Spend) -> Result<Amount, Failure> {
        let request = Request::Extend { attempt: self.task.id.clone(), used };
        let answer = |reply| match reply {
            Reply::Allowance(allowance) => Some(Ok(allowance)),
            Reply::Refused { reason } => Some(Err(Failure::new(Code::Budget, reason))),
            _ => None,
        };
        self.stop.unless_raised(self.link.ask(&request, answer)).await?
    }

    /// Asks to write until it is allowed or refused. If the attempt is stopped meanwhile, the intent may be spent.
    pub async fn intend(&self, intent: Intent) -> Result<(), Failure> {
        let request = Request::Intend { attempt: self.task.id.clone(), intent };
        let answer = |reply| match reply {
            Reply::Accepted => Some(Ok(())),
            Reply::Refused { reason } => Some(Err(Failure::new(Code::Refused, reason))),
            _ => None,
        };
        self.stop.unless_raised(self.link.ask(&request, answer)).await?
    }

    /// Reads a blob whole, riding out a store that is away.
    pub async fn load(&self, blob: Blob) -> Result<Bytes, Failure> {
        let is_away = |error: &_| matches!(error, BlobError::Unreachable(_));
        outage::ride_out(is_away, || Box::pin(self.blobs.get_bytes(blob))).await.map_err(|error| {
            let damaged = matches!(error, BlobError::Missing(_) | BlobError::Corrupt { .. });
            Failure::new(if damaged { Code::CorruptArtifact } else { Code::WorkerFault }, error.to_string())
        })
    }

    /// Masks secrets in a fix prompt, and puts it where the task's version keeps it.
    pub async fn seal_fix_prompt(&self, prompt: &str) -> Result<FixPrompt, Failure> {
        let prompt = self.log.mask(prompt);
        Ok(match self.task.version {
            Version::V1 => FixPrompt::Inline(prompt),
            Version::V2 => FixPrompt::Stored(self.store(prompt).await?),
        })
    }

    pub async fn load_fix_prompt(&self, prompt: &FixPrompt) -> Result<String, Failure> {
        Ok(match prompt {
            FixPrompt::Inline(text) => text.clone(),
            FixPrompt::Stored(blob) => String::from_utf8_lossy(&self.load(*blob).await?).into_owned(),
        })
    }

    /// Stores the bytes, riding out a store that is away. It goes on after a stop, as a stopped attempt is sealed too.
    pub async fn store(&self, bytes: impl Into<Bytes>) -> Result<Blob, Failure> {
        let bytes = bytes.into();
        let is_away = |error: &_| matches!(error, BlobError::Unreachable(_));
        // Boxed, because a future that may call the S3 client is large.
        let stored = outage::ride_out(is_away, || Box::pin(self.blobs.put_bytes(bytes.clone()))).await;
        stored.map_err(|error| Failure::new(Code::WorkerFault, error.to_string()))
    }
}
