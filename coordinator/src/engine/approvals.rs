//! One approval for all the contracts that wait in a run and the runs below it.

use baton_proto::{
    Approver, Digest, NodeId, RunId, Verb,
    api::{Wait, Waits},
    log::Ruling,
    run::Violation,
};

use super::Engine;

#[derive(Debug, thiserror::Error)]
pub enum FamilyApprovalError {
    #[error(
        "nothing is approved: a contract of that digest has changed, expired or been decided, or the digest is wrong"
    )]
    OtherContracts,
    #[error("nothing is approved: the contract of node {node} in run {run} has expired")]
    Expired { run: RunId, node: NodeId },
    /// Every contract is checked before the first is approved, so this is a bug.
    #[error("only {approved} of the contracts are approved: {violation}")]
    Refused { approved: usize, violation: Violation },
}

impl Engine {
    /// What waits for a person in this run and those below it.
    pub fn waits_within(&self, id: &RunId, through: Vec<NodeId>) -> Vec<Wait> {
        let mut found = Vec::new();
        let mut unread = vec![(id.clone(), through)];
        while let Some((id, through)) = unread.pop() {
            if let Some(state) = self.run(&id) {
                unread.extend(state.gather_waits(&through, &mut found));
            }
        }
        found
    }

    /// Approves all the contracts that have this digest, or none. They go into one batch, and so into one commit.
    pub fn approve_family(
        &mut self,
        id: &RunId,
        digest: Digest,
        approver: &Approver,
        message: Option<&str>,
    ) -> Result<(), FamilyApprovalError> {
        let waits = Waits::new(self.waits_within(id, Vec::new()));
        let contracts = waits.with_digest(digest).ok_or(FamilyApprovalError::OtherContracts)?.contracts;
        // A contract still waits between the moment at which it runs out and its timer.
        let has_expired = |wait: &&Wait| {
            let now = self.runs.clock(&wait.run).to_other(self.now);
            wait.expires_at <= self.run(&wait.run).map(|state| state.time_at(now))
        };
        if let Some(Wait { run, node, .. }) = contracts.iter().find(has_expired).cloned() {
            return Err(FamilyApprovalError::Expired { run, node });
        }
        for (approved, wait) in contracts.into_iter().enumerate() {
            let ruling = Ruling {
                node: wait.node,
                verb: Verb::Approve,
                by: approver.by.clone(),
                proof: approver.proof,
                message: message.map(str::to_owned),
                digest: wait.digest,
                family: Some(digest),
            };
            self.decide(&wait.run, ruling).map_err(|violation| FamilyApprovalError::Refused { approved, violation })?;
        }
        Ok(())
    }
}
