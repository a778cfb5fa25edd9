//! Version 1 of the stored contract, and its conversion to and from a list of steps.
//!
//! Workers of every release write and read these bytes, and so do users' programs. The fields and their order must not
//! change. A contract that has a field which was added later goes only to a worker of level 2.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    commit::Commit,
    committed::Committed,
    contract::Contract,
    evidence::Citation,
    forge::{EarlierPush, PullRequestWrite, StatusWrite},
    format::{self, Arguments, FormatError, VERSION},
    record::{RecordPlace, marker, recorded_note},
    step::{Append, Operation, Push, WriteCall, WriteStep},
};
use crate::{CommitId, NodeId, RunId, TreeId};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Contract)]
pub struct StoredContract {
    version: u32,
    run: RunId,
    node: NodeId,
    connector: String,
    /// The repository, if the connector has several. `endpoint` is then that repository's URL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    repo: Option<String>,
    /// Where the connector leads. A worker whose connector of that name leads elsewhere does not write.
    endpoint: String,
    /// The connector is a fixture, and reaches no real system.
    fixture: bool,
    /// A URN or a branch.
    target: String,
    tool: String,
    /// The exact arguments, except for the slots of a record that goes into the append.
    #[schema(value_type = Object)]
    arguments: Arguments,
    /// The whole description, or the branch's commit. Empty if there is none.
    before: String,
    /// What a re-read must give, with the same slots.
    expected: String,
    change: StoredChange,
    /// The step that follows a push.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pull_request: Option<PullRequestWrite>,
    /// The last step of a push to a forge.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    status: Option<StatusWrite>,
    /// The failed items that the work behind the change went on without.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    left_out: Vec<NodeId>,
    evidence: Vec<Citation>,
    stop_conditions: Vec<String>,
    record: RecordPlan,
    requires_approval: bool,
    valid_for_ms: u64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, tag = "kind", rename_all = "snake_case")]
#[schema(as = Change)]
enum StoredChange {
    Append {
        text: String,
        /// The value before is an ingested description, which an edited one hides. So the write repeats it.
        repeats_before: bool,
    },
    Push {
        /// The node that left the tree.
        from: NodeId,
        /// The tree that was checked. The commit holds it too, unless there is `committed`.
        tree: TreeId,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        committed: Option<Committed>,
        parent: CommitId,
        commit: Commit,
        /// With `update`: Baton's own earlier commits that the branch loses.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        drops: Option<Vec<CommitId>>,
        /// The proof is pushed with the branch.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        proof: bool,
        /// The open pull request that the commit joins.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        onto: Option<u64>,
    },
    /// An earlier run pushed the commit, so only the steps after that are made.
    EarlierPush { commit: CommitId, tree: TreeId },
    /// `expected` is the comment's text.
    Comment { issue: u64 },
}

/// The continuity record, and where it goes.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct RecordPlan {
    place: RecordPlace,
    /// The record's text. It ends in `{{slots}}` for the approval, which are filled from the run's log.
    text: String,
    /// The tool of the second write, if the record goes into a document.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tool: Option<String>,
    #[serde(default, skip_serializing_if = "Arguments::is_empty")]
    #[schema(value_type = Object)]
    arguments: Arguments,
}

impl Contract {
    pub fn parse(bytes: &[u8]) -> Result<Self, FormatError> {
        format::parse::<StoredContract>(bytes)?.try_into()
    }

    /// Encodes a new contract. Fails if version 1 cannot hold its steps.
    pub fn to_bytes(&self) -> Result<Vec<u8>, FormatError> {
        Ok(format::to_bytes(&StoredContract::try_from(self.clone())?))
    }
}

impl TryFrom<StoredContract> for Contract {
    type Error = FormatError;

