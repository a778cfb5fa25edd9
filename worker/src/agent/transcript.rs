//! Keeps what an agent's program prints, shows it readably in the log, and finds the program's result in it.

use baton_proto::{
    plan::{Agent, Program},
    text,
};
use serde_json::Value;

use super::{
    claude, codex,
    events::{LogEntry, ParsedEvents, ReportedEnding},
};
use crate::log::{AttemptLog, LogWriter};

/// A transcript keeps this much of its start, and as much of its end.
const KEPT: usize = 32 << 20;
const LONGEST_EVENT: usize = 16 << 20;
/// How much of a tool's call or result the log shows.
const SHOWN_BYTES: usize = 1000;
const SHOWN_LINES: usize = 12;

/// Why a program did not do its work, by its own account. The message follows the agent's name.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ProgramFailure {
    #[error("reported a failure: {0}")]
    Reported(String),
    #[error("was denied the use of {0}")]
    Denied(String),
    #[error("could not connect to its MCP server {0}; the log has what a `command` printed, or why a host was refused")]
    NoServer(String),
    #[error("lacks the tool `handoff_submit`, which its `args`, its `home` or the project's settings take away")]
    NoHandoffTool,
    #[error("was stopped at its `max_turns` of {0}; raise that, or give it a smaller task")]
    OutOfTurns(u32),
}

pub(crate) struct Transcript {
    /// The parser of the program's events, absent if its output is plain text.
    read: Option<fn(&Value, &mut ParsedEvents)>,
    parsed: ParsedEvents,
    line: Vec<u8>,
    log: AttemptLog,
    shown: LogWriter,
    whole: AttemptLog,
    kept: LogWriter,
}

impl Transcript {
    pub(crate) fn new(program: &Program, log: &AttemptLog) -> Self {
        let read: Option<fn(&Value, &mut ParsedEvents)> = match program {
            Program::ClaudeCode => Some(claude::read),
            Program::Codex => Some(codex::read),
            Program::Command { .. } => None,
        };
        let whole = log.with_same_secrets(KEPT);
        let shown = log.stream();
        let kept = whole.stream();
        Self { read, parsed: ParsedEvents::default(), line: Vec::new(), log: log.clone(), shown, whole, kept }
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) {
        self.kept.write(bytes);
        if self.read.is_none() {
            return self.shown.write(bytes);
        }
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend_from_slice(&piece[..piece.len().min(LONGEST_EVENT - self.line.len())]);
            if piece.ends_with(b"\n") {
                self.end_line();
            }
        }
    }

    fn end_line(&mut self) {
        let line = std::mem::take(&mut self.line);
        match (self.read, serde_json::from_slice(&line)) {
            (Some(read), Ok(event @ Value::Object(_))) => read(&event, &mut self.parsed),
            _ if line.len() == LONGEST_EVENT => self.log.note("an event over 16 MiB is only in the transcript"),
            _ => self.shown.write(&line),
        }
        self.parsed.denied.truncate(SHOWN_LINES);
        for entry in std::mem::take(&mut self.parsed.entries) {
            let (mark, content, is_short) = match &entry {
                LogEntry::Status(content) => ("- ", content, true),
                LogEntry::Message(content) => ("", content, false),
                LogEntry::ToolCall(content) => ("> ", content, true),
                LogEntry::ToolResult(content) => ("  | ", content, true),
            };
            // The text is masked first, because a secret that is cut or escaped would no longer be found.
            let content = text::block(&self.log.mask(content));
            let content = if is_short { shorten(content.trim_end()) } else { content };
            for line in content.lines() {
                self.shown.write(format!("{mark}{line}\n").as_bytes());
            }
        }
    }

    /// What a configured agent's program has just said that it lacks.
    pub(crate) fn startup_fault(&mut self, agent: &Agent) -> Option<ProgramFailure> {
        let startup = self.parsed.startup.take().filter(|_| agent.is_configured())?;
        match agent.mcp.keys().find(|name| !startup.connected.contains(name)) {
            Some(name) => Some(ProgramFailure::NoServer(name.clone())),
            None => (!startup.has_handoff_tool).then_some(ProgramFailure::NoHandoffTool),
        }
    }

    /// Whether the program says that it stopped at a limit on its turns.
    pub(crate) fn is_out_of_turns(&self) -> bool {
        matches!(&self.parsed.result, Some(ReportedEnding::Failed(why)) if why.starts_with(claude::OUT_OF_TURNS))
    }

    /// The bytes to seal, and what the program says of its own work, if it said anything.
    pub(crate) fn finish(mut self) -> (Vec<u8>, Option<Result<(), ProgramFailure>>) {
        self.end_line();
        let Self { read, parsed, kept, whole, log, .. } = self;
        drop(kept);
        let result = match parsed.result {
            _ if read.is_none() => Some(Ok(())),
            Some(ReportedEnding::Failed(why)) => Some(Err(ProgramFailure::Reported(text::line(&log.mask(why.trim()))))),
            _ if !parsed.denied.is_empty() => {
                Some(Err(ProgramFailure::Denied(text::line(&log.mask(&parsed.denied.join(", "))))))
            }
            Some(ReportedEnding::Succeeded) => Some(Ok(())),
            None => None,
        };
        let (bytes, cut) = whole.contents();
        if let Some(cut) = cut {
            log.note(format_args!("the transcript is too long: {} bytes are cut from its middle", cut.dropped));
        }
        (bytes, result)
    }
}

