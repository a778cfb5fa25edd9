//! What a push holds and what has checked it, as its approver sees that on a terminal.

use baton_proto::{
    RunId,
    api::{Approval, Assessment, AssessmentKind, ChangedFile, ChangedFiles, FileMark, NodeGroup, PushSummary, Tone},
    plan::Command,
    text, to_json,
};
use console::Style;

use super::{contract::coloured, count, quoted, table, word};

/// The files, the checks and then the diff.
pub fn push(push: &PushSummary, change: &ChangedFiles, run: &RunId) -> String {
    let mut lines = format!("Change from the source: {}\n", change.total);
    lines += &table("  ", &change.files.iter().map(file_row).collect::<Vec<_>>());
    lines += "\nChecks\n";
    if !push.checked {
        lines += &format!("  {}\n", look(Tone::Bad).apply_to("NO CHECK passed on this tree."));
    }
    lines.extend(push.checks.iter().map(assessment));
    lines.extend((!change.files.is_empty()).then_some("\nDiff\n"));
    let rest = match &push.patch.product {
        Some(product) => format!("baton get {run} {} {}", word(&push.patch.node), word(product)),
        None => format!("baton diff {run} {}", word(&push.patch.node)),
    };
    let checkout = format!("baton checkout {run} {} FOLDER", word(&push.from));
    lines.extend(change.files.iter().map(|file| file_diff(file, &rest, &checkout)));
    lines
}

/// What must not be missed, in one line for just above the question, as a long diff has scrolled the top away.
pub fn recap(approval: &Approval) -> String {
    let caveats = Some(approval.caveats.len() as u64).filter(|&number| number > 0).map(|it| count(it, "caveat"));
    let Some((push, change)) = approval.push.as_ref().and_then(|push| Some((push, push.change.as_ref()?))) else {
        return caveats.map(|caveats| format!("In short: {caveats}, above.\n")).unwrap_or_default();
    };
    let warnings = caveats.into_iter().chain(warnings(push, change));
    let warnings: String = warnings.map(|warning| format!("; {}", look(Tone::Warn).apply_to(warning))).collect();
    format!("In short: {}{warnings}.\n", change.total)
}

pub(super) fn warnings(push: &PushSummary, change: &ChangedFiles) -> Vec<String> {
    let mut warnings = Vec::new();
    let mut warn = |number: usize, noun: &str, how: &str| {
        warnings.extend((number > 0).then(|| format!("{}{how}", count(number as u64, noun))));
    };
    warn(push.checks.iter().filter(|found| found.tone == Tone::Bad).count(), "failure", " under Checks");
    let marked = |mark| change.files.iter().filter(|file| file.marks.contains(&mark)).count();
    warn(marked(FileMark::Deleted), "file", " deleted");
    warn(marked(FileMark::Harness), "harness file", " changed");
    let unshown = change.files.iter().filter(|file| file.cut || file.marks.contains(&FileMark::Binary));
    warn(unshown.count(), "file", " not shown in full");
    warnings.extend((!push.checked).then(|| "NO CHECK passed on this tree".to_owned()));
    warnings
}

pub(super) fn look(tone: Tone) -> Style {
    let style = Style::new().for_stderr();
    match tone {
        Tone::Bad => style.red().bold(),
        Tone::Warn => style.yellow().bold(),
        Tone::Good => style.green(),
        Tone::Idle => style,
    }
}

/// The marks come before the path, where no path can imitate them or push them out of sight.
fn file_row(file: &ChangedFile) -> [String; 4] {
    let mark = |mark: &FileMark| match (mark, &file.old_mode, &file.new_mode) {
        (FileMark::New, ..) => mark.to_string(),
        (FileMark::ModeChanged, Some(old), Some(new)) => {
            look(Tone::Warn).apply_to(text::line(&format!("mode {old} to {new}"))).to_string()
        }
        (FileMark::Deleted, ..) => look(Tone::Bad).apply_to(mark).to_string(),
        _ => look(Tone::Warn).apply_to(mark).to_string(),
    };
    let marks: Vec<String> = file.marks.iter().map(mark).collect();
    [format!("+{}", file.added), format!("−{}", file.removed), marks.join(", "), text::line(&file.path)]
}

fn file_diff(file: &ChangedFile, rest: &str, checkout: &str) -> String {
    let path = Style::new().for_stderr().bold().apply_to(text::line(&file.path));
    let mut lines = format!("  File {path}\n{}", coloured(&file.diff));
    let notice = |words: String| format!("  {}\n", look(Tone::Warn).apply_to(words));
    if file.cut {
        lines +=
            &notice(format!("CUT: this is only the start of +{} −{}. See all with: {rest}", file.added, file.removed));
    }
    if file.marks.contains(&FileMark::Binary) {
        let how =
            if file.marks.contains(&FileMark::Deleted) { String::new() } else { format!(" Get it with: {checkout}") };
        lines += &notice(format!("BINARY: its content is not shown.{how}"));
    } else if file.diff.is_empty() && !file.cut {
        lines += "  No line changes.\n";
    }
    lines
}

fn assessment(found: &Assessment) -> String {
    let kind = match found.kind {
        AssessmentKind::Check => "check of",
        AssessmentKind::Review => "review of",
        AssessmentKind::Verdict => "verdict of",
        AssessmentKind::Node => "node",
    };
    let result = look(found.tone).apply_to(text::line(&found.result));
    let mut lines = format!("  {result}: {kind} {}\n    {}\n", names(&found.by), text::line(&found.message));
    let command = found.command.iter().map(|command| match command {
        Command::Script(script) => script.clone(),
        Command::Argv(words) => to_json(words),
    });
    for words in command.chain(found.said.clone()) {
        lines.extend(quoted(&words).lines().map(|line| format!("  {line}\n")));
    }
    for tests in &found.tests {
        let of = if tests.of == found.by { String::new() } else { format!(" of {}", names(&tests.of)) };
        lines += &format!("    Tests{of}: {}\n", text::line(&tests.tests.message));
    }
    lines
}

fn names(group: &NodeGroup) -> String {
    let names: Vec<String> = group.first.iter().map(|node| text::line(node.as_str())).collect();
    match group.count.saturating_sub(names.len() as u64) {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}
