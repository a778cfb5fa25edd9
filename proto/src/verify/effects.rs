//! Checks each contract against what the log says of it, and a commit against the contracts.

use std::collections::BTreeMap;

use super::{
    CommitPrefix,
    report::{Finding, Tally},
};
use crate::{
    Blob, CommitId, Digest, EffectReport, Manifest, NodeId, NodeStatus, Offer, RunId,
    effect::{Contract, FormatError, Operation, WriteStep},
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
    action: ActionKind,
}

#[derive(Debug, Clone, Copy)]
enum ActionKind {
    Append,
    Push,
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
}

/// Why a bundle does not prove a commit.
#[derive(Debug, thiserror::Error)]
enum UnprovedCommit {
    #[error("the bundle is not intact, so it proves no commit")]
    NotIntact,
    #[error("{commit} is not a commit of this run's contracts, which have: {known}")]
    NotInContracts { commit: CommitPrefix, known: String },
    #[error("{0} is the start of more than one commit of this run's contracts; give more of the id")]
    Ambiguous(CommitPrefix),
    #[error("its node is unknown")]
    UnknownNode,
    #[error("{commit} is in the contract of node {node}, which is {status}, not done")]
    NotDone { commit: CommitId, node: NodeId, status: NodeStatus },
}

#[derive(Debug, Default)]
pub(super) struct Effects {
    expected: BTreeMap<Digest, Vec<ExpectedContract>>,
    /// The commits whose text was hashed and tied to the log, each with its node and branch.
    pushes: BTreeMap<CommitId, (NodeId, String)>,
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
        let (action, target) = match action {
            Action::Append { target, .. } => (ActionKind::Append, target),
            Action::Push { branch, .. } => (ActionKind::Push, branch),
        };
        self.expected.entry(offer.contract.digest).or_default().push(ExpectedContract {
            run: state.id().clone(),
            node: node.clone(),
            offer: offer.clone(),
            fixture: outcome.fixture,
            connector: connector.clone(),
            repo: repo.clone(),
            target: target.fill(state.values(index)),
            base: state.spec(index).base.clone(),
            parent: state.source().commit,
            is_whole: state.source().commit_tree == Some(state.source().tree),
            manifest: state.filled(index, live.start.manifest.clone()),
            action,
        });
    }

    pub fn expects(&self, digest: Digest) -> bool {
        self.expected.contains_key(&digest)
    }

    pub fn blob(&mut self, digest: Digest, bytes: &[u8], rules: &mut Tally) {
        for expected in self.expected.remove(&digest).unwrap_or_default() {
            rules.checked += 1;
            match expected.check(bytes) {
                Ok(()) => {
                    let ExpectedContract { node, offer, repo, target, .. } = expected;
                    let branch = repo.map(|repo| format!("{target} of {repo}")).unwrap_or(target);
                    self.pushes.extend(offer.commit.map(|commit| (commit, (node, branch))))
                }
                Err(fault) => rules.fault(format!("the contract of node {}: {fault}", expected.node)),
            }
        }
    }

    pub fn finish(&self, rules: &mut Tally) {
        for ExpectedContract { node, .. } in self.expected.values().flatten() {
            rules
                .fault(format!("the contract of node {node} is missing or damaged, so its approval cannot be checked"));
        }
    }

    /// The `commit` check. `state` is absent unless all other checks passed.
    pub fn commit(&self, commit: &CommitPrefix, state: Option<&RunState>) -> Finding {
        let (ok, detail) = match self.prove(commit, state) {
            Ok(detail) => (true, detail),
            Err(why) => (false, why.to_string()),
        };
        Finding { ok: Some(ok), checked: 1, detail: crate::text::line(&detail), code: None }
    }

    fn find(&self, named: &CommitPrefix) -> Result<(CommitId, &(NodeId, String)), UnprovedCommit> {
        let mut fitting = self.pushes.iter().filter(|(commit, _)| named.matches(**commit));
        match (fitting.next(), fitting.next()) {
            (Some((commit, push)), None) => Ok((*commit, push)),
            (Some(_), Some(_)) => Err(UnprovedCommit::Ambiguous(named.clone())),
            (None, _) => {
                let known: Vec<_> = self.pushes.keys().take(5).map(CommitId::to_string).collect();
                let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
                Err(UnprovedCommit::NotInContracts { commit: named.clone(), known })
            }
        }
    }

    /// Says who approved the commit, and which node pushed it.
    fn prove(&self, named: &CommitPrefix, state: Option<&RunState>) -> Result<String, UnprovedCommit> {
        let state = state.ok_or(UnprovedCommit::NotIntact)?;
        let (commit, (node, branch)) = self.find(named)?;
        let index = state.find(node).ok_or(UnprovedCommit::UnknownNode)?;
        match (state.phase(index).status(), state.mandate(index).map(|_| state.approver(index))) {
            (NodeStatus::Done, Some(Some(approver))) => {
                Ok(format!("{commit} is the commit that {approver} approved, and node {node} pushed to {branch}"))
            }
            (NodeStatus::Done, Some(None)) => Ok(format!(
                "{commit} is the commit that node {node} pushed to {branch}; NO PERSON approved it, as the operator \
                 set `require_approval = false`"
            )),
            (status, _) => Err(UnprovedCommit::NotDone { commit, node: node.clone(), status }),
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
        match (&step.operation, self.action) {
            (Operation::Push(push), ActionKind::Push) => {
                let planned = self.base.as_ref() == Some(&push.from) && push.tree == self.manifest.start.id;
                require(planned, ContractFault::Tree)?;
                require(self.parent == Some(push.parent), ContractFault::Parent)?;
                require(self.is_whole || push.committed.is_some(), ContractFault::Uncommitted)?;
                let is_ours = push.commit.is_of(&self.run, self.repo.as_deref(), push.committed_tree(), push.parent);
                require(is_ours, ContractFault::CommitText)?;
                require(step.expected == push.commit.id().to_string(), ContractFault::CommitId)
            }
            (Operation::Append(_), ActionKind::Append) => {
                let given = |blob| self.manifest.inputs.values().any(|file| file.blob == blob);
                let cited = !contract.evidence.is_empty() && contract.evidence.iter().all(|cited| given(cited.blob));
                require(cited, ContractFault::Evidence)
            }
            (Operation::SaveRecord, ActionKind::Append) => Ok(()),
            _ => Err(ContractFault::Action),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_id_must_fit_exactly_one_commit() {
        let commits = ["abcdef01", "abcdef02"].map(|start| format!("{start:0<40}").parse().unwrap());
        let pushes = commits.map(|commit| (commit, ("ship".parse().unwrap(), "main".to_owned()))).into();
        let effects = Effects { pushes, ..Effects::default() };
        let find = |named: &str| effects.find(&named.parse().unwrap()).map(|(commit, _)| commit);
        assert_eq!(find("ABCDEF02").unwrap(), commits[1]);
        assert!(matches!(find("abcdef0"), Err(UnprovedCommit::Ambiguous(_))));
        assert!(matches!(find("abcdef03"), Err(UnprovedCommit::NotInContracts { .. })));
        for bad in ["abcdef", "abcdefg", &"a".repeat(41)] {
            assert!(bad.parse::<CommitPrefix>().is_err(), "{bad}");
        }
    }
}
