//! The platform's own check of a result, in a sandbox that the work never touched.

use std::time::Duration;

use baton_proto::{
    Check, Chooser, Failure,
    plan::{Command, Verify},
};

use super::{
    AttemptContext, Machine,
    command::{self, CommandPhase},
    network,
    staged::StagedSandbox,
};
use crate::workspace::StartFiles;

pub(super) struct CheckResult {
    pub check: Box<Check>,
    /// Why the check did not pass, if it did not.
    pub verdict: Result<(), Failure>,
}

/// Runs the check, and fails only if it could not be run at all. The check gets the node's inputs and `env`, and none
/// of its secrets.
#[tracing::instrument(name = "check", skip_all)]
pub(super) async fn run(
    machine: &Machine,
    context: &AttemptContext,
    verify: &Verify,
    (command, chosen_by): (&Command, Chooser),
    result: StartFiles<'_>,
) -> Result<CheckResult, Failure> {
    context.log.note("verify");
    let tree = result.tree.id;
    let timeout = Duration::from_millis(verify.timeout_ms);
    let image = verify.image.as_ref().or(context.task.node.image.as_ref());
    let staged = StagedSandbox::open(machine, context, image, result).await?;
    let mut env = command::environment(&context.task, &staged.sandbox);
    let sandbox = staged.sandbox.isolation().clone();
    let run = async {
        let _egress = network::open(machine, context, &staged.sandbox, &verify.network, &mut env).await?;
        command::run(context, &staged.sandbox, command, env, timeout).await
    };
    let exit = context.stop.unless_raised(run).await;
    staged.close(context).await;
    let exit = exit??;
    let check = Check::new(command.clone(), chosen_by, tree, sandbox, command::status(&exit));
    Ok(CheckResult { check: check.into(), verdict: CommandPhase::Check.judge(&exit, timeout) })
}
