//! Judges the outputs from which other nodes take their items, with the reader that the coordinator will use.

use baton_proto::{
    Code, Failure, File, WorkspaceOutcome,
    items::{self, BadItems},
    plan::{AgentWork, ListRule},
};

use crate::attempt::AttemptContext;

/// What is wrong with the lists that the agent left, if anything is.
pub(super) async fn faults(
    context: &AttemptContext,
    work: &AgentWork,
    left: &WorkspaceOutcome,
) -> Result<Option<String>, Failure> {
    let mut faults = Vec::new();
    for rule in &work.lists {
        if let Err(why) = judge(context, rule, left.outputs.get(&rule.path)).await? {
            faults.push(format!("outputs/{}: {why}", rule.path));
        }
    }
    // A node and its baseline ask the same of one list.
    faults.dedup();
    Ok((!faults.is_empty()).then(|| context.log.mask(&faults.join("; "))))
}

async fn judge(
    context: &AttemptContext,
    rule: &ListRule,
    file: Option<&File>,
) -> Result<Result<(), BadItems>, Failure> {
    let Some(file) = file else { return Ok(Err(BadItems("there is no such file in $BATON_OUTPUTS".into()))) };
    if let Err(why) = items::check_size(rule.records.as_ref(), file.blob.size) {
        return Ok(Err(why));
    }
    let bytes = context.load(file.blob).await?;
    let version = context.task.version;
    let ListRule { records, min_items, .. } = rule.clone();
    let read = tokio::task::spawn_blocking(move || {
        let count = items::read(version, records.as_ref(), &bytes, |_, _| {})?.items.len();
        if count < min_items as usize {
            return Err(BadItems(format!("it has {count} items, and needs at least {min_items}")));
        }
        Ok(())
    });
    read.await.map_err(|error| Failure::new(Code::WorkerFault, format!("the agent's list could not be read: {error}")))
}
