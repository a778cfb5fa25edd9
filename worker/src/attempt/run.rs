//! An attempt at a `run` node: setup, the command, capture, then the check.

use baton_proto::{Chooser, Code, Failure, Tree, WorkspaceOutcome, gate, plan::Command};

use super::{
    Context, Machine, check,
    command::{self, Phase},
    grants::{self, Granted},
    network,
    site::Site,
};
use crate::workspace::Content;

pub(super) async fn attempt(
    machine: &Machine,
    context: &Context,
    script: &Command,
    outcome: &mut WorkspaceOutcome,
) -> Result<(), Failure> {
    let node = &context.task.node;
    let granted = grants::admit(machine, context)?;
    let site = Site::open(machine, context, node.image.as_ref(), Content::work(&context.task)).await?;
    outcome.sandbox = Some(site.sandbox.isolation().clone());
    let worked = context.stop.unless_raised(work(machine, context, &site, script, &granted, outcome)).await;
    site.close(context).await;
    let tree = worked??;

    let Some(verify) = &node.verify else { return Ok(()) };
    let Some(script) = &verify.run else {
        return Err(Failure::new(Code::Unverified, "`verify: {from: agent}` needs an agent; give the check a `run`"));
    };
    let result = Content { tree, outputs: &outcome.outputs, kept: outcome.kept };
    let checked = check::run(machine, context, verify, (script, Chooser::Plan), result).await?;
    outcome.check = Some(checked.check);
    outcome.gate = gate::of_check(outcome);
    checked.verdict
}

async fn work(
    machine: &Machine,
    context: &Context,
    site: &Site,
    script: &Command,
    granted: &Granted,
    outcome: &mut WorkspaceOutcome,
) -> Result<Tree, Failure> {
    let mut env = command::environment(&context.task, &site.sandbox);
    env.extend(granted.secrets().map(|(name, value)| (name.to_owned(), value.to_owned())));
    let _egress = network::open(machine, context, &site.sandbox, &context.task.node.network, &mut env).await?;
    let left = site.set_up(context, &env).await?;
    let exit = command::run(context, &site.sandbox, script, env, left).await?;
    outcome.exit = command::status(&exit);
    Phase::Work.judge(&exit, context.timeout())?;
    site.capture(&granted.hidden, outcome).await
}
