//! Three-way merges of a run's trees, one after another.
//!
//! Git merges every change that overlaps an earlier one. Any other change is put in place here, which gives the
//! same tree and saves a thousand small changes a thousand processes.

mod attributes;
mod delta;
mod dropped;
mod gather;
mod history;
mod hunks;
mod long_texts;
mod markers;
mod mutable_tree;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs,
    path::Path,
    sync::Arc,
};

use baton_proto::{
    Source, TreeId,
    merge::{Conflict, Lineage},
};

pub(crate) use self::dropped::renames;
use self::{
    attributes::{Drivers, OuterAttributes},
    delta::{PathChange, TreePair},
    history::{History, MergedSet},
    long_texts::LongTexts,
    mutable_tree::MutableTree,
};
pub use self::{
    hunks::Lost,
    markers::{INCOMING, MERGED, NOTE, is_note, is_scaffold, unresolved},
};
use super::{Error, FileMode, Listing, ObjectId, Pack, Repo, Snapshot, TreeEntry, Trees, ls_tree};

/// How many changes one git process is asked for.
const PAIRS_PER_CALL: usize = 512;

/// What becomes of a change that conflicts with earlier ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnConflict {
    /// The whole change is left out.
    Omit,
    /// The change goes in, and each conflict is marked for an agent to resolve.
    Mark,
}

/// Whether git is spared what it need not do: a change that overlaps no earlier one, and the lines of long texts.
/// Without the shortcuts a merge is as in the first release, and so reads no attributes either.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Shortcut {
    Allowed,
    Forbidden,
}

pub struct Merger<'a> {
    pub repo: Repo,
    pub source: Snapshot,
    lineage: &'a Lineage,
    history: History,
    outer_attributes: OuterAttributes,
    _packs: Option<Pack>,
}

#[derive(Debug)]
pub struct Merged {
    pub listing: Listing,
    pub conflicts: Vec<Conflict>,
    /// The heads whose changes are in the merged tree.
    pub taken: Vec<usize>,
    /// For each head that conflicts: its conflicts, and the versions that git could not join.
    clashes: Vec<(Vec<Conflict>, Stages)>,
}

/// A merge under way.
struct MergeState {
    merged_tree: MutableTree,
    joined: MergedSet,
    /// The heads that changed each path.
    authors: BTreeMap<Vec<u8>, Vec<usize>>,
    long_texts: LongTexts,
    /// Absent if attributes do not count.
    drivers: Option<Drivers>,
}

/// What git made of one merge.
struct GitMerge {
    tree: TreeId,
    /// Absent for a clean merge.
    conflicts: Option<Stages>,
}

impl<'a> Merger<'a> {
    pub async fn open(trees: &Trees, sealed: &Source, lineage: &'a Lineage) -> Result<Self, Error> {
        let source = trees.load(sealed, &sealed.as_tree()).await?;
        let wanted = lineage.trees.iter().filter_map(|ancestor| ancestor.tree.pack);
        let packs = gather::one_pack(trees.blobs(), &source.scratch, wanted).await?;
        let borrowed = source.packs.iter().map(Arc::as_ref).chain(&packs);
        let repo = Repo::new(&source.scratch, borrowed.map(Pack::objects))?;
        let history = History::new(source.id(), lineage)?;
        let outer_attributes = OuterAttributes::of(&repo, sealed).await?;
        Ok(Self { repo, source, lineage, history, outer_attributes, _packs: packs })
    }

    /// For trees that are in no pack. `repo` holds them, and the source's commit.
    pub(crate) async fn within(
        repo: Repo,
        source: Arc<Listing>,
        scratch: &Path,
        sealed: &Source,
        lineage: &'a Lineage,
    ) -> Result<Self, Error> {
        let source = Snapshot { listing: source.clone(), source, packs: Vec::new(), scratch: scratch.to_owned() };
        let history = History::new(source.id(), lineage)?;
        let outer_attributes = OuterAttributes::of(&repo, sealed).await?;
        Ok(Self { repo, source, lineage, history, outer_attributes, _packs: None })
    }

    /// Merges these of the lineage's trees into the source, in this order.
    #[tracing::instrument(skip_all, fields(heads = heads.len()))]
    pub async fn merge(&self, heads: &[usize], on_conflict: OnConflict) -> Result<Merged, Error> {
        self.merge_with(heads, on_conflict, Shortcut::Allowed).await
    }

    /// The same with no attributes and no bound on memory, as workers of the first release merge. Where lines repeat, git may place a
    /// change in a long text otherwise than [`Self::merge`] does.
    pub async fn merge_by_git_alone(&self, heads: &[usize], on_conflict: OnConflict) -> Result<Merged, Error> {
        self.merge_with(heads, on_conflict, Shortcut::Forbidden).await
    }

