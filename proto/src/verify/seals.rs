//! The `seals` check: each seal is by the worker that the log gave its attempt, and says what its event says.

use std::collections::{BTreeMap, HashMap};

use super::report::{Tally, node_of};
use crate::{
    AttemptId, Digest, Manifest, NodeId, Outcome, RunId, WorkerKey,
    log::{Event, Origin},
    seal::Seal,
    to_json,
};

/// What a seal must say. Digests stand in for the values, so that memory does not grow with their size.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct ExpectedSeal {
    id: AttemptId,
    key: WorkerKey,
    manifest: Digest,
    outcome: Digest,
}

impl ExpectedSeal {
    fn name(&self) -> String {
        format!("the seal of node {}, attempt {}", node_of(&self.id.run, &self.id.node), self.id.number)
    }
}

#[derive(Debug, Default)]
pub(super) struct Seals {
    run: Option<RunId>,
    started: HashMap<(NodeId, u32), (WorkerKey, Digest)>,
    expected: BTreeMap<Digest, ExpectedSeal>,
    tally: Tally,
}

fn of_manifest(manifest: &Manifest) -> Digest {
    Digest::of(to_json(manifest).as_bytes())
}

fn of_outcome(outcome: &Outcome) -> Digest {
    Digest::of(to_json(outcome).as_bytes())
}

/// What one event says about seals.
pub(super) enum SealEvent {
    Run(RunId),
    Started { attempt: (NodeId, u32), key: WorkerKey, manifest: Digest },
    Finished { attempt: (NodeId, u32), seal: Digest, outcome: Digest },
    Reused { seal: Digest, expected: ExpectedSeal },
}

impl SealEvent {
    pub fn of(event: &Event) -> Option<Self> {
        Some(match event {
            Event::Submitted(submission) => Self::Run(submission.run.clone()),
            Event::Started(start) => Self::Started {
                attempt: (start.node.clone(), start.attempt),
                key: start.key,
                manifest: of_manifest(&start.manifest),
            },
            Event::Finished { node, attempt, seal, outcome } => {
                Self::Finished { attempt: (node.clone(), *attempt), seal: seal.digest, outcome: of_outcome(outcome) }
            }
            // The rules refuse a reuse that has no proof.
            Event::Reused(reuse) => {
                let Origin { run, start, seal, outcome, .. } = reuse.origin()?;
                let id = AttemptId { run, node: reuse.node.clone(), number: start.attempt };
                let (manifest, outcome) = (of_manifest(&start.manifest), of_outcome(&outcome));
                Self::Reused { seal: seal.digest, expected: ExpectedSeal { id, key: start.key, manifest, outcome } }
            }
            _ => return None,
        })
    }
}

/// The costly part of checking a seal, which any thread can do. The seal counts as missing until the verifier has the
/// verdict.
#[must_use]
pub struct SealCheck {
    digest: Digest,
    expected: ExpectedSeal,
    bytes: Vec<u8>,
}

#[must_use]
pub struct SealVerdict {
    digest: Digest,
    fault: Option<String>,
}

impl SealCheck {
    pub fn run(self) -> SealVerdict {
        let Self { digest, expected, bytes } = self;
        let fault = match Seal::open(&bytes) {
            Err(error) => error.to_string(),
            Ok(seal) if seal.signer != expected.key => {
                format!("it is signed by {}, not by {}", seal.signer, expected.key)
            }
            Ok(seal) if seal.id != expected.id => format!("it is about {}", seal.id),
            Ok(seal) if of_manifest(&seal.manifest) != expected.manifest => "its manifest is not the log's".to_owned(),
            Ok(seal) if of_outcome(&seal.outcome) != expected.outcome => "its outcome is not the log's".to_owned(),
            Ok(_) => return SealVerdict { digest, fault: None },
        };
        SealVerdict { digest, fault: Some(fault) }
    }
}

impl Seals {
    pub fn claim(&mut self, claim: SealEvent) {
        match claim {
            SealEvent::Run(run) => {
                self.run = Some(run);
                self.started.clear();
            }
            SealEvent::Started { attempt, key, manifest } => drop(self.started.insert(attempt, (key, manifest))),
            SealEvent::Finished { attempt, seal, outcome } => {
                let started = self.started.remove(&attempt);
                let (node, number) = attempt;
                let (Some(run), Some((key, manifest))) = (self.run.clone(), started) else {
                    return self.tally.fault(format!("the log gives attempt {number} of node {node} to no worker"));
                };
                self.expect(seal, ExpectedSeal { id: AttemptId { run, node, number }, key, manifest, outcome });
            }
            SealEvent::Reused { seal, expected } => self.expect(seal, expected),
        }
    }

    /// Several runs of a family can reuse one cached result, and then they expect the same of its seal.
    fn expect(&mut self, seal: Digest, expected: ExpectedSeal) {
        if let Some(other) = self.expected.insert(seal, expected.clone()).filter(|other| *other != expected) {
            self.tally.fault(format!("another attempt has {}", other.name()));
        }
    }

    pub fn expects(&self, digest: Digest) -> bool {
        self.expected.contains_key(&digest)
    }

    pub fn blob(&self, digest: Digest, bytes: Vec<u8>) -> Option<SealCheck> {
        Some(SealCheck { digest, expected: self.expected.get(&digest)?.clone(), bytes })
    }

    pub fn verdict(&mut self, SealVerdict { digest, fault }: SealVerdict) {
        let Some(expected) = self.expected.remove(&digest) else { return };
        self.tally.checked += 1;
        if let Some(fault) = fault {
            self.tally.fault(format!("{}: {fault}", expected.name()));
        }
    }

    pub fn finish(mut self) -> Tally {
        for expected in self.expected.values() {
            self.tally.fault(format!("{} is missing or damaged", expected.name()));
        }
        self.tally
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::seal::WorkerSigner;

    #[test]
    fn two_runs_share_a_seal_only_if_they_expect_the_same_of_it() {
        let faults = |outcomes: [u8; 2]| {
            let mut seals = Seals::default();
            for outcome in outcomes {
                let id = AttemptId { run: "r".parse().unwrap(), node: "a".parse().unwrap(), number: 1 };
                let key = WorkerSigner::from_seed([1; 32]).key();
                let expected = ExpectedSeal { id, key, manifest: Digest([0; 32]), outcome: Digest([outcome; 32]) };
                seals.claim(SealEvent::Reused { seal: Digest([9; 32]), expected });
            }
            !seals.tally.is_clean()
        };
        assert_eq!([faults([1, 1]), faults([1, 2])], [false, true]);
    }
}
