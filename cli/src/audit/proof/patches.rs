//! Applies a proof's patches to the parent of its commit, and holds the trees that come of it against the log.
//!
//! A source is its files as they are checked out. With submodules, Git LFS or converted line ends, a clone's objects do
//! not give that tree. The patches are then tried all the same, and what does not work out is named as not checked.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use baton_proto::{
    Blob, Checkout, CommitId, EffectReport, Offer, SomePaths, Source, Tree, TreeId, WorkspaceOutcome,
    merge::Lineage,
    verify::{Proof, ProvedWork},
};
use baton_trees::{
    clone::{self, Commit, Excerpt, Objects, patch_paths},
    git::{self, Listing, Paths},
};

use crate::{
    audit::{
        AttemptAudit,
        changes::{self, AttemptFiles, Measured},
        problem::{Checked, Fault, ProblemCode},
    },
    error::Result,
};

const INEXACT: &str = "the ids of the run's trees: its source had submodules, LFS files or converted files, which a \
                       clone stores otherwise";

pub(super) struct Replay<'a> {
    objects: &'a Objects,
    proof: &'a Proof,
    commit: Commit,
    parent_tree: TreeId,
    excerpt: Excerpt<'a>,
    /// Whether the parent has the source's very tree.
    is_exact: bool,
    /// Each tree that the patches have led to, by the id that the log gives it.
    trees: HashMap<TreeId, Arc<Listing>>,
    /// A node's patch is often the very one that the approver is shown.
    applied: HashMap<(TreeId, Blob), Arc<Listing>>,
    /// Whether some patch did not give its tree, so that no later tree can be made.
    is_stuck: bool,
    pub unchecked: BTreeSet<String>,
}

fn broken(error: clone::Error) -> Fault {
    Fault::Broken(error.into())
}

/// The verifier has found each blob that the audit reads.
fn bytes(proof: &Proof, blob: Blob) -> &[u8] {
    proof.blobs.get(&blob.digest).map_or(&[], Vec::as_slice)
}

fn offer_of(audit: &AttemptAudit<'_>) -> Option<Offer> {
    if let Some(EffectReport::Proposed(offer)) = audit.attempt.outcome.effect() { Some(offer.clone()) } else { None }
}

impl<'a> Replay<'a> {
    pub async fn begin(
        objects: &'a Objects,
        proof: &'a Proof,
        commit: CommitId,
        own: &ProvedWork,
        below: &[ProvedWork],
    ) -> Result<Self> {
        let commit = objects.commit(commit).await?;
        // The verifier has held the commit's text, with its one parent, against the log.
        let parent_tree = objects.commit(commit.parents.first().copied().unwrap_or(commit.id)).await?.tree;
        let patches = below.iter().chain([own]).flat_map(|work| {
            let patched = work.attempts.iter().filter(|attempt| work.patched.contains(&attempt.line));
            patched.filter_map(|attempt| attempt.outcome.patch())
        });
        let shown = own.push.and_then(|push| own.state.offer(push)?.change);
        let patches: BTreeSet<Blob> = patches.chain(shown).collect();
        let paths: Vec<_> = patches.into_iter().flat_map(|patch| patch_paths(bytes(proof, patch))).collect();
        let source = own.state.source();
        let folder = source.checkout.as_deref().map_or(&[][..], Checkout::prefix);
        let excerpt = Excerpt::open(objects, parent_tree, folder, paths.into_iter()).await?;
        let is_exact = excerpt.whole_id(&excerpt.source) == source.tree;
        Ok(Self {
            objects,
            proof,
            commit,
            parent_tree,
            trees: HashMap::from([(source.tree, excerpt.source.clone())]),
            excerpt,
            is_exact,
            applied: HashMap::new(),
            is_stuck: false,
            unchecked: (!is_exact).then(|| INEXACT.to_owned()).into_iter().collect(),
        })
    }

    /// Gives the change, as its patch has it.
    pub async fn change(&mut self, audit: &AttemptAudit<'_>, faults: &mut Vec<Fault>) -> Option<Measured> {
        let workspace = audit.attempt.outcome.workspace()?;
        let patch = bytes(self.proof, workspace.patch?);
        let size = changes::count(patch).ok()?;
        faults.extend(changes::counted(workspace, &size).err());
        faults.extend(audit.given(workspace).err());
        match self.result(audit, workspace).await {
            Ok(Some((start, result))) => faults.extend(self.bounds(audit, workspace, &start, &result).await.err()),
            Ok(None) => self.is_stuck = true,
            Err(fault) => {
                self.is_stuck = true;
                faults.push(fault);
            }
        }
        Some(Measured { size, paths: SomePaths::of(patch_paths(patch).collect::<BTreeSet<_>>())? })
    }

    /// The attempt's start tree, and what its patch makes of that.
    async fn result(
        &mut self,
        audit: &AttemptAudit<'_>,
        workspace: &WorkspaceOutcome,
    ) -> Checked<Option<(Arc<Listing>, Arc<Listing>)>> {
        let (Some(tree), Some(patch), false) = (workspace.tree, workspace.patch, self.is_stuck) else {
            return Ok(None);
        };
        let start = self.tree(audit.attempt.manifest.start.id)?;
        // The id of a node with `cache` is that of the part that it saw, and the rules give it an empty patch.
        if audit.spec.cache.is_some() {
            return Ok(Some((start.clone(), start)));
        }
        let Some(result) = self.apply("its patch", &start, patch).await? else { return Ok(None) };
        if self.is_exact {
            let found = self.excerpt.whole_id(&result);
            let differs = || format!("its patch gives tree {found}, and the log says tree {}", tree.id);
            ProblemCode::Patch.unless(found == tree.id, differs)?;
        }
        self.trees.insert(tree.id, result.clone());
        Ok(Some((start, result)))
    }

