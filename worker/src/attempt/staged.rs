//! A sandbox with the node's files in it: opening it, `setup`, capture and closing.

use std::time::Duration;

use baton_proto::{Failure, Step, Tree, WorkspaceOutcome, leases};
use tokio::time::Instant;

use super::{
    AttemptContext, Machine,
    command::{self, CommandPhase, Env},
    outage,
};
use crate::{
    sandbox::{Sandbox, SandboxSpec, Sandboxes},
    workspace::{self, Captured, Secrets, StartFiles, Workspace},
};

/// Run the steps between `open` and `close` under the attempt's stop signal, and close it whatever they give: the
/// attempt's locks go with its result, so nothing of it may be running by then.
pub(super) struct StagedSandbox {
    pub sandbox: Sandbox,
    workspace: Workspace,
    sandboxes: Sandboxes,
}

impl StagedSandbox {
    /// Creates a sandbox and stages the files. With no image the sandbox is on the host, which [`super::grants::admit`]
    /// must have allowed.
    pub async fn open(
        machine: &Machine,
        context: &AttemptContext,
        image: Option<&String>,
        content: StartFiles<'_>,
    ) -> Result<Self, Failure> {
        let task = &context.task;
        let node = &context.task.node;
        let image = image.cloned();
        let user = node.user.clone();
        // A worker that is frozen stops nothing, so its guests must give up by themselves while the locks still hold.
        let silence = (!task.manifest.locks.is_empty()).then(|| leases::longest_unwatched(context.link.lease()));
        let spec = SandboxSpec { image, user, millicpus: node.millicpus, memory_bytes: node.memory_bytes, silence };
        // Each try has a new sandbox, as the guest may still be writing the files that the last one sent.
        let stage = || {
            Box::pin(async {
                let sandbox = machine.sandboxes.create(&spec).await?;
                match workspace::stage(&machine.trees, &sandbox, task, content).await {
                    Ok(workspace) => Ok(Self { sandbox, workspace, sandboxes: machine.sandboxes.clone() }),
                    Err(error) => {
                        close(context, &machine.sandboxes, sandbox).await;
                        Err(error)
                    }
                }
            })
        };
        Ok(context.stop.unless_raised(outage::retry(stage)).await??)
    }

    /// Logs what staging warned of, and runs `setup` unless an earlier round has. Gives what is left of the timeout.
    pub async fn set_up(&self, context: &AttemptContext, env: &Env) -> Result<Duration, Failure> {
        for warning in self.workspace.warnings() {
            context.log.note(format_args!("warning: {warning}"));
        }
        let timeout = context.timeout();
        let began = Instant::now();
        let is_first = !matches!(context.task.manifest.step.as_deref(), Some(Step::Round(_)));
        if let Some(setup) = context.task.node.setup.as_ref().filter(|_| is_first) {
            context.log.note("setup");
            CommandPhase::Setup
                .judge(&command::run(context, &self.sandbox, setup, env.clone(), timeout).await?, timeout)?;
            context.log.note("work");
        }
        Ok(timeout.saturating_sub(began.elapsed()))
    }

    /// Seals the node's files into `outcome`, unless one of them holds a secret. A change outside `writes` fails, and
    /// is sealed all the same.
    pub async fn capture(&self, secrets: &Secrets, outcome: &mut WorkspaceOutcome) -> Result<Tree, Failure> {
        let capture = || Box::pin(self.workspace.capture(&self.sandbox, secrets));
        let mut record = |Captured { tree, patch, outputs, kept, .. }| {
            outcome.tree = Some(tree);
            outcome.patch = Some(patch);
            outcome.outputs = outputs;
            outcome.kept = kept;
            tree
        };
        match outage::retry(capture).await {
            Ok(captured) => Ok(record(captured)),
            Err(error) => {
                if let workspace::Error::OutsideWrites { captured, .. } = &error {
                    record(Captured::clone(captured));
                }
                Err(error.into())
            }
        }
    }

    pub async fn close(self, context: &AttemptContext) {
        close(context, &self.sandboxes, self.sandbox).await;
    }
}

/// Closes the sandbox, and only logs a failure: what the node did stands even if its sandbox lingers.
async fn close(context: &AttemptContext, sandboxes: &Sandboxes, sandbox: Sandbox) {
    // Only the guest says that nothing is running, and that is not enough to pass a lock on.
    let has_locks = !context.task.manifest.locks.is_empty();
    if let Err(error) = if has_locks { sandbox.close().await } else { sandboxes.close_in_background(sandbox).await } {
        context.log.note(format_args!("warning: the sandbox could not be removed: {error}"));
    }
}
