//! Puts the files of a sandbox into the outcome: as the work was given them, as it left them, or as it failed.

use baton_proto::{
    Blob, Code, Failure, Given, SomePaths, Tree, Version, WorkspaceOutcome,
    plan::{Bounds, ChangedPaths},
};
use baton_trees::git::Paths;

use super::{AttemptContext, Machine, outage, staged::StagedSandbox};
use crate::workspace::{self, Captured, Secrets};

/// Nothing that it seals holds one of `secrets`.
pub(super) struct Capture<'a> {
    pub machine: &'a Machine,
    pub context: &'a AttemptContext,
    pub staged: &'a StagedSandbox,
    pub secrets: &'a Secrets,
}

impl Capture<'_> {
    /// Call it after `setup`. It records what that left, where the gate, the check or a caveat needs to know.
    pub async fn given(&self, outcome: &mut WorkspaceOutcome) -> Result<(), Failure> {
        let node = &self.context.task.node;
        if let Some(round) = self.context.round() {
            outcome.given = round.given;
            return Ok(());
        }
        let has_new_tests = node.verify.as_ref().is_some_and(|verify| !verify.new_tests.is_empty());
        if node.setup.is_none() || !self.context.has_second_version() || (node.agent().is_none() && !has_new_tests) {
            return Ok(());
        }
        let given = async {
            let tree = self.tree().await?.tree;
            let check_needs_kept = node.verify.as_ref().is_some_and(|verify| verify.tree_only);
            Ok::<_, Failure>(Given { tree, kept: if check_needs_kept { self.kept().await? } else { None } })
        };
        match given.await {
            Ok(given) => outcome.given = Some(given),
            // Such a node may always leave what cannot be sealed, as long as its work removes it.
            Err(failure) if node.least_version() == Version::V1 && failure.code != Code::WorkerFault => {
                self.context
                    .log
                    .note(format_args!("warning: what `setup` left counts as the agent's change: {failure}"));
            }
            Err(failure) => return Err(Failure::new(failure.code, format!("after `setup`, {failure}"))),
        }
        Ok(())
    }

    /// Seals what a baseline's `setup` left.
    pub async fn set_up(&self, outcome: &mut WorkspaceOutcome) -> Result<(), Failure> {
        self.record_tree(&self.tree().await?, outcome);
        outcome.kept = self.kept().await?;
        Ok(())
    }

    /// Seals all that the work left. A change outside `writes` is sealed too, and fails unless it costs a round.
    pub async fn result(&self, outcome: &mut WorkspaceOutcome) -> Result<Tree, Failure> {
        let StagedSandbox { workspace, sandbox, .. } = self.staged;
        let agent = self.context.task.node.agent();
        let (captured, failure) = match outage::retry(|| Box::pin(workspace.capture(sandbox, self.secrets))).await {
            Ok(captured) => (captured, None),
            Err(ref error @ workspace::Error::OutsideWrites { ref captured, .. }) => {
                (Captured::clone(captured), Some(Failure::new(Code::OutsideWrites, error.to_string())))
            }
            Err(error) => return Err(error.into()),
        };
        if workspace.has_stray_outputs(sandbox).await? {
            self.context.log.note(
                "warning: `outputs` is an ordinary path of the workspace here; only files in $BATON_OUTPUTS are outputs",
            );
        }
        self.record_tree(&captured, outcome);
        outcome.outputs.clone_from(&captured.outputs);
        outcome.kept = captured.kept;
        if let Some(failure) = failure.filter(|_| !agent.is_some_and(|work| work.fix_strays)) {
            return Err(failure);
        }
        if agent.is_some() && self.context.has_second_version() {
            self.hold_to_bounds(&captured, outcome).await?;
        }
        Ok(captured.tree)
    }

    /// Seals what can be sealed of work that has failed, so that a person can see it and use it.
    pub async fn failed_work(&self, failure: &Failure, outcome: &mut WorkspaceOutcome) {
        use Code::*;
        // Work that filled its disk would fill the store too.
        let is_own = matches!(
            failure.code,
            Exit | SetupFailed | Timeout | OutOfMemory | CaptureFailed | AgentFailed | Budget | ModelAuth
        );
        if !is_own || outcome.tree.is_some() {
            return;
        }
        let StagedSandbox { workspace, sandbox, .. } = self.staged;
        let log = &self.context.log;
        let seal = async {
            // An agent that ran out of budget has only just been told to stop.
            sandbox.wait_out_grace().await;
            match outage::retry(|| Box::pin(workspace.capture_outputs(sandbox, self.secrets))).await {
                Ok(outputs) => outcome.outputs = outputs,
                Err(error) => log.note(format_args!("the outputs of the failed work are not kept: {error}")),
            }
            match self.tree().await {
                Ok(captured) => self.record_tree(&captured, outcome),
                Err(error) => log.note(format_args!("the tree of the failed work is not kept: {error}")),
            }
        };
        if self.context.stop.unless_raised(seal).await.is_err() {
            log.note("the attempt was stopped while its failed work was being sealed");
        }
    }

    async fn tree(&self) -> Result<Captured, Failure> {
        let StagedSandbox { workspace, sandbox, .. } = self.staged;
        Ok(outage::retry(|| Box::pin(workspace.capture_tree(sandbox, self.secrets))).await?)
    }

    async fn kept(&self) -> Result<Option<Blob>, Failure> {
        let StagedSandbox { workspace, sandbox, .. } = self.staged;
        Ok(outage::retry(|| Box::pin(workspace.capture_kept(sandbox, self.secrets))).await?)
    }

    fn record_tree(&self, captured: &Captured, outcome: &mut WorkspaceOutcome) {
        for warning in &captured.warnings {
            self.context.log.note(format_args!("warning: {warning}"));
        }
        outcome.tree = Some(captured.tree);
        outcome.patch = Some(captured.patch);
        outcome.change = (captured.patch.size > 0 && self.context.has_second_version()).then(|| captured.size.clone());
    }

    async fn hold_to_bounds(&self, captured: &Captured, outcome: &mut WorkspaceOutcome) -> Result<(), Failure> {
        let task = &self.context.task;
        let (own, given) = match outcome.given {
            Some(Given { tree, .. }) => {
                let start = self.machine.load_tree(task, &task.manifest.start).await?;
                let given = self.machine.load_tree(task, &tree).await?;
                let result = self.machine.load_tree(task, &captured.tree).await?;
                (given.listing.differences(&result.listing), start.listing.differences(&given.listing))
            }
            None => (captured.changed.clone(), Vec::new()),
        };
        let changed = ChangedPaths { all: &captured.changed, own: &own, given: &given };
        let bounds = Bounds::new(&task.node, task.values(), task.manifest.merge.as_deref());
        let bounds = bounds.map_err(workspace::Error::from)?;
        outcome.harness = bounds.harness(changed);
        let strays = bounds.strays(changed);
        if strays.is_empty() {
            return Ok(());
        }
        let message = format!("these changes lie outside `writes`: {}", strays.iter().copied().collect::<Paths>());
        if !task.node.agent().is_some_and(|work| work.fix_strays) {
            return Err(Failure::new(Code::OutsideWrites, message));
        }
        self.context.log.note(message);
        outcome.strays = SomePaths::of(strays);
        Ok(())
    }
}
