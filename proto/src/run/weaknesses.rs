//! Finds a run's caveats in its events. They change no rule, so they are not format, and a log of any version has them.

use super::{
    nodes::{NodeIx, Phase},
    state::RunState,
};
use crate::{
    Approver, Caveat, CaveatCode, Check, Chooser, Gate, Isolation, Mandate, NameProof, NodeId, Outcome, RunId, TreeId,
    Version, WorkspaceOutcome,
    handoff::Verdict,
    merge::{Dropped, MergeReport},
    plan::{CheckInput, Role, Work},
    text::{quoted, some_of},
};

type Found = Vec<(CaveatCode, String)>;

/// A run's summary goes out with every change, so its list has a bound.
const NODES_FOR_EACH_CODE: usize = 20;

impl RunState {
    /// The run's caveats so far. Beyond twenty of the plan's nodes for one code, it only counts them.
    pub fn caveats(&self) -> Vec<Caveat> {
        self.list_caveats(NODES_FOR_EACH_CODE)
    }

    /// The same, with every node of the plan named.
    pub fn all_caveats(&self) -> Vec<Caveat> {
        self.list_caveats(usize::MAX)
    }

    fn list_caveats(&self, most: usize) -> Vec<Caveat> {
        let mut list = self.caveats.list(&self.nodes, most);
        list.extend(self.skipped_work(most));
        let mut of_run = |code, message| list.push(Caveat { code, node: None, message });
        if let Some((of, now)) = self.rerun().and_then(|rerun| Some((&rerun.of, rerun.source_now?))) {
            let message = format!("the source has moved on to the tree {now}, and this run has the files of run {of}");
            of_run(CaveatCode::StaleSource, message);
        }
        if self.has_fixture() {
            of_run(CaveatCode::Fixture, "a connector or a worker that only pretends gave some of the results".into());
        }
        list
    }

    pub(super) fn note(&mut self, node: NodeIx, found: Found) {
        let planned = self.planned(node);
        found.into_iter().for_each(|(code, message)| self.caveats.add(code, planned, node, message));
    }

    pub(super) fn note_attempt(&mut self, node: NodeIx, outcome: &Outcome) {
        for name in outcome.round().into_iter().flat_map(|round| &round.gateway_allowed) {
            self.caveats.gateway_allowed.entry(node).or_default().insert(name.clone());
        }
    }

    /// Call it once, when the node has ended.
    pub(super) fn note_ending(&mut self, node: NodeIx) {
        let mut found = Found::new();
        match (self.phase(node), self.sealed(node), &self.spec(node).work) {
            (Phase::Done, _, Work::Baseline) => {}
            (Phase::Done, _, Work::Plan(_)) if self.for_each(node).is_none() => {
                found.extend(self.unshipped_child(node))
            }
            (Phase::Done, None, _) => self.find_in_items(node, &mut found),
            (Phase::Done, Some(outcome), _) => self.find_in_result(node, outcome, &mut found),
            (Phase::Failed, ..) if self.for_each(node).is_none() && self.tests_pushed_tree(node) => {
                found.push((CaveatCode::CheckFailed, "it works on a tree that the plan pushes, and it failed".into()));
            }
            _ => {}
        }
        let is_planned = self.parent(node).is_none() && self.spec(node).work != Work::Baseline;
        if let Some(error) = self.error(node).filter(|_| is_planned && self.is_allowed_failure(node)) {
            found.push((CaveatCode::FailureAllowed, format!("it failed ({}), and has `allow_failure`", error.code)));
        }
        if let Some(names) = self.caveats.gateway_allowed.remove(&node).filter(|_| *self.phase(node) == Phase::Done) {
            let names = some_of(names.iter().map(|name| quoted(name)));
            let message =
                format!("the agent used {names} at the model's provider, which only `gateway.allow` let pass");
            // A node has one caveat for each code.
            match found.iter_mut().find(|(code, _)| *code == CaveatCode::NotIsolated) {
                Some((_, on_host)) => *on_host = format!("{on_host}; {message}"),
                None => found.push((CaveatCode::NotIsolated, message)),
            }
        }
        self.note(node, found);
        if *self.phase(node) == Phase::Done {
            self.note_unreported(node);
        }
    }

