//! A node's sandbox for a person to work in. It is staged as for an attempt, and nothing of it is sealed.

use std::{sync::Arc, time::Duration};

use baton_backends::Blobs;
use baton_proto::{
    Amount, AttemptId, Code, Failure, Intent, Isolation, Outcome, Spend, Task, WorkspaceOutcome,
    abilities::HostRule,
    message::{Information, Inquiry},
    plan::Command,
};
use baton_trees::git::Snapshot;
use futures::{FutureExt, future::BoxFuture};

use super::{
    AttemptContext, CoordinatorRequests, Machine, StopSignal, cached,
    check::{self, CheckFiles},
    command::{self, Env},
    item_file,
    network::{self, Egress},
    staged::StagedSandbox,
};
use crate::{
    WorkerConfig,
    log::AttemptLog,
    sandbox::Terminal,
    workspace::{StartFiles, StartHome},
};

const START: &str = "if command -v bash >/dev/null; then exec bash; fi; exec sh";

/// Which of a node's sandboxes a shell stands in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ShellPlace {
    Work,
    Check,
}

/// Makes the sandbox of a shell, and must be closed whatever comes of that.
pub struct Shell {
    machine: Machine,
    blobs: Blobs,
    log: AttemptLog,
}

/// A sandbox that is ready for its shell. It no longer reads the store or the worker's folder.
pub struct OpenShell {
    staged: StagedSandbox,
    env: Env,
    _egress: Egress,
    context: AttemptContext,
}

impl Shell {
    pub async fn new(mut config: WorkerConfig, blobs: Blobs) -> Result<Self, Failure> {
        config.settings.prepared = 0;
        Ok(Self { machine: Machine::open(config, blobs.clone()).await?, blobs, log: AttemptLog::new() })
    }

    /// Stages the files that the node `left`, or with none of those the ones that it starts from.
    pub async fn open(
        &self,
        mut task: Task,
        outcome: Option<&Outcome>,
        place: ShellPlace,
    ) -> Result<OpenShell, Failure> {
        let machine = &self.machine;
        let left = outcome.and_then(Outcome::workspace);
        task.manifest.locks.clear();
        // The person may have come to look at that very copy.
        task.node.refuse_image_copy = false;
        self.use_sealed_images(&mut task, left, place).await?;
        let mut left = left.cloned();
        let _narrowed = self.narrow(&mut task, left.as_mut()).await?;
        let left = left.as_ref();
        let context = AttemptContext {
            task,
            allowance: Amount::default(),
            blobs: self.blobs.clone(),
            log: self.log.clone(),
            stop: StopSignal::default(),
            link: Arc::new(NoCoordinator),
        };
        let node = &context.task.node;
        let left = left.filter(|left| left.tree.is_some());
        let verify = node.verify.as_ref().filter(|_| place == ShellPlace::Check);
        if node.image.is_none() && verify.is_none_or(|verify| verify.image.is_none()) {
            // The plan's variables could make a shell run anything, so it never starts on the host.
            return Err(Failure::new(Code::NotGranted, "a shell needs an image, and the node has none"));
        }
        let start = StartFiles::work(&context.task);
        let staged = match (verify, left) {
            (Some(verify), Some(left)) => {
                CheckFiles::of_work(&context, verify, left)?.stage(machine, &context, verify).await?
            }
            (Some(verify), None) => CheckFiles::of_tree(&context, start.tree).stage(machine, &context, verify).await?,
            (None, _) => {
                let mut files = start;
                if let Some(WorkspaceOutcome { tree: Some(tree), outputs, kept, given, .. }) = left {
                    files.tree = *tree;
                    files.outputs = outputs;
                    // Failed work seals no kept paths.
                    files.kept = kept.or(given.and_then(|given| given.kept)).or(start.kept);
                    if let Some(home) = outcome.and_then(|outcome| outcome.round()?.home) {
                        files.home = StartHome::Carried(Some(home));
                    }
                }
                StagedSandbox::open(machine, &context, node.image.as_ref(), files).await?
            }
        };
        staged.workspace.warnings().iter().for_each(|warning| self.warn(warning));
        let (mut env, hosts) = match verify {
            Some(verify) => (check::environment(&context, verify, &staged.sandbox).await?, &verify.network),
            None => {
                let mut env = command::environment(&context.task, &staged.sandbox);
                item_file::give(&context, &staged.sandbox, &mut env).await?;
                (env, &node.network)
            }
        };
        let egress = network::open(machine, &context, &staged.sandbox, &self.granted(hosts), &mut env).await?;
        Ok(OpenShell { staged, env, _egress: egress, context })
    }

