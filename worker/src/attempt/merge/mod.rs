//! An attempt at a `merge` node: the merge, its check and the blame, or else a round of the agent that mends it.

mod blame;
mod failure;

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
};

use baton_proto::{
    Chooser, Code, Failure, MergeOutcome, Step, Tree, TreeId, WorkspaceOutcome, gate,
    merge::{Blame, Lineage, MergeReport},
    plan::{Command, Merge, Writes},
};
use baton_trees::git::{
    self, Listing, Pack, Paths, Stored,
    merge::{self, Merged, Merger, OnConflict},
};
use tokio::time::Instant;

use self::blame::TrialVerdict;
use super::{
    AttemptContext, Machine, agent,
    check::Checker,
    conflicts::{bounded, findings},
    grants, outage,
    read::in_time,
};
use crate::{
    agent::mission::{GateFindings, fix_prompt},
    workspace::{self, Secrets},
};

pub(super) async fn attempt(
    machine: &Machine,
    context: &AttemptContext,
    work: &Merge,
    MergeOutcome { report, round: outcome }: &mut MergeOutcome,
) -> Result<(), Failure> {
    let task = &context.task;
    if let (Some(Step::Round(round)), Some(fix)) = (task.manifest.step.as_deref(), &work.fix) {
        *report =
            MergeReport { conflicts: round.conflicts.clone(), blame: round.blame.clone(), ..MergeReport::default() };
        return agent::attempt(machine, context, fix, outcome, Some(report)).await;
    }
    let Some(lineage) = task.manifest.merge.as_deref() else {
        return Err(Failure::new(Code::MissingInput, "the task names no trees to merge"));
    };
    grants::admit(machine, context)?;
    let checker = Checker::admitted(machine, context).await?;
    let deadline = Instant::now() + context.timeout();
    context.log.note(format_args!("trees to merge: {}", lineage.heads.len()));
    task.manifest.left_out.iter().for_each(|node| context.log.note(format_args!("left out, as it failed: {node}")));

    let on_conflict = if work.fix.is_some() { OnConflict::Mark } else { OnConflict::Omit };
    let merging = async {
        let open = || Box::pin(Merger::open(&machine.trees, &task.source, lineage));
        let merger = outage::retry(open).await?;
        let merged = merger.merge(&lineage.heads, on_conflict).await?;
        Ok((merger, merged))
    };
    let (merger, Merged { listing, conflicts, taken }) = in_time(context, merging).await?;
    conflicts.iter().for_each(|conflict| context.log.note(format_args!("conflict: {conflict}")));
    report.conflicts = bounded(context, conflicts);
    let attempt = MergeAttempt { machine, context, merger, lineage };
    let tree = context.stop.unless_raised(attempt.seal(&listing, &mut outcome.workspace)).await??;

    let mut found = GateFindings::default();
    let mut verdict = Ok(());
    // A tree with marked conflicts is not worth a check.
    if let Some(checker) = checker.filter(|_| on_conflict == OnConflict::Omit || report.conflicts.is_empty()) {
        let Some(command) = &checker.verify.run else {
            return Err(Failure::new(Code::Unverified, "a merge's check needs a `run`"));
        };
        let checked = checker.run(command, Chooser::Plan, &outcome.workspace).await?;
        found.check = checked.feedback;
        outcome.workspace.check = Some(checked.check);
        verdict = checked.verdict;
        if let Err(failure) = &verdict {
            context.log.note(failure);
            report.blame = Some(attempt.blame(&checker, command, &taken, tree.id, deadline).await?);
        }
    }
    outcome.workspace.gate = gate::of_round(&task.node, outcome, Some(report));
    if *report == MergeReport::default() {
        return Ok(());
    }
    let (Some(fix), Some(gate)) = (&work.fix, outcome.workspace.gate) else {
        return Err(failure::of(report, outcome.workspace.check.is_some().then_some(verdict)));
    };
    report.blame.iter().for_each(|blame| context.log.note(blame));
    context.log.note(format_args!("gate: {gate}"));
    found.merge = findings(report);
    outcome.fix_prompt = Some(context.seal_fix_prompt(&fix_prompt(gate, task, fix, outcome, &found)).await?);
    Ok(())
}

