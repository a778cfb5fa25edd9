//! What the coordinator asks of one worker, and the answers.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    AttemptId, Failure,
    cache::{CacheFacts, CacheQuestion, ImageIdentity},
    effect::{Recovery, RecoveryRequest},
    forge::{ChecksQuestion, LabelQuestion, PullRequestQuestion},
};

/// From the coordinator to one worker.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ask {
    /// Renew now, because there is an attempt to stop or there are new directions. It needs no answer.
    Renew,
    /// Answered by [`ImageAnswer`].
    Image { name: String },
    /// Answered by [`ImageContentAnswer`]. Only a worker that declares its abilities can read it.
    ImageContent { name: String },
    /// Answered by [`HeldImages`]. It pulls nothing. Like the next, it needs a worker of level 2.
    HeldImages { names: BTreeSet<String> },
    /// Answered by [`CacheAnswer`].
    Cache(Box<CacheQuestion>),
    /// Answered by [`LogChunk`] as soon as there are bytes past `offset`, or after at most two seconds with none.
    /// Offsets count the bytes of the log before any cut.
    Log { attempt: AttemptId, offset: u64 },
    /// Answered by the names of the worker's connectors.
    Connectors,
    /// Answered by [`RecoveryAnswer`].
    Recover(RecoveryRequest),
    /// Answered by [`crate::forge::ChecksAnswer`]. Like the next two, it needs a worker that declares that forge.
    Checks(ChecksQuestion),
    /// Answered by [`crate::forge::PullRequestAnswer`].
    PullRequest(PullRequestQuestion),
    /// Answered by [`crate::forge::LabelAnswer`].
    Label(LabelQuestion),
}

/// None if the target holds nothing of the run.
pub type RecoveryAnswer = Result<Option<Recovery>, Failure>;

/// The id that an image has now on the worker.
pub type ImageAnswer = Result<String, NoImageId>;

/// The digest of what an image holds now on the worker, if its engine tells enough.
pub type ImageContentAnswer = Result<Option<crate::Digest>, NoImageId>;

/// Those of the images that the worker has.
pub type HeldImages = BTreeMap<String, ImageIdentity>;

pub type CacheAnswer = Result<CacheFacts, Failure>;

/// Why a worker cannot give an image's id.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(transparent)]
#[error("{0}")]
pub struct NoImageId(pub String);

/// Part of a live log.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogChunk {
    /// At most 256 KiB. `offset` is past the one asked for if the bytes between were cut.
    Bytes {
        offset: u64,
        #[serde(with = "crate::seal::base64_bytes")]
        bytes: Vec<u8>,
    },
    /// The worker does not hold that attempt, or not yet.
    Gone,
}
