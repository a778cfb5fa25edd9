//! What the coordinator and its workers say to each other over the bus. [`crate::wire`] signs it.

use serde::{Deserialize, Serialize};

use crate::{
    Amount, AttemptId, Blob, Failure, Intent, NodeId, Nonce, Pool, RunId, Spend, Task,
    effect::{Recovery, RecoveryRequest},
    token::EnrolmentProof,
};

const VERSION: u32 = 1;

/// Says that a node is ready. It may be lost or repeated; only a claim counts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    pub run: RunId,
    pub node: NodeId,
}

/// From a worker to the coordinator. Each can be sent again without harm.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Answered by `Enrolled` or `Refused`.
    Enrol { worker: WorkerInfo, proof: EnrolmentProof },
    /// Answered by `Granted` or `Refused`; either way the notice is spent.
    Claim { notice: Notice, nonce: Nonce },
    /// Names every attempt that the worker holds, until its result is answered. An idle worker sends it too.
    /// Answered by `Renewed`.
    Renew { attempts: Vec<AttemptId> },
    /// The seal's exact text. Answered by `Accepted` or `Refused`.
    Finish { seal: String },
    /// The allowance is used up. Answered by `Allowance`, `Later` or `Refused`.
    Extend { attempt: AttemptId, used: Spend },
    /// Asks to write. Only `Accepted` allows it.
    Intend { attempt: AttemptId, intent: Intent },
    /// The worker holds nothing and is going. Answered by `Accepted`.
    Leave,
    /// Claims and seals under one signature. Answered by `Several`. After any other answer, each is sent alone.
    Several(Vec<Request>),
}

/// The most requests in one [`Request::Several`].
pub const MOST_TOGETHER: usize = 128;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkerInfo {
    pub name: String,
    pub version: String,
    pub pools: Vec<Pool>,
    pub slots: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// A worker that cannot read `probe` does not share the coordinator's blob store, and must not work.
    Enrolled {
        lease_ms: u64,
        probe: Blob,
    },
    /// Any request but `Enrol` can get this, as after the coordinator restarts: enrol, then ask again.
    NotEnrolled,
    /// The request's ticket is not this leader's: send it again with the one that came with this reply.
    Stale,
    Granted {
        task: Box<Task>,
        allowance: Amount,
        /// The attempt's W3C trace context.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        traceparent: Option<String>,
    },
    /// Every attempt that is not fenced has a full lease again, counted from when the request was sent.
    Renewed {
        stop: Vec<(AttemptId, Stop)>,
    },
    Accepted,
    /// The attempt's new allowance in all, counted from its start.
    Allowance(Amount),
    /// Other attempts hold what is left of the budget; ask again.
    Later,
    /// Final.
    Refused {
        reason: String,
    },
    /// One for each request, in their order.
    Several(Vec<Reply>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    /// Stop, and seal what there is with the error `cancelled`.
    Cancelled,
    /// The attempt is no longer this worker's: stop, and report nothing.
    Fenced,
}

/// From the coordinator to one worker.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ask {
    /// Renew now, because there is something to stop. It needs no answer.
    Renew,
    /// Answered by a `Result<String, String>`: the id that the image has now, or why it has none.
    Image { name: String },
    /// Answered by [`LogChunk`] as soon as there are bytes past `offset`, or after at most two seconds with none.
    /// Offsets count the bytes of the log before any cut.
    Log { attempt: AttemptId, offset: u64 },
    /// Answered by the names of the worker's connectors.
    Connectors,
    /// Answered by [`RecoveryAnswer`].
    Recover(RecoveryRequest),
}

/// None if the target holds nothing of the run.
pub type RecoveryAnswer = Result<Option<Recovery>, Failure>;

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

#[derive(Debug, thiserror::Error)]
pub enum MessageError {
    #[error("the message has version {0}, and this Baton speaks version {VERSION}; run the same release everywhere")]
    Unsupported(u32),
    #[error("the message is malformed: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("the message is not signed by the key that it names")]
    Forged,
    #[error("the message is from a coordinator that does not know this token")]
    Stranger,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    body: T,
}

pub fn encode<T: Serialize>(body: &T) -> Vec<u8> {
    crate::to_json(&Versioned { version: VERSION, body }).into_bytes()
}

pub fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T, MessageError> {
    let message: Versioned<&serde_json::value::RawValue> = serde_json::from_slice(bytes)?;
    match message.version {
        VERSION => Ok(serde_json::from_str(message.body.get())?),
        other => Err(MessageError::Unsupported(other)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_message_is_unsupported() {
        assert!(matches!(decode::<Ask>(br#"{"version":2,"body":{"new":1}}"#), Err(MessageError::Unsupported(2))));
    }
}
