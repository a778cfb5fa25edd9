//! A sandbox with the node's files in it: opening it, `setup` and closing.

use std::{collections::BTreeMap, time::Duration};

use baton_proto::{Failure, File, Isolation, RelPath, leases, plan::Service};
use tokio::time::Instant;

use super::{
    AttemptContext, Machine,
    command::{self, CommandPhase, Env},
    image_copy, outage,
};
use crate::{
    sandbox::{Area, Sandbox, SandboxSpec, Sandboxes, ServiceLogs, ServiceSpec},
    workspace::{self, Opened, StartFiles, Workspace},
};

/// Run the steps between `open` and `close` under the attempt's stop signal, and close it whatever they give: the
/// attempt's locks go with its result, so nothing of it may be running by then.
pub(super) struct StagedSandbox {
    pub sandbox: Sandbox,
    pub workspace: Workspace,
    sandboxes: Sandboxes,
}

impl StagedSandbox {
    /// Creates a sandbox with its files and its services. With no image the sandbox is on the host, which
    /// [`super::grants::admit`] must have allowed.
    pub async fn open(
        machine: &Machine,
        context: &AttemptContext,
        image: Option<&String>,
        content: StartFiles<'_>,
    ) -> Result<Self, Failure> {
        let staged = Self::stage(machine, context, image, content, &BTreeMap::new()).await?;
        staged.with_services(machine, context, ServiceLogs::Quoted).await
    }

    /// The same for a check, with `inputs` beside the node's own.
    pub async fn open_with_inputs(
        machine: &Machine,
        context: &AttemptContext,
        image: Option<&String>,
        content: StartFiles<'_>,
        inputs: &BTreeMap<RelPath, File>,
    ) -> Result<Self, Failure> {
        let is_hidden = context.task.node.verify.as_ref().is_some_and(|verify| verify.hidden);
        let logs = if is_hidden { ServiceLogs::Withheld } else { ServiceLogs::Quoted };
        Self::stage(machine, context, image, content, inputs).await?.with_services(machine, context, logs).await
    }

    async fn with_services(
        mut self,
        machine: &Machine,
        context: &AttemptContext,
        logs: ServiceLogs,
    ) -> Result<Self, Failure> {
        let task = &context.task;
        let spec = |(name, Service { image, env, run, ready }): (&String, &Service)| ServiceSpec {
            name: name.clone(),
            image: image.clone(),
            env: env.iter().map(|(name, value)| (name.clone(), value.fill(task.values()))).collect(),
            run: run.clone(),
            ready: ready.clone(),
        };
        let specs: Vec<_> = task.node.services.iter().map(spec).collect();
        if specs.is_empty() {
            return Ok(self);
        }
        let wait = machine.config.settings.service_wait;
        let start = Box::pin(machine.sandboxes.start_services(&mut self.sandbox, &specs, wait, &context.log, logs));
        match context.stop.unless_raised(start).await.and_then(|started| Ok(started?)) {
            Ok(()) => Ok(self),
            Err(failure) => {
                self.close(context).await;
                Err(failure)
            }
        }
    }

    async fn stage(
        machine: &Machine,
        context: &AttemptContext,
        image: Option<&String>,
        content: StartFiles<'_>,
        inputs: &BTreeMap<RelPath, File>,
    ) -> Result<Self, Failure> {
        let task = &context.task;
        let node = &context.task.node;
        let image = image.cloned();
        let user = node.user.clone();
        // A worker that is frozen stops nothing, so its guests must give up by themselves while the locks still hold.
        let silence = (!task.manifest.locks.is_empty()).then(|| leases::longest_unwatched(context.link.lease()));
        let spec = SandboxSpec {
            image,
            user,
            millicpus: node.millicpus,
            memory_bytes: node.memory_bytes,
            silence,
            workdir: node.workdir.clone(),
            image_home: node.image_home,
        };
        // Each try has a new sandbox, as the guest may still be writing the files that the last one sent.
        let stage = || {
            Box::pin(async {
                let Opened { mut sandbox, shared, warning } = machine.layers.open(&spec, task, content).await?;
                warning.iter().for_each(|warning| context.log.note(format_args!("warning: {warning}")));
                let staged = async {
                    image_copy::look_for(machine, context, &mut sandbox, shared.as_deref()).await?;
                    let workspace = workspace::stage(&machine.trees, &sandbox, task, content, shared).await?;
                    workspace::put_files(&context.blobs, &sandbox, Area::Inputs, inputs, None).await.map(|()| workspace)
                };
                match staged.await {
                    Ok(workspace) => Ok(Self { sandbox, workspace, sandboxes: machine.sandboxes.clone() }),
                    Err(error) => {
                        close(context, &machine.sandboxes, sandbox).await;
                        Err(error)
                    }
                }
            })
        };
        let staged = context.stop.unless_raised(outage::retry(stage)).await??;
        if let Isolation::Container { unenforced, .. } = staged.sandbox.isolation() {
            for limit in unenforced {
                context.log.note(format_args!("warning: this worker does not limit the container's {limit}"));
            }
        }
        Ok(staged)
    }

    /// Logs what staging warned of, and runs `setup` unless an earlier round has. Gives what is left of the timeout.
    pub async fn set_up(&self, context: &AttemptContext, env: &Env) -> Result<Duration, Failure> {
        for warning in self.workspace.warnings() {
            context.log.note(format_args!("warning: {warning}"));
        }
        let timeout = context.timeout();
        let began = Instant::now();
        if let Some(setup) = context.task.node.setup.as_ref().filter(|_| context.round().is_none()) {
            context.log.note("setup");
            CommandPhase::Setup
                .judge(&command::run_setup(context, &self.sandbox, setup, env.clone()).await?, timeout)?;
            context.log.note("work");
        }
        Ok(timeout.saturating_sub(began.elapsed()))
    }

    pub async fn close(self, context: &AttemptContext) {
        close(context, &self.sandboxes, self.sandbox).await;
    }
}

/// Closes the sandbox, and only logs a failure: what the node did stands even if its sandbox lingers.
async fn close(context: &AttemptContext, sandboxes: &Sandboxes, sandbox: Sandbox) {
    let has_locks = !context.task.manifest.locks.is_empty();
    tokio::select! {
        biased;
        // The locks may be another attempt's by now, so there is no time for a grace.
        () = context.stop.fenced(), if has_locks => {}
        () = sandbox.wait_out_grace() => {}
    }
    // Only the guest says that nothing is running, and that is not enough to pass a lock on or confirm a stop.
    let must_wait = has_locks || context.stop.is_raised();
    if let Err(error) = if must_wait { sandbox.close().await } else { sandboxes.close_in_background(sandbox).await } {
        context.log.note(format_args!("warning: the sandbox could not be removed: {error}"));
    }
}
