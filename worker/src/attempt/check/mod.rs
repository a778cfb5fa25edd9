//! The platform's own check of a result, in a sandbox that the work never touched.

mod once;
mod reports;
mod tests_alone;

use std::{collections::BTreeMap, time::Duration};

use baton_proto::{
    Blob, Check, Chooser, Code, Failure, Log, Tree, Trial, WorkspaceOutcome,
    plan::{Command, Verify, Work},
    report::{Findings, Judge, MOST_LIST_BYTES},
    to_json,
};
use serde::de::DeserializeOwned;

pub(super) use self::once::{CheckFiles, environment};
use self::once::{CheckRun, Sealing};
use super::{AttemptContext, Machine, command::CommandPhase, grants};
use crate::{
    agent::mission::{CheckFailure, check_feedback},
    log::AttemptLog,
    workspace::Secrets,
};

/// How many faults the log names. The product `check/findings` has all.
const LOGGED_FAULTS: usize = 200;

pub(super) struct Checker<'a> {
    machine: &'a Machine,
    context: &'a AttemptContext,
    pub verify: &'a Verify,
    /// Present if the plan names a report, except in a baseline.
    judge: Option<Judge>,
    /// The check is given none of these, and what it seals must not hold one that it came by all the same.
    secrets: Secrets,
}

pub(super) struct CheckResult {
    pub check: Box<Check>,
    /// Why the check did not pass, if it did not. It names no test.
    pub verdict: Result<(), Failure>,
    /// What an agent may be told of that.
    pub feedback: String,
    /// As in [`TrialResult`].
    pub broke: bool,
}

pub(super) struct TrialResult {
    /// The tree has a fault that a change brought about.
    pub broke: bool,
    pub feedback: String,
}

impl<'a> Checker<'a> {
    /// Reads the baseline and the lists of tests.
    pub async fn new(machine: &'a Machine, context: &'a AttemptContext, verify: &'a Verify) -> Result<Self, Failure> {
        let is_judged = !verify.report.is_empty() && context.task.node.work != Work::Baseline;
        let judge = if is_judged { Some(load_judge(context, verify).await?) } else { None };
        Ok(Self { machine, context, verify, judge, secrets: grants::admit(machine, context)?.hidden })
    }

    /// The node's checker, if it has a check, once [`Self::admit`] has passed.
    pub async fn admitted(machine: &'a Machine, context: &'a AttemptContext) -> Result<Option<Self>, Failure> {
        let Some(verify) = &context.task.node.verify else { return Ok(None) };
        let checker = Self::new(machine, context, verify).await?;
        checker.admit().map(|()| Some(checker))
    }

    /// Fails, before any work is done, if `must_fix` could prove nothing.
    fn admit(&self) -> Result<(), Failure> {
        let refuse =
            |why: &str| Err(Failure::new(Code::VerifyFailed, format!("{why}, so `must_fix` can prove nothing")));
        let baseline = self.context.task.manifest.check.as_ref().and_then(|check| check.baseline);
        if self.verify.must_fix_command && baseline.is_some_and(|baseline| baseline.exit == Some(0)) {
            return refuse("the check passes on the start tree already");
        }
        let Some(judge) = &self.judge else { return Ok(()) };
        if judge.has_nothing_to_fix() {
            return refuse("the list names no test");
        }
        let passing = judge.already_fixed();
        for id in passing.iter().take(LOGGED_FAULTS).filter(|_| !self.verify.hidden) {
            self.context.log.note(format_args!("passes in the baseline: {id}"));
        }
        match passing.len() {
            0 => Ok(()),
            1 => refuse("1 listed test passes on the start tree already"),
            count => refuse(&format!("{count} listed tests pass on the start tree already")),
        }
    }

    /// Checks what the work left, as often as the plan allows. It fails only if the check could not be run at all.
    #[tracing::instrument(name = "check", skip_all)]
    pub async fn run(
        &self,
        command: &Command,
        chosen_by: Chooser,
        work: &WorkspaceOutcome,
    ) -> Result<CheckResult, Failure> {
        let context = self.context;
        let files = CheckFiles::of_work(context, self.verify, work)?;
        let log = self.log();
        let mut alone = None;
        let mut repeats = 0;
        loop {
            context.log.note("verify");
            let run = self.once(command, &files, &log, Sealing::All).await?;
            if alone.is_none() && run.results.is_some() {
                alone = self.tests_alone(command, work, &files, &log).await?;
            }
            let findings =
                self.judge.as_ref().map(|judge| judge.judge(run.tests(), alone.as_ref().map(CheckRun::tests)));
            let passed = findings.as_ref().map_or(run.status() == Some(0), |findings| findings.faults.is_empty());
            findings.iter().flat_map(|findings| findings.lines(LOGGED_FAULTS)).for_each(|line| log.note(line));
            if !passed && repeats < self.verify.retries {
                repeats += 1;
                context.log.note(format_args!("the check failed; retry {repeats} of {}", self.verify.retries));
                continue;
            }
            let feedback = if passed { String::new() } else { self.feedback(command, &run, findings.as_ref()) };
            let broke = !passed && self.regressions(command, &run).broke;
            let check = Check {
                repeats,
                ..Check::new(command.clone(), chosen_by, run.tree, run.sandbox.clone(), run.status())
            };
            let check = Box::new(self.seal(check, &run, alone, findings, &log).await?);
            return Ok(CheckResult { verdict: self.verdict(&check, &run), check, feedback, broke });
        }
    }