    async fn merge_with(&self, heads: &[usize], on_conflict: OnConflict, shortcut: Shortcut) -> Result<Merged, Error> {
        let merged_tree = MutableTree::of(&self.source.listing);
        let mut state = MergeState {
            merged_tree,
            joined: self.history.nothing(),
            authors: BTreeMap::new(),
            long_texts: LongTexts::default(),
            drivers: (shortcut == Shortcut::Allowed).then(|| Drivers::of(&self.source.listing)),
        };
        let mut deltas = HashMap::new();
        let mut has_looked_ahead = false;
        let mut clashes = Vec::new();
        let mut taken = Vec::new();
        for (position, &head) in heads.iter().enumerate() {
            let bases = self.history.bases(&state.joined, head);
            let pair = self.history.pair(&bases, head);
            if !deltas.contains_key(&pair) {
                deltas = delta::between(&self.repo, self.upcoming_pairs(&state.joined, &heads[position..])).await?;
                has_looked_ahead = shortcut == Shortcut::Forbidden;
            }
            let changes = deltas.get(&pair).ok_or_else(|| Error::unreadable("diff-tree"))?;
            let overlaps: Vec<&[u8]> =
                changes.iter().filter(|it| !state.merged_tree.applies_cleanly(it)).map(|it| &*it.path).collect();
            if shortcut == Shortcut::Allowed {
                state.long_texts.see(changes);
            }
            if shortcut == Shortcut::Allowed && overlaps.is_empty() && bases.len() <= 1 {
                state.apply(changes);
                state.record_author(changes, head);
            } else {
                if !std::mem::replace(&mut has_looked_ahead, true) {
                    let upcoming = deltas.values().flatten().flat_map(PathChange::files).collect();
                    state.long_texts.look_ahead(&self.repo, upcoming).await?;
                }
                state.drivers.iter_mut().for_each(|drivers| drivers.see(changes));
                let git_merge = Box::pin(self.by_git(&mut state, &bases, head)).await?;
                if let Some(paths) = &git_merge.conflicts {
                    clashes.push((self.describe(&state, head, paths, &overlaps), paths.clone()));
                    if on_conflict == OnConflict::Omit {
                        continue;
                    }
                }
                let step = (state.merged_tree.id(), git_merge.tree);
                let made = match state.merged_tree.edits_to(&self.repo, git_merge.tree) {
                    Some(edits) => edits,
                    None => delta::between(&self.repo, [step]).await?.remove(&step).unwrap_or_default(),
                };
                state.apply(&made);
                state.record_author(&made, head);
                state.record_author(changes, head);
                if let Some(paths) = &git_merge.conflicts {
                    self.leave_notes(&mut state.merged_tree, position, paths, &overlaps).await?;
                }
            }
            self.history.join(&mut state.joined, head);
            taken.push(head);
        }
        let conflicts = clashes.iter().flat_map(|(conflicts, _)| conflicts).cloned().collect();
        Ok(Merged { listing: self.list(&mut state.merged_tree).await?, conflicts, taken, clashes })
    }

    /// The changes that the next heads will need, if none of them conflicts.
    fn upcoming_pairs(&self, joined: &MergedSet, heads: &[usize]) -> Vec<TreePair> {
        let mut joined = joined.clone();
        let pair = |&head: &usize| {
            let pair = self.history.pair(&self.history.bases(&joined, head), head);
            self.history.join(&mut joined, head);
            pair
        };
        heads.iter().take(PAIRS_PER_CALL).map(pair).collect()
    }

    async fn list(&self, merged_tree: &mut MutableTree) -> Result<Listing, Error> {
        let id = merged_tree.store(&self.repo)?;
        Listing::new(ls_tree(&self.repo, id).await?.0)
    }

    async fn by_git(&self, state: &mut MergeState, bases: &[usize], head: usize) -> Result<GitMerge, Error> {
        let sides = self.history.sides(&self.repo, state.merged_tree.store(&self.repo)?, bases, head)?;
        // Git labels a conflict's sides with the names that it is given.
        for (name, commit) in [MERGED, INCOMING].into_iter().zip(sides) {
            fs::write(self.repo.file("refs").join(name), format!("{commit}\n")).map_err(Error::io("name a commit"))?;
        }
        let git = self.repo.git("merge-tree").args(["--write-tree", "-z", MERGED, INCOMING]);
        let mut special = &BTreeMap::new();
        if let Some(drivers) = &mut state.drivers {
            if drivers.is_stale {
                drivers.reread(&self.list(&mut state.merged_tree).await?);
            }
            drivers.ask(&self.repo, &self.outer_attributes).await?;
            special = &drivers.special;
        }
        let output = state.long_texts.defer(&self.repo, special, git).await?.matches().await?;
        long_texts::complete(&self.repo, parse_merge(&output).ok_or_else(|| Error::unreadable("merge-tree"))?).await
    }

