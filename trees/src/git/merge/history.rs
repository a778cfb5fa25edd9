//! The ancestry of the trees in a merge, and the commits that tell it to git.

use std::{collections::BTreeSet, sync::OnceLock};

use baton_proto::{TreeId, merge::Lineage};

use super::delta::TreePair;
use crate::git::{Error, ObjectId, Repo};

pub(super) struct History {
    source: TreeId,
    /// Each tree with its parents, which come before it.
    trees: Vec<(TreeId, Vec<usize>)>,
    /// Each tree's commit, which is written when git first needs it.
    commits: Vec<OnceLock<ObjectId>>,
}

/// For each tree, whether a merge includes it. A merge that includes a tree includes all its ancestors.
#[derive(Clone)]
pub(super) struct MergedSet(Vec<bool>);

impl History {
    pub fn new(source: TreeId, lineage: &Lineage) -> Result<Self, Error> {
        let trees: Vec<_> = lineage.trees.iter().map(|ancestor| (ancestor.tree.id, ancestor.parents.clone())).collect();
        let in_order =
            trees.iter().enumerate().all(|(index, (_, parents))| parents.iter().all(|parent| *parent < index));
        if !in_order || lineage.heads.iter().any(|head| *head >= trees.len()) {
            return Err(Error::Corrupt("the merge's trees are not in the order of their descent".into()));
        }
        Ok(Self { source, commits: vec![OnceLock::new(); trees.len()], trees })
    }

    pub fn nothing(&self) -> MergedSet {
        MergedSet(vec![false; self.trees.len()])
    }

    /// `head` and its ancestors for which `is_known` is false, and the known trees at which that walk stopped.
    fn walk(&self, head: usize, is_known: impl Fn(usize) -> bool) -> (BTreeSet<usize>, BTreeSet<usize>) {
        let mut new = BTreeSet::new();
        let mut known = BTreeSet::new();
        let mut open = vec![head];
        while let Some(tree) = open.pop() {
            if is_known(tree) {
                known.insert(tree);
            } else if new.insert(tree) {
                open.extend(&self.trees[tree].1);
            }
        }
        (new, known)
    }

    /// The nearest trees that `head` shares with the merge. With none, they share only the source.
    pub fn bases(&self, joined: &MergedSet, head: usize) -> Vec<usize> {
        self.walk(head, |tree| joined.0[tree]).1.into_iter().collect()
    }

    pub fn join(&self, joined: &mut MergedSet, head: usize) {
        for tree in self.walk(head, |tree| joined.0[tree]).0 {
            joined.0[tree] = true;
        }
    }

    /// The change that `head` brings, as seen from its latest base.
    pub fn pair(&self, bases: &[usize], head: usize) -> TreePair {
        (bases.last().map_or(self.source, |base| self.trees[*base].0), self.trees[head].0)
    }

    /// Commits for the merge so far and for `head`, whose merge bases are `bases`.
    pub fn sides(&self, repo: &Repo, merged: TreeId, bases: &[usize], head: usize) -> Result<[ObjectId; 2], Error> {
        let root = commit(repo, self.source, &[], 0)?;
        let written = |tree: &usize| self.commits[*tree].get().copied();
        let on = |tree, parents: &[usize], rank| {
            let parents: Vec<_> = parents.iter().filter_map(written).collect();
            commit(repo, tree, if parents.is_empty() { std::slice::from_ref(&root) } else { &parents }, rank)
        };
        for index in self.walk(head, |tree| written(&tree).is_some()).0 {
            let id = on(self.trees[index].0, &self.trees[index].1, index + 1)?;
            self.commits[index].get_or_init(|| id);
        }
        Ok([on(merged, bases, self.trees.len() + 1)?, written(&head).unwrap_or(root)])
    }
}

/// Stores a commit. `rank` is its time, which keeps commits of one tree apart and puts children after their parents.
fn commit(repo: &Repo, tree: TreeId, parents: &[ObjectId], rank: usize) -> Result<ObjectId, Error> {
    let parents: String = parents.iter().map(|parent| format!("parent {parent}\n")).collect();
    let who = format!("Baton <baton@localhost> {} +0000", rank + 1);
    repo.store("commit", format!("tree {tree}\n{parents}author {who}\ncommitter {who}\n\nMerge\n").as_bytes())
}
