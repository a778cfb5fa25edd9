//! What a child's state gives its parent.

use super::{
    nodes::{NodeIx, Phase},
    state::RunState,
};
use crate::{
    Change, Code, Failure, Outcome, RunStatus, WaitReason, WorkOutcome,
    family::{Ending, Overview},
    plan::Node,
};

impl RunState {
    /// Absent until the run has ended.
    pub fn ending(&self) -> Option<Ending> {
        let status = Some(self.status()).filter(|status| status.has_ended())?;
        let checkpoint = self.checkpoint();
        Some(Ending {
            status,
            size: checkpoint.size,
            root: checkpoint.root,
            error: self.why_not_succeeded(),
            result: self.result().map(Box::new),
            overview: self.overview(),
            charges: self.charges(),
            grants: self.grants.chain(),
            wrote: self.written().next().is_some(),
        })
    }

    pub fn overview(&self) -> Overview {
        let shown = self.result_node().and_then(|name| self.find(name));
        let pages = self.nodes().take(self.plan().nodes.len()).filter_map(|node| Some((node, self.url(node)?)));
        let sealed = shown.and_then(|node| self.sealed(node));
        Overview {
            change: shown.and_then(|node| self.change_from_source(node)),
            tests: sealed.and_then(|outcome| Some(outcome.check()?.tests.as_ref()?.counts)),
            caveats: self.caveats().iter().map(|caveat| caveat.code).collect(),
            url: pages.min_by_key(|(node, _)| self.spec(*node).pushes().is_none()).map(|(_, url)| url.clone()),
        }
    }

    /// The node whose change and tests stand for the whole run.
    pub(crate) fn result_node(&self) -> Option<&crate::NodeId> {
        self.plan().result.as_ref().or_else(|| self.plan().nodes.values().find_map(Node::pushes))
    }

    /// The node's change, with those of the nodes that it builds on added to it.
    fn change_from_source(&self, node: NodeIx) -> Option<Change> {
        let steps = std::iter::successors(Some(node), |&step| self.find(self.spec(step).base.as_ref()?));
        steps.map(|step| self.sealed(step)?.workspace()?.change()).try_fold(Change::default(), |sum, step| {
            let Change { files, added, removed } = step?;
            Some(Change {
                files: sum.files.saturating_add(files),
                added: sum.added.saturating_add(added),
                removed: sum.removed.saturating_add(removed),
            })
        })
    }

    /// What the first of its waiting nodes waits for, if the run can only wait.
    pub fn waits_for(&self) -> Option<WaitReason> {
        let reason = |node| if let Phase::Waiting(reason) = self.phase(node) { Some(*reason) } else { None };
        (self.status() == RunStatus::Waiting).then(|| self.nodes().find_map(reason))?
    }

    fn why_not_succeeded(&self) -> Option<Failure> {
        match self.status() {
            RunStatus::Running | RunStatus::Waiting | RunStatus::Succeeded => return None,
            RunStatus::Cancelled => return Some(Failure::new(Code::Cancelled, "its run was cancelled")),
            RunStatus::Failed => {}
        }
        let has_failed = |node: &NodeIx| *self.phase(*node) == Phase::Failed && !self.spec(*node).allow_failure;
        let failed = self.nodes().take(self.plan().nodes.len()).filter(has_failed);
        let failures = failed.filter_map(|node| Some((self.name(node), self.error(node)?)));
        Some(match failures.min_by_key(|(_, error)| error.code == Code::Rejected) {
            Some((name, error)) if error.code == Code::Rejected => {
                Failure::new(Code::Rejected, format!("node {name}: {error}"))
            }
            Some((name, error)) => {
                Failure::new(Code::ChildFailed, format!("node {name} failed ({}): {error}", error.code))
            }
            None => Failure::new(Code::ChildFailed, "its run failed"),
        })
    }

    /// A run can succeed past its `result` node. What that sealed must not then pass for work that is done.
    fn result(&self) -> Option<Outcome> {
        let node = self.find(self.plan().result.as_ref()?)?;
        let counts = *self.phase(node) == Phase::Done || self.status() != RunStatus::Succeeded;
        let mut outcome = self.sealed(node).filter(|_| counts)?.clone();
        // A merge's report names this run's nodes, which mean nothing in the parent.
        if let WorkOutcome::Merge(merge) = outcome.work {
            let round = merge.round;
            outcome.work = match round.session {
                Some(_) => WorkOutcome::Agent(Box::new(round)),
                None => WorkOutcome::Run(Box::new(round.workspace)),
            };
        }
        // A tree is stored against its source, which the parent then lacks.
        if let Some(workspace) = outcome.work.workspace_mut().filter(|_| self.plan().fetch().is_some()) {
            workspace.tree = None;
            workspace.given = None;
        }
        Some(outcome)
    }
}
