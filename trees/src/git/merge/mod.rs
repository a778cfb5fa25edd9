//! Three-way merges of a run's trees, one after another.
//!
//! Git merges every change that meets an earlier one. A change that meets none is put in place here, which gives the
//! same tree and saves a thousand small changes a thousand processes.

mod delta;
mod draft;
mod gather;
mod history;
mod markers;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs,
    sync::Arc,
};

use baton_proto::{
    Source, TreeId,
    merge::{Conflict, Lineage},
};

pub use self::markers::{INCOMING, MERGED, NOTE, is_note, unresolved};
use self::{
    delta::{Change, Pair},
    draft::Draft,
    history::{History, Joined},
};
use super::{Entry, Error, Listing, Mode, ObjectId, Pack, Repo, Snapshot, Trees, ls_tree};

/// How many changes one git process is asked for.
const AHEAD: usize = 512;

/// What becomes of a change that does not fit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Misfit {
    /// All of it is left out.
    Omit,
    /// It goes in, and each conflict is marked for an agent to resolve.
    Mark,
}

pub struct Merger<'a> {
    pub repo: Repo,
    pub source: Snapshot,
    lineage: &'a Lineage,
    history: History,
    _packs: Option<Pack>,
}

#[derive(Debug)]
pub struct Merged {
    pub listing: Listing,
    pub conflicts: Vec<Conflict>,
    /// The heads whose changes are in it.
    pub taken: Vec<usize>,
}

/// A merge under way.
struct Progress {
    draft: Draft,
    joined: Joined,
    /// The heads that changed each path.
    authors: BTreeMap<Vec<u8>, Vec<usize>>,
}

/// What git made of one merge.
struct Attempted {
    tree: TreeId,
    /// Absent for a clean merge.
    conflicts: Option<Stages>,
}

impl<'a> Merger<'a> {
    pub async fn open(trees: &Trees, source: &Source, lineage: &'a Lineage) -> Result<Self, Error> {
        let source = trees.load(source, &source.as_tree()).await?;
        let wanted = lineage.trees.iter().filter_map(|ancestor| ancestor.tree.pack);
        let packs = gather::one_pack(trees.blobs(), &source.scratch, wanted).await?;
        let borrowed = source.packs.iter().map(Arc::as_ref).chain(&packs);
        let repo = Repo::new(&source.scratch, borrowed.map(Pack::objects))?;
        let history = History::new(source.id(), lineage)?;
        Ok(Self { repo, source, lineage, history, _packs: packs })
    }

    /// Merges these of the lineage's trees into the source, in this order.
    #[tracing::instrument(skip_all, fields(heads = heads.len()))]
    pub async fn merge(&self, heads: &[usize], misfit: Misfit) -> Result<Merged, Error> {
        self.merge_with(heads, misfit, true).await
    }

    async fn merge_with(&self, heads: &[usize], misfit: Misfit, shortcut: bool) -> Result<Merged, Error> {
        let draft = Draft::of(&self.source.listing);
        let mut progress = Progress { draft, joined: self.history.nothing(), authors: BTreeMap::new() };
        let (mut deltas, mut conflicts, mut taken) = (HashMap::new(), Vec::new(), Vec::new());
        for (place, &head) in heads.iter().enumerate() {
            let bases = self.history.bases(&progress.joined, head);
            let pair = self.history.pair(&bases, head);
            if !deltas.contains_key(&pair) {
                deltas = delta::between(&self.repo, self.foresee(&progress.joined, &heads[place..])).await?;
            }
            let changes = deltas.get(&pair).ok_or_else(|| Error::unreadable("diff-tree"))?;
            let met: Vec<&[u8]> = changes.iter().filter(|it| !progress.draft.admits(it)).map(|it| &*it.path).collect();
            if shortcut && met.is_empty() && bases.len() <= 1 {
                progress.draft.apply(changes);
                progress.credit(changes, head);
            } else {
                let attempted = self.by_git(&mut progress.draft, &bases, head).await?;
                if let Some(paths) = &attempted.conflicts {
                    conflicts.extend(self.describe(&progress, head, paths, &met));
                    if misfit == Misfit::Omit {
                        continue;
                    }
                }
                let step = (progress.draft.id(), attempted.tree);
                let made = delta::between(&self.repo, [step]).await?.remove(&step).unwrap_or_default();
                progress.draft.apply(&made);
                progress.credit(&made, head);
                progress.credit(changes, head);
                if let Some(paths) = &attempted.conflicts {
                    self.leave_notes(&mut progress.draft, place, paths, &met).await?;
                }
            }
            self.history.join(&mut progress.joined, head);
            taken.push(head);
        }
        Ok(Merged { listing: self.list(&mut progress.draft).await?, conflicts, taken })
    }