    pub(super) fn note_skipped_push(&mut self, node: NodeIx) {
        self.note(node, vec![(CaveatCode::NoChange, "nothing has changed, so nothing was pushed".into())]);
    }

    /// Call it once, when an effect has its contract.
    pub(super) fn note_contract(&mut self, node: NodeIx) {
        self.note(node, self.contract_caveats(node));
    }

    pub(crate) fn contract_caveats(&self, node: NodeIx) -> Found {
        let mut found = Found::new();
        let Some(tree) = self.pushed_tree(node) else { return found };
        if tree == self.source().tree {
            found.push((CaveatCode::NoChange, "the commit changes nothing".into()));
        }
        if !self.checks.has_passed(tree) {
            found.push((CaveatCode::NoCheck, "no check has passed on the tree that it pushes".into()));
        }
        if let Some(paths) = self.offer(node).and_then(|offer| offer.uncommitted.as_ref()) {
            let message = format!("the checked tree has new files that git ignores, so the commit lacks them: {paths}");
            found.push((CaveatCode::CheckSawMore, message));
        }
        found.extend(self.earlier_rejection(tree));
        found
    }

    /// `approver` is absent where the connector asks nobody.
    pub(super) fn note_approval(&mut self, node: NodeIx, approver: Option<&Approver>) {
        let Some(Approver { by, proof }) = approver else {
            return self.note(node, vec![(CaveatCode::Unapproved, "no person approved the write".into())]);
        };
        let mut found = Found::new();
        if self.is_submitter(by) {
            found.push((CaveatCode::SelfApproved, format!("{by} both submitted the run and approved the write")));
        }
        let doubt = match (proof, self.version()) {
            (Some(NameProof::NamedToken), _) => None,
            (Some(NameProof::AdminToken), _) => {
                Some(format!("{by} is the administrator's token, which is shared and proves nobody"))
            }
            (Some(NameProof::LocalUser), _) => Some(format!("{by} is only a local user name, which no token proves")),
            (None, Version::V1) => Some(format!("a log of version 1 cannot tell whether a token proved the name {by}")),
            (None, Version::V2) => Some(format!("the log does not say whether a token proved the name {by}")),
        };
        found.extend(doubt.map(|doubt| (CaveatCode::ApproverUnproven, doubt)));
        self.note(node, found);
    }

    /// An earlier run made the write, so this log holds only the approver's name.
    pub(super) fn note_reused_write(&mut self, node: NodeIx, mandate: &Mandate, run: &RunId) {
        self.note_contract(node);
        let Some(by) = &mandate.approved_by else { return self.note_approval(node, None) };
        let message = format!("{by} approved the write in run {run}; only that run's log can tell how");
        self.note(node, vec![(CaveatCode::ApproverUnproven, message)]);
        if mandate.caveats.contains(&CaveatCode::SelfApproved) {
            let message = format!("{by} both submitted run {run} and approved its write");
            self.note(node, vec![(CaveatCode::SelfApproved, message)]);
        }
    }

    fn tests_pushed_tree(&self, node: NodeIx) -> bool {
        self.spec(node).tested().filter_map(|name| self.find(name)).any(|tested| self.tree_uses().pushed[tested.0])
    }

    fn earlier_rejection(&self, tree: TreeId) -> Option<(CaveatCode, String)> {
        let it = self.rerun()?.rejected.iter().rfind(|rejection| rejection.tree == tree)?;
        Some((
            CaveatCode::RejectedBefore,
            format!("at node {} of run {}, this very tree was {}", it.node, it.run, it.reason),
        ))
    }

    fn find_in_items(&self, node: NodeIx, found: &mut Found) {
        let all = self.instances_of(node).count();
        let failed: Vec<_> = self.instances_of(node).filter(|&item| *self.phase(item) != Phase::Done).collect();
        if all == 0 {
            found.push((CaveatCode::NoItems, "its list is empty, so nothing ran".into()));
        } else if !failed.is_empty() {
            let named = some_of(failed.iter().map(|&item| self.name(item).to_string()));
            let rejected = failed.iter().filter(|&&item| *self.phase(item) == Phase::Skipped).count();
            let how = match rejected {
                0 => "failed",
                _ if rejected == failed.len() => "were rejected",
                _ => "failed or were rejected",
            };
            found.push((CaveatCode::LeftOut, format!("{} of its {all} items {how}: {named}", failed.len())));
        }
    }

