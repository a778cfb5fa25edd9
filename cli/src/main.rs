//! The `baton` program: parses the arguments, runs one command, and picks the exit code.
//!
//! This crate is internal to Baton, and has no stable interface. The command line is the interface.

mod agent_files;
mod attachments;
mod audit;
mod bundle_download;
mod bundle_file;
mod client;
mod commands;
mod error;
mod follow;
mod hidden;
mod interrupt;
mod keyfile;
mod links;
mod local;
mod output;
mod plan_file;
mod saved_file;
mod services;
mod session;
mod settings;
mod show;
mod source_origin;
mod starter;
mod suggest;
mod terminal;

use std::{process::ExitCode, time::Duration};

use baton_backends::telemetry::Telemetry;

use crate::{
    commands::Cli,
    error::{Error, Exit, Result},
    output::Output,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How long freed memory is kept. With the default of a second, a large plan's peak is a third higher.
const KEEP_FREED_MS: std::ffi::c_long = 25;

fn main() -> ExitCode {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, KEEP_FREED_MS);
    let (out, result) = match Cli::from_arguments() {
        Ok(cli) => (Output { json: cli.json }, run(cli)),
        Err(error) => {
            let mut flags = std::env::args_os().take_while(|argument| argument != "--");
            let out = Output { json: flags.any(|argument| argument == "--json") };
            (out, usage(&error, out))
        }
    };
    result.unwrap_or_else(|error| out.error(&error)).into()
}

fn run(cli: Cli) -> Result<Exit> {
    baton_backends::install_tls();
    let telemetry = match Telemetry::start(cli.command.service_name()) {
        Ok(telemetry) => telemetry,
        Err(cause) if cli.command.is_service() => {
            return Err(Error::settings(cause).hint("see docs/observability.md, or set OTEL_SDK_DISABLED=true"));
        }
        // A person's shell has these variables for other programs too.
        Err(cause) => {
            output::warn(format_args!("sending no telemetry, as {cause}; OTEL_SDK_DISABLED=true hides this"));
            Telemetry::default()
        }
    };
    output::start_tracing(cli.command.default_log_filter(), &telemetry)?;
    let runtime = tokio::runtime::Runtime::new().map_err(Error::io("start threads"))?;
    let result = runtime.block_on(commands::run(cli));
    // A name look-up that hangs must not hold up the exit.
    runtime.shutdown_timeout(Duration::from_secs(2));
    telemetry.finish().unwrap_or_else(output::warn);
    result
}

/// Prints help, the version, or what is wrong with the arguments.
fn usage(error: &clap::Error, out: Output) -> Result<Exit> {
    let text = error.render().to_string();
    if out.json && error.use_stderr() {
        return Err(Error::input(text.trim_start_matches("error: ").trim_end()));
    } else if out.json {
        out.text(&text)?;
    } else {
        // A failure to print has nowhere to be reported.
        let _ = error.print();
    }
    Ok(if error.use_stderr() { Exit::BadInput } else { Exit::Success })
}
