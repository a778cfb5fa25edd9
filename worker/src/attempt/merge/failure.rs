//! Says what is wrong with a merge that no agent will mend.

use std::collections::BTreeSet;

use baton_proto::{Code, Failure, NodeId, merge::MergeReport, text};

pub(super) fn some_of(nodes: impl ExactSizeIterator<Item = NodeId>) -> String {
    if nodes.len() == 0 { "no change".to_owned() } else { text::some_of(nodes.map(|node| node.to_string())) }
}

/// The failure of a merge with no `fix`. `verdict` is that of its check, if it has one.
pub(super) fn of(report: &MergeReport, verdict: Option<Result<(), Failure>>) -> Failure {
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
    lines.extend(report.lines());
    Failure::new(code, lines.join("\n"))
}