    fn tree(&self, id: TreeId) -> Checked<Arc<Listing>> {
        let unknown = || ProblemCode::Patch.fault(format!("no patch leads to the tree {id}, which it starts from"));
        self.trees.get(&id).cloned().ok_or_else(unknown)
    }

    /// `None` if the patch does not apply, and that may be due to the form in which the clone stores the files.
    async fn apply(&mut self, what: &str, from: &Arc<Listing>, patch: Blob) -> Checked<Option<Arc<Listing>>> {
        if let Some(known) = self.applied.get(&(from.id(), patch)).or((patch.size == 0).then_some(from)) {
            return Ok(Some(known.clone()));
        }
        match self.excerpt.apply(from, bytes(self.proof, patch)).await.map(Arc::new) {
            Ok(result) => {
                self.applied.insert((from.id(), patch), result.clone());
                Ok(Some(result))
            }
            Err(clone::Error::Git(git::Error::Unsealable(_))) if !self.is_exact => {
                self.unchecked.insert("the patches, `writes` and merges: a patch changes such a file".into());
                Ok(None)
            }
            Err(clone::Error::Git(error)) => Err(ProblemCode::Patch.reading(what)(error)),
            Err(error) => Err(broken(error)),
        }
    }

    /// Holds the change against the plan's `writes` and `new_tests`, and against the members of its merge.
    async fn bounds(
        &mut self,
        audit: &AttemptAudit<'_>,
        workspace: &WorkspaceOutcome,
        start: &Listing,
        result: &Listing,
    ) -> Checked {
        let given = workspace.given.map(|given| self.trees.get(&given.tree.id).cloned());
        if let Some(None) = given {
            let node = audit.run.state.name(audit.attempt.node);
            let what =
                format!("that {node} kept to `writes`, as no patch shows what `setup` or a merge had left for it");
            self.unchecked.insert(what);
            return Ok(());
        }
        let given = given.flatten();
        let files = AttemptFiles { start, given: given.as_deref(), result };
        audit.bounds(workspace, files, &start.differences(result))?;
        if self.is_exact {
            audit.tree_of_tests(workspace, files, |listing| self.excerpt.whole_id(listing))?;
        }
        let Some((lineage, sealed)) = audit.merged(files) else { return Ok(()) };
        // A proof lacks the members that were left out, and no merge reads them.
        let known = |tree: Tree| self.trees.get(&tree.id).unwrap_or(&self.excerpt.source).clone();
        let trees: Vec<_> = lineage.trees.iter().map(|member| known(member.tree)).collect();
        let mut lineage = Lineage::clone(lineage);
        for (member, listing) in lineage.trees.iter_mut().zip(&trees) {
            member.tree = Tree { id: listing.id(), pack: None };
        }
        let merger = Box::pin(self.excerpt.merger(audit.run.state.source(), &lineage, &trees)).await;
        audit.merge_again(&merger.map_err(ProblemCode::Merge.reading("its members"))?, sealed).await
    }

    /// Holds the commit against the tree that was checked, and against the change that its approver was shown.
    pub async fn pushed(&mut self, audit: &AttemptAudit<'_>) -> Checked {
        let source = audit.run.state.source();
        let Some(offer) = offer_of(audit) else { return Ok(()) };
        ProblemCode::Commit.unless(source.commit_tree == Some(self.parent_tree), || {
            format!("the commit's parent has the tree {}, and the run's source had another", self.parent_tree)
        })?;
        if !self.is_stuck {
            let pushed = self.tree(audit.attempt.manifest.start.id)?;
            if let Some(change) = offer.change {
                let what = "the change that its approver is shown";
                let shown = self.apply(what, &self.excerpt.source.clone(), change).await?;
                let holds = shown.is_none_or(|shown| shown.id() == pushed.id());
                ProblemCode::Patch.unless(holds, || format!("{what} does not give the tree that it pushes"))?;
            }
            if self.excerpt.root_id(&pushed) == self.commit.tree {
                return Ok(());
            }
            let may_differ = !self.is_exact || self.excerpt.has_attributes() || has_rules(source, &offer);
            ProblemCode::Contract.unless(may_differ, || "its commit does not hold the tree that was checked".into())?;
            self.unchecked
                .insert("the changed files that git converts or ignores, which the contract remarks on".into());
        }
        let changed = self.objects.changed_paths(self.parent_tree, self.commit.tree).await.map_err(broken)?;
        let strays: Paths = changed.iter().filter(|path| !self.excerpt.reaches(path)).collect();
        ProblemCode::Contract.unless(strays.is_empty(), || format!("its commit changes what no patch does: {strays}"))
    }
}

/// Whether the submitter's own settings could make git store a file otherwise than it was checked, or not at all.
fn has_rules(source: &Source, offer: &Offer) -> bool {
    let converts = |checkout: &Checkout| checkout.autocrlf.is_some() || checkout.has_attributes();
    offer.uncommitted.is_some() || source.checkout.as_deref().is_some_and(converts)
}
