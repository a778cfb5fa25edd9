//! One run of a check's command: what its sandbox is given, and what is taken from it.

use std::collections::BTreeMap;

use baton_proto::{
    Blob, Code, Failure, File, Isolation, RelPath, Tests, Tree, TreeId, WorkspaceOutcome,
    plan::{CheckInput, Command, Verify},
    report::{TestResults, TestRun},
    to_json,
};
use bytes::Bytes;

use super::{Checker, reports::ReportPaths};
use crate::{
    attempt::{AttemptContext, Machine, command, item_file, network, outage, staged::StagedSandbox},
    log::AttemptLog,
    sandbox::{ProcessExit, Sandbox},
    workspace::StartFiles,
};

/// How much of the check's output a fix prompt quotes.
const QUOTED_OUTPUT: u64 = 4 << 10;

/// What the check sees, beside the node's inputs and restored paths.
#[derive(Clone)]
pub(in crate::attempt) struct CheckFiles {
    pub tree: Tree,
    outputs: BTreeMap<RelPath, File>,
    kept: Option<Blob>,
    inputs: BTreeMap<RelPath, File>,
    /// An output that the check needs, and the work did not leave.
    lacks: Option<RelPath>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sealing {
    All,
    Nothing,
}

pub(super) struct CheckRun {
    pub tree: TreeId,
    pub sandbox: Isolation,
    pub exit: ProcessExit,
    /// The end of what the command printed.
    pub printed: String,
    pub outputs: BTreeMap<RelPath, File>,
    reports: Vec<Bytes>,
    pub results: Option<TestResults>,
    /// Why the plan's report could not be read.
    pub problem: Option<String>,
}

impl CheckFiles {
    pub fn of_tree(context: &AttemptContext, tree: Tree) -> Self {
        let inputs = context.task.manifest.check.as_ref().map(|check| check.inputs.clone()).unwrap_or_default();
        Self { tree, outputs: BTreeMap::new(), kept: None, inputs, lacks: None }
    }

    pub fn of_work(context: &AttemptContext, verify: &Verify, work: &WorkspaceOutcome) -> Result<Self, Failure> {
        let tree = work.tree.ok_or_else(|| Failure::new(Code::WorkerFault, "there is no tree to check"))?;
        let mut files = Self::of_tree(context, tree);
        if verify.tree_only {
            files.kept = work.given.and_then(|given| given.kept);
        } else {
            files.outputs.clone_from(&work.outputs);
            files.kept = work.kept;
        }
        for (name, input) in &verify.needs {
            match input {
                CheckInput::OwnKept => files.kept = work.kept,
                CheckInput::OwnOutput(wanted) => files.add_output(name, wanted, work),
                CheckInput::Product(_) | CheckInput::File(_) => {}
            }
        }
        Ok(files)
    }

    pub async fn stage(
        &self,
        machine: &Machine,
        context: &AttemptContext,
        verify: &Verify,
    ) -> Result<StagedSandbox, Failure> {
        let image = verify.image.as_ref().or(context.task.node.image.as_ref());
        let content = StartFiles { outputs: &self.outputs, kept: self.kept, ..StartFiles::tree(self.tree) };
        StagedSandbox::open_with_inputs(machine, context, image, content, &self.inputs).await
    }

    fn add_output(&mut self, name: &RelPath, wanted: &RelPath, work: &WorkspaceOutcome) {
        let place = |path: &RelPath| {
            if path == wanted { Some(Ok(name.clone())) } else { Some(name.join(&path.below(wanted)?)) }
        };
        let found = work.outputs.iter().filter_map(|(path, file)| Some(place(path)?.map(|place| (place, *file))));
        match found.collect::<Result<Vec<_>, _>>() {
            Ok(found) if !found.is_empty() => self.inputs.extend(found),
            _ => self.lacks = Some(wanted.clone()),
        }
    }
}

impl Checker<'_> {
    /// The command gets the node's inputs and `env`, and none of its secrets.
    pub(super) async fn once(
        &self,
        script: &Command,
        files: &CheckFiles,
        log: &AttemptLog,
        sealing: Sealing,
    ) -> Result<CheckRun, Failure> {
        let Self { machine, context, verify, .. } = *self;
        let staged = files.stage(machine, context, verify).await?;
        let run = context.stop.unless_raised(self.run_in(&staged, script, files, log, sealing)).await;
        staged.close(context).await;
        run?
    }

