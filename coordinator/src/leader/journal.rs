//! The latest commits of this process, kept so that it can make them again if the database loses them.

use std::collections::{BTreeMap, VecDeque};

use baton_proto::RunId;

use crate::{
    engine::LogLine,
    store::{Epoch, LeaderRow, RunWrite, Store, StoreError},
};

/// About 8,000 events, which is far more than a healthy replica lags by.
const MAX_BYTES: usize = 16 << 20;
/// What a write takes besides its lines: the summary, the checkpoint and the containers.
const WRITE_OVERHEAD: usize = 1024;

/// What one commit added to one family. It is kept, stored again or dropped whole, so that a parent and its child never
/// disagree.
struct FamilyCommit {
    root: RunId,
    writes: Vec<RunWrite>,
}

#[derive(Default)]
pub(super) struct Journal {
    /// Oldest first, each with the leader's row as its commit left it.
    commits: VecDeque<(LeaderRow, FamilyCommit)>,
    bytes: usize,
    /// Taken from `commits`, because the database no longer has them. Oldest first.
    lost: VecDeque<FamilyCommit>,
    /// The greatest row whose commit the journal does not hold.
    floor: Option<LeaderRow>,
    /// The latest epoch of another coordinator, and then this process's own, in order.
    epochs: Vec<Epoch>,
    /// Commits were lost that the journal cannot make again.
    has_gap: bool,
}

/// What became of the commits before a term.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Recovery {
    NothingLost,
    Restored,
    WorkRepeats,
}

impl FamilyCommit {
    fn lines(&self) -> impl Iterator<Item = &LogLine> {
        self.writes.iter().flat_map(|write| &write.lines)
    }

    fn size(&self) -> usize {
        let lines = self.lines().map(|line| line.text.len() + line.seal.as_ref().map_or(0, String::len));
        self.writes.len() * WRITE_OVERHEAD + lines.sum::<usize>()
    }

    /// A commit is stored whole or not at all, so any one of its runs tells.
    async fn is_stored(&self, store: &Store) -> bool {
        let Some(write) = self.writes.first() else { return true };
        let stored = store.checkpoint(&write.summary.id).await;
        stored.is_ok_and(|stored| stored.is_some_and(|(note, _)| note == write.checkpoint))
    }
}

impl Journal {
    /// Whether this process was the last to lead, so that it need not wait to lead again.
    pub fn is_own(&self, row: LeaderRow) -> bool {
        self.epochs.len() > 1 && self.epochs.last() == Some(&row.epoch)
    }

    /// Only the row that a takeover replaced shows what is lost. An earlier read may have come from a replica that was
    /// still catching up.
    pub fn on_takeover(&mut self, from: LeaderRow, to: LeaderRow) {
        while let Some((_, commit)) = self.commits.pop_back_if(|(committed, _)| *committed > from) {
            self.bytes -= commit.size();
            self.lost.push_front(commit);
        }
        self.has_gap |= self.floor > Some(from);
        self.floor = self.floor.min(Some(from));
        self.epochs.push(to.epoch);
        if self.has_gap || self.has_lost_commits() {
            tracing::error!(
                "the database has lost commits that it had confirmed, as in a failover to a replica that lagged"
            );
        }
    }

    pub fn on_commit(&mut self, row: LeaderRow, writes: Vec<RunWrite>) {
        let mut families = BTreeMap::<_, Vec<_>>::new();
        writes.into_iter().for_each(|write| families.entry(write.summary.id.root()).or_default().push(write));
        for (root, writes) in families {
            let commit = FamilyCommit { root, writes };
            self.bytes += commit.size();
            self.commits.push_back((row, commit));
        }
        while let Some((row, commit)) = self.commits.pop_front_if(|_| self.bytes > MAX_BYTES) {
            self.bytes -= commit.size();
            self.floor = Some(row);
        }
    }

    pub fn on_read(&mut self, row: LeaderRow) {
        if !self.epochs.contains(&row.epoch) {
            // Another coordinator has led. It may have removed a run since, which must not come back.
            let has_gap = self.epochs.last().is_some_and(|known| *known > row.epoch);
            *self = Self { floor: Some(row), epochs: vec![row.epoch], has_gap, ..Self::default() };
        } else if self.epochs.len() == 1 {
            self.floor = self.floor.max(Some(row));
        }
    }

    pub fn has_lost_commits(&self) -> bool {
        !self.lost.is_empty()
    }