    /// The next of Baton's notes for the person, as whole lines, from the byte `offset` on. Safe to cancel.
    pub async fn notes(&self, offset: &mut u64) -> String {
        self.log.grown_past(*offset).await;
        let (start, bytes) = self.log.read(*offset);
        *offset = start + bytes.len() as u64;
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Returns once no container is left, even of an `open` that was dropped.
    pub async fn close(&self) {
        self.machine.sandboxes.close().await;
    }

    fn warn(&self, warning: impl std::fmt::Display) {
        self.log.note(format_args!("warning: {warning}"));
    }

    /// A plan must not open this machine's network to a container, so the person's own settings decide.
    fn granted(&self, hosts: &[String]) -> Vec<String> {
        let grant = &self.machine.config.settings.network;
        let is_granted = |host: &String| host.parse::<HostRule>().is_ok_and(|rule| rule.is_within(grant));
        let (granted, refused): (Vec<_>, Vec<_>) = hosts.iter().cloned().partition(is_granted);
        if !refused.is_empty() {
            self.warn(format_args!(
                "your own worker.network lacks {}, so the shell cannot reach it",
                refused.join(", ")
            ));
        }
        granted
    }

    /// A node with `cache` saw only its paths. They can be staged while the result is held.
    async fn narrow(&self, task: &mut Task, left: Option<&mut WorkspaceOutcome>) -> Result<Option<Snapshot>, Failure> {
        let Some(cache) = &task.node.cache else { return Ok(None) };
        let whole = self.machine.load_tree(task, &task.manifest.start).await?;
        let (start, seen) = Box::pin(self.machine.trees.narrow(&task.source, &whole, &cache.paths)).await?;
        if let Some(tree) = left.and_then(|left| left.tree.as_mut()).filter(|tree| tree.id == whole.id()) {
            *tree = start;
        }
        *task = cached::starting_from(task, start);
        self.log.note("the node has `cache`, so only its `cache.paths` are here");
        Ok(Some(seen))
    }

    /// Names each image by the id in the seal, as its tag may have moved.
    async fn use_sealed_images(
        &self,
        task: &mut Task,
        left: Option<&WorkspaceOutcome>,
        place: ShellPlace,
    ) -> Result<(), Failure> {
        let node = &mut task.node;
        let of_work = left.and_then(|left| left.sandbox.as_ref());
        let of_check = left.and_then(|left| Some(&left.check.as_ref()?.sandbox));
        let check_image = node.verify.as_mut().and_then(|verify| verify.image.as_mut());
        let (image, sealed) = match (place, check_image) {
            (ShellPlace::Check, Some(image)) => (Some(image), of_check),
            (ShellPlace::Check, None) => (node.image.as_mut(), of_check.or(of_work)),
            (ShellPlace::Work, None) => (node.image.as_mut(), of_work.or(of_check)),
            (ShellPlace::Work, Some(_)) => (node.image.as_mut(), of_work),
        };
        let Some(Isolation::Container { image_id, image_content, services, .. }) = sealed else { return Ok(()) };
        let mut images = Vec::from_iter(image.map(|image| (image, image_id, image_content)));
        for (name, service) in &mut node.services {
            images.extend(services.get(name).map(|it| (&mut service.image, &it.image_id, &it.image_content)));
        }
        for (name, id, content) in images {
            let sandboxes = &self.machine.sandboxes;
            if sandboxes.has_image(id).await? {
                name.clone_from(id);
            } else if content.is_none() || sandboxes.image(name).await?.content != *content {
                self.warn(format_args!("the node ran in {id}, which this engine lacks; {name} here is another image"));
            }
        }
        Ok(())
    }
}

impl OpenShell {
    /// Runs the shell, and gives its exit status. `variables` go beside the node's own. A service that ends is only
    /// noted, as the person may be trying to bring that about.
    pub async fn run(&self, variables: Vec<(String, String)>, terminal: Terminal) -> Result<u8, Failure> {
        let sandbox = &self.staged.sandbox;
        let start = Command::Script(START.into());
        let note_failure = async {
            self.context.log.note_failure(&sandbox.service_failed().await.into());
            std::future::pending().await
        };
        tokio::select! {
            status = sandbox.interact(&start, [variables, self.env.clone()].concat(), terminal) => Ok(status?),
            status = note_failure => status,
        }
    }

    pub async fn close(self) {
        self.staged.close(&self.context).await;
    }
}

/// A shell holds no lease, spends nothing and writes nowhere.
struct NoCoordinator;

impl NoCoordinator {
    fn refuse<T: Send + 'static>() -> BoxFuture<'static, Result<T, Failure>> {
        std::future::ready(Err(Failure::new(Code::Refused, "a shell is no attempt"))).boxed()
    }
}

impl CoordinatorRequests for NoCoordinator {
    fn lease(&self) -> Duration {
        Duration::ZERO
    }

    fn extend(&self, _: AttemptId, _: Spend) -> BoxFuture<'_, Result<Amount, Failure>> {
        Self::refuse()
    }

    fn intend(&self, _: AttemptId, _: Intent) -> BoxFuture<'_, Result<(), Failure>> {
        Self::refuse()
    }

    fn inquire(&self, _: AttemptId, _: Inquiry) -> BoxFuture<'_, Result<Information, Failure>> {
        Self::refuse()
    }
}
