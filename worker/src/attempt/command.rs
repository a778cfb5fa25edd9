//! Runs one of the plan's commands into the attempt's log, and turns a bad exit into a failure.

use std::time::Duration;

use baton_proto::{
    Code, Failure, Task,
    plan::{Command, Work, param_variable},
};

use super::{AttemptContext, item_file};
use crate::{
    log::AttemptLog,
    sandbox::{Area, Exec, ProcessEvent, ProcessExit, Sandbox},
};

pub(super) type Env = Vec<(String, String)>;

/// The variables that every command of the attempt gets. They hold no secret.
pub(super) fn environment(task: &Task, sandbox: &Sandbox) -> Env {
    let own = task.node.env.iter().map(|(name, value)| (name.clone(), value.fill(task.values())));
    let params = task.params.iter().map(|(name, value)| (param_variable(name), value.clone()));
    let baton = [
        ("BATON_INPUTS", sandbox.path(Area::Inputs)),
        ("BATON_OUTPUTS", sandbox.path(Area::Outputs)),
        ("BATON_RUN_ID", task.id.run.to_string()),
        ("BATON_NODE", task.id.node.to_string()),
        ("BATON_ATTEMPT", task.id.number.to_string()),
    ];
    let baton = baton.into_iter().chain(task.id.node.item().map(|item| ("BATON_ITEM", item.to_owned())));
    own.chain(params).chain(baton.map(|(name, value)| (name.to_owned(), value))).collect()
}

/// Returns once the command, and all that it started, has ended.
pub(super) async fn run(
    log: &AttemptLog,
    sandbox: &Sandbox,
    command: &Command,
    env: Env,
    timeout: Duration,
) -> Result<ProcessExit, Failure> {
    let (exit, _) = run_into(log, sandbox, Exec { env, ..Exec::new(command.clone(), timeout) }).await?;
    Ok(exit)
}

/// Runs the node's `setup`, and says in the log what becomes of any process that it leaves.
pub(super) async fn run_setup(
    context: &AttemptContext,
    sandbox: &Sandbox,
    setup: &Command,
    mut env: Env,
) -> Result<ProcessExit, Failure> {
    let node = &context.task.node;
    if node.setup_reads_record() {
        item_file::give(context, sandbox, &mut env).await?;
    }
    // A baseline has no work, and its files are sealed next.
    let leave_running = node.setup_lives && node.work != Work::Baseline;
    let exec = Exec { env, leave_running, ..Exec::new(setup.clone(), context.timeout()) };
    let (exit, has_left_some) = run_into(&context.log, sandbox, exec).await?;
    if node.setup_reads_record() && !node.work_reads_record() && exit == ProcessExit::Code(0) {
        item_file::take_back(context, sandbox).await?;
    }
    if has_left_some && exit == ProcessExit::Code(0) {
        context.log.note(match (node.setup_lives, leave_running) {
            (_, true) => {
                "what `setup` left running lives until this work ends; a check or a further round has only `services`"
            }
            (true, false) => "what `setup` left running was killed; a check has only `services`",
            (false, false) => "what `setup` left running was killed; with `version: 2` it lives until the work ends",
        });
    }
    Ok(exit)
}

/// Gives the exit, and whether processes were still running then. Dropping the future stops the command.
async fn run_into(log: &AttemptLog, sandbox: &Sandbox, exec: Exec) -> Result<(ProcessExit, bool), Failure> {
    let _stop = exec.cancel.clone().drop_guard();
    let mut process = sandbox.exec(Exec { merge_output: true, ..exec }).await?;
    let mut output = log.stream();
    let mut left_by_setup = log.stream();
    // This is a task, so that what a stopped command prints in its grace reaches the log. It ends with the command or
    // the sandbox, and `Sandbox::wait_out_grace` waits for it.
    let reader = tokio::spawn(async move {
        loop {
            match process.next().await? {
                ProcessEvent::Stdout(bytes) => output.write(&bytes),
                ProcessEvent::Stderr(bytes) => left_by_setup.write(&bytes),
                ProcessEvent::Exit(exit) => {
                    drop((output, left_by_setup));
                    return Ok((exit, process.has_left_some()));
                }
            }
        }
    });
    reader.await.map_err(|error| Failure::new(Code::WorkerFault, format!("the command's output was lost: {error}")))?
}

pub(super) fn status(exit: &ProcessExit) -> Option<i32> {
    if let ProcessExit::Code(status) = exit { Some(*status) } else { None }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum CommandPhase {
    Setup,
    Work,
    Agent,
    Check,
}

impl CommandPhase {
    /// Fails unless the command exited with 0. `timeout` is the one that the plan gives.
    pub fn judge(self, exit: &ProcessExit, timeout: Duration) -> Result<(), Failure> {
        let (subject, own, timeout_key) = match self {
            Self::Setup => ("`setup`", Code::SetupFailed, "`timeout`"),
            Self::Work => ("the command", Code::Exit, "`timeout`"),
            Self::Agent => ("the agent", Code::AgentFailed, "`timeout`"),
            Self::Check => ("the check", Code::VerifyFailed, "the `timeout` in `verify`"),
        };
        let (code, ending) = match exit {
            ProcessExit::Code(0) => return Ok(()),
            ProcessExit::Code(status) => (own, format!("exited with status {status}; the log has its output")),
            ProcessExit::Signal(signal) => (own, format!("was killed by signal {signal}; the log has its output")),
            ProcessExit::NotStarted(reason) => (own, format!("could not be started: {reason}")),
            ProcessExit::TimedOut => {
                let timeout = humantime::format_duration(timeout);
                (
                    Code::Timeout,
                    format!("was stopped at the timeout of {timeout}; raise {timeout_key} if it needs longer"),
                )
            }
            ProcessExit::OutOfMemory => (Code::OutOfMemory, "ran out of memory; raise the node's `memory`".into()),
            ProcessExit::OutOfDisk => {
                let fix = "write less, or raise worker.limits.disk_mib on the worker";
                (Code::OutOfDisk, format!("ran out of disk, of which a sparse file takes its full length; {fix}"))
            }
            // A real cancel arrives as the attempt's stop signal. The rules refuse `cancelled` without one.
            ProcessExit::Cancelled => {
                return Err(Failure::new(Code::WorkerFault, format!("the sandbox stopped {subject}")));
            }
        };
        Err(Failure::new(if self == Self::Check { own } else { code }, format!("{subject} {ending}")))
    }
}
