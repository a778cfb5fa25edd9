//! A merge's conflicts as a seal and a fix round see them.

use std::{
    collections::{BTreeMap, HashSet},
    time::Instant,
};

use baton_proto::{
    Code, Failure, SomePaths, Tree,
    merge::{Conflict, Dropped, MergeReport},
    plan::Work,
    text,
};
use baton_trees::git::{
    ContentReader, Snapshot, TreeEntry,
    merge::{self, INCOMING, Lost, MERGED, Merger, NOTE, OnConflict},
};

use super::{AttemptContext, Machine, command::Env, outage, read::in_time};
use crate::{
    sandbox::{Area, Sandbox},
    workspace,
};

/// The variable that names the folder with the conflicts as they were marked, and that folder.
const MARKED: (&str, &str) = ("BATON_CONFLICTS", "conflicts");

/// These bounds keep a seal within one message. The log names every conflict.
const MOST_CONFLICTS: usize = 1000;
const MOST_AGAINST: usize = 20;

/// After a fix round, keeps in the report only the conflicts that `tree` still has, and adds what it has dropped.
pub(super) async fn review_resolution(
    machine: &Machine,
    context: &AttemptContext,
    tree: Tree,
    report: &mut MergeReport,
) -> Result<(), Failure> {
    let result = machine.load_tree(&context.task, &tree).await?;
    let given = context.round().and_then(|round| round.given);
    if let Some(given) = &given {
        let changed = result.source.differences(&machine.load_tree(&context.task, &given.tree).await?.listing);
        let is_undone =
            |path: &&Vec<u8>| !merge::is_scaffold(path) && result.listing.get(path) == result.source.get(path);
        report.undone = SomePaths::of(changed.iter().filter(is_undone));
    }
    // Only a merge with no conflict is checked before its fixer runs.
    if report.blame.is_some() {
        return Ok(());
    }
    let mut open = merge::unresolved(&result, &report.conflicts).await?;
    open.iter().for_each(|conflict| context.log.note(format_args!("still in conflict: {conflict}")));
    let marked: HashSet<String> = open.iter().map(|conflict| conflict.path.clone()).collect();
    let refuses = matches!(&context.task.node.work, Work::Merge(merge) if merge.refuse_dropped);
    let mut worst = BTreeMap::new();
    for (conflict, lost) in in_time(context, losses(machine, context, &result)).await? {
        if !marked.contains(&conflict.path) {
            *worst.entry(conflict.path.clone()).or_insert(false) |= lost == Lost::BothSides;
            open.extend((refuses && lost == Lost::BothSides).then_some(conflict));
        }
    }
    let mut dropped: Vec<_> = worst.into_iter().map(|(path, both)| Dropped { path, both }).collect();
    dropped.iter().for_each(|dropped| context.log.note(format_args!("the fixer dropped {dropped}")));
    if context.has_second_version() {
        dropped.sort_by_key(|dropped| !dropped.both);
        dropped.truncate(MOST_CONFLICTS);
        report.dropped = dropped;
    }
    report.conflicts = bounded(context, open);
    Ok(())
}

/// Merges again, as only that gives each conflict's sides. So the answer covers every round so far.
async fn losses(
    machine: &Machine,
    context: &AttemptContext,
    result: &Snapshot,
) -> Result<Vec<(Conflict, Lost)>, Failure> {
    let task = &context.task;
    let Some(lineage) = task.manifest.merge.as_deref() else { return Ok(Vec::new()) };
    let deadline = Instant::now() + context.timeout();
    let merger = outage::retry(|| Box::pin(Merger::open(&machine.trees, &task.source, lineage))).await?;
    let merged = merger.merge(&lineage.heads, OnConflict::Mark).await?;
    let losses = Box::pin(merger.dropped(&merged, result, deadline)).await?;
    if Instant::now() >= deadline {
        return Err(Failure::new(
            Code::Timeout,
            "the fixer's change could not be compared within the node's `timeout`",
        ));
    }
    Ok(losses)
}

/// Gives a fixer the open conflicts as they were first marked, since an earlier round may have dropped their sides.
pub(super) async fn put_marked(
    machine: &Machine,
    context: &AttemptContext,
    sandbox: &Sandbox,
    env: &mut Env,
) -> Result<(), Failure> {
    let Some(round) = context.round().filter(|round| !round.conflicts.is_empty()) else { return Ok(()) };
    let Some(given) = round.given else { return Ok(()) };
    let merged = machine.load_tree(&context.task, &given.tree).await?;
    let paths: HashSet<&str> = round.conflicts.iter().map(|conflict| conflict.path.as_str()).collect();
    let is_wanted = |file: &&TreeEntry| {
        let path = String::from_utf8_lossy(&file.path);
        paths.contains(path.rsplit_once("~baton-").map_or(&*path, |(beside, _)| beside))
    };
    let files: Vec<&TreeEntry> = merged.listing.files().iter().filter(is_wanted).collect();
    let repo = merged.repo()?;
    let mut contents = ContentReader::start(&repo, files.clone())?;
    let (variable, folder) = MARKED;
    let mut put = sandbox.put(Area::Run)?;
    for file in files {
        let path = [folder.as_bytes(), b"/", &file.path].concat();
        put.file(&path, 0o644, file.size, contents.reader(file).await?).await.map_err(workspace::Error::from)?;
    }
    contents.finish().await?;
    env.push((variable.to_owned(), format!("{}/{folder}", sandbox.path(Area::Run))));
    Ok(put.finish().await?)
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
    let is_refused = |dropped: &Dropped| dropped.both && report.conflicts.iter().any(|open| open.path == dropped.path);
    let refusal = report.dropped.iter().any(is_refused).then(|| {
        format!(
            "\n\nA conflict is not resolved by dropping both of its sides. Bring back what each side meant to do. The \
             folder ${} has those files as the merge marked them.",
            MARKED.0
        )
    });
    let advice: String = advice.into_iter().chain(refusal).collect();
    (!quoted.is_empty()).then(|| format!("What the merge found:\n{}{advice}", quoted.join("\n")))
}
