//! An attempt at a `merge` node: the merge, its check and the blame, or else a round of the agent that mends it.

mod blame;
mod words;

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
};

use baton_backends::BlobError;
use baton_proto::{
    Chooser, Code, Failure, MergeOutcome, Step, Tree, TreeId, WorkspaceOutcome, gate,
    merge::{Blame, Conflict, Lineage, MergeReport},
    plan::{Merge, Verify, Writes},
};
use baton_trees::git::{
    self, Listing, Pack, Paths, Stored,
    merge::{self, Merged, Merger, Misfit},
};
use tokio::time::Instant;

use super::{Context, Machine, agent, check, grants, outage, read::in_time};
use crate::{
    agent::mission::{Findings, fix_prompt},
    workspace::{self, Content, Secrets},
};

pub(super) use self::words::findings;

/// Keeps a seal within one message. The log names every conflict.
const MOST_CONFLICTS: usize = 1000;
const MOST_OPPONENTS: usize = 20;

pub(super) async fn attempt(
    machine: &Machine,
    context: &Context,
    work: &Merge,
    MergeOutcome { report, round: outcome }: &mut MergeOutcome,
) -> Result<(), Failure> {
    let task = &context.task;
    if let (Some(Step::Round(round)), Some(fix)) = (task.manifest.step.as_deref(), &work.fix) {
        *report = MergeReport { conflicts: round.conflicts.clone(), blame: round.blame.clone() };
        return agent::attempt(machine, context, fix, outcome, Some(report)).await;
    }
    let Some(lineage) = task.manifest.merge.as_deref() else {
        return Err(Failure::new(Code::MissingInput, "the task names no trees to merge"));
    };
    grants::admit(machine, context)?;
    let deadline = Instant::now() + context.timeout();
    context.log.note(format_args!("trees to merge: {}", lineage.heads.len()));
    task.manifest.left_out.iter().for_each(|node| context.log.note(format_args!("left out, as it failed: {node}")));

    let misfit = if work.fix.is_some() { Misfit::Mark } else { Misfit::Omit };
    let merging = async {
        let open = || Box::pin(Merger::open(&machine.trees, &task.source, lineage));
        let merger = outage::ride_out(is_away, open).await?;
        let merged = merger.merge(&lineage.heads, misfit).await?;
        Ok((merger, merged))
    };
    let (merger, Merged { listing, conflicts, taken }) = in_time(context, merging).await?;
    conflicts.iter().for_each(|conflict| context.log.note(format_args!("conflict: {conflict}")));
    report.conflicts = bounded(context, conflicts);
    let job = Job { machine, context, merger, lineage };
    let tree = context.stop.unless_raised(job.seal(&listing, &mut outcome.workspace)).await??;

    let (mut found, mut verdict) = (Findings::default(), Ok(()));
    // A tree with marked conflicts is not worth a check.
    if let Some(verify) = task.node.verify.as_ref().filter(|_| misfit == Misfit::Omit || report.conflicts.is_empty()) {
        let before = context.log.size();
        let checked = job.check(verify, tree).await?;
        found.check = agent::printed_since(context, before);
        (outcome.workspace.check, verdict) = (Some(checked.check), checked.verdict);
        if let Err(failure) = &verdict {
            context.log.note(failure);
            report.blame = Some(job.blame(verify, &taken, tree.id, deadline).await?);
        }
    }
    outcome.workspace.gate = gate::of_round(&task.node, outcome, Some(report));
    if *report == MergeReport::default() {
        return Ok(());
    }
    let (Some(fix), Some(gate)) = (&work.fix, outcome.workspace.gate) else {
        return Err(words::failure(report, outcome.workspace.check.is_some().then_some(verdict)));
    };
    report.blame.iter().for_each(|blame| context.log.note(blame));
    context.log.note(format_args!("gate: {gate}"));
    found.merge = findings(report);
    outcome.fix_prompt = Some(context.seal_fix_prompt(&fix_prompt(gate, task, fix, outcome, &found)).await?);
    Ok(())
}

/// After a fix round, keeps in the report only the conflicts that `tree` still has.
pub(super) async fn look_again(
    machine: &Machine,
    context: &Context,
    tree: Tree,
    report: &mut MergeReport,
) -> Result<(), Failure> {
    if report.conflicts.is_empty() {
        return Ok(());
    }
    let snapshot = outage::ride_out(is_away, || Box::pin(machine.trees.load(&context.task.source, &tree))).await?;
    report.conflicts = bounded(context, merge::unresolved(&snapshot, &report.conflicts).await?);
    report.conflicts.iter().for_each(|conflict| context.log.note(format_args!("still in conflict: {conflict}")));
    Ok(())
}

fn is_away(error: &git::Error) -> bool {
    matches!(error, git::Error::Blobs(BlobError::Unreachable(_)))
}