struct MergeAttempt<'a> {
    machine: &'a Machine,
    context: &'a AttemptContext,
    merger: Merger<'a>,
    lineage: &'a Lineage,
}

impl MergeAttempt<'_> {
    /// Packs the tree into the repository's file `pack`.
    async fn pack(&self, listing: &Listing) -> Result<Tree, git::Error> {
        let Merger { repo, source, .. } = &self.merger;
        let pack = repo.pack(listing, Some(&source.listing), Stored::ByOthers, &repo.file("pack")).await?;
        Ok(Tree { id: listing.id(), pack })
    }

    /// Stores the tree, and its patch from the source. A change outside `writes` fails, and is sealed all the same.
    async fn seal(&self, listing: &Listing, outcome: &mut WorkspaceOutcome) -> Result<Tree, Failure> {
        let Merger { repo, source, .. } = &self.merger;
        let AttemptContext { task, blobs, .. } = self.context;
        let start = task.manifest.start;
        let tree = self.pack(listing).await?;
        workspace::write_patch(repo, &start, &tree, &Secrets::default()).await?;
        if tree.id != start.id {
            repo.prove(start.id, &repo.file("patch"), tree.id).await?;
        }
        let store = |name| {
            outage::retry(move || {
                Box::pin(async move { blobs.put_file(repo.file(name)).await.map_err(git::Error::from) })
            })
        };
        if tree.pack.is_some() {
            store("pack").await?;
        }
        outcome.patch = Some(store("patch").await?);
        outcome.tree = Some(tree);

        let Some(entries) = &task.node.writes else { return Ok(tree) };
        let writes = Writes::new(entries, task.values()).map_err(workspace::Error::from)?;
        let changed = source.listing.differences(listing);
        let paths: Paths = changed.iter().filter(|path| !merge::is_note(path) && !writes.allows(path)).collect();
        if paths.is_empty() {
            return Ok(tree);
        }
        Err(Failure::new(Code::OutsideWrites, format!("these changes lie outside `writes`: {paths}")))
    }

    /// The merge of some heads, which a sandbox can be given while the pack is held. Nothing of it is stored.
    async fn trial(&self, heads: &[usize]) -> Result<(Tree, Option<Arc<Pack>>), git::Error> {
        let tree = self.pack(&self.merger.merge(heads, OnConflict::Omit).await?.listing).await?;
        let Some(blob) = tree.pack else { return Ok((tree, None)) };
        Ok((tree, Some(self.machine.trees.adopt(blob, &self.merger.repo.file("pack")).await?)))
    }

    /// Finds which of `heads`, whose merge is the tree `failed`, make it fail. No check starts after the deadline.
    async fn blame(
        &self,
        checker: &Checker<'_>,
        command: &Command,
        heads: &[usize],
        failed: TreeId,
        deadline: Instant,
    ) -> Result<Blame, Failure> {
        let context = self.context;
        let mut verdicts = HashMap::from([(failed, TrialVerdict::Fails)]);
        let name = |head: usize| self.lineage.trees[head].node.clone();
        let mut search = blame::BlameSearch::new(self.lineage, heads);
        while let Some(subset) = search.next().filter(|_| Instant::now() < deadline) {
            let (tree, _held) = context.stop.unless_raised(self.trial(&subset)).await??;
            if let Entry::Vacant(untried) = verdicts.entry(tree.id) {
                let names = failure::some_of(subset.iter().map(|head| name(*head)));
                context.log.note(format_args!("blame: the source with {names}"));
                let (verdict, note) = match checker.trial(command, tree).await? {
                    super::check::TrialResult { broke: true, feedback } if !feedback.is_empty() => {
                        (TrialVerdict::Fails, "blame: it fails")
                    }
                    _ => (TrialVerdict::Passes, "blame: it passes"),
                };
                context.log.note(note);
                untried.insert(verdict);
            }
            search.record(subset, verdicts[&tree.id]);
        }
        let blame::Culprits { culprits, minimal } = search.finding();
        let source_fails = culprits.is_empty();
        let checks = verdicts.len() as u32 - 1;
        Ok(Blame {
            culprits: culprits.into_iter().map(name).collect(),
            source_fails,
            minimal,
            checks,
            ..Blame::default()
        })
    }
}
