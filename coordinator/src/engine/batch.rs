//! What the engine hands its caller to commit, and then to send.

use std::collections::{BTreeMap, BTreeSet};

use baton_proto::{
    Blob, Digest, Intent, NodeId, Pool, RunId, Version, WorkerKey, log::Checkpoint, message::Notice, records::Records,
    run::NodeIx,
};

use super::{cache::CacheLookup, family::ChildRequest, report::Observations};

/// All that was decided since the last batch.
#[derive(Debug, Default)]
pub struct Batch {
    pub runs: BTreeMap<RunId, RunChange>,
    pub notices: Vec<(Pool, Notice)>,
    /// Pools that a worker has begun to listen to.
    pub pools: BTreeSet<Pool>,
    /// Workers that should renew now, because they have an attempt to stop or new directions.
    pub nudges: BTreeSet<WorkerKey>,
    pub item_files: Vec<ItemFile>,
    pub tallies: Vec<Tally>,
    pub child_requests: Vec<ChildRequest>,
    pub mark_lookups: Vec<MarkLookup>,
    pub cache_lookups: Vec<CacheLookup>,
    pub report: Observations,
}

#[derive(Debug, Default)]
pub struct RunChange {
    /// The log that `lines` extend. Absent for a new run.
    pub base: Option<Checkpoint>,
    pub lines: Vec<LogLine>,
    /// The lines let a write begin or end the run, which must not happen on a log that has lost an event.
    pub needs_whole_log: bool,
    pub nodes: BTreeSet<NodeIx>,
    pub idempotency: Option<Idempotency>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LogLine {
    pub seq: u64,
    pub text: String,
    /// The seal that the event names. It is stored beside the event, so a result costs no call to the blob store.
    pub seal: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Idempotency {
    pub key: String,
    /// The submission's digest, which tells a repeat from a reuse of the key.
    pub fingerprint: Digest,
}

/// The list of a `for_each`. The engine touches no blobs, so its caller reads this one, stores the blobs of its
/// records, and calls `Engine::expand`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ItemFile {
    pub run: RunId,
    pub node: NodeIx,
    pub blob: Blob,
    /// The content of `blob`, if the plan itself holds the list. No store has it then.
    pub inline: Option<String>,
    pub records: Option<Records>,
    /// The version of the run, which decides how the file gives items.
    pub version: Version,
}

/// The `results` of a `for_each`. The engine's caller stores them, and calls `Engine::on_tally_stored`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tally {
    pub run: RunId,
    pub node: NodeIx,
    pub text: String,
}

/// The intents that an adopted run's log does not hold. The engine's caller looks for their marks in the blob store,
/// and calls `Engine::on_marks_read`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MarkLookup {
    pub run: RunId,
    pub intents: Vec<(NodeId, Intent)>,
}