fn bounded(context: &Context, mut conflicts: Vec<Conflict>) -> Vec<Conflict> {
    if conflicts.len() > MOST_CONFLICTS {
        context.log.note(format_args!("the seal names the first {MOST_CONFLICTS} of {} conflicts", conflicts.len()));
        conflicts.truncate(MOST_CONFLICTS);
    }
    for Conflict { against, .. } in &mut conflicts {
        against.drain(..against.len().saturating_sub(MOST_OPPONENTS));
    }
    conflicts
}

struct Job<'a> {
    machine: &'a Machine,
    context: &'a Context,
    merger: Merger<'a>,
    lineage: &'a Lineage,
}

impl Job<'_> {
    /// Leaves the tree's pack in the file `pack`.
    async fn pack(&self, listing: &Listing) -> Result<Tree, git::Error> {
        let Merger { repo, source, .. } = &self.merger;
        let pack = repo.pack(listing, Some(&source.listing), Stored::ByOthers, &repo.file("pack")).await?;
        Ok(Tree { id: listing.id(), pack })
    }

    /// Stores the tree, and its patch from the source. A change outside `writes` fails, and is sealed all the same.
    async fn seal(&self, listing: &Listing, outcome: &mut WorkspaceOutcome) -> Result<Tree, Failure> {
        let (Merger { repo, source, .. }, Context { task, blobs, .. }) = (&self.merger, self.context);
        let (start, tree) = (task.manifest.start, self.pack(listing).await?);
        workspace::write_patch(repo, &start, &tree, &Secrets::default()).await?;
        if tree.id != start.id {
            repo.prove(start.id, &repo.file("patch"), tree.id).await?;
        }
        let store = |name| {
            outage::ride_out(is_away, move || Box::pin(async move { Ok(blobs.put_file(repo.file(name)).await?) }))
        };
        if tree.pack.is_some() {
            store("pack").await?;
        }
        (outcome.patch, outcome.tree) = (Some(store("patch").await?), Some(tree));

        let Some(entries) = &task.node.writes else { return Ok(tree) };
        let writes = Writes::new(entries, task.values()).map_err(workspace::Error::from)?;
        let changed = source.listing.differences(listing);
        let paths: Paths = changed.iter().filter(|path| !merge::is_note(path) && !writes.allows(path)).collect();
        if paths.is_empty() {
            return Ok(tree);
        }
        Err(Failure::new(Code::OutsideWrites, format!("these changes lie outside `writes`: {paths}")))
    }

    async fn check(&self, verify: &Verify, tree: Tree) -> Result<check::Checked, Failure> {
        let Some(command) = &verify.run else {
            return Err(Failure::new(Code::Unverified, "a merge's check needs a `run`"));
        };
        check::run(self.machine, self.context, verify, (command, Chooser::Plan), Content::tree(tree)).await
    }

    /// The merge of some heads, which a sandbox can be given while the pack is held. Nothing of it is stored.
    async fn trial(&self, heads: &[usize]) -> Result<(Tree, Option<Arc<Pack>>), git::Error> {
        let tree = self.pack(&self.merger.merge(heads, Misfit::Omit).await?.listing).await?;
        let Some(blob) = tree.pack else { return Ok((tree, None)) };
        Ok((tree, Some(self.machine.trees.adopt(blob, &self.merger.repo.file("pack")).await?)))
    }

    /// Finds which of `heads`, whose merge is the tree `failed`, make it fail. No check starts after the deadline.
    async fn blame(
        &self,
        verify: &Verify,
        heads: &[usize],
        failed: TreeId,
        deadline: Instant,
    ) -> Result<Blame, Failure> {
        let (context, mut verdicts) = (self.context, HashMap::from([(failed, true)]));
        let name = |head: usize| self.lineage.trees[head].node.clone();
        let mut search = blame::Search::new(self.lineage, heads);
        while let Some(subset) = search.next().filter(|_| Instant::now() < deadline) {
            let (tree, _held) = context.stop.unless_raised(self.trial(&subset)).await??;
            if let Entry::Vacant(untried) = verdicts.entry(tree.id) {
                let names = words::some_of(subset.iter().map(|head| name(*head)));
                context.log.note(format_args!("blame: the source with {names}"));
                let fails = self.check(verify, tree).await?.verdict.is_err();
                context.log.note(if fails { "blame: it fails" } else { "blame: it passes" });
                untried.insert(fails);
            }
            search.learn(subset, verdicts[&tree.id]);
        }
        let blame::Finding { culprits, minimal } = search.finding();
        let (source_fails, checks) = (culprits.is_empty(), verdicts.len() as u32 - 1);
        Ok(Blame { culprits: culprits.into_iter().map(name).collect(), source_fails, minimal, checks })
    }
}
