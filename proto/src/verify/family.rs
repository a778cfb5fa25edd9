//! The logs of a bundle, which come depth first. Only the current one and those above it are held.

use std::collections::BTreeSet;

use indexmap::IndexMap;

use super::{
    children::ExpectedChild,
    commit::CommitCheck,
    report::ChildrenReport,
    run_log::{RunLog, Tallies},
};
use crate::{CaveatCode, RunId};

/// The runs below a bundle's own, in its order, with the codes of the caveats that their logs give.
pub(super) type Descendants = IndexMap<RunId, BTreeSet<CaveatCode>>;

#[derive(Default)]
pub(super) struct Family {
    pub own: RunLog,
    /// The current child is last, after those above it.
    below: Vec<ChildLog>,
    pub descendants: Descendants,
    pub report: ChildrenReport,
    /// Present only if the reader names a commit.
    pub commit: Option<CommitCheck>,
    /// Whether children may be absent, as in a proof.
    pub is_partial: bool,
}

struct ChildLog {
    run: RunId,
    log: RunLog,
    /// Absent if no log before it starts this run.
    expected: Option<ExpectedChild>,
}

impl Family {
    pub fn current(&mut self) -> &mut RunLog {
        self.below.last_mut().map_or(&mut self.own, |child| &mut child.log)
    }

    pub fn is_in_child(&self) -> bool {
        !self.below.is_empty()
    }

    pub fn begin_child(&mut self, run: RunId, tallies: &mut Tallies) {
        let parent = run.parent();
        while self.below.last().is_some_and(|open| Some(&open.run) != parent.as_ref()) {
            self.end_child(tallies);
        }
        let expected = self.current().children.take(&run);
        if expected.is_none() {
            let why = "comes twice or out of order, or no log of the bundle has it as a child";
            tallies.children.fault(format!("run {run} {why}"));
        }
        self.descendants.insert(run.clone(), BTreeSet::new());
        self.below.push(ChildLog { log: RunLog::of_child(&run), run, expected });
    }

    fn end_child(&mut self, tallies: &mut Tallies) {
        let Some(ChildLog { run, mut log, expected }) = self.below.pop() else { return };
        if self.is_partial {
            log.children.await_no_more();
        }
        end_log(&mut log, &mut self.report, self.commit.as_mut(), tallies);
        let Some(expected) = expected else { return };
        expected.check(&run, log.state(), &mut tallies.children);
        let Some(state) = log.state() else { return };
        let codes: BTreeSet<_> = state.caveats().iter().map(|caveat| caveat.code).collect();
        if let Some(parent) = self.current().state_mut() {
            parent.count_child_caveats(expected.node, codes.iter().copied());
        }
        self.report.count += 1;
        let approvals = Some(state.approvals()).filter(|approvals| !approvals.is_empty());
        self.report.approvals.extend(approvals.map(|approvals| (run.clone(), approvals)));
        self.descendants.insert(run, codes);
    }

    /// Call it once, after the last line.
    pub fn end(&mut self, tallies: &mut Tallies) {
        while self.is_in_child() {
            self.end_child(tallies);
        }
        if self.is_partial {
            self.own.children.await_no_more();
        }
        end_log(&mut self.own, &mut self.report, self.commit.as_mut(), tallies);
    }
}

fn end_log(log: &mut RunLog, report: &mut ChildrenReport, commit: Option<&mut CommitCheck>, tallies: &mut Tallies) {
    log.check_root(tallies);
    report.lost.extend(std::mem::take(&mut log.children).finish(&mut tallies.children));
    if let Some((commit, state)) = commit.zip(log.state()) {
        commit.run(state);
    }
}
