//! Declares the commands, and runs the one that was named.

mod apply;
mod approve;
mod approve_family;
mod audit;
mod bundle;
mod child_node;
mod context;
mod contract;
mod control;
mod decide;
mod doctor;
mod from_bundle;
mod gc;
mod help;
mod import;
mod init;
mod inspect;
mod key;
mod logs;
mod mcp;
mod names;
mod preflight;
mod products;
mod recover;
mod rerun;
mod results;
mod roles;
mod run;
mod shell;
mod test_list;
mod token;
mod trigger;
mod trust;
mod upload;
mod usage;
mod workers;

use std::path::PathBuf;

use baton_proto::api::Verb;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

#[cfg(test)]
pub use self::products::download;
use self::{
    context::Context,
    names::{NodeName, RunName},
};
use crate::{
    error::{Error, Exit, Kind, Result},
    interrupt::Interrupts,
    output::Output,
    session::Session,
};

const AFTER_HELP: &str = "\
Start with `baton init`, then `baton run`. With BATON_SERVER and BATON_TOKEN, commands go to that coordinator.

Exit codes: 0 success, 1 the run, the verification or the audit failed, 2 bad usage or input,
3 waiting for a person, 4 a service is out of reach, 130 interrupted.";

/// Runs a graph of containerized agents on a fleet and proves what they did
#[derive(Parser)]
#[command(name = "baton", version, after_help = AFTER_HELP)]
pub struct Cli {
    /// Print exactly one JSON value on stdout
    #[arg(long, global = true, help_heading = "Global options")]
    pub json: bool,
    /// Read this settings file, not ~/.config/baton/baton.toml
    #[arg(long, global = true, value_name = "FILE", help_heading = "Global options")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    pub command: Command,
}

impl Cli {
    /// Parses this process's arguments.
    pub fn from_arguments() -> std::result::Result<Self, clap::Error> {
        Self::from_arg_matches(&help::grouped(Self::command()).try_get_matches()?)
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a plan to start from
    Init(init::Init),
    /// Check a plan without running it
    Validate(run::PlanArgs),
    /// Run a plan and follow it
    Run(run::RunArgs),
    /// Run again what failed or changed, reusing the results that still hold
    Rerun(rerun::RerunArgs),
    /// Print the Baton plan for a Pangolin plan
    Import(import::Import),
    /// List runs, newest first
    Runs(inspect::RunsArgs),
    /// Show the status of a run and of its nodes
    Status(inspect::Status),
    /// Follow a run until nothing more can happen without a person
    Watch(RunName),
    /// Say what a node waits for, or why it ended as it did
    Why(NodeName),
    /// List the tests of a node's check, failures first
    Tests(test_list::TestsArgs),
    /// Print a node's log
    Logs(logs::Logs),
    /// Print something that a node sealed, such as its patch or an output
    Get(products::Get),
    /// Print the change from the source to the tree that a node left
    Diff(products::Diff),
    /// Write the tree that a node left into a new folder
    Checkout(products::Checkout),
    /// Merge a node's change into your own files
    Apply(apply::Apply),
    /// Open a shell in a node's image, with its files and services, on this machine's engine
    Shell(shell::ShellArgs),
    /// Stop a run for good
    Cancel(RunName),
    /// Carry on a run whose process ended, and follow it
    Resume(RunName),
    /// Start another round of a node whose check or review failed
    Fix(decide::Comment),
    /// Answer an agent's question
    Answer(decide::AnswerArgs),
    /// Show the contract of a write, or all that wait in a family, and approve
    Approve(approve::Approve),
    /// Fail a waiting node
    Reject(decide::Reject),
    /// Settle a write whose outcome is unknown
    Resolve(decide::Comment),
    /// Read back what a run wrote, from the target alone
    Recover(recover::Recover),
    /// Write a run's bundle to a file
    Export(bundle::Export),
    /// Check an exported bundle, offline
    Verify(bundle::VerifyArgs),
    /// Check that a bundle, or the proofs of commits, show sound work that succeeded
    Audit(audit::AuditArgs),
    /// Print the public key that verifies bundles, or rotate the signing key
    Key(key::KeyArgs),
    /// Create, list and revoke named tokens
    #[command(subcommand)]
    Token(token::Token),
    /// Have a schedule, or events on a forge, start runs of a plan
    #[command(subcommand)]
    Trigger(trigger::Trigger),
    /// Hold the local state and carry on every run, until stopped
    Serve(roles::Listen),
    /// Run a fleet's coordinator
    Coordinator(roles::Listen),
    /// Run one of a fleet's workers
    Worker(roles::WorkerArgs),
    /// List the workers, with their pools, slots, versions and last contact
    Workers,
    /// Total the tokens and the cost of a period, by model, plan or label
    Usage(usage::UsageArgs),
    /// Remove old runs, and the blobs that no run references
    Gc(gc::Gc),
    /// Give up a run whose stored log is damaged, so that it no longer holds up `gc`
    SetAside(RunName),
    /// Serve MCP on stdio, so that an agent can start and follow runs
    Mcp,
    /// Check the settings, and every service that they name
    Doctor,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the JSON Schema of plans, for editors
    Schema,
}

impl Command {
    pub fn is_service(&self) -> bool {
        matches!(self, Self::Serve(_) | Self::Coordinator(_) | Self::Worker(_))
    }

