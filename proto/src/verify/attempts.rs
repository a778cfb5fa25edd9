//! What a reader gets of a bundle that verifies: its state, and each attempt that it seals.

use super::family::Descendants;
use crate::{
    Manifest, Outcome, RunId,
    log::{Event, LogKey, Merkle, Origin, Record},
    plan::Work,
    run::{NodeIx, Phase, ReplayError, RunState},
};

pub struct VerifiedRun {
    pub state: RunState,
    /// The trusted key that signed the checkpoint, if one did.
    pub signer: Option<LogKey>,
    /// In the log's order. Empty unless the reader asked for them.
    pub attempts: Vec<SealedAttempt>,
    pub(super) descendants: Descendants,
}

impl VerifiedRun {
    /// The runs below the bundle's own, each after its parent. The verifier has kept none of their states.
    pub fn descendants(&self) -> impl ExactSizeIterator<Item = &RunId> {
        self.descendants.keys()
    }

    /// Replays one of those again, from the very log that was verified.
    pub fn replay_descendant(&self, log: &[u8]) -> Result<(RunState, Vec<SealedAttempt>), ReplayError> {
        let (mut state, attempts) = replay(log, |_| {})?;
        let children = state.children().filter_map(|(node, child)| Some((node, self.descendants.get(&child.run)?)));
        for (node, codes) in children.collect::<Vec<_>>() {
            state.count_child_caveats(node, codes.iter().copied());
        }
        Ok((state, attempts))
    }
}

/// Replays a whole log, and gives `each` its events but the first.
pub(super) fn replay(log: &[u8], mut each: impl FnMut(&Event)) -> Result<(RunState, Vec<SealedAttempt>), ReplayError> {
    let mut lines = log.strip_suffix(b"\n").unwrap_or(log).split(|&byte| byte == b'\n');
    let mut state = RunState::open(lines.next().unwrap_or_default())?;
    let mut attempts = Vec::new();
    for line in lines {
        let record = Record::parse(line)?;
        state.check(&record)?;
        each(&record.event);
        attempts.extend(SealedAttempt::of(&state, &record.event, record.seq + 1));
        state.advance(record, Merkle::leaf(line));
    }
    Ok((state, attempts))
}

/// An attempt of this run, or one that it reuses.
pub struct SealedAttempt {
    /// The line of its `finished` or `reused` event, from 1.
    pub line: u64,
    pub node: NodeIx,
    pub number: u32,
    /// It lacks what is large and needs no blob to check: the inputs, and `left_out` unless the node is an effect.
    pub manifest: Manifest,
    pub outcome: Box<Outcome>,
}

impl SealedAttempt {
    /// Takes a legal event, and the state before it.
    pub(super) fn of(state: &RunState, event: &Event, line: u64) -> Option<Self> {
        let (node, number, mut manifest, outcome) = match event {
            Event::Finished { node, attempt, outcome, .. } => {
                let node = state.find(node)?;
                (node, *attempt, state.live(node)?.start.manifest.clone(), outcome.clone())
            }
            Event::Reused(reuse) => {
                let node = state.find(&reuse.node)?;
                let Origin { start, outcome, .. } = reuse.origin()?;
                // The trees are the same in both runs, and only this run's packs of them are in the bundle.
                let ours = state.manifest_like(node, &start.manifest).ok()?;
                (node, start.attempt, Manifest { start: ours.start, merge: ours.merge, ..start.manifest }, outcome)
            }
            _ => return None,
        };
        if matches!(state.spec(node).work, Work::Effect(_)) {
            manifest = state.filled(node, manifest);
        } else {
            manifest.left_out = Vec::new();
        }
        manifest.inputs.clear();
        manifest.check.iter_mut().for_each(|check| check.inputs.clear());
        Some(Self { line, node, number, manifest, outcome })
    }

    /// Whether this attempt made its node done.
    pub fn is_result(&self, state: &RunState) -> bool {
        let is_last = state.reused_from(self.node).is_some() || state.attempts(self.node) == self.number;
        is_last && *state.phase(self.node) == Phase::Done
    }
}
