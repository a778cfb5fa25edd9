//! What git says of a clone's trees: how two of them differ, and what they merge to.

use std::hash::{DefaultHasher, Hash, Hasher as _};

use baton_proto::{CommitId, TreeId};

use super::{Error, Objects};
use crate::git::{self, Git, object};

/// A tree before a change, and the tree after it.
pub(super) type TreePair = (TreeId, TreeId);

/// How many pairs one git process is asked for, since its output is held in memory.
const PAIRS_PER_CALL: usize = 500;

pub(super) struct ChangedPath {
    pub path: Vec<u8>,
    /// Hashes of the mode and the id that the path had, and has.
    pub before: u64,
    pub after: u64,
}

/// Only for finding candidates: nothing passes because two of these are equal.
pub(super) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// What git prints before the difference of a pair, which is also how it is asked for it.
fn heading((from, to): &TreePair) -> String {
    format!("{from} {to}\n")
}

fn take_field<'a>(rest: &mut &'a [u8], end: u8) -> Option<&'a [u8]> {
    let field = rest.split_off(..rest.iter().position(|&byte| byte == end)?)?;
    rest.split_off_first().map(|_| field)
}

/// Reads `:MODE MODE ID ID STATUS` and a path.
fn take_changed_path(rest: &mut &[u8]) -> Option<ChangedPath> {
    let fields: Vec<_> = take_field(rest, 0)?[1..].split(|&byte| byte == b' ').collect();
    let [old_mode, new_mode, old_id, new_id, _] = fields[..] else { return None };
    let path = take_field(rest, 0)?.to_vec();
    Some(ChangedPath { path, before: hash((old_mode, old_id)), after: hash((new_mode, new_id)) })
}

impl Objects {
    fn diff(&self, pairs: &[TreePair]) -> Git {
        let asked: String = pairs.iter().map(heading).collect();
        let git = self.repo.git("diff-tree").args(["--stdin", "-r", "--no-renames", "--ignore-submodules=none"]);
        git.input(asked.into_bytes())
    }

    pub async fn changed_paths(&self, from: TreeId, to: TreeId) -> Result<Vec<Vec<u8>>, Error> {
        Ok(self.changes(&[(from, to)]).await?.into_iter().flatten().map(|change| change.path).collect())
    }

    /// One list for each pair.
    pub(super) async fn changes(&self, pairs: &[TreePair]) -> Result<Vec<Vec<ChangedPath>>, Error> {
        let unreadable = || git::Error::unreadable("diff-tree");
        let mut all = Vec::new();
        for pairs in pairs.chunks(PAIRS_PER_CALL) {
            let output = self.diff(pairs).args(["--raw", "-z"]).output().await?;
            let mut rest = output.as_slice();
            for pair in pairs {
                rest = rest.strip_prefix(heading(pair).as_bytes()).ok_or_else(unreadable)?;
                let mut changes = Vec::new();
                while rest.starts_with(b":") {
                    changes.push(take_changed_path(&mut rest).ok_or_else(unreadable)?);
                }
                all.push(changes);
            }
        }
        Ok(all)
    }

    /// For each pair, the sum of the hashes of the lines that it adds, less those that it removes. The sum does not depend
    /// on how git aligns the lines, and that of several changes in a row is the sum of theirs.
    pub(super) async fn line_sums(&self, pairs: &[TreePair]) -> Result<Vec<u64>, Error> {
        let mut sums = Vec::new();
        for pairs in pairs.chunks(PAIRS_PER_CALL) {
            let output = self.diff(pairs).args(["--patch", "--unified=0", "--no-ext-diff", "--no-textconv"]);
            let output = output.output().await?;
            let mut lines = output.split_inclusive(|&byte| byte == b'\n').skip(1);
            for next in pairs.iter().skip(1).map(heading).chain([String::new()]) {
                let mut sum = 0u64;
                let mut in_hunk = false;
                for line in lines.by_ref().take_while(|line| *line != next.as_bytes()) {
                    match line {
                        [b'+', text @ ..] if in_hunk => sum = sum.wrapping_add(hash(text)),
                        [b'-', text @ ..] if in_hunk => sum = sum.wrapping_sub(hash(text)),
                        _ => in_hunk = matches!(line, [b'@' | b'\\' | b' ', ..]),
                    }
                }
                sums.push(sum);
            }
        }
        Ok(sums)
    }

    /// The tree that a rebase of the change gives on `onto`, unless it conflicts.
    pub(super) async fn rebase(&self, (from, to): TreePair, onto: TreeId) -> Result<Option<TreeId>, Error> {
        let base = self.repo.store("commit", &object::commit(from, None, 0, "Base"))?;
        let side = |tree| self.repo.store("commit", &object::commit(tree, Some(base), 0, "Side"));
        self.merge_two(CommitId(side(onto)?.0), CommitId(side(to)?.0)).await
    }

    /// The tree that these commits merge to, unless they conflict.
    pub async fn clean_merge(&self, first: CommitId, others: &[CommitId]) -> Result<Option<TreeId>, Error> {
        let mut ours = first;
        let mut merged = None;
        for &theirs in others {
            let Some(tree) = self.merge_two(ours, theirs).await? else { return Ok(None) };
            let who = "Baton <baton@localhost> 0 +0000";
            let body = format!("tree {tree}\nparent {ours}\nparent {theirs}\nauthor {who}\ncommitter {who}\n\nMerge\n");
            ours = CommitId(self.repo.store("commit", body.as_bytes())?.0);
            merged = Some(tree);
        }
        Ok(merged)
    }

    async fn merge_two(&self, ours: CommitId, theirs: CommitId) -> Result<Option<TreeId>, Error> {
        let git = self.repo.git("merge-tree").args(["--write-tree", "--allow-unrelated-histories"]);
        let (output, ended) = git.args([&ours.to_string(), &theirs.to_string()]).output_and_end().await?;
        // After a conflict, git prints a tree all the same. After an error it prints none.
        let tree = String::from_utf8_lossy(&output).lines().next().and_then(|line| line.parse().ok());
        match (tree, ended) {
            (Some(tree), ended) => Ok(ended.is_ok().then_some(tree)),
            (None, ended) => Err(ended.err().unwrap_or_else(|| git::Error::unreadable("merge-tree")).into()),
        }
    }
}
