//! An attempt at a baseline: `setup`, then the check, with no work between them.

use baton_proto::{Blob, Chooser, Code, Failure, WorkspaceOutcome};

use super::{AttemptContext, Machine, capture::Capture, check::Checker, grants, staged::StagedSandbox};
use crate::workspace::StartFiles;

pub(super) async fn attempt(
    machine: &Machine,
    context: &AttemptContext,
    outcome: &mut WorkspaceOutcome,
) -> Result<(), Failure> {
    let task = &context.task;
    let granted = grants::admit(machine, context)?;
    let Some((verify, script)) = task.node.verify.as_ref().and_then(|verify| Some((verify, verify.run.as_ref()?)))
    else {
        return Err(Failure::new(Code::Unverified, "a baseline needs a check with a `run`"));
    };
    if task.node.setup.is_some() {
        let staged = StagedSandbox::open(machine, context, task.node.image.as_ref(), StartFiles::work(task)).await?;
        outcome.sandbox = Some(staged.sandbox.isolation().clone());
        let set_up = async {
            let (env, _egress) = granted.environment(machine, context, &staged.sandbox).await?;
            staged.set_up(context, &env).await?;
            Capture { machine, context, staged: &staged, secrets: &granted.hidden }.set_up(outcome).await
        };
        let set_up = context.stop.unless_raised(set_up).await;
        staged.close(context).await;
        set_up??;
    } else {
        outcome.tree = Some(task.manifest.start);
        outcome.patch = Some(Blob::of(b""));
    }
    // How the check ends is the baseline's result, and never its failure.
    let checked = Checker::new(machine, context, verify).await?.run(script, Chooser::Plan, outcome).await?;
    if let Err(failure) = checked.verdict {
        context.log.note(format_args!("on the start tree, {failure}"));
    }
    outcome.check = Some(checked.check);
    Ok(())
}
