//! What the coordinator and its workers say to each other over the bus. [`crate::wire`] signs it.

mod ask;

use serde::{Deserialize, Serialize};

use crate::{
    Amount, AttemptId, Blob, CommitId, Intent, NodeId, Nonce, Pool, RunId, Spend, Task,
    abilities::{Abilities, Capacity},
    effect::Account,
    token::EnrolmentProof,
};
pub use ask::*;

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
    Enrol {
        worker: WorkerInfo,
        proof: EnrolmentProof,
        /// A worker of level 1 declares nothing.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        abilities: Option<Box<Abilities>>,
    },
    /// Answered by `Granted` or `Refused`; either way the notice is spent.
    Claim { notice: Notice, nonce: Nonce },
    /// Names every attempt that the worker holds, until its result is answered. An idle worker sends it too.
    /// Answered by `Renewed`.
    Renew {
        attempts: Vec<AttemptId>,
        /// A worker of level 1 sends none.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        status: Option<WorkerStatus>,
    },
    /// The seal's exact text. Answered by `Accepted` or `Refused`.
    Finish { seal: String },
    /// The allowance is used up. Answered by `Allowance`, `Later` or `Refused`.
    Extend { attempt: AttemptId, used: Spend },
    /// Asks to write. Only `Accepted` allows it.
    Intend { attempt: AttemptId, intent: Intent },
    /// Asks for the text that the attempt's manifest names in `lists`. Answered by `Lists` or `Refused`.
    Lists { attempt: AttemptId, offset: usize },
    /// Asks what only the coordinator knows. Answered by `Informed`, `Later` or `Refused`.
    Inquire { attempt: AttemptId, about: Inquiry },
    /// The worker holds nothing and is going. Answered by `Accepted`.
    Leave,
    /// Claims and seals under one signature. Answered by `Several`. After any other answer, each is sent alone.
    Several(Vec<Request>),
}

/// What an effect's attempt may ask about. [`Information`] has the answer under the same name.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Inquiry {
    Account,
    /// Which of these commits Baton has pushed to the node's branch.
    OwnCommits(Vec<CommitId>),
    /// The proof of the node's approved push, as a blob.
    Proof,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Information {
    Account(Account),
    OwnCommits(Vec<CommitId>),
    Proof(Blob),
}

/// The most requests in one [`Request::Several`].
pub const MOST_TOGETHER: usize = 128;

/// The most bytes in one [`Reply::Lists`].
pub const LISTS_PAGE: usize = 1 << 20;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkerInfo {
    pub name: String,
    pub version: String,
    pub pools: Vec<Pool>,
    pub slots: u32,
}

/// What can change while a worker runs. Each renewal repeats it, so a lost message is made good by the next.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkerStatus {
    /// Why the worker has no usable container engine. It is absent if the worker has one.
    pub engine_fault: Option<String>,
    /// As in [`Abilities`]. It is known once the engine has answered.
    pub capacity: Option<Capacity>,
    pub resting: Option<Rest>,
    /// The worker is leaving, and takes no more nodes.
    pub draining: bool,
}

/// A pause in which a worker takes no node, because its attempts keep ending in `worker_fault`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Rest {
    /// How many attempts in a row ended that way.
    pub faults: u32,
    /// The length of the whole pause.
    pub seconds: u64,
    /// The error of the latest of those attempts.
    pub error: String,
}

/// The most bytes in each text of a [`WorkerStatus`]. A longer text is cut, and marked so.
const LONGEST_STATUS_TEXT: usize = 1024;

impl WorkerStatus {
    pub fn bounded(mut self) -> Self {
        const MARK: &str = " [cut]";
        let texts = self.engine_fault.iter_mut().chain(self.resting.iter_mut().map(|rest| &mut rest.error));
        for text in texts.filter(|text| text.len() > LONGEST_STATUS_TEXT) {
            text.truncate(text.floor_char_boundary(LONGEST_STATUS_TEXT - MARK.len()));
            text.push_str(MARK);
        }
        self
    }
}

/// How a worker that declared its abilities gets the nodes that not every worker of a pool may take.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Directions {
    /// Nodes for this worker to claim. There is at most one for each of its slots.
    pub offers: Vec<Notice>,
    /// Pools whose queue this worker must leave to workers of level 1, which can be reached in no other way.
    pub skip_queues: Vec<Pool>,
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
        /// Absent for a worker of level 1, and from a coordinator that does not know of abilities.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        directions: Option<Directions>,
    },
    Accepted,
    /// The attempt's new allowance in all, counted from its start.
    Allowance(Amount),
    /// At most [`LISTS_PAGE`] bytes, from the offset that was asked for.
    Lists(#[serde(with = "crate::seal::base64_bytes")] Vec<u8>),
    Informed(Information),
    /// Other attempts hold what is left of the budget; ask again.
    Later,
    /// Asking again would get the same answer.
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

    #[test]
    fn a_renewal_of_level_1_keeps_its_bytes() {
        let request = br#"{"version":1,"body":{"renew":{"attempts":[]}}}"#;
        assert_eq!(decode::<Request>(request).unwrap(), Request::Renew { attempts: Vec::new(), status: None });
        let reply = Reply::Renewed { stop: Vec::new(), directions: None };
        assert_eq!(encode(&reply), br#"{"version":1,"body":{"renewed":{"stop":[]}}}"#);
    }

    #[test]
    fn a_long_status_is_cut_once_and_says_so() {
        let status = WorkerStatus { engine_fault: Some("é".repeat(2000)), ..WorkerStatus::default() }.bounded();
        let text = status.engine_fault.clone().unwrap();
        assert!(text.len() <= LONGEST_STATUS_TEXT && text.ends_with("é [cut]"));
        assert_eq!(status.clone().bounded(), status);
    }
}
