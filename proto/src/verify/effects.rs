//! Holds each contract against what the log says of it, and a commit against the contracts.

use std::collections::BTreeMap;

use super::report::{Finding, Tally};
use crate::{
    Blob, CommitId, Digest, EffectReport, Manifest, NodeId, NodeStatus, Offer, RunId,
    effect::{Change, Contract},
    log::Event,
    plan::{Action, Effect, Work},
    run::RunState,
};

/// What a contract must say.
#[derive(Debug)]
struct Expected {
    run: RunId,
    node: NodeId,
    offer: Offer,
    fixture: bool,
    connector: String,
    target: String,
    base: Option<NodeId>,
    parent: Option<CommitId>,
    manifest: Manifest,
    push: bool,
}

#[derive(Debug, Default)]
pub(super) struct Effects {
    expected: BTreeMap<Digest, Vec<Expected>>,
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
        let Effect { connector, action } = &**effect;
        let (Action::Append { target, .. } | Action::Push { branch: target, .. }) = action;
        self.expected.entry(offer.contract.digest).or_default().push(Expected {
            run: state.id().clone(),
            node: node.clone(),
            offer: offer.clone(),
            fixture: outcome.fixture,
            connector: connector.clone(),
            target: target.fill(state.values(index)),
            base: state.spec(index).base.clone(),
            parent: state.source().commit,
            manifest: live.start.manifest.clone(),
            push: matches!(action, Action::Push { .. }),
        });
    }

    pub fn expects(&self, digest: Digest) -> bool {
        self.expected.contains_key(&digest)
    }

    pub fn blob(&mut self, digest: Digest, bytes: &[u8], rules: &mut Tally) {
        for expected in self.expected.remove(&digest).unwrap_or_default() {
            rules.checked += 1;
            match Contract::parse(bytes).map_err(|error| error.to_string()).and_then(|it| expected.check(it, bytes)) {
                Ok(commit) => self.pushes.extend(commit.map(|commit| (commit, (expected.node, expected.target)))),
                Err(fault) => rules.fault(format!("the contract of node {}: {fault}", expected.node)),
            }
        }
    }

    pub fn finish(&self, rules: &mut Tally) {
        for Expected { node, .. } in self.expected.values().flatten() {
            rules
                .fault(format!("the contract of node {node} is missing or damaged, so its approval cannot be checked"));
        }
    }

    /// The `commit` check. `state` is absent unless all other checks passed.
    pub fn commit(&self, commit: CommitId, state: Option<&RunState>) -> Finding {
        let verdict = || {
            let state = state.ok_or("the bundle is not intact, so it proves no commit")?;
            let (node, branch) = self.pushes.get(&commit).ok_or_else(|| {
                let known: Vec<_> = self.pushes.keys().take(5).map(CommitId::to_string).collect();
                let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
                format!("{commit} is not a commit of this run's contracts, which have: {known}")
            })?;
            let index = state.find(node).ok_or("its node is unknown")?;
            match (state.phase(index).status(), state.mandate(index).map(|mandate| &mandate.approved_by)) {
                (NodeStatus::Done, Some(Some(by))) => {
                    Ok(format!("{commit} is the commit that {by} approved, and node {node} pushed to {branch}"))
                }
                (NodeStatus::Done, Some(None)) => Ok(format!(
                    "{commit} is the commit that node {node} pushed to {branch}; NO PERSON approved it, as the operator \
                     set `require_approval = false`"
                )),
                (status, _) => Err(format!("{commit} is in the contract of node {node}, which is {status}, not done")),
            }
        };
        let verdict: Result<String, String> = verdict();
        let (ok, Ok(detail) | Err(detail)) = (Some(verdict.is_ok()), verdict);
        Finding { ok, checked: 1, detail: crate::text::line(&detail) }
    }
}

impl Expected {
    /// Gives the commit, if it is a push.
    fn check(&self, contract: Contract, bytes: &[u8]) -> Result<Option<CommitId>, String> {
        let require = |holds: bool, fault: &str| if holds { Ok(()) } else { Err(fault.to_owned()) };
        require((&contract.run, &contract.node) == (&self.run, &self.node), "it is of another run or node")?;
        require(
            contract.offer(Blob::of(bytes)) == self.offer && contract.fixture == self.fixture,
            "the log gives it another target, commit, lifetime, fixture label or need of approval",
        )?;
        require(
            (&contract.connector, &contract.target) == (&self.connector, &self.target),
            "it has another connector or target than the plan",
        )?;
        match &contract.change {
            Change::Push { from, tree, parent, commit } if self.push => {
                let planned = self.base.as_ref() == Some(from) && *tree == self.manifest.start.id;
                require(planned, "it does not push the tree that the plan binds")?;
                require(self.parent == Some(*parent), "its commit is not on the source's commit")?;
                require(
                    commit.is_of(&self.run, *tree, *parent),
                    "its commit lacks that tree, that parent or the trailer",
                )?;
                require(
                    contract.expected == commit.id().to_string(),
                    "its commit does not hash to the value expected",
                )?;
                Ok(Some(commit.id()))
            }
            Change::Append { .. } if !self.push => {
                let given = |blob| self.manifest.inputs.values().any(|file| file.blob == blob);
                let cited = !contract.evidence.is_empty() && contract.evidence.iter().all(|cited| given(cited.blob));
                require(cited, "it cites no evidence, or some that the node was not given").map(|()| None)
            }
            _ => Err("it makes another kind of change than the plan".into()),
        }
    }
}