    /// The changes that the next heads will need, if all of them fit.
    fn foresee(&self, joined: &Joined, heads: &[usize]) -> Vec<Pair> {
        let mut joined = joined.clone();
        let pair = |&head: &usize| {
            let pair = self.history.pair(&self.history.bases(&joined, head), head);
            self.history.join(&mut joined, head);
            pair
        };
        heads.iter().take(AHEAD).map(pair).collect()
    }

    async fn list(&self, draft: &mut Draft) -> Result<Listing, Error> {
        let id = draft.store(&self.repo)?;
        Listing::new(ls_tree(&self.repo, id).await?.0)
    }

    async fn by_git(&self, draft: &mut Draft, bases: &[usize], head: usize) -> Result<Attempted, Error> {
        let sides = self.history.sides(&self.repo, draft.store(&self.repo)?, bases, head)?;
        // Git labels a conflict's sides with the names that it is given.
        for (name, commit) in [MERGED, INCOMING].into_iter().zip(sides) {
            fs::write(self.repo.file("refs").join(name), format!("{commit}\n")).map_err(Error::io("name a commit"))?;
        }
        let output = self.repo.git("merge-tree").args(["--write-tree", "-z", MERGED, INCOMING]).matches().await?;
        read_attempt(&output).ok_or_else(|| Error::unreadable("merge-tree"))
    }

    /// `met` are the paths at which the head's change met an earlier one.
    fn describe(&self, progress: &Progress, head: usize, paths: &Stages, met: &[&[u8]]) -> Vec<Conflict> {
        let name = |index: usize| self.lineage.trees[index].node.clone();
        // After a rename, the other side may know the file by another path.
        let nearby: BTreeSet<usize> = met.iter().flat_map(|path| progress.authors_of(path)).collect();
        let conflict = |path: &[u8]| {
            let here = progress.authors_of(path);
            let against = if here.is_empty() { &nearby } else { &here }.iter().copied().map(name).collect();
            Conflict { path: String::from_utf8_lossy(path).into_owned(), node: name(head), against }
        };
        let paths: BTreeSet<&[u8]> =
            disputed(paths, met).into_iter().map(|(path, _)| markers::unlabelled(path)).collect();
        paths.into_iter().map(conflict).collect()
    }

    /// Git can mark only text. Any other conflict gets a note beside it, so that none is resolved by being overlooked.
    async fn leave_notes(&self, draft: &mut Draft, place: usize, paths: &Stages, met: &[&[u8]]) -> Result<(), Error> {
        let (listing, disputed) = (self.list(draft).await?, disputed(paths, met));
        let files: Vec<&Entry> = disputed.iter().filter_map(|(path, _)| listing.get(path)).collect();
        let marked = markers::count(&self.repo, &files).await?;
        for (path, incoming) in disputed {
            if marked.get(path).is_none_or(|markers| markers.labelled == 0) {
                let id = incoming.map_or_else(|| self.repo.store("blob", b""), Ok)?;
                let path = [markers::unlabelled(path), format!("{NOTE}{}", place + 1).as_bytes()].concat();
                draft.set(&path, Some((Mode::File, id)));
            }
        }
        Ok(())
    }
}

/// Each path in conflict, with the incoming file if there is one.
type Stages = BTreeMap<Vec<u8>, Option<ObjectId>>;

/// Git names no file for some conflicts between renamed folders.
fn disputed<'a>(paths: &'a Stages, met: &[&'a [u8]]) -> Vec<(&'a [u8], Option<ObjectId>)> {
    if paths.is_empty() {
        return vec![(met.first().copied().unwrap_or(b"."), None)];
    }
    paths.iter().map(|(path, incoming)| (&**path, *incoming)).collect()
}

impl Progress {
    fn credit(&mut self, changes: &[Change], head: usize) {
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

/// The tree, then only after a conflict: the stages of each path, an empty record, and messages.
fn read_attempt(output: &[u8]) -> Option<Attempted> {
    let (tree, rest) = (ObjectId::parse(output.get(..40)?)?.into(), output.get(41..)?);
    let mut conflicts = Stages::new();
    for record in rest.split(|&byte| byte == 0).take_while(|record| !record.is_empty()) {
        let (fields, path) = record.split_at(record.iter().position(|&byte| byte == b'\t')?);
        let incoming = conflicts.entry(path[1..].to_vec()).or_default();
        if fields.ends_with(b" 3") {
            *incoming = Some(ObjectId::parse(fields.split(|&byte| byte == b' ').nth(1)?)?);
        }
    }
    Some(Attempted { tree, conflicts: (!rest.is_empty()).then_some(conflicts) })
}
