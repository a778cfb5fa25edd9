//! Checks each contract against what the log says of it.

use std::collections::BTreeMap;

use super::report::{Tally, node_of};
use crate::{
    Blob, CommitId, Digest, EffectReport, Manifest, NodeId, Offer, RunId, Step,
    effect::{Contract, FormatError, Operation, WriteStep, has_slot_and_marker},
    log::Event,
    plan::{Action, Effect, Work},
    run::RunState,
};

/// What a contract must say.
#[derive(Debug)]
struct ExpectedContract {
    run: RunId,
    node: NodeId,
    offer: Offer,
    fixture: bool,
    connector: String,
    repo: Option<String>,
    target: String,
    base: Option<NodeId>,
    parent: Option<CommitId>,
    /// Whether the source is its commit's very tree, so that a node's tree can be committed as it is.
    is_whole: bool,
    manifest: Manifest,
    action: Action,
}

/// How a contract differs from what it must say.
#[derive(Debug, thiserror::Error)]
enum ContractFault {
    #[error(transparent)]
    Format(#[from] FormatError),
    #[error("it is of another run or node")]
    Node,
    #[error("the log gives it another target, commit, lifetime, fixture label or need of approval")]
    Offer,
    #[error("it has another connector or target than the plan")]
    Target,
    #[error("it writes to another repository than the plan")]
    Repo,
    #[error("it makes another kind of change than the plan")]
    Action,
    #[error("it does not push the tree that the plan binds")]
    Tree,
    #[error("it names no committed tree, and the source is not its commit's very tree")]
    Uncommitted,
    #[error("its commit is not on the source's commit")]
    Parent,
    #[error("its commit lacks that tree, that parent or the trailer")]
    CommitText,
    #[error("its commit does not hash to the value expected")]
    CommitId,
    #[error("it cites no evidence, or some that the node was not given")]
    Evidence,
    #[error("its text does not end with the approval and its marker")]
    Marker,
}

#[derive(Debug, Default)]
pub(super) struct Effects {
    expected: BTreeMap<Digest, Vec<ExpectedContract>>,
}

impl Effects {
    /// Takes a legal event, and the state before it.
    pub fn event(&mut self, state: &RunState, event: &Event) {
        let Event::Finished { node, outcome, .. } = event else { return };
        let (Some(EffectReport::Proposed(offer)), Some(index)) = (outcome.effect(), state.find(node)) else {
            return;
        };
        let (Work::Effect(effect), Some(live)) = (&state.spec(index).work, state.live(index)) else { return };
        let Effect { connector, repo, action, .. } = &**effect;
        self.expected.entry(offer.contract.digest).or_default().push(ExpectedContract {
            run: state.id().clone(),
            node: node.clone(),
            offer: offer.clone(),
            fixture: outcome.fixture,
            connector: connector.clone(),
            repo: repo.clone(),
            target: action.target().fill(state.values(index)),
            base: state.spec(index).base.clone(),
            parent: state.source().commit,
            is_whole: state.source().commit_tree == Some(state.source().tree),
            manifest: state.filled(index, live.start.manifest.clone()),
            action: action.clone(),
        });
    }

    pub fn expects(&self, digest: Digest) -> bool {
        self.expected.contains_key(&digest)
    }

    pub fn blob(&mut self, digest: Digest, bytes: &[u8], rules: &mut Tally) {
        for expected in self.expected.remove(&digest).unwrap_or_default() {
            rules.checked += 1;
            if let Err(fault) = expected.check(bytes) {
                rules.fault(format!("the contract of node {}: {fault}", node_of(&expected.run, &expected.node)));
            }
        }
    }

    pub fn finish(&self, rules: &mut Tally) {
        for node in self.expected.values().flatten().map(|it| node_of(&it.run, &it.node)) {
            rules
                .fault(format!("the contract of node {node} is missing or damaged, so its approval cannot be checked"));
        }
    }
}

fn require(holds: bool, fault: ContractFault) -> Result<(), ContractFault> {
    if holds { Ok(()) } else { Err(fault) }
}

impl ExpectedContract {
    /// `bytes` is the contract as it was stored.
    fn check(&self, bytes: &[u8]) -> Result<(), ContractFault> {
        let contract = Contract::parse(bytes)?;
        require(contract.run == self.run && contract.node == self.node, ContractFault::Node)?;
        require(
            Offer { change: self.offer.change, ..contract.offer(Blob::of(bytes)) } == self.offer
                && contract.fixture == self.fixture,
            ContractFault::Offer,
        )?;
        require(contract.connector == self.connector && contract.target == self.target, ContractFault::Target)?;
        // Only the worker knows the rest of the URL.
        let leads_there = self.repo.iter().all(|repo| contract.endpoint.contains(repo));
        require(contract.repo == self.repo && leads_there, ContractFault::Repo)?;
        contract.steps.iter().try_for_each(|step| self.check_step(&contract, step))
    }

    fn check_step(&self, contract: &Contract, step: &WriteStep) -> Result<(), ContractFault> {
        match (&step.operation, &self.action) {
            (Operation::Push(push), Action::Push { update, .. }) => {
                require(*update || push.drops.is_none(), ContractFault::Action)?;
                let planned = self.base.as_ref() == Some(&push.from) && push.tree == self.manifest.start.id;
                require(planned, ContractFault::Tree)?;
                require(self.parent == Some(push.parent), ContractFault::Parent)?;
                require(self.is_whole || push.committed.is_some(), ContractFault::Uncommitted)?;
                let is_ours = push.commit.is_of(&self.run, self.repo.as_deref(), push.committed_tree(), push.parent);
                require(is_ours, ContractFault::CommitText)?;
                require(step.expected == push.commit.id().to_string(), ContractFault::CommitId)
            }
            (Operation::Append(_), Action::Append { .. }) => {
                let given = |blob| self.manifest.inputs.values().any(|file| file.blob == blob);
                let cited = !contract.evidence.is_empty() && contract.evidence.iter().all(|cited| given(cited.blob));
                require(cited, ContractFault::Evidence)
            }
            (Operation::SaveRecord, Action::Append { .. }) => Ok(()),
            (Operation::EarlierPush(push), Action::Push { update, .. }) => {
                let finishes = matches!(self.manifest.step.as_deref(), Some(Step::Finish(_)));
                require(*update || finishes, ContractFault::Action)?;
                require(push.tree == self.manifest.start.id, ContractFault::Tree)?;
                require(*step == WriteStep::earlier_push(push.clone()), ContractFault::CommitId)
            }
            (Operation::PullRequest(write), Action::Push { pull_request: Some(_), update, .. }) => {
                require(*update || write.replaces.is_none(), ContractFault::Action)?;
                require(has_slot_and_marker(&write.body, &self.run, &self.node), ContractFault::Marker)
            }
            (Operation::Status(_), Action::Push { .. }) => Ok(()),
            (Operation::Comment { issue }, Action::Comment { .. }) => {
                require(issue.to_string() == self.target, ContractFault::Target)?;
                require(has_slot_and_marker(&step.expected, &self.run, &self.node), ContractFault::Marker)
            }
            _ => Err(ContractFault::Action),
        }
    }
}