    fn try_from(stored: StoredContract) -> Result<Self, FormatError> {
        let StoredContract { run, node, before, record, .. } = stored;
        let operation = match stored.change {
            StoredChange::Append { text, repeats_before } => {
                Operation::Append(Append { before, note: text, repeats_before })
            }
            StoredChange::Push { from, tree, committed, parent, commit, drops, proof, onto } => {
                let before = (!before.is_empty()).then(|| before.parse()).transpose();
                let before = before.map_err(|_| FormatError::BranchPosition)?;
                Operation::Push(Push { before, from, tree, committed, parent, commit, drops, proof, onto })
            }
            StoredChange::EarlierPush { commit, tree } => Operation::EarlierPush(EarlierPush { commit, tree }),
            StoredChange::Comment { issue } => Operation::Comment { issue },
        };
        let on_forge: Vec<_> = stored
            .pull_request
            .map(WriteStep::pull_request)
            .into_iter()
            .chain(stored.status.map(WriteStep::status))
            .collect();
        if !on_forge.is_empty() && !matches!(operation, Operation::Push(_) | Operation::EarlierPush(_)) {
            return Err(FormatError::Steps);
        }
        let save_record = match (&operation, record.place, record.tool) {
            (Operation::Append(append), RecordPlace::Document, Some(tool)) => Some(WriteStep {
                operation: Operation::SaveRecord,
                call: WriteCall { tool, arguments: record.arguments },
                expected: recorded_note(&append.note, &marker(&run, &node), &record.text),
            }),
            (Operation::Append(_) | Operation::Comment { .. }, RecordPlace::Append, None)
            | (Operation::Push(_) | Operation::EarlierPush(_), RecordPlace::Trailer, None)
                if record.arguments.is_empty() =>
            {
                None
            }
            _ => return Err(FormatError::Steps),
        };
        let call = WriteCall { tool: stored.tool, arguments: stored.arguments };
        let write = WriteStep { operation, call, expected: stored.expected };
        Ok(Self {
            run,
            node,
            connector: stored.connector,
            repo: stored.repo,
            endpoint: stored.endpoint,
            fixture: stored.fixture,
            target: stored.target,
            steps: [write].into_iter().chain(save_record).chain(on_forge).collect(),
            record: record.text,
            left_out: stored.left_out,
            evidence: stored.evidence,
            stop_conditions: stored.stop_conditions,
            requires_approval: stored.requires_approval,
            valid_for_ms: stored.valid_for_ms,
        })
    }
}

impl TryFrom<Contract> for StoredContract {
    type Error = FormatError;

    fn try_from(contract: Contract) -> Result<Self, FormatError> {
        let place = contract.record_place();
        let Contract {
            run,
            node,
            connector,
            repo,
            endpoint,
            fixture,
            target,
            steps,
            record,
            left_out,
            evidence,
            stop_conditions,
            requires_approval,
            valid_for_ms,
        } = contract;
        let mut steps = steps.into_iter();
        let WriteStep { operation, call, expected } = steps.next().ok_or(FormatError::Steps)?;
        let mut rest = steps.as_slice();
        let mut pull_request = None;
        let mut status = None;
        if matches!(operation, Operation::Push(_) | Operation::EarlierPush(_)) {
            if let [WriteStep { operation: Operation::PullRequest(write), .. }, after @ ..] = rest {
                pull_request = Some(write.clone());
                rest = after;
            }
            if let [WriteStep { operation: Operation::Status(write), .. }, after @ ..] = rest {
                status = Some(write.clone());
                rest = after;
            }
        }
        let (tool, arguments) = match (&operation, rest) {
            (_, []) => (None, Arguments::new()),
            // Version 1 has no field for the document's expected text, so that text must follow from the other fields.
            (Operation::Append(append), [WriteStep { operation: Operation::SaveRecord, call, expected }])
                if *expected == recorded_note(&append.note, &marker(&run, &node), &record) =>
            {
                (Some(call.tool.clone()), call.arguments.clone())
            }
            _ => return Err(FormatError::Steps),
        };
        let (before, change) = match operation {
            Operation::Append(Append { before, note, repeats_before }) => {
                (before, StoredChange::Append { text: note, repeats_before })
            }
            Operation::Push(Push { before, from, tree, committed, parent, commit, drops, proof, onto }) => (
                before.map(|at| at.to_string()).unwrap_or_default(),
                StoredChange::Push { from, tree, committed, parent, commit, drops, proof, onto },
            ),
            Operation::EarlierPush(EarlierPush { commit, tree }) => {
                (commit.to_string(), StoredChange::EarlierPush { commit, tree })
            }
            Operation::Comment { issue } => (String::new(), StoredChange::Comment { issue }),
            Operation::SaveRecord | Operation::PullRequest(_) | Operation::Status(_) => return Err(FormatError::Steps),
        };
        Ok(Self {
            version: VERSION,
            run,
            node,
            connector,
            repo,
            endpoint,
            fixture,
            target,
            tool: call.tool,
            arguments: call.arguments,
            before,
            expected,
            change,
            pull_request,
            status,
            left_out,
            evidence,
            stop_conditions,
            record: RecordPlan { place, text: record, tool, arguments },
            requires_approval,
            valid_for_ms,
        })
    }
}