    async fn run_in(
        &self,
        staged: &StagedSandbox,
        script: &Command,
        files: &CheckFiles,
        log: &AttemptLog,
        sealing: Sealing,
    ) -> Result<CheckRun, Failure> {
        let Self { machine, context, verify, .. } = *self;
        let sandbox = &staged.sandbox;
        let mut env = environment(context, verify, sandbox).await?;
        let report = ReportPaths::new(&verify.report, context.task.values())?;
        report.clear(sandbox).await?;
        let before = log.size();
        let exit = match &files.lacks {
            Some(output) => ProcessExit::NotStarted(format!("it needs outputs/{output}, which the work did not leave")),
            None => {
                let _egress = network::open(machine, context, sandbox, &verify.network, &mut env).await?;
                command::run(log, sandbox, script, env, self.timeout()).await?
            }
        };
        match &exit {
            ProcessExit::NotStarted(why) => log.note(format_args!("the check could not be started: {why}")),
            // The sandbox stopped it, which is the worker's fault and says nothing of the tree.
            ProcessExit::Cancelled => return Err(Failure::new(Code::WorkerFault, "the sandbox stopped the check")),
            _ => {}
        }
        let mut run = CheckRun {
            tree: files.tree.id,
            sandbox: sandbox.isolation().clone(),
            exit,
            printed: log.since(before.max(log.size().saturating_sub(QUOTED_OUTPUT))),
            outputs: BTreeMap::new(),
            reports: Vec::new(),
            results: None,
            problem: None,
        };
        if !verify.report.is_empty() {
            match report.read(sandbox, &self.secrets).await? {
                Ok((reports, results)) => (run.reports, run.results) = (reports, Some(results)),
                Err(problem) => {
                    log.note(&problem);
                    run.problem = Some(log.mask(&problem.to_string()));
                }
            }
        }
        if sealing == Sealing::All && context.has_second_version() {
            match outage::retry(|| Box::pin(staged.workspace.capture_outputs(sandbox, &self.secrets)))
                .await
                .map_err(Failure::from)
            {
                Ok(outputs) => run.outputs = outputs,
                Err(failure) if failure.code == Code::WorkerFault => return Err(failure),
                Err(failure) => log.note(format_args!("warning: the check's outputs are not sealed: {failure}")),
            }
            run.outputs.retain(|path, file| files.outputs.get(path) != Some(file));
        }
        Ok(run)
    }
}

/// The check's variables. It also puts the instance's record into the sandbox, if the check names that.
pub(in crate::attempt) async fn environment(
    context: &AttemptContext,
    verify: &Verify,
    sandbox: &Sandbox,
) -> Result<command::Env, Failure> {
    let mut env = command::environment(&context.task, sandbox);
    if verify.baseline.is_some() && !context.task.node.check_uses_item() {
        // The items share a baseline, which is true only of a check that cannot tell them apart.
        env.retain(|(name, _)| name != "BATON_ITEM");
    }
    if context.task.node.check_reads_record() {
        item_file::give(context, sandbox, &mut env).await?;
    }
    Ok(env)
}

impl CheckRun {
    pub fn status(&self) -> Option<i32> {
        command::status(&self.exit)
    }

    /// How the command ended, in words that give nothing of it away.
    pub fn ending(&self) -> String {
        match &self.exit {
            ProcessExit::Code(status) => format!("it exited with {status}"),
            ProcessExit::NotStarted(_) => "it could not be started".into(),
            ProcessExit::Signal(signal) => format!("it was killed by signal {signal}"),
            _ => "it was stopped at a limit".into(),
        }
    }

    pub fn tests(&self) -> TestRun<'_> {
        TestRun { exit: self.status(), results: self.results.as_ref() }
    }

    pub async fn seal_tests(&self, context: &AttemptContext) -> Result<Option<Tests>, Failure> {
        let Some(results) = &self.results else { return Ok(None) };
        let mut reports = Vec::new();
        for report in &self.reports {
            reports.push(context.store(report.clone()).await?);
        }
        Ok(Some(Tests { reports, results: context.store(to_json(results)).await?, counts: results.counts() }))
    }
}