    /// Runs the check once on a tree that is not the result, and stores nothing.
    #[tracing::instrument(name = "check", skip_all)]
    pub async fn trial(&self, command: &Command, tree: Tree) -> Result<TrialResult, Failure> {
        self.context.log.note("verify");
        let run = self.once(command, &CheckFiles::of_tree(self.context, tree), &self.log(), Sealing::Nothing).await?;
        Ok(self.regressions(command, &run))
    }

    fn regressions(&self, command: &Command, run: &CheckRun) -> TrialResult {
        let Some(judge) = &self.judge else {
            // The source fails such a check, so a failure says nothing of any change.
            let broke = run.status() != Some(0) && !self.verify.must_fix_command;
            return TrialResult { broke, feedback: self.feedback(command, run, None) };
        };
        let mut findings = judge.judge(run.tests(), None);
        judge.keep_regressions(&mut findings);
        TrialResult { broke: !findings.faults.is_empty(), feedback: self.feedback(command, run, Some(&findings)) }
    }

    /// Where the command prints. Other nodes can need the attempt's log, so a hidden check has its own.
    fn log(&self) -> AttemptLog {
        if self.verify.hidden { self.context.log.apart() } else { self.context.log.clone() }
    }

    fn timeout(&self) -> Duration {
        Duration::from_millis(self.verify.timeout_ms)
    }

    async fn seal(
        &self,
        mut check: Check,
        run: &CheckRun,
        alone: Option<CheckRun>,
        findings: Option<Findings>,
        log: &AttemptLog,
    ) -> Result<Check, Failure> {
        let context = self.context;
        check.outputs.clone_from(&run.outputs);
        check.tests = run.seal_tests(context).await?;
        check.tests.iter().for_each(|tests| context.log.note(format_args!("tests: {}", tests.counts)));
        if let Some(alone) = alone {
            check.tests_alone =
                Some(Trial { tree: alone.tree, exit: alone.status(), tests: alone.seal_tests(context).await? });
        }
        if let Some(findings) = findings {
            check.judgement = Some(findings.judgement(context.store(to_json(&findings)).await?));
        }
        if self.verify.hidden {
            let (bytes, cut) = log.contents();
            check.log = Some(Log { blob: context.store(bytes).await?, cut });
        }
        Ok(check)
    }

    fn verdict(&self, check: &Check, run: &CheckRun) -> Result<(), Failure> {
        if check.passed() {
            return Ok(());
        }
        let details =
            if self.verify.hidden { "the product check/log has the details" } else { "the log has the details" };
        let why = match &check.judgement {
            Some(judgement) if run.status().is_some() => judgement.faults_in_words(),
            _ if self.verify.hidden => run.ending(),
            _ => return CommandPhase::Check.judge(&run.exit, self.timeout()),
        };
        Err(Failure::new(Code::VerifyFailed, format!("the check failed: {why}; {details}")))
    }

    fn feedback(&self, command: &Command, run: &CheckRun, findings: Option<&Findings>) -> String {
        let CheckRun { printed, problem, .. } = run;
        let failure = CheckFailure { command, ending: run.ending(), printed, problem: problem.as_deref(), findings };
        check_feedback(self.verify, &failure)
    }
}

async fn load_judge(context: &AttemptContext, verify: &Verify) -> Result<Judge, Failure> {
    let bound = context.task.manifest.check.as_deref();
    let unusable =
        |key, why: String| Failure::new(Code::MissingInput, format!("the list of `{key}` cannot be used: {why}"));
    let mut lists = BTreeMap::new();
    for (&key, &blob) in bound.iter().flat_map(|bound| &bound.lists) {
        if blob.size > MOST_LIST_BYTES {
            return Err(unusable(key, format!("it has more than {} MiB", MOST_LIST_BYTES >> 20)));
        }
        lists.insert(key, context.load(blob).await?);
    }
    let baseline = match bound.and_then(|bound| bound.baseline?.results) {
        Some(blob) => Some(load_json(context, "the baseline's tests", blob).await?),
        None => None,
    };
    let judge = Judge::new(verify, context.task.values(), &lists, baseline);
    let mut judge = judge.map_err(|(key, error)| unusable(key, error.to_string()))?;
    // A first attempt may leave members out, and has no agent that could remove their tests.
    for &blob in bound.filter(|_| context.round().is_some()).map_or(&[][..], |bound| &bound.members) {
        judge.await_tests_of(load_json(context, "a member's findings", blob).await?);
    }
    Ok(judge)
}

async fn load_json<T: DeserializeOwned>(context: &AttemptContext, what: &str, blob: Blob) -> Result<T, Failure> {
    serde_json::from_slice(&context.load(blob).await?)
        .map_err(|error| Failure::new(Code::CorruptArtifact, format!("{what} cannot be read: {error}")))
}
