//! Proves that an earlier run's log holds a result, and checks such a proof.

use tlog_tiles::{Hash, HashReader, check_record, prove_record, stored_hashes_for_record_hash};

use super::{Checkpoint, Event, Merkle, Proven, Record, Reuse, Start};
use crate::{Blob, Digest, Outcome, RunId, Time};

/// The attempt that a [`Reuse`] proves.
#[derive(Debug, Clone)]
pub struct Origin {
    pub run: RunId,
    pub start: Box<Start>,
    pub seal: Blob,
    pub outcome: Box<Outcome>,
    pub finished_at: Time,
}

impl Reuse {
    /// The attempt, if both lines are in the checkpoint's log and are one attempt of this node. The verifier checks
    /// who signed the checkpoint.
    pub fn origin(&self) -> Option<Origin> {
        let checkpoint = Checkpoint::read_unverified(self.checkpoint.as_bytes()).ok()?;
        let Record { at: finished_at, event: finished, .. } = self.finished.record(&checkpoint)?;
        let (Event::Started(start), Event::Finished { node, attempt, seal, outcome }) =
            (self.started.record(&checkpoint)?.event, finished)
        else {
            return None;
        };
        let one_attempt = node == self.node && (&start.node, start.attempt) == (&node, attempt);
        one_attempt.then_some(Origin { run: checkpoint.run, start, seal, outcome, finished_at })
    }
}

impl Proven {
    fn record(&self, checkpoint: &Checkpoint) -> Option<Record> {
        // The proof's arithmetic is for sizes that a log can have.
        let record = Record::parse(self.line.as_bytes()).ok().filter(|_| checkpoint.size < 1 << 48)?;
        let proof = self.proof.iter().map(|hash| Hash(hash.0)).collect();
        check_record(
            &proof,
            checkpoint.size,
            Hash(checkpoint.root.0),
            record.seq,
            Hash(Merkle::leaf(self.line.as_bytes()).0),
        )
        .ok()?;
        Some(record)
    }
}

/// A whole Merkle tree, which can prove any of its leaves.
#[derive(Default)]
pub struct Prover {
    size: u64,
    hashes: Vec<Hash>,
}

impl HashReader for Prover {
    fn read_hashes(&self, indexes: &[u64]) -> Result<Vec<Hash>, tlog_tiles::Error> {
        indexes
            .iter()
            .map(|&index| self.hashes.get(index as usize).copied().ok_or(tlog_tiles::Error::IndexesNotInTree))
            .collect()
    }
}

impl Prover {
    pub fn push(&mut self, line: &[u8]) {
        let more = stored_hashes_for_record_hash(self.size, Hash(Merkle::leaf(line).0), self)
            .expect("every earlier hash is kept");
        self.hashes.extend(more);
        self.size += 1;
    }

    /// Proves a line against the tree as it is now.
    pub fn prove(&self, seq: u64, line: String) -> Option<Proven> {
        let proof = prove_record(self.size, seq, self).ok()?;
        Some(Proven { line, proof: proof.into_iter().map(|hash| Digest(hash.0)).collect() })
    }
}
