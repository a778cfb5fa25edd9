//! Owns stdout and stderr: results go to the first, as text or as one JSON value, and all else to the second.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
    sync::{Mutex, PoisonError},
};

use baton_backends::telemetry::Telemetry;
use baton_proto::text;
use console::style;
use serde::Serialize;
use serde_json::json;
use tracing_subscriber::{
    EnvFilter,
    filter::{FilterExt, LevelFilter, dynamic_filter_fn},
    prelude::*,
};

use crate::error::{Error, Exit, Kind, Result};

/// The live rows at the foot of the terminal, which are erased and drawn again around every other line.
static LIVE: Mutex<String> = Mutex::new(String::new());

#[derive(Debug, Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints a command's result. `render` gives whole lines that are safe for a terminal.
    pub fn result(self, value: &impl Serialize, render: impl FnOnce() -> String) -> Result<()> {
        let text = if self.json { safe_json(value) } else { render() };
        let mut stdout = io::stdout().lock();
        match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
            // The exit code must still say how the command went.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => written.map_err(Error::io("write to stdout")),
        }
    }

    /// Prints Baton's own text, such as its help.
    pub fn text(self, text: &str) -> Result<()> {
        self.result(&json!({"text": text}), || text.to_owned())
    }

    pub fn error(self, error: &Error) -> Exit {
        self.error_with(error, json!({}))
    }

    /// `more` is an object, whose fields stand beside the error in JSON.
    pub fn error_with(self, error: &Error, mut more: serde_json::Value) -> Exit {
        more["error"] = json!(error);
        if error.kind != Kind::ClosedPipe {
            for problem in &error.problems {
                raw_note(&problem.to_string());
            }
            let label = if error.kind == Kind::Interrupted { "stopped:" } else { "error:" };
            raw_note(&format!("{} {}\n", style(label).for_stderr().red().bold(), text::block(&error.message)));
            if let Some(hint) = &error.hint {
                raw_note(&format!("{} {}\n", style("hint:").for_stderr().cyan(), text::block(hint)));
            }
            // The error is on stderr already, so a failure here loses nothing.
            let _ = self.result(&more, String::new);
        }
        error.kind.into()
    }
}

/// JSON on one line. Serialisers leave some characters raw that act on a terminal.
fn safe_json(value: &impl Serialize) -> String {
    let mut safe = String::new();
    for c in baton_proto::to_json(value).chars() {
        if c >= '\u{7f}' && text::line(c.encode_utf8(&mut [0; 4])).starts_with('\\') {
            safe += &format!("\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    safe + "\n"
}

/// Prints one line on stderr.
pub fn note(message: impl Display) {
    raw_note(&(text::line(&message.to_string()) + "\n"));
}

pub fn warn(message: impl Display) {
    raw_note(&format!("{} {}\n", style("warning:").for_stderr().yellow().bold(), text::line(&message.to_string())));
}

/// Prints whole lines on stderr, which the caller has made safe.
pub fn raw_note(lines: &str) {
    // A failure to print has nowhere to be reported.
    let _ = Stderr.write_all(lines.as_bytes());
}

/// Replaces the live rows with whole lines that each fit the terminal's width.
pub fn set_live(rows: String) {
    let mut live = LIVE.lock().unwrap_or_else(PoisonError::into_inner);
    if *live != rows {
        let _ = io::stderr().write_all((erase(&live) + &rows).as_bytes());
        *live = rows;
    }
}

/// The cursor rests at the start of an empty line, so that the echo of Ctrl-C cannot wrap and leave a row behind.
fn erase(rows: &str) -> String {
    match rows.lines().count() {
        0 => String::new(),
        count => format!("\r\x1b[{count}A\x1b[J"),
    }
}

struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let live = LIVE.lock().unwrap_or_else(PoisonError::into_inner);
        io::stderr().write_all(&[erase(&live).as_bytes(), bytes, live.as_bytes()].concat()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// `default_filter` applies unless `BATON_LOG` is set.
pub fn start_tracing(default_filter: &str, telemetry: &Telemetry) -> Result<()> {
    let filter = std::env::var("BATON_LOG").ok().filter(|filter| !filter.is_empty());
    let filter = EnvFilter::try_new(filter.as_deref().unwrap_or(default_filter)).map_err(|cause| {
        Error::settings(format!("BATON_LOG is not a filter: {cause}")).hint("try BATON_LOG=baton=debug")
    })?;
    // The MCP library quotes a server's words as they came, and those can hold a connector's secret.
    let filter = "rmcp=off".parse().into_iter().fold(filter, EnvFilter::add_directive);
    let stderr = tracing_subscriber::fmt::layer()
        .with_ansi(io::stderr().is_terminal() && console::colors_enabled_stderr())
        .log_internal_errors(false)
        .with_writer(|| Stderr);
    let mut layers = telemetry.layers();
    // A library that asks whether a line is wanted, and then writes none, leaves a layer's "no" behind on its thread.
    // The next line would be dropped for it, unless that is judged afresh too.
    let afresh = dynamic_filter_fn(|_, _| true).with_max_level_hint(LevelFilter::TRACE);
    layers.push(stderr.with_filter(FilterExt::and(filter, afresh)).boxed());
    tracing_subscriber::registry().with(layers).init();
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_keeps_its_value_and_cannot_act_on_a_terminal() {
        let text = "é\u{9b}2J\u{202e}\x1b\\";
        let json = safe_json(&text);
        assert_eq!(json, "\"é\\u009b2J\\u202e\\u001b\\\\\"\n");
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }
}
