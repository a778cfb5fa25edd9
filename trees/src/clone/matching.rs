//! Finds the commits that a squashed or rebased commit may have come from, among those that have a proof's ref.
//!
//! It reads no proof. The caller verifies each commit that it is given, and asks again without those that fail.

use std::collections::{HashMap, HashSet, VecDeque};

use baton_proto::{CommitId, TreeId};
use tokio::sync::{Mutex, OnceCell};

use super::{
    Error, Objects, ProofRefs,
    differences::{ChangedPath, TreePair, hash},
};
use crate::git;

/// The most commits that one squash can join.
pub const MOST_CHAINED: usize = 32;

pub struct ProofIndex {
    links: Vec<Link>,
    by_tree: HashMap<TreeId, Vec<usize>>,
    /// Each row of commits on one branch, by the paths that it changes in all. Shorter ones come first.
    by_paths: OnceCell<HashMap<u64, Vec<Row>>>,
    line_sums: Mutex<HashMap<usize, u64>>,
}

/// A commit with a proof's ref. Indexes into `links` stand for these.
struct Link {
    commit: CommitId,
    change: TreePair,
    /// Its parent, if that has a ref too.
    parent: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Row {
    length: usize,
    last: usize,
}

fn sum_of_paths(changes: &[ChangedPath]) -> u64 {
    changes.iter().map(|change| hash(&change.path)).fold(0, u64::wrapping_add)
}

impl ProofIndex {
    /// A ref whose name is no commit with a parent in this clone is passed over.
    pub async fn build(objects: &Objects, refs: &ProofRefs) -> Result<Self, Error> {
        let asked: String = refs.keys().map(|id| format!("{id}^1\n{id}^1^{{tree}}\n{id}^{{tree}}\n")).collect();
        let git = objects.repo.git("cat-file").args(["--batch-check=%(objectname)", "--buffer"]);
        let answers = git.input(asked.into_bytes()).output().await?;
        let answers = String::from_utf8_lossy(&answers);
        let answers: Vec<_> = answers.lines().collect();
        if answers.len() != 3 * refs.len() {
            return Err(git::Error::unreadable("cat-file").into());
        }
        let read = |(&commit, answer): (&CommitId, &[&str])| {
            Some((commit, answer[0].parse().ok()?, (answer[1].parse().ok()?, answer[2].parse().ok()?)))
        };
        let found: Vec<(CommitId, CommitId, TreePair)> = refs.keys().zip(answers.chunks(3)).filter_map(read).collect();
        let places: HashMap<_, _> = found.iter().enumerate().map(|(place, (commit, ..))| (*commit, place)).collect();
        let mut by_tree = HashMap::<_, Vec<_>>::new();
        let mut links = Vec::new();
        for (commit, parent, change) in found {
            by_tree.entry(change.1).or_default().push(links.len());
            links.push(Link { commit, change, parent: places.get(&parent).copied() });
        }
        Ok(Self { links, by_tree, by_paths: OnceCell::new(), line_sums: Mutex::default() })
    }

    /// Commits that lead from the very tree `from` to the very tree `to`, oldest first.
    pub fn squashed(&self, from: TreeId, to: TreeId, refused: &HashSet<CommitId>) -> Option<Vec<CommitId>> {
        let found = self.ways_to(to, refused).into_iter().find(|(start, _)| *start == from);
        found.map(|(_, chain)| chain).filter(|chain| !chain.is_empty())
    }

    /// Commits of one branch whose patch in all leads from `from` to `to`, oldest first. More commits may follow them
    /// on the very trees, as when a branch was brought up to date and then mended.
    pub async fn rebased(
        &self,
        objects: &Objects,
        from: TreeId,
        to: TreeId,
        refused: &HashSet<CommitId>,
    ) -> Result<Option<Vec<CommitId>>, Error> {
        for (middle, rest) in self.ways_to(to, refused).into_iter().filter(|(middle, _)| *middle != from) {
            if let Some(first) = self.with_patch(objects, (from, middle), refused).await? {
                return Ok(Some([first, rest].concat()));
            }
        }
        Ok(None)
    }