    /// Describes the head's conflicts. `overlaps` are the paths at which its change overlaps an earlier one.
    fn describe(&self, state: &MergeState, head: usize, paths: &Stages, overlaps: &[&[u8]]) -> Vec<Conflict> {
        let name = |index: usize| self.lineage.trees[index].node.clone();
        // After a rename, the other side may know the file by another path.
        let nearby: BTreeSet<usize> = overlaps.iter().flat_map(|path| state.authors_of(path)).collect();
        let conflict = |path: &[u8]| {
            let here = state.authors_of(path);
            let against = if here.is_empty() { &nearby } else { &here }.iter().copied().map(name).collect();
            Conflict { path: String::from_utf8_lossy(path).into_owned(), node: name(head), against }
        };
        let paths: BTreeSet<&[u8]> =
            conflicting(paths, overlaps).into_iter().map(|(path, _)| markers::unlabelled(path)).collect();
        paths.into_iter().map(conflict).collect()
    }

    /// Git can mark only text. Any other conflict gets a note beside it, so that none is resolved by being overlooked.
    async fn leave_notes(
        &self,
        merged_tree: &mut MutableTree,
        position: usize,
        paths: &Stages,
        overlaps: &[&[u8]],
    ) -> Result<(), Error> {
        let listing = self.list(merged_tree).await?;
        let conflicting = conflicting(paths, overlaps);
        let files: Vec<&TreeEntry> = conflicting.iter().filter_map(|(path, _)| listing.get(path)).collect();
        let marked = markers::count(&self.repo, &files).await?;
        for (path, incoming) in conflicting {
            if marked.get(path).is_none_or(|markers| markers.labelled == 0) {
                let id = incoming.map_or_else(|| self.repo.store("blob", b""), Ok)?;
                let path = [markers::unlabelled(path), format!("{NOTE}{}", position + 1).as_bytes()].concat();
                merged_tree.set(&path, Some((FileMode::File, id)));
            }
        }
        Ok(())
    }
}

/// Each path in conflict, with its file in the base, in the merge so far, and in the incoming change.
type Stages = BTreeMap<Vec<u8>, [Option<ObjectId>; 3]>;

/// The paths in conflict. Git names none for some conflicts between renamed folders, so an overlap stands in.
fn conflicting<'a>(paths: &'a Stages, overlaps: &[&'a [u8]]) -> Vec<(&'a [u8], Option<ObjectId>)> {
    if paths.is_empty() {
        return vec![(overlaps.first().copied().unwrap_or(b"."), None)];
    }
    paths.iter().map(|(path, [_, _, incoming])| (&**path, *incoming)).collect()
}

impl MergeState {
    fn apply(&mut self, changes: &[PathChange]) {
        self.merged_tree.apply(changes);
        self.drivers.iter_mut().for_each(|drivers| drivers.see_applied(changes));
    }

    fn record_author(&mut self, changes: &[PathChange], head: usize) {
        for change in changes.iter().filter(|change| change.is_file()) {
            self.authors.entry(change.path.clone()).or_default().push(head);
        }
    }

    /// The heads that changed a file at the path, or below it.
    fn authors_of(&self, path: &[u8]) -> BTreeSet<usize> {
        let below = self.authors.range([path, b"/"].concat()..[path, b"0"].concat()).map(|(_, heads)| heads);
        self.authors.get(path).into_iter().chain(below).flatten().copied().collect()
    }
}

/// Parses `git merge-tree`: the tree, then only after a conflict the stages of each path, an empty record, and
/// messages.
fn parse_merge(output: &[u8]) -> Option<GitMerge> {
    let tree = ObjectId::parse(output.get(..40)?)?.into();
    let rest = output.get(41..)?;
    let mut conflicts = Stages::new();
    for record in rest.split(|&byte| byte == 0).take_while(|record| !record.is_empty()) {
        let (fields, path) = record.split_at(record.iter().position(|&byte| byte == b'\t')?);
        let stage = usize::from(fields.last()?.checked_sub(b'1')?);
        let id = ObjectId::parse(fields.split(|&byte| byte == b' ').nth(1)?)?;
        *conflicts.entry(path[1..].to_vec()).or_default().get_mut(stage)? = Some(id);
    }
    Some(GitMerge { tree, conflicts: (!rest.is_empty()).then_some(conflicts) })
}
