//! Audits a merge by making it again.

use std::collections::HashSet;

use baton_trees::git::{
    Paths, Snapshot,
    merge::{self, Merger, OnConflict},
};

use super::{
    AttemptAudit,
    problem::{Checked, ProblemCode},
};

impl AttemptAudit<'_> {
    /// `given` is the tree that a fixer began on, if the log says.
    pub(super) async fn merge(&self, result: &Snapshot, given: Option<&Snapshot>) -> Checked {
        let attempt = self.attempt;
        let (Some(lineage), Some(report)) = (attempt.manifest.merge.as_deref(), attempt.outcome.merge()) else {
            return Ok(());
        };
        let is_first = attempt.manifest.step.is_none();
        let sealed = match given {
            _ if is_first => result,
            // Of a reused merge, the bundle has only the last round.
            Some(given) if self.run.state.reused_from(attempt.node).is_some() => given,
            _ => return Ok(()),
        };
        let left_out: HashSet<_> = report.left_out.iter().collect();
        let heads = lineage.heads.iter().copied().filter(|&head| !left_out.contains(&lineage.trees[head].node));
        let heads: Vec<usize> = heads.collect();
        let merging = async {
            let merger = Box::pin(Merger::open(&self.run.trees, self.run.state.source(), lineage)).await?;
            Box::pin(merger.merge(&heads, OnConflict::Mark)).await
        };
        let merged = merging.await.map_err(ProblemCode::Merge.reading("its members"))?;
        ProblemCode::Merge.unless(!is_first || merged.conflicts.is_empty() == report.conflicts.is_empty(), || {
            match merged.conflicts.first() {
                Some(conflict) => format!("the log names no conflict, and there is one {conflict}"),
                None => "the log names a conflict, and its members merge without one".into(),
            }
        })?;
        // How a conflict is marked depends on git's version.
        let in_conflict: HashSet<&[u8]> = merged.conflicts.iter().map(|conflict| conflict.path.as_bytes()).collect();
        let is_marked = |path: &[u8]| in_conflict.contains(path) || (!in_conflict.is_empty() && merge::is_note(path));
        let differing = merged.listing.differences(&sealed.listing);
        let differing: Paths = differing.iter().filter(|path| !is_marked(path)).collect();
        ProblemCode::Merge
            .unless(differing.is_empty(), || format!("its tree is not the merge of its members, at {differing}"))
    }
}
