//! Writes a reviewer's mission, and what the agent is told when the review does not pass.

use baton_proto::{handoff::Handoff, plan::Program};
use bytes::Bytes;

use super::mission::{DATA_RULE, handoff_instruction, quoted, summary_of};

/// A patch in the reviewer's sandbox.
pub(crate) struct ReviewedPatch {
    /// The variable that holds its path.
    pub variable: &'static str,
    /// Absent if it is too long to quote.
    pub text: Option<Bytes>,
}

pub(crate) struct ReviewInputs<'a> {
    pub program: &'a Program,
    pub prompt: String,
    /// The prompt of the agent whose work is judged.
    pub task: String,
    pub handoff: Option<&'a Handoff>,
    pub change: ReviewedPatch,
    /// For a merge: what its fixer changed in the merged tree.
    pub fixer_change: Option<ReviewedPatch>,
    /// For a merge: its conflicts, its blame and what was dropped, in words.
    pub merge: Vec<String>,
    /// The verdicts on earlier rounds that did not pass, oldest first.
    pub objections: Vec<Handoff>,
}

impl ReviewedPatch {
    fn shown(&self, subject: &str) -> String {
        match self.text.as_deref() {
            Some([]) => format!("{subject} is empty."),
            Some(text) => format!("{subject} is:\n{}", quoted(&String::from_utf8_lossy(text))),
            None => format!("{subject} is too long to quote: read it in ${}.", self.variable),
        }
    }
}

pub(crate) fn mission(inputs: &ReviewInputs<'_>) -> String {
    let mut parts = vec![
        format!(
            "Your role is review. The workspace holds another agent's finished work, and the file named by $BATON_DIFF \
             holds its whole change. Judge it. Any change that you make is discarded. {} The handoff is {{\"version\": \
             1, \"summary\": \"your reasons, and what to mend\", \"verdict\": \"pass\"}}, or \"fail\".",
            handoff_instruction(inputs.program)
        ),
        format!("# What to look for\n\n{}", inputs.prompt),
        format!("# The work\n\n{DATA_RULE}"),
        format!("Its task was:\n{}", quoted(&inputs.task)),
    ];
    parts.extend(inputs.handoff.map(|handoff| format!("Its handoff says:\n{}", summary_of(handoff))));
    if let Some(patch) = &inputs.fixer_change {
        parts.push("It mended a merge of other nodes' changes, and the whole change holds those too.".into());
        parts.push(patch.shown("Its own change to the merged files"));
    }
    if !inputs.merge.is_empty() {
        parts.push(format!("What the merge found:\n{}", quoted(&inputs.merge.join("\n"))));
    }
    parts.push(inputs.change.shown("Its change"));
    if !inputs.objections.is_empty() {
        parts.push(
            "# Earlier reviews\n\nThese did not pass earlier rounds of the work. See that each is answered.".into(),
        );
        parts.extend(inputs.objections.iter().map(summary_of));
    }
    parts.join("\n\n")
}

pub(crate) fn did_not_pass(verdict: &Handoff) -> String {
    format!("The reviewer did not pass the work:\n{}", summary_of(verdict))
}

pub(crate) fn no_verdict(why: Option<&str>) -> String {
    why.map_or("The reviewer gave no verdict.".into(), |why| format!("The reviewer gave no verdict:\n{}", quoted(why)))
}

pub(crate) fn rejected_before(verdict: Option<&Handoff>) -> String {
    let reasons = verdict.map(|verdict| format!(" Its reasons were:\n{}", summary_of(verdict))).unwrap_or_default();
    format!("The reviewer has rejected these very files before, and is not asked again until they change.{reasons}")
}
