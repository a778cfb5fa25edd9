//! The kinds of node, and the keys that each takes.

use baton_proto::NodeId;

use crate::{
    diagnostic::{DiagnosticSink, Position},
    file::NodeFile,
    keys::Keys,
    settings::CheckedSettings,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum WrittenKind {
    Run,
    Agent,
    /// A merge has a sandbox only for its check, and for the agent that fixes it.
    Merge {
        has_check: bool,
        has_fixer: bool,
    },
    Read,
    Effect,
    Plan,
}

impl WrittenKind {
    /// `None` means that an error was reported.
    pub fn of(
        name: &NodeId,
        at: Position,
        file: &NodeFile,
        defaults: &CheckedSettings,
        report: &mut DiagnosticSink,
    ) -> Option<Self> {
        const HINT: &str = "a node has exactly one of `run`, `agent`, `merge`, `read`, `effect` and `plan`";
        let has_check = match &file.settings.verify {
            Some(own) => own.0.is_some(),
            None => defaults.verify.iter().flat_map(|verify| verify.iter()).any(|check| check.verify.run.is_some()),
        };
        let all = [
            Self::Run,
            Self::Agent,
            Self::Merge { has_check, has_fixer: file.fix.as_ref().is_some_and(|fix| fix.0.is_some()) },
            Self::Read,
            Self::Effect,
            Self::Plan,
        ];
        let given: Vec<_> = file.given().collect();
        let mut kinds =
            given.iter().filter_map(|(key, at)| Some((all.into_iter().find(|kind| kind.key() == *key)?, *at)));
        let Some((kind, first)) = kinds.next() else {
            report.hinted(at, format!("`{name}` has nothing to do"), HINT);
            return None;
        };
        if let Some((other, second)) = kinds.next() {
            let at = if first.line > second.line { first } else { second };
            report.hinted(at, format!("`{name}` has both `{}` and `{}`", kind.key(), other.key()), HINT);
            return None;
        }
        for (key, at) in given.iter().filter(|(key, _)| !kind.takes(key)) {
            kind.refuse(key, *at, report);
        }
        Some(kind)
    }

    fn refuse(self, key: &str, at: Position, report: &mut DiagnosticSink) {
        let with_check = Self::Merge { has_check: true, has_fixer: false };
        let with_fixer = Self::Merge { has_check: true, has_fixer: true };
        if matches!(self, Self::Merge { .. }) && with_fixer.takes(key) {
            let lacks = if with_check.takes(key) { "verify" } else { "fix" };
            let message = format!("`{key}` means nothing on a merge with no `{lacks}`");
            return report.hinted(at, message, "the merge itself runs no command");
        }
        if self == Self::Plan && Self::Run.takes(key) {
            return report.hinted(at, format!("`{key}` means nothing on `plan` nodes"), "set it in the child plan");
        }
        let takers =
            [Self::Run, Self::Agent, with_fixer, Self::Read, Self::Plan].into_iter().filter(|kind| kind.takes(key));
        let mut takers: Vec<_> = takers.map(|kind| format!("`{}`", kind.key())).collect();
        let last = takers.pop().unwrap_or_default();
        let takers = if takers.is_empty() { last } else { format!("{} and {last}", takers.join(", ")) };
        let message = format!("`{key}` means nothing on `{}` nodes", self.key());
        report.hinted(at, message, format!("only {takers} nodes take it"));
    }

    pub fn key(self) -> &'static str {
        match self {
            Self::Run => "run",
            Self::Agent => "agent",
            Self::Merge { .. } => "merge",
            Self::Read => "read",
            Self::Effect => "effect",
            Self::Plan => "plan",
        }
    }

    /// Whether the node's work is a command, which can leave outputs.
    pub fn has_command(self) -> bool {
        matches!(self, Self::Run | Self::Agent)
    }

    pub fn has_sandbox(self) -> bool {
        self.has_command() || matches!(self, Self::Merge { has_check, has_fixer } if has_check || has_fixer)
    }

    /// Whether the node makes a tree itself. A `plan` node may take that of its child.
    pub fn has_tree(self) -> bool {
        !matches!(self, Self::Read | Self::Effect | Self::Plan)
    }

    pub fn takes(self, key: &str) -> bool {
        let has_fixer = matches!(self, Self::Merge { has_fixer: true, .. });
        match key {
            "needs" | "depends_on" | "when" | "allow_failure" => true,
            "locks" | "retries" | "timeout" | "pool" => self != Self::Plan,
            "params" | "files" => self == Self::Plan,
            "for_each" | "max_parallel" | "min_items" => self.has_command() || matches!(self, Self::Read | Self::Plan),
            "max_failures" => self != Self::Effect,
            "role" | "prompt" | "consumes" | "allow_no_change" => self == Self::Agent,
            "cache" => self == Self::Run,
            "fix" => matches!(self, Self::Agent | Self::Merge { .. }),
            "review" => self == Self::Agent || has_fixer,
            "budget" => matches!(self, Self::Agent | Self::Plan) || has_fixer,
            "secrets" | "network" => self.has_command() || has_fixer,
            "base" | "setup" | "keep" => self.has_command(),
            "verify" | "writes" => self.has_tree(),
            _ => key == self.key() || self.has_sandbox(),
        }
    }
}
