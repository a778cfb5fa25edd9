//! Says what is wrong with a merge that no agent will mend.

use std::collections::BTreeSet;

use baton_proto::{
    Code, Failure, NodeId, RunId,
    merge::{MergeReport, rerun_command},
    text,
};

/// A failure's message is cut at a limit, and half a command is worse than none. `why` gives one of any length.
const LONGEST_COMMAND: usize = 1000;

pub(super) fn some_of(nodes: impl ExactSizeIterator<Item = NodeId>) -> String {
    if nodes.len() == 0 { "no change".to_owned() } else { text::some_of(nodes.map(|node| node.to_string())) }
}

/// The failure of a merge with no `fix`. `verdict` is that of its check, if it has one, and `obstacle` is what
/// kept `max_failures` from saving it.
pub(super) fn of(
    run: &RunId,
    report: &MergeReport,
    verdict: Option<Result<(), Failure>>,
    obstacle: Option<String>,
) -> Failure {
    let conflicting: BTreeSet<NodeId> = report.conflicts.iter().map(|conflict| conflict.node.clone()).collect();
    let (code, mut lines) = match (conflicting.is_empty(), some_of(conflicting.into_iter()), verdict) {
        (true, _, verdict) => (Code::VerifyFailed, Vec::from_iter(verdict.and_then(Result::err).map(|it| it.message))),
        (false, conflicting, verdict) => {
            let rest = verdict.map(|verdict| match verdict {
                Ok(()) => "the merge of the other changes passes the check".to_owned(),
                Err(failure) => format!("the merge of the other changes fails too: {failure}"),
            });
            (Code::Conflict, [format!("the change of {conflicting} does not fit")].into_iter().chain(rest).collect())
        }
    };
    let at_fault = report.at_fault();
    let redo = (!at_fault.is_empty()).then(|| rerun_command(run, at_fault));
    let redo = redo.filter(|command| command.len() <= LONGEST_COMMAND).map(|command| format!("to redo: {command}"));
    lines.extend(redo.into_iter().chain(report.lines()).chain(obstacle));
    Failure::new(code, lines.join("\n"))
}
