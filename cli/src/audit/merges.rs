//! Audits a merge by making it again.

use std::collections::HashSet;

use baton_proto::merge::{Conflict, Lineage};
use baton_trees::git::{
    Listing, Paths,
    merge::{self, Merged, Merger, OnConflict},
};

use super::{
    AttemptAudit,
    changes::AttemptFiles,
    problem::{Checked, ProblemCode},
};

impl AttemptAudit<'_> {
    pub(super) async fn merge(&self, files: AttemptFiles<'_>) -> Checked {
        let Some((lineage, sealed)) = self.merged(files) else { return Ok(()) };
        let merger = Box::pin(Merger::open(self.run.packs()?, self.run.state.source(), lineage)).await;
        self.merge_again(&merger.map_err(ProblemCode::Merge.reading("its members"))?, sealed).await
    }

    /// What was merged and what came of it, if this attempt shows that.
    pub(super) fn merged<'f>(&self, files: AttemptFiles<'f>) -> Option<(&Lineage, &'f Listing)> {
        let lineage = self.attempt.manifest.merge.as_deref().filter(|_| self.attempt.outcome.merge().is_some())?;
        match files.given {
            _ if self.attempt.manifest.step.is_none() => Some((lineage, files.result)),
            // Of a reused merge, the bundle has only the last round.
            Some(given) if self.run.state.reused_from(self.attempt.node).is_some() => Some((lineage, given)),
            _ => None,
        }
    }

    pub(super) async fn merge_again(&self, merger: &Merger<'_>, sealed: &Listing) -> Checked {
        let attempt = self.attempt;
        let (Some(lineage), Some(report)) = (attempt.manifest.merge.as_deref(), attempt.outcome.merge()) else {
            return Ok(());
        };
        let is_first = attempt.manifest.step.is_none();
        let left_out: HashSet<_> = report.left_out.iter().collect();
        let heads = lineage.heads.iter().copied().filter(|&head| !left_out.contains(&lineage.trees[head].node));
        let heads: Vec<usize> = heads.collect();
        let unreadable = || ProblemCode::Merge.reading("its members");
        let logged = is_first.then_some(&report.conflicts[..]);
        let merged = Box::pin(merger.merge(&heads, OnConflict::Mark)).await.map_err(unreadable())?;
        let Err(fault) = compare(&merged, logged, sealed) else { return Ok(()) };
        // A worker of the first release may have made it.
        let merged = Box::pin(merger.merge_by_git_alone(&heads, OnConflict::Mark)).await.map_err(unreadable())?;
        compare(&merged, logged, sealed).map_err(|_| fault)
    }
}

/// `logged` is the conflicts that the log names, if those are of this very merge.
fn compare(merged: &Merged, logged: Option<&[Conflict]>, sealed: &Listing) -> Checked {
    ProblemCode::Merge.unless(logged.is_none_or(|logged| merged.conflicts.is_empty() == logged.is_empty()), || {
        match merged.conflicts.first() {
            Some(conflict) => format!("the log names no conflict, and there is one {conflict}"),
            None => "the log names a conflict, and its members merge without one".into(),
        }
    })?;
    // How a conflict is marked depends on git's version.
    let in_conflict: HashSet<&[u8]> = merged.conflicts.iter().map(|conflict| conflict.path.as_bytes()).collect();
    let is_marked = |path: &[u8]| in_conflict.contains(path) || (!in_conflict.is_empty() && merge::is_note(path));
    let differing = merged.listing.differences(sealed);
    let differing: Paths = differing.iter().filter(|path| !is_marked(path)).collect();
    ProblemCode::Merge
        .unless(differing.is_empty(), || format!("its tree is not the merge of its members, at {differing}"))
}
