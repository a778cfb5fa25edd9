//! An attempt at a `run` node: setup, the command, capture, then the check.

use baton_proto::{Chooser, Code, Failure, Tree, WorkspaceOutcome, gate, plan::Command};

use super::{
    AttemptContext, Machine, check,
    command::{self, CommandPhase},
    grants::{self, Granted},
    network,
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
    let staged = StagedSandbox::open(machine, context, node.image.as_ref(), StartFiles::work(&context.task)).await?;
    outcome.sandbox = Some(staged.sandbox.isolation().clone());
    let worked = context.stop.unless_raised(work(machine, context, &staged, script, &granted, outcome)).await;
    staged.close(context).await;
    let tree = worked??;

    let Some(verify) = &node.verify else { return Ok(()) };
    let Some(script) = &verify.run else {
        return Err(Failure::new(Code::Unverified, "`verify: {from: agent}` needs an agent; give the check a `run`"));
    };
    let result = StartFiles { tree, outputs: &outcome.outputs, kept: outcome.kept };
    let checked = check::run(machine, context, verify, (script, Chooser::Plan), result).await?;
    outcome.check = Some(checked.check);
    outcome.gate = gate::of_check(outcome);
    checked.verdict
}

async fn work(
    machine: &Machine,
    context: &AttemptContext,
    staged: &StagedSandbox,
    script: &Command,
    granted: &Granted,
    outcome: &mut WorkspaceOutcome,
) -> Result<Tree, Failure> {
    let mut env = command::environment(&context.task, &staged.sandbox);
    env.extend(granted.secrets().map(|(name, value)| (name.to_owned(), value.to_owned())));
    let _egress = network::open(machine, context, &staged.sandbox, &context.task.node.network, &mut env).await?;
    let left = staged.set_up(context, &env).await?;
    let exit = command::run(context, &staged.sandbox, script, env, left).await?;
    outcome.exit = command::status(&exit);
    CommandPhase::Work.judge(&exit, context.timeout())?;
    staged.capture(&granted.hidden, outcome).await
}
