//! Gathers from a run's log the results that a rerun may reuse, each with the proof that the log holds it.

use std::collections::HashMap;

use baton_proto::{
    Digest, NodeId,
    log::{Event, Prover, Record, Reuse},
};

/// For each node, the proof of its latest result, and that result's seal. The rules decide whether it is reused.
pub type Reusable = HashMap<NodeId, (Reuse, String)>;

/// A line with its sequence number in the log.
type NumberedLine = (u64, String);

#[derive(Default)]
pub struct ResultCollector {
    prover: Prover,
    starts: HashMap<NodeId, NumberedLine>,
    /// Each node's latest result, with the digest of its seal.
    latest: HashMap<NodeId, (Digest, ResultSource)>,
}

enum ResultSource {
    Here {
        started: NumberedLine,
        finished: NumberedLine,
    },
    /// This run reused the result too, so the proof is from an earlier run.
    Earlier(Reuse),
}

impl ResultCollector {
    pub fn push(&mut self, line: String) {
        self.prover.push(line.as_bytes());
        let Ok(Record { seq, event, .. }) = Record::parse(line.as_bytes()) else { return };
        match event {
            Event::Started(start) => drop(self.starts.insert(start.node, (seq, line))),
            Event::Finished { node, seal, .. } => {
                let found =
                    self.starts.remove(&node).map(|started| ResultSource::Here { started, finished: (seq, line) });
                self.latest.extend(found.map(|found| (node, (seal.digest, found))));
            }
            Event::Reused(reuse) => {
                let seal = reuse.origin().map(|origin| origin.seal.digest);
                self.latest.extend(seal.map(|seal| (reuse.node.clone(), (seal, ResultSource::Earlier(*reuse)))));
            }
            _ => {}
        }
    }

    /// `note` is the signed checkpoint of exactly the lines that were pushed.
    pub fn finish(self, note: &str, seals: Vec<String>) -> Reusable {
        let mut seals: HashMap<_, _> = seals.into_iter().map(|seal| (Digest::of(seal.as_bytes()), seal)).collect();
        let offer = |(node, (seal, found)): (NodeId, (Digest, ResultSource))| {
            let reuse = match found {
                ResultSource::Earlier(reuse) => reuse,
                ResultSource::Here { started, finished } => Reuse {
                    node: node.clone(),
                    checkpoint: note.to_owned(),
                    started: self.prover.prove(started.0, started.1)?,
                    finished: self.prover.prove(finished.0, finished.1)?,
                    folders: Vec::new(),
                },
            };
            Some((node, (reuse, seals.remove(&seal)?)))
        };
        self.latest.into_iter().filter_map(offer).collect()
    }
}