fn shorten(content: &str) -> String {
    let lines = content.match_indices('\n').nth(SHOWN_LINES - 1).map_or(content.len(), |(at, _)| at);
    match content.split_at(content.floor_char_boundary(lines.min(SHOWN_BYTES))) {
        (all, "") => all.to_owned(),
        (start, rest) => format!("{start} [{} more bytes in the transcript]", rest.len()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(program: Program, events: &[Value]) -> (String, String, Option<Result<(), ProgramFailure>>) {
        let log = AttemptLog::new();
        log.hide(["two\nlines \"secret\""]).unwrap();
        let mut transcript = Transcript::new(&program, &log);
        let printed = events.iter().map(Value::to_string).collect::<Vec<_>>().join("\n");
        printed.as_bytes().chunks(5).for_each(|piece| transcript.write(piece));
        let (sealed, result) = transcript.finish();
        (String::from_utf8(log.contents().0).unwrap(), String::from_utf8(sealed).unwrap(), result)
    }

    #[test]
    fn claude_code_succeeds_only_by_a_clean_result() {
        let result = |event: Value| read(Program::ClaudeCode, &[event]).2;
        assert_eq!(result(json!({"type": "result", "subtype": "success", "is_error": false})), Some(Ok(())));
        assert_eq!(result(json!({"type": "assistant"})), None);
        for (event, named) in [
            (json!({"type": "result", "subtype": "success", "is_error": true, "result": "API Error"}), "API Error"),
            (json!({"type": "result", "subtype": "error_max_turns", "is_error": false}), "error_max_turns"),
            (
                json!({"type": "result", "subtype": "success", "is_error": false,
                       "permission_denials": [{"tool_name": "Edit"}]}),
                "denied the use of Edit",
            ),
        ] {
            assert!(result(event).unwrap().unwrap_err().to_string().contains(named), "{named}");
        }
    }

    #[test]
    fn codex_succeeds_only_by_completing_its_last_turn() {
        let result = |events: &[Value]| read(Program::Codex, events).2;
        let done = json!({"type": "turn.completed"});
        let declined = json!({"type": "item.completed", "item": {"type": "command_execution", "status": "declined"}});
        assert_eq!(result(std::slice::from_ref(&done)), Some(Ok(())));
        assert_eq!(result(&[done.clone(), json!({"type": "turn.started"})]), None);
        assert!(result(&[declined, done]).unwrap().is_err());
        assert!(result(&[json!({"type": "turn.failed", "error": {"message": "no"}})]).unwrap().is_err());
    }

    #[test]
    fn the_log_is_short_and_inert_and_neither_it_nor_the_transcript_holds_a_secret() {
        let output = format!("{}two\nlines \"secret\"{}", "x".repeat(SHOWN_BYTES - 6), "y".repeat(10));
        let blocks = json!([
            {"type": "text", "text": "Looking\u{1b}[2J"},
            {"type": "tool_use", "name": "Bash", "input": {"command": "echo two\nlines \"secret\""}},
            {"type": "tool_result", "content": [{"type": "text", "text": output}]},
        ]);
        let (log, sealed, _) = read(Program::ClaudeCode, &[json!({"type": "user", "message": {"content": blocks}})]);
        assert!(log.starts_with("Looking\\u{1b}[2J\n> Bash {\"command\":\"echo ***\"}\n  | xxx"), "{log}");
        assert!(log.ends_with("x***yyy [7 more bytes in the transcript]\n"), "{log}");
        assert!(sealed.contains("x***yyyyyyyyyy") && !sealed.contains("secret"), "{sealed}");
    }
}
