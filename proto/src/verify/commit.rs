//! The `commit` check: some run of the bundle was allowed to push this very commit, and did.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    CommitPrefix,
    report::{Finding, node_of},
};
use crate::{
    CommitId, NodeStatus,
    plan::{Action, Work},
    run::{NodeIx, RunState},
};

/// How many other commits a refusal names.
const NAMED: usize = 5;

/// Why a bundle does not prove a commit.
#[derive(Debug, PartialEq, thiserror::Error)]
enum UnprovedCommit {
    #[error("the bundle is not intact, so it proves no commit")]
    NotIntact,
    #[error("{commit} is not a commit of this run's contracts, which have: {known}")]
    NotInContracts { commit: CommitPrefix, known: String },
    #[error("{0} is the start of more than one commit of this run's contracts; give more of the id")]
    Ambiguous(CommitPrefix),
    #[error("{commit} is in the contract of node {node}, which is {status}, not done")]
    NotDone { commit: CommitId, node: String, status: NodeStatus },
}

/// It takes each commit from the log. The `rules` check holds those against the texts in the contracts.
pub(super) struct CommitCheck {
    named: CommitPrefix,
    /// What the log proves of each commit that the name fits.
    fitting: BTreeMap<CommitId, Result<String, UnprovedCommit>>,
    others: BTreeSet<CommitId>,
}

impl CommitCheck {
    pub fn new(named: CommitPrefix) -> Self {
        Self { named, fitting: BTreeMap::new(), others: BTreeSet::new() }
    }

    /// Takes the state after the last line of a log.
    pub fn run(&mut self, state: &RunState) {
        for node in state.nodes() {
            let Some(commit) = state.offer(node).and_then(|offer| offer.commit) else { continue };
            if self.named.matches(commit) {
                self.fitting.extend(prove(state, node, commit).map(|proof| (commit, proof)));
            } else if self.others.len() < NAMED {
                self.others.insert(commit);
            }
        }
    }

    pub fn finding(self, others_passed: bool) -> Finding {
        let verdict = if others_passed { self.verdict() } else { Err(UnprovedCommit::NotIntact) };
        let ok = Some(verdict.is_ok());
        let detail = verdict.unwrap_or_else(|why| why.to_string());
        Finding { ok, checked: 1, detail: crate::text::line(&detail), code: None }
    }

    fn verdict(self) -> Result<String, UnprovedCommit> {
        let mut fitting = self.fitting.into_values();
        match (fitting.next(), fitting.next()) {
            (Some(proof), None) => proof,
            (Some(_), Some(_)) => Err(UnprovedCommit::Ambiguous(self.named)),
            (None, _) => {
                let known: Vec<_> = self.others.iter().map(CommitId::to_string).collect();
                let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
                Err(UnprovedCommit::NotInContracts { commit: self.named, known })
            }
        }
    }
}

/// Says who approved the commit, and which node pushed it. Absent if the node is no push.
fn prove(state: &RunState, index: NodeIx, commit: CommitId) -> Option<Result<String, UnprovedCommit>> {
    let Work::Effect(effect) = &state.spec(index).work else { return None };
    let Action::Push { branch, .. } = &effect.action else { return None };
    let mut target = branch.fill(state.values(index));
    target.extend(effect.repo.as_ref().map(|repo| format!(" of {repo}")));
    let node = node_of(state.id(), state.name(index));
    Some(match (state.phase(index).status(), state.mandate(index).map(|_| state.approver(index))) {
        (NodeStatus::Done, Some(Some(approver))) => {
            Ok(format!("{commit} is the commit that {approver} approved, and node {node} pushed to {target}"))
        }
        (NodeStatus::Done, Some(None)) => Ok(format!(
            "{commit} is the commit that node {node} pushed to {target}; NO PERSON approved it, as the operator set \
             `require_approval = false`"
        )),
        (status, _) => Err(UnprovedCommit::NotDone { commit, node, status }),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_id_must_fit_exactly_one_commit() {
        let commits: [CommitId; 2] = ["abcdef01", "abcdef02"].map(|start| format!("{start:0<40}").parse().unwrap());
        let find = |named: &str| {
            let mut check = CommitCheck::new(named.parse().unwrap());
            let fitting = commits.into_iter().filter(|commit| check.named.matches(*commit));
            check.fitting = fitting.map(|commit| (commit, Ok(commit.to_string()))).collect();
            check.verdict()
        };
        assert_eq!(find("ABCDEF02"), Ok(commits[1].to_string()));
        assert!(matches!(find("abcdef0"), Err(UnprovedCommit::Ambiguous(_))));
        assert!(matches!(find("abcdef03"), Err(UnprovedCommit::NotInContracts { .. })));
        for bad in ["abcdef", "abcdefg", &"a".repeat(41)] {
            assert!(bad.parse::<CommitPrefix>().is_err(), "{bad}");
        }
    }
}
