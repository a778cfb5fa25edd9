//! An attempt at a `run` node: setup, the command, capture, then the check.

use baton_proto::{Chooser, Code, Failure, WorkspaceOutcome, gate, plan::Command};

use super::{
    AttemptContext, Machine,
    capture::Capture,
    check::Checker,
    command::{self, CommandPhase},
    grants::{self, Granted},
    item_file,
    staged::StagedSandbox,
};
use crate::workspace::StartFiles;

pub(super) async fn attempt(
    machine: &Machine,
    context: &AttemptContext,
    script: &Command,
    outcome: &mut WorkspaceOutcome,
) -> Result<(), Failure> {
    let node = &context.task.node;
    let granted = grants::admit(machine, context)?;
    let checker = Checker::admitted(machine, context).await?;
    let staged = StagedSandbox::open(machine, context, node.image.as_ref(), StartFiles::work(&context.task)).await?;
    outcome.sandbox = Some(staged.sandbox.isolation().clone());
    let capture = Capture { machine, context, staged: &staged, secrets: &granted.hidden };
    let worked = context.stop.unless_raised(work(&capture, script, &granted, outcome)).await.flatten();
    if let Err(failure) = &worked {
        capture.failed_work(failure, outcome).await;
    }
    staged.close(context).await;
    worked?;

    let Some(checker) = checker else { return Ok(()) };
    let Some(script) = &checker.verify.run else {
        return Err(Failure::new(Code::Unverified, "`verify: {from: agent}` needs an agent; give the check a `run`"));
    };
    let checked = checker.run(script, Chooser::Plan, outcome).await?;
    outcome.check = Some(checked.check);
    outcome.gate = gate::of_check(outcome);
    checked.verdict
}

async fn work(
    capture: &Capture<'_>,
    script: &Command,
    granted: &Granted,
    outcome: &mut WorkspaceOutcome,
) -> Result<(), Failure> {
    let &Capture { machine, context, staged, .. } = capture;
    let (mut env, _egress) = granted.environment(machine, context, &staged.sandbox).await?;
    let left = staged.set_up(context, &env).await?;
    capture.given(outcome).await?;
    item_file::give(context, &staged.sandbox, &mut env).await?;
    let exit = command::run(&context.log, &staged.sandbox, script, env, left).await?;
    outcome.exit = command::status(&exit);
    CommandPhase::Work.judge(&exit, context.timeout())?;
    capture.result(outcome).await.map(drop)
}
