//! Tells a person, or the agent that mends it, what is wrong with a merge.

use std::collections::BTreeSet;

use baton_proto::{Code, Failure, NodeId, merge::MergeReport, text};
use baton_trees::git::merge::{INCOMING, MERGED, NOTE};

pub(super) fn some_of(nodes: impl ExactSizeIterator<Item = NodeId>) -> String {
    if nodes.len() == 0 { "no change".to_owned() } else { text::some_of(nodes.map(|node| node.to_string())) }
}

/// For a merge with no `fix`. `verdict` is that of its check, if it has one.
pub(super) fn failure(report: &MergeReport, verdict: Option<Result<(), Failure>>) -> Failure {
    let misfits: BTreeSet<NodeId> = report.conflicts.iter().map(|conflict| conflict.node.clone()).collect();
    let (code, mut lines) = match (misfits.is_empty(), some_of(misfits.into_iter()), verdict) {
        (true, _, verdict) => (Code::VerifyFailed, Vec::from_iter(verdict.and_then(Result::err).map(|it| it.message))),
        (false, misfits, verdict) => {
            let rest = verdict.map(|verdict| match verdict {
                Ok(()) => "the merge of the other changes passes the check".to_owned(),
                Err(failure) => format!("the merge of the other changes fails too: {failure}"),
            });
            (Code::Conflict, [format!("the change of {misfits} does not fit")].into_iter().chain(rest).collect())
        }
    };
    lines.extend(report.lines());
    Failure::new(code, lines.join("\n"))
}

/// The part of a fix prompt that only a merge has.
pub(in crate::attempt) fn findings(report: &MergeReport) -> Option<String> {
    let quoted: Vec<String> = report.lines().iter().map(|line| format!("| {}", text::line(line))).collect();
    let advice = (!report.conflicts.is_empty()).then(|| {
        format!(
            "\n\nResolve every conflict. In text, git's markers enclose the earlier changes ({MERGED}) and the one that \
             did not fit ({INCOMING}); leave no marker. Any other conflict, such as one in a binary or deleted file, has \
             a file PATH{NOTE}N beside it, which holds the incoming version or is empty if there is none; settle PATH, \
             then delete that file."
        )
    });
    (!quoted.is_empty()).then(|| format!("What the merge found:\n{}{}", quoted.join("\n"), advice.unwrap_or_default()))
}