    pub fn default_log_filter(&self) -> &'static str {
        if self.is_service() { "warn,baton=info" } else { "error,baton=warn,opentelemetry_sdk=warn" }
    }

    /// The process's name in telemetry.
    pub fn service_name(&self) -> &'static str {
        match self {
            Self::Coordinator(_) => "baton-coordinator",
            Self::Worker(_) => "baton-worker",
            _ => "baton",
        }
    }
}

pub async fn run(cli: Cli) -> Result<Exit> {
    let out = Output { json: cli.json };
    let mut cx = Context::new(out, cli.config);
    // These commands read files and pipes with blocking calls, which only a signal's default action can end.
    match &cli.command {
        Command::Verify(args) => return bundle::verify(&mut cx, args).await,
        Command::Validate(args) => return run::validate(&mut cx, args).await,
        Command::Import(args) => return import::import(&cx, args),
        _ => {}
    }
    let interrupts = Interrupts::listen()?;
    let stops_itself = cli.command.is_service() || matches!(cli.command, Command::Shell(_));
    let ended = tokio::select! {
        result = dispatch(&mut cx, cli.command, &interrupts) => Some(result),
        () = interrupts.first(), if !stops_itself => None,
    };
    let result = ended.unwrap_or_else(|| {
        let about_run = cx.session.as_ref().and_then(Session::interrupted);
        Err(about_run.unwrap_or_else(|| Error::new(Kind::Interrupted, "interrupted")))
    });
    let result = result.map_err(|error| match &cx.session {
        Some(session) => session.with_cause(error),
        None => error,
    });
    // The error comes first, as closing may wait for the attempts of other runs.
    let exit = result.unwrap_or_else(|error| out.error(&error));
    if let Some(session) = cx.session {
        session.close(&interrupts).await;
    }
    Ok(exit)
}

async fn dispatch(cx: &mut Context, command: Command, interrupts: &Interrupts) -> Result<Exit> {
    match command {
        Command::Init(args) => init::init(cx, &args),
        Command::Validate(args) => run::validate(cx, &args).await,
        Command::Run(args) => run::run(cx, args).await,
        Command::Rerun(args) => rerun::rerun(cx, args).await,
        Command::Import(args) => import::import(cx, &args),
        Command::Runs(args) => inspect::runs(cx, &args).await,
        Command::Status(args) => inspect::status(cx, &args).await,
        Command::Watch(run) | Command::Resume(run) => control::watch(cx, &run).await,
        Command::Why(node) => inspect::why(cx, &node).await,
        Command::Tests(args) => test_list::tests(cx, &args).await,
        Command::Logs(args) => logs::logs(cx, &args).await,
        Command::Get(args) => products::get(cx, &args).await,
        Command::Diff(args) => products::diff(cx, &args).await,
        Command::Checkout(args) => products::checkout(cx, &args).await,
        Command::Apply(args) => apply::apply(cx, &args).await,
        Command::Shell(args) => shell::shell(cx, &args, interrupts).await,
        Command::Cancel(run) => control::cancel(cx, &run).await,
        Command::Fix(args) => decide::decide(cx, &args.node, Verb::Fix, args.message, None).await,
        Command::Answer(args) => decide::decide(cx, &args.node, Verb::Answer, Some(args.message), None).await,
        Command::Approve(args) => approve::approve(cx, args).await,
        Command::Reject(args) => {
            decide::decide(cx, &args.said.node, Verb::Reject, args.said.message, args.digest).await
        }
        Command::Resolve(args) => decide::decide(cx, &args.node, Verb::Resolve, args.message, None).await,
        Command::Recover(args) => recover::recover(cx, args).await,
        Command::Export(args) => bundle::export(cx, &args).await,
        Command::Verify(args) => bundle::verify(cx, &args).await,
        Command::Audit(args) => audit::audit(cx, &args).await,
        Command::Key(args) => key::key(cx, &args).await,
        Command::Token(command) => token::token(cx, command).await,
        Command::Trigger(command) => trigger::trigger(cx, command).await,
        Command::Serve(args) => roles::serve(cx, &args, interrupts).await,
        Command::Coordinator(args) => roles::coordinator(cx, &args, interrupts).await,
        Command::Worker(args) => roles::worker(cx, args, interrupts).await,
        Command::Workers => workers::workers(cx).await,
        Command::Usage(args) => usage::usage(cx, &args).await,
        Command::Gc(args) => gc::gc(cx, &args).await,
        Command::SetAside(run) => control::set_aside(cx, &run).await,
        Command::Mcp => mcp::serve(cx).await,
        Command::Doctor => doctor::doctor(cx).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "baton", &mut script);
            cx.out.text(&String::from_utf8_lossy(&script)).map(|()| Exit::Success)
        }
        Command::Schema => {
            let schema = baton_plan::schema();
            cx.out.result(&schema, || format!("{schema:#}\n")).map(|()| Exit::Success)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_definitions_are_consistent() {
        Cli::command().debug_assert();
    }
}