    /// Each tree from which commits lead to `to`, with the fewest such commits. The first is `to` itself, with none.
    fn ways_to(&self, to: TreeId, refused: &HashSet<CommitId>) -> Vec<(TreeId, Vec<CommitId>)> {
        let mut ways = Vec::new();
        let mut seen = HashSet::from([to]);
        let mut open = VecDeque::from([(to, Vec::new())]);
        while let Some((tree, chain)) = open.pop_front() {
            let links = self.by_tree.get(&tree).filter(|_| chain.len() < MOST_CHAINED).into_iter().flatten();
            for link in links.map(|&place| &self.links[place]).filter(|link| !refused.contains(&link.commit)) {
                if seen.insert(link.change.0) {
                    open.push_back((link.change.0, [&[link.commit], &chain[..]].concat()));
                }
            }
            ways.push((tree, chain));
        }
        ways
    }

    /// The paths and the lines only narrow the search. What decides is that git's own rebase gives the very tree.
    async fn with_patch(
        &self,
        objects: &Objects,
        wanted: TreePair,
        refused: &HashSet<CommitId>,
    ) -> Result<Option<Vec<CommitId>>, Error> {
        let by_paths = self.by_paths.get_or_try_init(|| self.rows_by_paths(objects)).await?;
        let paths = sum_of_paths(&objects.changes(&[wanted]).await?.pop().unwrap_or_default());
        let rows = by_paths.get(&paths).into_iter().flatten().copied();
        let is_usable = |row: &Row| self.members(*row).all(|place| !refused.contains(&self.links[place].commit));
        let mut rows: Vec<_> = rows.filter(is_usable).collect();
        if rows.is_empty() {
            return Ok(None);
        }

        let mut sums = self.line_sums.lock().await;
        let unknown = rows.iter().flat_map(|row| self.members(*row)).filter(|place| !sums.contains_key(place));
        let unknown = Vec::from_iter(unknown.collect::<HashSet<_>>());
        let pairs: Vec<_> = unknown.iter().map(|&place| self.links[place].change).chain([wanted]).collect();
        let mut found = objects.line_sums(&pairs).await?;
        let lines = found.pop();
        sums.extend(unknown.into_iter().zip(found));
        let sum_of = |row| self.members(row).filter_map(|place| sums.get(&place).copied()).reduce(u64::wrapping_add);
        rows.retain(|row| sum_of(*row) == lines);
        drop(sums);

        for row in rows {
            let first = self.members(row).last().unwrap_or(row.last);
            let change = (self.links[first].change.0, self.links[row.last].change.1);
            if objects.rebase(change, wanted.0).await? == Some(wanted.1) {
                let mut chain: Vec<_> = self.members(row).map(|place| self.links[place].commit).collect();
                chain.reverse();
                return Ok(Some(chain));
            }
        }
        Ok(None)
    }

    /// Newest first.
    fn members(&self, row: Row) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(row.last), |&place| self.links[place].parent).take(row.length)
    }

    async fn rows_by_paths(&self, objects: &Objects) -> Result<HashMap<u64, Vec<Row>>, Error> {
        let changes = objects.changes(&Vec::from_iter(self.links.iter().map(|link| link.change))).await?;
        let hashed =
            |changes: Vec<ChangedPath>| changes.iter().map(|it| (hash(&it.path), it.before, it.after)).collect();
        let changes: Vec<Vec<(u64, u64, u64)>> = changes.into_iter().map(hashed).collect();
        let mut by_paths = HashMap::<_, Vec<_>>::new();
        for last in 0..self.links.len() {
            let mut net = HashMap::new();
            let mut sum = 0u64;
            for (place, length) in self.members(Row { length: MOST_CHAINED, last }).zip(1..) {
                for &(path, before, after) in &changes[place] {
                    // A path that a later commit puts back is no part of the row's patch.
                    let (start, end) = net.entry(path).or_insert((after, after));
                    sum = sum.wrapping_sub(if start == end { 0 } else { path });
                    *start = before;
                    sum = sum.wrapping_add(if start == end { 0 } else { path });
                }
                by_paths.entry(sum).or_default().push(Row { length, last });
            }
        }
        by_paths.values_mut().for_each(|rows| rows.sort_unstable());
        Ok(by_paths)
    }
}
