//! One log of a bundle as it is read: its chain, its root and its replay.

use std::fmt::Display;

use super::{children::StartedChildren, report::Tally};
use crate::{
    Digest, RunId,
    log::{Checkpoint, Event, Merkle, Record},
    run::{RunState, Violation},
};

/// The checks in progress, which all logs of a bundle share.
#[derive(Default)]
pub(super) struct Tallies {
    pub log: Tally,
    pub signature: Tally,
    pub artifacts: Tally,
    pub handoff: Tally,
    pub rules: Tally,
    pub children: Tally,
}

#[derive(Default)]
pub(super) struct RunLog {
    /// Begins each fault. It is empty for the bundle's own run.
    pub about: String,
    pub checkpoint: Option<Checkpoint>,
    pub tree: Merkle,
    replay: Replay,
    pub children: StartedChildren,
}

#[derive(Default)]
enum Replay {
    #[default]
    NotBegun,
    Running(Box<RunState>),
    Stopped,
}

impl RunLog {
    pub fn of_child(run: &RunId) -> Self {
        Self { about: format!("run {run}: "), ..Self::default() }
    }

    /// Absent unless every line so far has replayed.
    pub fn state(&self) -> Option<&RunState> {
        if let Replay::Running(state) = &self.replay { Some(state) } else { None }
    }

    pub fn state_mut(&mut self) -> Option<&mut RunState> {
        if let Replay::Running(state) = &mut self.replay { Some(state) } else { None }
    }

    pub fn into_state(self) -> Option<RunState> {
        if let Replay::Running(state) = self.replay { Some(*state) } else { None }
    }

    /// `prev` is the leaf before that of `record`, which is the tree's last.
    pub fn check_chain(&self, record: &Record, prev: Option<Digest>, log: &mut Tally) {
        let about = &self.about;
        let number = self.tree.size();
        let seq = number - 1;
        // After the first break in the chain, every later line would be named too.
        if log.is_clean() && record.seq != seq {
            let found = record.seq;
            log.fault(format!(
                "{about}line {number} of the log holds event {found}, not {seq}: events were dropped, added or moved"
            ));
        } else if log.is_clean() && record.prev != prev {
            log.fault(format!(
                "{about}line {seq} of the log was changed: it is not the line that line {number} follows"
            ));
        }
    }

    /// Gives `legal` each event after the first that the rules let through, with the state before it.
    pub fn replay(
        &mut self,
        record: Record,
        line: &[u8],
        leaf: Digest,
        tallies: &mut Tallies,
        legal: impl FnOnce(&RunState, &Event, &mut Tally),
    ) {
        let number = self.tree.size();
        let state = match &mut self.replay {
            Replay::Stopped => return,
            Replay::Running(state) => state,
            Replay::NotBegun => {
                tallies.rules.checked += 1;
                return match RunState::begin(record, line, leaf) {
                    Ok(state) => self.replay = Replay::Running(Box::new(state)),
                    Err(violation) => self.stop(number, violation, tallies),
                };
            }
        };
        tallies.rules.checked += 1;
        match state.check(&record) {
            Ok(()) => {}
            Err(Violation::Binding(fault)) => tallies.handoff.fault(format!("{}line {number}: {fault}", self.about)),
            Err(Violation::Rule(fault)) => return self.stop(number, fault, tallies),
        }
        tallies.handoff.checked += bound_products(state, &record.event) as u64;
        self.children.event(state, &record.event);
        legal(state, &record.event, &mut tallies.handoff);
        state.advance(record, leaf);
    }

    pub fn stop(&mut self, number: u64, fault: impl Display, tallies: &mut Tallies) {
        if !matches!(self.replay, Replay::Stopped) {
            self.replay = Replay::Stopped;
            let about = &self.about;
            tallies.rules.fault(format!("{about}line {number}: {fault}"));
            tallies.handoff.fault(format!("{about}not checked from line {number} on, where the log stops replaying"));
        }
    }

    pub fn check_root(&self, Tallies { log, signature, .. }: &mut Tallies) {
        let about = &self.about;
        let size = self.tree.size();
        let Some(signed) = &self.checkpoint else {
            if signature.is_clean() {
                signature.fault(format!("{about}the bundle has no checkpoint"));
            }
            return log.fault(format!("{about}there is no checkpoint to hold the log against"));
        };
        if size != signed.size || size == 0 {
            log.fault(format!("{about}the log has {size} lines, and its checkpoint covers {}", signed.size));
        } else if self.tree.root() != signed.root && log.is_clean() {
            log.fault(format!(
                "{about}the log does not hash to the signed root: line {size} was changed, and maybe lines before it"
            ));
        }
        if let Some(state) = self.state().filter(|state| *state.id() != signed.run) {
            log.fault(format!("{about}the checkpoint is of run {}, and the log of run {}", signed.run, state.id()));
        }
    }
}

/// How many products of other nodes the event gives to an attempt.
fn bound_products(state: &RunState, event: &Event) -> usize {
    let Event::Started(start) = event else { return 0 };
    let merged = start.manifest.merge.as_ref().map_or(0, |lineage| lineage.heads.len());
    let node = state.find(&start.node);
    let based = node.is_some_and(|node| state.spec(node).base.is_some());
    let listed = match start.manifest.lists.and(node).map(|node| state.manifest_lists(node)) {
        Some(Ok(bound)) => bound.lists.inputs.len() + bound.lists.restore.len(),
        _ => start.manifest.inputs.len() + start.manifest.restore.len(),
    };
    listed + merged + usize::from(based)
}