    fn find_in_result(&self, node: NodeIx, outcome: &Outcome, found: &mut Found) {
        let Some(workspace) = outcome.workspace() else { return };
        let has_agent = outcome.round().is_some_and(|round| round.session.is_some());
        if has_agent {
            self.find_in_agent(node, outcome, workspace, found);
        }
        found.extend(outcome.merge().and_then(left_out_of));
        if let Some(check) = &workspace.check {
            self.find_in_check(node, check, workspace, found);
        }
        let mut sandboxes = workspace.check.iter().map(|check| &check.sandbox).chain(&workspace.sandbox);
        if let Some(folder) = sandboxes.find_map(Isolation::project_copy) {
            let message = format!(
                "the image holds its own copy of the project at {}, which may have been tested in place of the tree",
                quoted(folder)
            );
            found.push((CaveatCode::ImageCopy, message));
        }
        let on_host = |sandbox: Option<&Isolation>| sandbox == Some(&Isolation::None);
        if has_agent && on_host(workspace.sandbox.as_ref()) {
            found.push((
                CaveatCode::NotIsolated,
                "the agent ran on the worker's host, where it can reach its check".into(),
            ));
        } else if on_host(workspace.check.as_ref().map(|check| &check.sandbox)) {
            found.push((CaveatCode::NotIsolated, "the check ran on the worker's host, and not in an image".into()));
        }
        if workspace.has_own_change() && !self.tree_uses().shipped[self.planned(node).0] {
            found.push((CaveatCode::NotShipped, "it changed files, and no push holds that change".into()));
        }
    }

    fn find_in_agent(&self, node: NodeIx, outcome: &Outcome, workspace: &WorkspaceOutcome, found: &mut Found) {
        let spec = self.spec(node);
        let Some(work) = spec.agent() else { return };
        let changed = workspace.has_own_change();
        // A worker that records a change's size also records what `setup` left, and the harness files.
        let is_untold = changed && workspace.change.is_none();
        if work.changes_code() && !changed {
            let is_undone = outcome.merge().is_some_and(|report| report.undone.is_some());
            let message =
                if is_undone { "no change is left after the fixer's round" } else { "the agent changed nothing" };
            found.push((CaveatCode::NoChange, message.into()));
        } else if work.changes_code() && is_untold && spec.setup.is_some() {
            found.push((
                CaveatCode::NoChange,
                "the log cannot tell whether the agent changed anything after `setup`".into(),
            ));
        }
        let verdict = outcome.handoff().and_then(|handoff| handoff.document.verdict);
        if workspace.gate == Some(Gate::NoHandoff) {
            found.push((CaveatCode::NoHandoff, "the agent gave no valid handoff".into()));
        } else if work.role == Some(Role::Verify) && verdict != Some(Verdict::Pass) {
            found.push((CaveatCode::NoHandoff, "the agent was to verify, and its handoff has no verdict".into()));
        }
        if let Some(paths) = &workspace.harness {
            let message = format!("the agent changed files that decide how tests run or how agents judge: {paths}");
            found.push((CaveatCode::HarnessChanged, message));
        } else if is_untold {
            let message = "the log cannot tell whether the agent changed files that decide how tests run";
            found.push((CaveatCode::HarnessChanged, message.into()));
        }
        if changed && !self.tree_uses().checked[self.planned(node).0] {
            found.push((CaveatCode::NoCheck, "the agent changed files, and no check covers that change".into()));
        }
        if work.review.is_some() || work.role == Some(Role::Verify) {
            found.extend(workspace.tree.and_then(|tree| self.earlier_rejection(tree.id)));
        }
        let Some(verify) = spec.verify.as_ref().filter(|_| workspace.check.is_some()) else { return };
        let saw_more = match verify.tree_only {
            true => verify.needs.values().any(CheckInput::is_own),
            false => !workspace.outputs.is_empty() || workspace.kept.is_some(),
        };
        if saw_more {
            let message = "the check saw outputs or kept paths of the agent's, which are in no patch";
            found.push((CaveatCode::CheckSawMore, message.into()));
        }
    }

