//! Why a node or an attempt failed.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema, thiserror::Error)]
#[serde(deny_unknown_fields)]
#[error("{message}")]
pub struct Failure {
    pub code: Code,
    pub message: String,
}

impl Failure {
    const LONGEST_MESSAGE: usize = 8 * 1024;

    pub fn new(code: Code, message: impl Into<String>) -> Self {
        let mut message = message.into();
        if message.len() > Self::LONGEST_MESSAGE {
            message.truncate(message.floor_char_boundary(Self::LONGEST_MESSAGE));
            message.push_str(" [cut]");
        }
        Self { code, message }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    /// The work exited with a status other than zero, was killed by a signal, or could not be started.
    Exit,
    /// The same, for `setup`.
    SetupFailed,
    Timeout,
    OutOfMemory,
    /// The node filled its share of the disk.
    OutOfDisk,
    /// A change lies outside `writes`.
    OutsideWrites,
    /// The files that the node left cannot be sealed, or exceed a limit.
    CaptureFailed,
    VerifyFailed,
    /// An agent that had to change something did not.
    NoChange,
    /// The agent's program reported a failure, or no result.
    AgentFailed,
    Cancelled,
    ImageMissing,
    /// The sandbox cannot be made as the plan asks: no engine, an unknown user, no guest for the platform.
    SandboxUnavailable,
    /// The worker's operator did not grant a host process, a secret or a host.
    NotGranted,
    /// A dependency did not seal the product that this node needs.
    MissingInput,
    /// Stored bytes are missing or do not have their digest.
    CorruptArtifact,
    /// A patch or an output holds a secret.
    SecretLeaked,
    /// The model's provider refused the key, or there is none.
    ModelAuth,
    Budget,
    Unverified,
    ReviewFailed,
    /// The agent's own verdict is `fail`.
    Verdict,
    /// Policy forbids the read or the effect.
    Refused,
    /// The evidence does not carry the effect.
    NeedsHuman,
    /// The target changed after the contract was made.
    Drifted,
    /// A connector's call failed.
    ConnectorFailed,
    /// A person said no.
    Rejected,
    /// The contract ran out before its write.
    Expired,
    /// A write was begun, and the target does not hold the expected value.
    WriteUnverified,
    /// The trees of a merge do not fit together.
    Conflict,
    /// The file of a `for_each` does not give a usable list.
    BadItems,
    /// More items failed than `max_failures` allows.
    ItemsFailed,
    /// The run that a `plan` node started did not succeed, or could not be started.
    ChildFailed,
    /// A dependency is not done, so the node was skipped.
    DependencyFailed,
    /// The attempt's lease ran out.
    WorkerLost,
    /// The worker or a service that it uses failed.
    WorkerFault,
    /// The worker was told to stop, and handed the node back.
    Interrupted,
    RateLimited,
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
