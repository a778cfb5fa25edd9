//! What a leader holds in memory for one term, and what its jobs work on.

use std::collections::{BTreeSet, HashMap};

use baton_proto::{
    RunId,
    run::{NodeIx, RunState},
};

use super::{
    feed::{Feed, Updates},
    intake::Intake,
    roster::Roster,
};
use crate::{engine::Engine, view_text::Snapshot};

pub struct TermState {
    pub engine: Engine,
    pub roster: Roster,
    pub intake: Intake,
    /// The unfinished runs that the engine lacks because the database refuses their next event, with its words.
    pub stuck: HashMap<RunId, String>,
    /// The batch must be committed even if it changes nothing, to show that the database still has all before it.
    pub(super) must_confirm: bool,
    /// For each live run that someone has asked to see whole.
    feeds: HashMap<RunId, Feed>,
}

impl TermState {
    pub(super) fn new(engine: Engine, stuck: HashMap<RunId, String>) -> Self {
        Self {
            engine,
            roster: Roster::default(),
            intake: Intake::default(),
            stuck,
            must_confirm: false,
            feeds: HashMap::new(),
        }
    }

    /// Starts no more nodes in the run's family. Their watches end, so a command that still follows one resumes them.
    pub fn pause(&mut self, id: &RunId) {
        let root = id.root();
        self.feeds.retain(|run, _| !run.is_within(&root));
        self.intake.pause(id);
    }

    /// For a live run: the whole of it and every change from here on, unless that takes writing over `most` pages.
    pub fn watch(&mut self, id: &RunId, most: usize) -> Option<Option<(Snapshot, Updates)>> {
        let state = self.engine.run(id)?;
        let feed = self.feeds.entry(id.clone()).or_default();
        if let Some(changed) = self.engine.uncommitted_nodes(id) {
            feed.on_change(changed);
        }
        Some(feed.snapshot(state, most).map(|snapshot| (snapshot, feed.subscribe())))
    }

    /// Sends a committed change to the run's watchers.
    pub(super) fn notify_watchers(&mut self, id: &RunId, changed: BTreeSet<NodeIx>) {
        if let (Some(state), Some(feed)) = (self.engine.run(id), self.feeds.get_mut(id)) {
            feed.on_commit(state, changed);
        }
    }

    /// If the run has ended, takes it out of the engine and closes its watches.
    pub(super) fn retire(&mut self, id: &RunId) -> Option<RunState> {
        let state = self.engine.retire(id)?;
        self.feeds.remove(id);
        Some(state)
    }
}
