//! Reads from outside systems and approved writes to them: the evidence, the gate, the contract and the record.

mod approval;
mod commit;
mod committed;
mod contract;
mod evidence;
mod forge;
mod format;
mod gate;
mod record;
mod recovery;
mod repos;
mod scope;
mod step;
mod stored;
mod terms;

pub use approval::{RequiredApproval, WriteKind};
pub use commit::Commit;
pub use committed::{Committed, Remark, RemarkKind};
pub use contract::Contract;
pub use evidence::{Citation, Evidence, EvidenceInput, EvidenceItem, ReplyPage};
pub(crate) use forge::has_slot_and_marker;
pub use forge::{Account, CommitState, EarlierPush, PullRequestWrite, StandingPullRequest, StatusWrite, forge_text};
pub use format::{Arguments, FormatError};
pub(crate) use gate::check_write;
pub use gate::{CheckedProposal, Policy, ReplyFormat, TermDefinition, check_branch};
pub use record::{
    ContinuityRecord, EvidenceSource, FoundRecord, RecordPlace, document_title, marked_note, marker, recorded_note,
};
pub use recovery::{RecoveredCommit, RecoveredRecord, Recovery, RecoveryRequest};
pub use repos::{check_repo, is_repo_name};
pub use scope::WriteScope;
pub use step::{Append, Operation, Push, WriteCall, WriteStep, shows_append};
pub use stored::StoredContract;

#[cfg(test)]
mod tests;
