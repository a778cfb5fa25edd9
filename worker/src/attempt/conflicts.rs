//! A merge's conflicts as a seal and a fix round see them.

use baton_proto::{
    Failure, Tree,
    merge::{Conflict, MergeReport},
    text,
};
use baton_trees::git::merge::{self, INCOMING, MERGED, NOTE};

use super::{AttemptContext, Machine, outage};

/// These bounds keep a seal within one message. The log names every conflict.
const MOST_CONFLICTS: usize = 1000;
const MOST_AGAINST: usize = 20;

/// After a fix round, keeps in the report only the conflicts that `tree` still has.
pub(super) async fn drop_resolved(
    machine: &Machine,
    context: &AttemptContext,
    tree: Tree,
    report: &mut MergeReport,
) -> Result<(), Failure> {
    if report.conflicts.is_empty() {
        return Ok(());
    }
    let snapshot = outage::retry(|| Box::pin(machine.trees.load(&context.task.source, &tree))).await?;
    report.conflicts = bounded(context, merge::unresolved(&snapshot, &report.conflicts).await?);
    report.conflicts.iter().for_each(|conflict| context.log.note(format_args!("still in conflict: {conflict}")));
    Ok(())
}

/// Cuts the conflicts down to what a seal may name.
pub(super) fn bounded(context: &AttemptContext, mut conflicts: Vec<Conflict>) -> Vec<Conflict> {
    if conflicts.len() > MOST_CONFLICTS {
        context.log.note(format_args!("the seal names the first {MOST_CONFLICTS} of {} conflicts", conflicts.len()));
        conflicts.truncate(MOST_CONFLICTS);
    }
    for Conflict { against, .. } in &mut conflicts {
        against.drain(..against.len().saturating_sub(MOST_AGAINST));
    }
    conflicts
}

/// The part of a fix prompt that only a merge has.
pub(super) fn findings(report: &MergeReport) -> Option<String> {
    let quoted: Vec<String> = report.lines().iter().map(|line| format!("| {}", text::line(line))).collect();
    let advice = (!report.conflicts.is_empty()).then(|| {
        format!(
            "\n\nResolve every conflict. In text, git's markers enclose the earlier changes ({MERGED}) and the one that \
             did not fit ({INCOMING}); leave no marker. Any other conflict, such as one in a binary or deleted file, has \
             a file PATH{NOTE}N beside it, which holds the incoming version or is empty if there is none; settle PATH, \
             then delete that file."
        )
    });
    (!quoted.is_empty()).then(|| format!("What the merge found:\n{}{}", quoted.join("\n"), advice.unwrap_or_default()))
}
