//! All that the steps of one attempt share.

use std::{sync::Arc, time::Duration};

use baton_backends::{BlobError, Blobs};
use baton_proto::{
    Amount, Blob, Code, Failure, FixPrompt, Intent, Round, Spend, Step, Task, Version,
    message::{Information, Inquiry},
};
use bytes::Bytes;

use super::{CoordinatorRequests, StopSignal, outage};
use crate::log::AttemptLog;

pub(crate) struct AttemptContext {
    pub task: Task,
    /// What the attempt may spend on models before it has to [`Self::extend`].
    pub allowance: Amount,
    pub blobs: Blobs,
    pub log: AttemptLog,
    pub stop: StopSignal,
    pub link: Arc<dyn CoordinatorRequests>,
}

impl AttemptContext {
    /// The node's timeout, which covers `setup` and the work together.
    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.task.node.timeout_ms)
    }

    /// What the last round left, unless this is the first.
    pub fn round(&self) -> Option<&Round> {
        if let Some(Step::Round(round)) = self.task.manifest.step.as_deref() { Some(round) } else { None }
    }

    /// Whether the outcome may hold what version 1 has no place for.
    pub fn has_second_version(&self) -> bool {
        self.task.version > Version::V1
    }

    /// Asks for more of the budget until it is given or refused. The new allowance counts from the attempt's start.
    pub async fn extend(&self, used: Spend) -> Result<Amount, Failure> {
        self.stop.unless_raised(self.link.extend(self.task.id.clone(), used)).await?
    }

    /// Asks to write until it is allowed or refused. If the attempt is stopped meanwhile, the intent may be spent.
    pub async fn intend(&self, intent: Intent) -> Result<(), Failure> {
        self.stop.unless_raised(self.link.intend(self.task.id.clone(), intent)).await?
    }

    pub async fn inquire(&self, about: Inquiry) -> Result<Information, Failure> {
        self.stop.unless_raised(self.link.inquire(self.task.id.clone(), about)).await?
    }

    /// Reads a blob whole, retrying while the store is unreachable.
    pub async fn load(&self, blob: Blob) -> Result<Bytes, Failure> {
        outage::retry(|| Box::pin(self.blobs.get_bytes(blob))).await.map_err(|error| {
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

    /// Stores the bytes, retrying while the store is unreachable. It goes on after a stop, as a stopped attempt is
    /// sealed too.
    pub async fn store(&self, bytes: impl Into<Bytes>) -> Result<Blob, Failure> {
        let bytes = bytes.into();
        // The future is boxed, because one that may call the S3 client is large.
        let stored = outage::retry(|| Box::pin(self.blobs.put_bytes(bytes.clone()))).await;
        stored.map_err(|error| Failure::new(Code::WorkerFault, error.to_string()))
    }
}
