//! The contract: all that an effect will write, as a list of steps, fixed before a person approves its digest.

use serde_json::Value;

use super::{
    approval::WriteKind,
    evidence::Citation,
    forge::fill_approval,
    gate::Policy,
    record::{self, RecordPlace},
    scope::WriteScope,
    step::{Operation, Push, WriteStep},
};
use crate::{Blob, Code, CommitId, Failure, Intent, Mandate, NodeId, Offer, RunId, TreeId};

#[derive(Debug, Clone, PartialEq)]
pub struct Contract {
    pub run: RunId,
    pub node: NodeId,
    pub connector: String,
    /// The repository, if the connector has several. `endpoint` is then that repository's URL.
    pub repo: Option<String>,
    /// Where the connector leads. A worker whose connector of that name leads elsewhere does not write.
    pub endpoint: String,
    /// The connector is a fixture, and reaches no real system.
    pub fixture: bool,
    /// A URN or a branch.
    pub target: String,
    /// The writes, in order. A step begins only once the step before it is verified.
    pub steps: Vec<WriteStep>,
    /// The text of the continuity record, which one of the steps writes. It may end in `{{slots}}` for the approval.
    pub record: String,
    /// The failed items that the work behind the change went on without.
    pub left_out: Vec<NodeId>,
    pub evidence: Vec<Citation>,
    /// Sentences for the approver. No code reads them.
    pub stop_conditions: Vec<String>,
    pub requires_approval: bool,
    pub valid_for_ms: u64,
}

impl Contract {
    pub fn new(
        scope: WriteScope,
        policy: &Policy,
        steps: Vec<WriteStep>,
        record: String,
        evidence: Vec<Citation>,
    ) -> Self {
        let WriteScope { run, node, connector, repo, endpoint, fixture, target } = scope;
        let valid_for_ms = u64::try_from(policy.valid_for.as_millis()).unwrap_or(u64::MAX);
        Self {
            run,
            node,
            connector,
            repo,
            endpoint,
            fixture,
            target,
            stop_conditions: stop_conditions(&steps, valid_for_ms),
            requires_approval: policy.require_approval.covers(kind_of(&steps)),
            steps,
            record,
            left_out: Vec::new(),
            evidence,
            valid_for_ms,
        }
    }

    pub fn push(&self) -> Option<&Push> {
        if let Operation::Push(push) = &self.steps.first()?.operation { Some(push) } else { None }
    }

    pub fn commit(&self) -> Option<CommitId> {
        self.steps.first()?.commit()
    }

    /// The tree behind that commit.
    pub fn checked_tree(&self) -> Option<TreeId> {
        match &self.steps.first()?.operation {
            Operation::EarlierPush(push) => Some(push.tree),
            _ => self.push().map(|push| push.tree),
        }
    }

    pub fn record_place(&self) -> RecordPlace {
        match kind_of(&self.steps) {
            WriteKind::Append if self.steps.len() > 1 => RecordPlace::Document,
            WriteKind::Append | WriteKind::Comment => RecordPlace::Append,
            WriteKind::Push => RecordPlace::Trailer,
        }
    }

    /// What the log says of this contract, which is stored as `blob`.
    pub fn offer(&self, blob: Blob) -> Offer {
        let target = match kind_of(&self.steps) {
            WriteKind::Append => self.target.clone(),
            WriteKind::Push => format!("{} of {}", self.target, self.endpoint),
            WriteKind::Comment => format!("issue {} of {}", self.target, self.endpoint),
        };
        let push = self.push();
        let intents = self.steps.iter().map(WriteStep::intent);
        Offer {
            commit: push.map(|push| push.commit.id()),
            committed_tree: push.and_then(|push| Some(push.committed.as_ref()?.tree)),
            uncommitted: push.and_then(|push| push.committed.as_ref()?.ignored()),
            steps: intents.filter(|intent| matches!(intent, Intent::PullRequest | Intent::Status)).collect(),
            proof: push.is_some_and(|push| push.proof),
            ..Offer::new(blob, target, self.requires_approval, self.valid_for_ms)
        }
    }

    /// Fills the record's slots from the approval, in each argument and expected value that ends in the whole record.
    /// The record quotes the target and the node, so neither of those can end in it.
    pub fn with_approval(mut self, mandate: &Mandate) -> Self {
        let filled = record::fill(&self.record, mandate);
        for step in &mut self.steps {
            match &mut step.operation {
                Operation::PullRequest(write) => fill_approval(&mut write.body, mandate),
                Operation::Comment { .. } => fill_approval(&mut step.expected, mandate),
                Operation::Status(write) => write.add_approval(mandate),
                Operation::Append(_) | Operation::SaveRecord | Operation::Push(_) | Operation::EarlierPush(_) => {}
            }
            let arguments = step.call.arguments.values_mut().filter_map(|value| match value {
                Value::String(text) => Some(text),
                _ => None,
            });
            for text in arguments.chain([&mut step.expected]) {
                if let Some(start) = text.strip_suffix(&self.record) {
                    *text = format!("{start}{filled}");
                }
            }
        }
        Self { record: filled, ..self }
    }

    /// Applies the policy of the worker that is about to write. Another worker may have made the contract, or the
    /// settings may have changed since.
    pub fn check_allowed(&self, policy: &Policy, mandate: &Mandate) -> Result<(), Failure> {
        let kind = kind_of(&self.steps);
        match kind {
            WriteKind::Comment => policy.allows_comments(&self.connector)?,
            WriteKind::Append | WriteKind::Push => policy.allows(&self.connector, &self.target)?,
        }
        if self.push().is_some_and(|push| push.proof) && !policy.publish_proof {
            let message =
                format!("the contract publishes a proof, and connector {} has `publish_proof` off", self.connector);
            return Err(Failure::new(Code::Refused, message));
        }
        if policy.require_approval.covers(kind) && mandate.approved_by.is_none() {
            let message = format!("connector {} requires approval, and no person gave it", self.connector);
            return Err(Failure::new(Code::Refused, message));
        }
        Ok(())
    }
}

fn kind_of(steps: &[WriteStep]) -> WriteKind {
    match steps.first().map(|step| &step.operation) {
        Some(Operation::Append(_) | Operation::SaveRecord) => WriteKind::Append,
        Some(Operation::Comment { .. }) => WriteKind::Comment,
        _ => WriteKind::Push,
    }
}

fn stop_conditions(steps: &[WriteStep], valid_for_ms: u64) -> Vec<String> {
    let expiry = format!("No write once this contract is {} old.", duration_in_words(valid_for_ms));
    let common = [
        expiry.as_str(),
        "No write if the contract is rejected, the run is cancelled, or the connector's settings no longer allow it.",
        "No second write, whatever becomes of the first.",
        "Not done unless a fresh re-read gives the whole expected value.",
    ];
    let own: Vec<&str> = steps.iter().filter_map(WriteStep::stop_condition).collect();
    own.into_iter().chain(common).map(str::to_owned).collect()
}

/// Such as "1 day" or "2 hours 30 minutes".
fn duration_in_words(mut ms: u64) -> String {
    let units = [("day", 86_400_000), ("hour", 3_600_000), ("minute", 60_000), ("second", 1000), ("millisecond", 1)];
    let mut parts = Vec::new();
    for (unit, length) in units {
        match ms / length {
            0 => {}
            1 => parts.push(format!("1 {unit}")),
            count => parts.push(format!("{count} {unit}s")),
        }
        ms %= length;
    }
    parts.join(" ")
}
