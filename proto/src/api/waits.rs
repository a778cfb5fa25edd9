//! What waits for a person in a run and the runs below it, and the one digest under which its contracts are approved.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Digest, Hasher, NodeId, NodeStatus, RunId, Time, Verb, WaitReason,
    plan::Work,
    run::{NodeIx, Phase, RunState},
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Wait {
    pub run: RunId,
    pub node: NodeId,
    /// The `plan` nodes that lead down to `run`. Empty for a node of the run that was asked.
    pub through: Vec<NodeId>,
    pub reason: WaitReason,
    pub since: Time,
    /// The contract, for `approval` and `unknown`.
    pub digest: Option<Digest>,
    /// The repository that it writes to, if its connector has several.
    pub repo: Option<String>,
    pub expires_at: Option<Time>,
}

impl Wait {
    fn takes(&self, verb: Verb) -> bool {
        match verb {
            Verb::Approve => self.reason == WaitReason::Approval,
            Verb::Fix => self.reason == WaitReason::Fix,
            Verb::Answer => self.reason == WaitReason::Question,
            Verb::Resolve => self.reason == WaitReason::Unknown,
            Verb::Reject => self.reason != WaitReason::Unknown,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Waits {
    /// The SHA-256 of the digests of `contracts`, in order, each on a line. Null if there are none.
    pub digest: Option<Digest>,
    /// Those that wait for approval, oldest first. So one that begins to wait later leaves the start of the list as it is.
    pub contracts: Vec<Wait>,
    /// How many more contracts wait, which `digest` does not cover.
    pub later: usize,
    /// Failed gates, questions and unknown outcomes, oldest first.
    pub others: Vec<Wait>,
}

impl Waits {
    pub fn new(mut all: Vec<Wait>) -> Self {
        all.sort_by(|one, other| (one.since, &one.run, &one.node).cmp(&(other.since, &other.run, &other.node)));
        let (contracts, others) = all.into_iter().partition(|wait| wait.reason == WaitReason::Approval);
        Self { digest: None, contracts, later: 0, others }.first(usize::MAX)
    }

    /// Keeps at most so many contracts, and works their digest out.
    pub fn first(mut self, most: usize) -> Self {
        self.later += self.contracts.len().saturating_sub(most);
        self.contracts.truncate(most);
        self.digest = self.digests().last();
        self
    }

    /// Keeps the contracts that have this digest. Absent if one of those has changed, or no longer waits.
    pub fn with_digest(self, digest: Digest) -> Option<Self> {
        let last = self.digests().position(|found| found == digest)?;
        Some(self.first(last + 1))
    }

    /// The digest of the first contract, then that of the first two, and so on.
    fn digests(&self) -> impl Iterator<Item = Digest> {
        self.contracts.iter().scan(Hasher::default(), |hasher, wait| {
            hasher.update(format!("{}\n", wait.digest?).as_bytes());
            Some(hasher.clone().finish().digest)
        })
    }

    pub fn all(&self) -> impl Iterator<Item = &Wait> {
        self.contracts.iter().chain(&self.others)
    }

    /// The waits that a decision could be meant for. A digest that one of them has singles that one out.
    pub fn taking(&self, verb: Verb, digest: Option<Digest>) -> Vec<&Wait> {
        let taking = || self.all().filter(|wait| wait.takes(verb));
        match taking().find(|wait| digest.is_some() && wait.digest == digest) {
            Some(named) => vec![named],
            None => taking().collect(),
        }
    }
}

impl RunState {
    /// The nodes that a person can decide on. A `plan` node only repeats what a node of its child waits for.
    pub fn waiting_nodes(&self) -> impl Iterator<Item = NodeIx> {
        let searched = if self.counts().contains_key(&NodeStatus::Waiting) { self.node_count() } else { 0 };
        let waits = |node: &NodeIx| matches!(self.phase(*node), Phase::Waiting(_)) && self.child(*node).is_none();
        self.nodes().take(searched).filter(waits)
    }

    /// Adds this run's own waits to `found`. Gives the children that have not ended, each with its `through`.
    pub fn gather_waits(&self, through: &[NodeId], found: &mut Vec<Wait>) -> Vec<(RunId, Vec<NodeId>)> {
        for node in self.waiting_nodes() {
            let Phase::Waiting(reason) = *self.phase(node) else { continue };
            found.push(Wait {
                run: self.id().clone(),
                node: self.name(node).clone(),
                through: through.to_vec(),
                reason,
                since: self.since(node),
                digest: self.offer(node).map(|offer| offer.contract.digest),
                repo: if let Work::Effect(effect) = &self.spec(node).work { effect.repo.clone() } else { None },
                expires_at: self.expires_at(node),
            });
        }
        let open = self.children().filter(|(_, child)| child.is_open);
        open.map(|(node, child)| (child.run.clone(), [through, std::slice::from_ref(self.name(node))].concat()))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait(name: &str, since: u64, reason: WaitReason) -> Wait {
        Wait {
            run: format!("r_{name}").parse().unwrap(),
            node: "ship".parse().unwrap(),
            through: Vec::new(),
            reason,
            since: Time(since),
            digest: (reason == WaitReason::Approval).then(|| Digest::of(name.as_bytes())),
            repo: None,
            expires_at: None,
        }
    }

    #[test]
    fn a_digest_covers_the_contracts_that_were_shown_and_no_other() {
        let [a, b, c] = [("a", 2), ("b", 1), ("c", 3)].map(|(name, since)| wait(name, since, WaitReason::Approval));
        let shown = Waits::new(vec![a.clone(), wait("q", 0, WaitReason::Question), b.clone()]);
        let digest = Digest::of(format!("{}\n{}\n", Digest::of(b"b"), Digest::of(b"a")).as_bytes());
        assert_eq!(shown.digest, Some(digest));

        let grown = Waits::new(vec![c.clone(), a.clone(), b.clone()]).with_digest(digest).unwrap();
        assert_eq!((grown.contracts, grown.later, grown.digest), (shown.contracts, 1, Some(digest)));
        let changed = Wait { digest: Some(Digest::of(b"other")), ..a.clone() };
        for now in [vec![], vec![b.clone()], vec![a, c.clone()], vec![b, changed, c]] {
            assert_eq!(Waits::new(now).with_digest(digest), None);
        }
    }

    #[test]
    fn a_decision_is_for_the_waits_that_take_its_verb_and_its_digest() {
        let reasons = [WaitReason::Approval, WaitReason::Approval, WaitReason::Fix, WaitReason::Unknown];
        let waits = Waits::new(["a", "b", "f", "u"].into_iter().zip(reasons).map(|(n, why)| wait(n, 0, why)).collect());
        let taking = |verb, digest| waits.taking(verb, digest).iter().map(|it| it.run.to_string()).collect::<Vec<_>>();
        assert_eq!(taking(Verb::Approve, None), ["r_a", "r_b"]);
        assert_eq!(taking(Verb::Approve, Some(Digest::of(b"b"))), ["r_b"]);
        assert_eq!(taking(Verb::Reject, None), ["r_a", "r_b", "r_f"]);
        assert_eq!(taking(Verb::Resolve, None), ["r_u"]);
        assert!(taking(Verb::Answer, None).is_empty());
    }
}
