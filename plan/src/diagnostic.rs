//! What is wrong with a plan, where, and how to fix it.

use std::fmt;

pub use baton_proto::Diagnostic;
use baton_proto::text;
use serde::Serialize;

use crate::{entry::beside, limits::MAX_DIAGNOSTICS};

/// Why a plan was refused: at least one error, in the order of the file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Diagnostics(pub Vec<Diagnostic>);

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Diagnostic::to_string).collect::<Vec<_>>().join("\n"))
    }
}

impl std::error::Error for Diagnostics {}

/// A place in a plan's file, counted from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

impl Position {
    pub const START: Self = Self { line: 1, column: 1 };

    /// A finding at this place.
    pub fn diagnostic(self, message: &str, hint: Option<&str>) -> Diagnostic {
        Diagnostic {
            file: None,
            line: self.line as usize,
            column: self.column as usize,
            message: text::line(message),
            hint: hint.map(text::line),
        }
    }
}

/// Collects findings.
#[derive(Default)]
pub(crate) struct DiagnosticSink {
    errors: DiagnosticList,
    warnings: DiagnosticList,
    /// Pairs of characters compared for suggestions so far.
    effort: usize,
}

impl DiagnosticSink {
    pub fn error(&mut self, at: Position, message: impl AsRef<str>) {
        self.errors.add(at, message.as_ref(), None);
    }

    pub fn hinted(&mut self, at: Position, message: impl AsRef<str>, hint: impl AsRef<str>) {
        self.errors.add(at, message.as_ref(), Some(hint.as_ref()));
    }

    pub fn warn(&mut self, at: Position, message: impl AsRef<str>, hint: impl AsRef<str>) {
        self.warnings.add(at, message.as_ref(), Some(hint.as_ref()));
    }

    /// Takes in the warnings, or else the errors, of the child plan at `path`.
    pub fn include(&mut self, path: &str, found: Result<Vec<Diagnostic>, Diagnostics>) {
        let (list, findings) = match found {
            Ok(warnings) => (&mut self.warnings, warnings),
            Err(errors) => (&mut self.errors, errors.0),
        };
        for finding in findings {
            let file = finding.file.as_deref().map_or_else(|| path.to_owned(), |inner| beside(path, inner));
            list.push(Diagnostic { file: Some(file), ..finding });
        }
    }

    /// Reports a name that is none of `known`, with the one that was likely meant, or else with all if they are few.
    pub fn unknown<'a>(
        &mut self,
        at: Position,
        message: impl AsRef<str>,
        name: &str,
        known: impl Iterator<Item = &'a str> + Clone,
    ) {
        const FEW: usize = 32;
        let hint = self.nearest(name, known.clone()).map(|near| format!("did you mean `{near}`?")).or_else(|| {
            let few: Vec<_> = known.take(FEW + 1).collect();
            (1..=FEW).contains(&few.len()).then(|| format!("use one of: {}", few.join(", ")))
        });
        self.errors.add(at, message.as_ref(), hint.as_deref());
    }

    fn nearest<'a>(&mut self, name: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
        // Keeps many mistakes in a plan of many nodes from taking quadratic time.
        const MAX_EFFORT: usize = 20_000_000;
        let name = name.to_lowercase();
        let reach = (name.len() / 3).clamp(1, 3);
        let mut best = None;
        for candidate in known {
            self.effort += (name.len() + 1) * (candidate.len() + 1);
            if self.effort > MAX_EFFORT {
                break;
            }
            let distance = strsim::osa_distance(&name, &candidate.to_lowercase());
            if distance <= reach && best.is_none_or(|(least, _)| distance < least) {
                best = Some((distance, candidate));
            }
        }
        best.map(|(_, candidate)| candidate)
    }

    /// Whether the next stage may run.
    pub fn clean(&self) -> Option<()> {
        self.errors.0.is_empty().then_some(())
    }

    /// Whether further errors would not be shown.
    pub fn is_full(&self) -> bool {
        self.errors.0.len() > MAX_DIAGNOSTICS
    }

    /// The result with its warnings, or the errors.
    pub fn finish<T>(self, result: Option<T>) -> Result<(T, Vec<Diagnostic>), Diagnostics> {
        match self.clean().and(result) {
            Some(result) => Ok((result, self.warnings.sorted())),
            None => Err(Diagnostics(self.errors.sorted())),
        }
    }
}

#[derive(Default)]
struct DiagnosticList(Vec<Diagnostic>);

impl DiagnosticList {
    fn add(&mut self, at: Position, message: &str, hint: Option<&str>) {
        self.push(at.diagnostic(message, hint));
    }

    fn push(&mut self, finding: Diagnostic) {
        // An alias or a default shows one mistake many times.
        if self.0.len() <= MAX_DIAGNOSTICS && !self.0.contains(&finding) {
            self.0.push(finding);
        }
    }

    fn sorted(mut self) -> Vec<Diagnostic> {
        self.0.sort_by_key(|finding| (finding.file.clone(), finding.line, finding.column));
        if let Some(extra) = self.0.get_mut(MAX_DIAGNOSTICS) {
            extra.message = format!("there are more: only {MAX_DIAGNOSTICS} are shown");
            extra.hint = None;
        }
        self.0
    }
}
