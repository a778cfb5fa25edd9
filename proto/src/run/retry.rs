//! Whether another attempt follows a failed one, and when. A replay works this out again, so it is format.

use std::time::Duration;

use crate::{Code, Version, plan::Retries};

/// Whose failure a code stands for, which decides the count that it goes against.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    /// The node's own failure: the plan's `retries` applies.
    Own,
    /// The node's worker was lost.
    Loss,
    /// A fault of the worker or its services, or a provider's rate limit.
    Fault,
    /// The worker lacks the image, and another may have it.
    Image,
    /// The worker handed the node back, which starts again at once and without limit.
    HandedBack,
    /// Another attempt would fail in the same way.
    Final,
}

pub(super) struct RetryRules {
    pub class_of: fn(Code) -> Class,
    losses: Retries,
    faults: Retries,
    images: Retries,
    /// The longest wait that a provider can ask for.
    pub longest_retry_after: Duration,
}

impl RetryRules {
    pub fn of(version: Version) -> Self {
        let first = Self {
            class_of: first_class_of,
            losses: Retries { count: 5, backoff_ms: 0, max_backoff_ms: 0 },
            faults: Retries { count: 8, backoff_ms: 1000, max_backoff_ms: 60_000 },
            images: Retries { count: 0, backoff_ms: 0, max_backoff_ms: 0 },
            longest_retry_after: Duration::from_secs(3600),
        };
        match version {
            Version::V1 => first,
            Version::V2 => Self { images: Retries { count: 15, ..first.images }, ..first },
        }
    }
}

fn first_class_of(code: Code) -> Class {
    use Code::*;
    match code {
        Exit | SetupFailed | Timeout | OutOfMemory | OutOfDisk | OutsideWrites | CaptureFailed | VerifyFailed
        | AgentFailed | ConnectorFailed => Class::Own,
        WorkerLost => Class::Loss,
        WorkerFault | RateLimited => Class::Fault,
        Interrupted => Class::HandedBack,
        ImageMissing => Class::Image,
        Cancelled | SandboxUnavailable | NotGranted | MissingInput | CorruptArtifact | SecretLeaked | ModelAuth
        | Budget | Unverified | ReviewFailed | Verdict | Refused | NeedsHuman | Drifted | Rejected | Expired
        | WriteUnverified | Conflict | BadItems | NoChange | ItemsFailed | ChildFailed | DependencyFailed => {
            Class::Final
        }
    }
}

/// How often one node has failed in each way.
#[derive(Debug, Clone, Default)]
pub(super) struct FailureCounts {
    own: u32,
    losses: u32,
    faults: u32,
    images: u32,
}

impl FailureCounts {
    /// Counts a failure, and gives the wait before the next attempt if there may be one.
    pub fn add(&mut self, rules: &RetryRules, class: Class, own: Option<Retries>) -> Option<Duration> {
        let (count, retries) = match class {
            Class::HandedBack => return Some(Duration::ZERO),
            Class::Final => return None,
            Class::Own => (&mut self.own, own?),
            Class::Loss => (&mut self.losses, rules.losses),
            Class::Image => (&mut self.images, rules.images),
            Class::Fault => (&mut self.faults, rules.faults),
        };
        *count += 1;
        (*count <= retries.count).then(|| retries.backoff(*count))
    }
}