    /// Makes the lost commits again, before the runs are loaded. After an error, the next term goes on from there.
    pub async fn restore(&mut self, store: &Store, lead: &mut LeaderRow) -> Result<Recovery, StoreError> {
        let mut events = 0;
        while let Some(commit) = self.lost.front() {
            match store.commit(lead, &commit.writes).await {
                Ok(()) => {
                    events += commit.lines().count();
                    let restored = self.lost.pop_front().map(|commit| commit.writes).unwrap_or_default();
                    self.on_commit(*lead, restored);
                }
                Err(error) if matches!(error, StoreError::Diverged) || error.refusal().is_some() => {
                    // The last term may have stored it just as its connection broke.
                    if commit.is_stored(store).await {
                        self.lost.pop_front();
                        continue;
                    }
                    let run = commit.root.clone();
                    tracing::error!(%run, "cannot store the run's lost events again, as earlier ones are lost too");
                    self.lost.retain(|commit| commit.root != run);
                    self.has_gap = true;
                }
                Err(error) => return Err(error),
            }
        }
        if std::mem::take(&mut self.has_gap) {
            tracing::error!(restored = events, "events are lost for good; their work is done again, but no write is");
            return Ok(Recovery::WorkRepeats);
        }
        if events == 0 {
            return Ok(Recovery::NothingLost);
        }
        tracing::warn!(events, "stored every lost event again");
        Ok(Recovery::Restored)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::tests::{lead, member, write};

    /// The runs whose commits are to be restored after a takeover from this row, and whether more are lost.
    fn lost(mut journal: Journal, epoch: i64, beat: i64) -> (String, bool) {
        journal.on_read(LeaderRow::at(epoch, beat));
        journal.on_takeover(LeaderRow::at(epoch, beat), LeaderRow::at(99, 0));
        (
            journal.lost.iter().flat_map(|it| &it.writes).map(|write| write.summary.id.as_str()).collect(),
            journal.has_gap,
        )
    }

    /// It took over from the row (1, 9), and committed `a`, `b` and a heartbeat.
    fn leading() -> Journal {
        let mut journal = Journal::default();
        journal.on_read(LeaderRow::at(1, 9));
        journal.on_takeover(LeaderRow::at(1, 9), LeaderRow::at(5, 0));
        journal.on_commit(LeaderRow::at(5, 1), vec![write("a", 1)]);
        journal.on_commit(LeaderRow::at(5, 2), vec![write("b", 1)]);
        journal.on_commit(LeaderRow::at(5, 3), Vec::new());
        journal
    }

    #[test]
    fn the_row_tells_exactly_which_commits_are_lost() {
        for (epoch, beat, runs, has_gap) in [
            (5, 4, "", false),
            (5, 2, "", false),
            (5, 1, "b", false),
            (1, 9, "ab", false),
            (1, 8, "ab", true),
            (0, 3, "", true),
        ] {
            assert_eq!(lost(leading(), epoch, beat), (runs.into(), has_gap), "{epoch} {beat}");
        }
    }

    #[test]
    fn a_replica_that_catches_up_has_lost_nothing() {
        let mut journal = leading();
        journal.on_read(LeaderRow::at(1, 2));
        assert_eq!(lost(journal, 5, 3), (String::new(), false));
    }

    #[test]
    fn a_standby_restores_nothing_and_notices_a_row_that_goes_back() {
        for (beat, has_gap) in [(7, false), (6, true)] {
            let mut journal = leading();
            journal.on_read(LeaderRow::at(8, 0));
            journal.on_read(LeaderRow::at(8, 7));
            assert!(!journal.is_own(LeaderRow::at(8, 7)));
            assert_eq!(lost(journal, 8, beat), (String::new(), has_gap));
        }
    }

    #[test]
    fn a_family_leaves_the_journal_whole() {
        let mut journal = Journal::default();
        let mut large = member("p", 1);
        large.lines[0].text = " ".repeat(MAX_BYTES - WRITE_OVERHEAD);
        journal.on_read(LeaderRow::at(1, 9));
        journal.on_takeover(LeaderRow::at(1, 9), LeaderRow::at(5, 0));
        journal.on_commit(LeaderRow::at(5, 1), vec![large, member("p_1", 1), member("q", 1)]);
        assert_eq!(lost(journal, 5, 0), ("q".into(), true));
    }

    #[tokio::test]
    async fn no_child_is_restored_without_its_parent() {
        let folder = tempfile::tempdir().unwrap();
        let (store, mut row) = lead(&format!("sqlite://{}", folder.path().join("db").display())).await;
        let mut parent = member("p", 1);
        parent.base =
            Some(crate::engine::tests::submitted("p", "nodes: {a: {run: x}}", baton_proto::Time(1)).0.checkpoint());
        let mut journal = Journal::default();
        journal.on_commit(LeaderRow::at(5, 1), vec![parent, member("p_1", 1), member("q", 1), member("q_1", 1)]);
        journal.on_commit(LeaderRow::at(5, 2), vec![member("p_2", 1)]);
        journal.on_takeover(LeaderRow::at(5, 0), row);
        assert_eq!(journal.restore(&store, &mut row).await.unwrap(), Recovery::WorkRepeats);
        assert_eq!(store.ids(None).await.unwrap(), ["q", "q_1"].map(|id| id.parse::<RunId>().unwrap()));
    }

    #[test]
    fn the_journal_is_bounded_and_knows_what_it_has_let_go() {
        let mut journal = leading();
        let mut large = write("c", 1);
        large.lines[0].text = " ".repeat(MAX_BYTES - WRITE_OVERHEAD);
        journal.on_commit(LeaderRow::at(5, 4), vec![large]);
        assert_eq!(journal.bytes, MAX_BYTES);
        assert_eq!(lost(journal, 5, 1), ("c".into(), true));
    }
}