    fn find_in_check(&self, node: NodeIx, check: &Check, workspace: &WorkspaceOutcome, found: &mut Found) {
        if check.chosen_by == Chooser::Agent {
            found.push((CaveatCode::AgentChoseCheck, "the agent chose the command that checked its work".into()));
        }
        let flaky_tests = check.judgement.as_ref().map_or(0, |judgement| judgement.flaky);
        let tree_decides = check.chosen_by == Chooser::Plan
            && (self.spec(node).verify.as_ref().is_some_and(|verify| verify.tree_only) || workspace.outputs.is_empty());
        let earlier = self.rerun().and_then(|rerun| rerun.failed.get(self.name(node)));
        let had_failed =
            self.checks.has_failed(node, check.tree) || earlier.is_some_and(|trees| trees.contains(&check.tree));
        if check.repeats > 0 || (tree_decides && had_failed) {
            found.push((CaveatCode::Flaky, "the check failed on this very tree before it passed".into()));
        } else if flaky_tests > 0 {
            found.push((
                CaveatCode::Flaky,
                format!("tests that passed only when their runner ran them again: {flaky_tests}"),
            ));
        }
        found.extend(self.doubt_of_baseline(node).map(|doubt| (CaveatCode::NoBaseline, doubt)));
        let Some(judgement) = &check.judgement else { return };
        let excused = [("failing", judgement.excused), ("gone or skipped", judgement.dropped)];
        let excused: Vec<_> =
            excused.iter().filter(|it| it.1 > 0).map(|(how, count)| format!("{count} {how}")).collect();
        if !excused.is_empty() {
            found.push((CaveatCode::TestsExcused, format!("the plan excuses tests: {}", excused.join(", "))));
        }
    }

    /// Why the node's baseline may not show what the start tree's tests were.
    fn doubt_of_baseline(&self, node: NodeIx) -> Option<String> {
        let check = self.sealed(self.baseline_of(node)?)?.check()?;
        let counts = check.tests.as_ref().map(|tests| tests.counts).unwrap_or_default();
        let spec = self.spec(node);
        let doubt = if check.exit.is_none() {
            "the check was stopped on the start tree, at its timeout or another limit, and so has no result there"
        } else if spec.verify.as_ref()?.report.is_empty() {
            return None;
        } else if !counts.some_ran() {
            "no test ran on the start tree, so one that is gone would not show"
        } else if counts.not_passed() == 0 && check.exit != Some(0) {
            // A Go package that does not build can be absent from the report.
            "the check failed on the start tree with no failure in its report, which may lack tests"
        } else {
            let agent = self.name(self.checks.unreported(self.find(spec.base.as_ref()?)?)?);
            return Some(format!(
                "the start tree holds a change by the agent of {agent}, which had no `report`, so a test that it removed would not show"
            ));
        };
        Some(doubt.into())
    }

    /// Call it once, when the node is done. A merge's baseline is the source, so its report covers all of its members.
    fn note_unreported(&mut self, node: NodeIx) {
        let Some(outcome) = self.sealed(node) else { return };
        let is_judged = outcome.check().is_some_and(|check| check.judgement.is_some());
        let by_agent = outcome.round().is_some_and(|round| round.session.is_some() && round.workspace.has_own_change());
        let by_child = self.child(node).is_some_and(|child| child.plan.has_agents) && self.has_changed(node);
        let own = ((by_agent || by_child) && !is_judged).then_some(node);
        let parents = if is_judged && outcome.merge().is_some() { Vec::new() } else { self.tree_parents(node) };
        if let Some(agent) = own.or_else(|| parents.iter().find_map(|&parent| self.checks.unreported(parent))) {
            self.checks.on_unreported(node, agent);
        }
    }
}

fn left_out_of(report: &MergeReport) -> Option<(CaveatCode, String)> {
    let members = some_of(report.left_out.iter().map(NodeId::to_string));
    let sides = some_of(report.dropped.iter().map(Dropped::to_string));
    let undone = report.undone.as_ref().map(ToString::to_string).unwrap_or_default();
    let parts = [
        ("the merge went on without", members),
        ("the fixer dropped", sides),
        ("the fixer undid every merged change to", undone),
    ];
    let parts: Vec<_> =
        parts.iter().filter(|it| !it.1.is_empty()).map(|(what, names)| format!("{what} {names}")).collect();
    (!parts.is_empty()).then(|| (CaveatCode::LeftOut, parts.join("; ")))
}
