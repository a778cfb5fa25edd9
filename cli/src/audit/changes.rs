//! Audits what an attempt did to files: its trees, its patch, and the bounds that the plan set.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
};

use baton_proto::{
    Blob, Change, ChangeCounter, SomePaths, Step, Tree, TreeId, Version, WorkspaceOutcome,
    plan::{Bounds, ChangedPaths, Work, Writes},
};
use baton_trees::git::{self, Listing, Paths, Snapshot, merge};

use super::{
    AttemptAudit,
    problem::{Checked, Fault, ProblemCode},
};

/// More than any header of a patch, which the counter must get in one piece.
const LONGEST_PIECE: u64 = 64 << 10;

/// A change as the audit itself found it.
pub(super) struct Measured {
    pub size: Change,
    pub paths: SomePaths,
}

/// The trees of an attempt, each found whole in its packs.
struct AttemptTrees {
    start: Snapshot,
    given: Option<Snapshot>,
    result: Snapshot,
}

/// The files of an attempt's trees. In a proof, they have only the paths that some patch touches.
#[derive(Clone, Copy)]
pub(super) struct AttemptFiles<'a> {
    pub start: &'a Listing,
    pub given: Option<&'a Listing>,
    pub result: &'a Listing,
}

impl AttemptAudit<'_> {
    /// Gives the change, if there is one and its patch holds.
    pub(super) async fn change(&self, faults: &mut Vec<Fault>) -> Option<Measured> {
        let workspace = self.attempt.outcome.workspace().filter(|_| self.run.source.is_some())?;
        let (trees, patch) = self.trees(workspace).await.map_err(|fault| faults.push(fault)).ok()??;
        let size = self.apply("its patch", &trees.start, patch, &trees.result).await;
        let size = size.map_err(|fault| faults.push(fault)).ok();
        faults.extend(size.as_ref().and_then(|size| counted(workspace, size).err()));
        let changed = trees.start.listing.differences(&trees.result.listing);
        if self.attempt.outcome.error.is_none() {
            faults.extend(self.given(workspace).err());
            let given = trees.given.as_ref().map(|given| &*given.listing);
            let files = AttemptFiles { start: &trees.start.listing, given, result: &trees.result.listing };
            faults.extend(self.bounds(workspace, files, &changed).err());
            faults.extend(self.tree_of_tests(workspace, files, Listing::id).err());
            faults.extend(Box::pin(self.merge(files)).await.err());
        }
        Some(Measured { size: size?, paths: SomePaths::of(changed)? })
    }

    pub(super) async fn load(&self, what: &str, tree: Tree) -> Checked<Snapshot> {
        Box::pin(self.run.packs()?.load(self.run.state.source(), &tree)).await.map_err(ProblemCode::Pack.reading(what))
    }

    /// `None` for an attempt that failed before it had a tree.
    async fn trees(&self, workspace: &WorkspaceOutcome) -> Checked<Option<(AttemptTrees, Blob)>> {
        let given = match workspace.given {
            Some(given) => Some(self.load("the tree that it was given", given.tree).await?),
            None => None,
        };
        let (tree, patch) = match (workspace.tree, workspace.patch) {
            (Some(tree), Some(patch)) => (tree, patch),
            (None, None) => return Ok(None),
            _ => return Err(ProblemCode::Patch.fault("it seals only one of a tree and its patch")),
        };
        let start = self.load("its start tree", self.attempt.manifest.start).await?;
        let start = self.seen_of(start).await?;
        // No pack is sealed for the tree that a node with `cache` saw.
        let is_as_seen = self.spec.cache.is_some() && tree == (Tree { id: start.id(), pack: None });
        let result = if is_as_seen { start.clone() } else { self.load("its tree", tree).await? };
        Ok(Some((AttemptTrees { start, given, result }, patch)))
    }

    /// The part of its start tree that the node saw.
    async fn seen_of(&self, start: Snapshot) -> Checked<Snapshot> {
        let Some(cache) = &self.spec.cache else { return Ok(start) };
        let narrowed = Box::pin(self.run.packs()?.narrow(self.run.state.source(), &start, &cache.paths)).await;
        Ok(narrowed.map_err(ProblemCode::Pack.reading("the paths that it saw"))?.1)
    }

    /// Holds that the patch turns `from` into `to`, and counts it.
    pub(super) async fn apply(&self, what: &str, from: &Snapshot, patch: Blob, to: &Snapshot) -> Checked<Change> {
        if patch.size == 0 {
            let differs = || format!("{what} is empty, and the tree {} is not the tree {}", to.id(), from.id());
            return ProblemCode::Patch.unless(from.id() == to.id(), differs).map(|()| Change::default());
        }
        let applied = async {
            // This repository lacks the result's files. Git would take a binary one from there, and not from the patch.
            let repo = from.repo()?;
            let file = repo.file("patch");
            Box::pin(self.run.blobs.get_file(patch, &file)).await?;
            repo.prove(&from.listing, &file, &to.listing).await?;
            File::open(&file).and_then(|file| count(BufReader::new(file))).map_err(git::Error::io("read a patch"))
        };
        applied.await.map_err(ProblemCode::Patch.reading(what))
    }

    /// An agent's own change counts from `given`, so a false one would hide a change.
    pub(super) fn given(&self, workspace: &WorkspaceOutcome) -> Checked {
        let holds = match (self.attempt.manifest.step.as_deref(), workspace.given) {
            (Some(Step::Round(round)), given) => given == round.given,
            (_, None) => true,
            (_, Some(given)) if matches!(self.spec.work, Work::Merge(_)) => Some(given.tree) == workspace.tree,
            (_, Some(_)) => self.spec.setup.is_some(),
        };
        ProblemCode::Change.unless(holds, || "its `given` is not what `setup`, a merge or its last round left".into())
    }

    pub(super) fn bounds(&self, workspace: &WorkspaceOutcome, files: AttemptFiles<'_>, all: &[Vec<u8>]) -> Checked {
        let values = self.run.state.values(self.attempt.node);
        let unusable = |error| ProblemCode::Writes.fault(error);
        let has_agent = self.attempt.outcome.round().is_some_and(|round| round.session.is_some());
        let (harness, strays): (_, Vec<Vec<u8>>) = if all.is_empty() && files.given.is_none() {
            (None, Vec::new())
        } else if has_agent {
            let from = files.given.unwrap_or(files.start);
            let own = from.differences(files.result);
            let given = files.start.differences(from);
            let changed = ChangedPaths { all, own: &own, given: &given };
            let bounds = Bounds::new(self.spec, values, self.attempt.manifest.merge.as_deref()).map_err(unusable)?;
            (bounds.harness(changed), bounds.strays(changed).into_iter().cloned().collect())
        } else {
            let writes = self.spec.writes.as_deref().map(|entries| Writes::new(entries, values));
            let writes = writes.transpose().map_err(unusable)?;
            let has_notes = self.attempt.outcome.merge().is_some_and(|merge| !merge.conflicts.is_empty());
            let is_outside = |path: &&Vec<u8>| {
                writes.as_ref().is_some_and(|writes| !writes.allows(path)) && !(has_notes && merge::is_note(path))
            };
            (None, all.iter().filter(is_outside).cloned().collect())
        };
        // Strays that the log owns up to keep the gate open.
        ProblemCode::Writes.unless(SomePaths::of(&strays) == workspace.strays, || match &workspace.strays {
            None => format!("it changes what the plan does not allow: {}", strays.iter().collect::<Paths>()),
            Some(said) => format!("the log says that it strayed to {said}, and its tree says otherwise"),
        })?;
        // A worker of level 1 records none of this, and the caveat `harness_changed` then says so.
        let is_recorded = workspace.change.is_some()
            || workspace.given.is_some()
            || workspace.harness.is_some()
            || self.spec.least_version() > Version::V1;
        ProblemCode::Change.unless(!is_recorded || harness == workspace.harness, || {
            let [said, found] =
                [&workspace.harness, &harness].map(|paths| paths.as_ref().map_or("none".into(), SomePaths::to_string));
            format!("of harness files, the log says that the agent changed {said}, and it changed {found}")
        })
    }

    /// `new_tests` is tried on the start tree with only the changes in its paths.
    pub(super) fn tree_of_tests(
        &self,
        workspace: &WorkspaceOutcome,
        files: AttemptFiles<'_>,
        id_of: impl Fn(&Listing) -> TreeId,
    ) -> Checked {
        let trial = workspace.check.as_ref().and_then(|check| check.tests_alone.as_ref());
        let (Some(trial), Some(verify)) = (trial, &self.spec.verify) else { return Ok(()) };
        let tests = Writes::new(&verify.new_tests, self.run.state.values(self.attempt.node));
        let tests = tests.map_err(|error| ProblemCode::Tests.fault(error.in_key("new_tests")))?;
        let start = files.given.filter(|_| !matches!(self.spec.work, Work::Merge(_))).unwrap_or(files.start);
        let mixed = start.with_changes(files.result, |path| tests.allows(path));
        let mixed = mixed.as_ref().map(id_of).ok();
        ProblemCode::Tests.unless(mixed == Some(trial.tree), || {
            format!("`new_tests` was tried on the tree {}, not on the start tree with the changed tests", trial.tree)
        })
    }
}

/// `size` is that of the attempt's patch.
pub(super) fn counted(workspace: &WorkspaceOutcome, size: &Change) -> Checked {
    let Some(said) = &workspace.change else { return Ok(()) };
    ProblemCode::Change.unless(said == size, || format!("the log says {said}, and its patch has {size}"))
}

pub(super) fn count(mut patch: impl BufRead) -> io::Result<Change> {
    let mut counter = ChangeCounter::default();
    let mut piece = Vec::new();
    while patch.by_ref().take(LONGEST_PIECE).read_until(b'\n', &mut piece)? > 0 {
        counter.feed(&piece);
        piece.clear();
    }
    Ok(counter.finish())
}
