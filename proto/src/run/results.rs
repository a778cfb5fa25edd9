//! What an outcome must hold before it can count.

use std::collections::HashSet;

use super::{
    nodes::{Live, NodeIx},
    rules::check_source,
    state::RunState,
    violation::{Violation, broken, require},
};
use crate::{
    AgentOutcome, Check, Chooser, Code, EffectReport, Gate, Intent, Isolation, Outcome, SealedHandoff, Step, Usage,
    WorkOutcome, WorkspaceOutcome, gate,
    handoff::Verdict,
    plan::{Command, Effect, Node, Verify, Work},
};

impl RunState {
    pub(super) fn check_outcome(&self, node: NodeIx, live: &Live, outcome: &Outcome) -> Result<(), Violation> {
        let checked = self.check_format(outcome).and_then(|()| match &outcome.error {
            Some(error) if error.code == Code::Cancelled && !self.is_cancelled() => broken!("nobody cancelled it"),
            Some(_) if outcome.gate() == Some(Gate::Closed) => broken!("it failed, and claims a closed gate"),
            Some(_) => Ok(()),
            None => {
                check_success(self.spec(node), live.start.manifest.step.as_deref(), outcome)?;
                check_members(live, outcome)?;
                outcome.source().map_or(Ok(()), |source| check_source(source, self.plan()))?;
                let reports_write =
                    !matches!(outcome.effect(), None | Some(EffectReport::Proposed(_) | EffectReport::UpToDate { .. }));
                require!(
                    !reports_write || self.contracts.has_begun_write(node),
                    "it reports a write that had no approval and intent"
                );
                self.check_steps(node, live, outcome.effect())?;
                Ok(())
            }
        });
        checked.map_err(|why| Violation::Rule(format!("the result of node {} cannot count: {why}", self.name(node))))
    }

    fn check_steps(&self, node: NodeIx, live: &Live, report: Option<&EffectReport>) -> Result<(), Violation> {
        match report {
            Some(EffectReport::Verified { .. }) => {
                require!(self.contracts.steps_left(node).is_empty(), "it reports a step that had no intent");
            }
            Some(EffectReport::Refused { .. }) => {
                let sender = self.contracts.last_spent(node).and_then(|intent| self.intent_spent_by(node, intent));
                require!(
                    sender == Some(live.start.attempt),
                    "only the attempt that sent a write can say that it was refused"
                );
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn check_format(&self, outcome: &Outcome) -> Result<(), Violation> {
        let needed = outcome.least_version();
        require!(needed <= self.version(), "it needs version {needed}, and the log has version {}", self.version());
        let models = outcome.round().map(|round| &round.models).filter(|models| !models.is_empty());
        let adds_up = models.is_none_or(|models| Some(models.values().sum::<Usage>()) == outcome.usage());
        require!(adds_up, "the usage of its models does not add up to its usage");
        Ok(())
    }
}

/// Holds an outcome with no error against its node, and against the step that its attempt was given.
pub(super) fn check_success(spec: &Node, step: Option<&Step>, outcome: &Outcome) -> Result<(), Violation> {
    let gate = outcome.gate();
    require!(gate == gate::decide(spec, outcome), "its gate is not the one that its check and handoff give");
    let open = gate.is_some_and(|gate| gate != Gate::Closed);
    if spec.agent().is_some() {
        require!(outcome.fix_prompt().is_some() == open, "only work that is not closed has a fix prompt, and must");
    }
    match (&spec.work, &outcome.work) {
        (Work::Run(_), WorkOutcome::Run(workspace)) => {
            check_workspace(spec, workspace, None)?;
            require!(workspace.sandbox.is_some(), "it ran in no sandbox");
            require!(workspace.exit == Some(0), "its work did not exit with 0");
            require!(spec.verify.is_none() || gate == Some(Gate::Closed), "its check did not pass");
        }
        (Work::Baseline, WorkOutcome::Run(workspace)) => {
            check_workspace(spec, workspace, None)?;
            require!(workspace.check.is_some(), "its check did not run");
        }
        (Work::Agent(_), WorkOutcome::Agent(round)) => {
            check_round(spec, round)?;
            require!(round.session.is_some(), "no agent ran");
        }
        (Work::Merge(work), WorkOutcome::Merge(merge)) => {
            check_round(spec, &merge.round)?;
            require!(
                merge.round.session.is_some() == step.is_some(),
                "an agent runs in a merge's fix rounds, and only there"
            );
            let report = &merge.report;
            require!(
                report.left_out.len() <= work.max_failures as usize,
                "it leaves out more than `max_failures` allows"
            );
            // A fix round would not know of them, and so would not pass them on.
            let is_whole = report.left_out.is_empty();
            require!(is_whole || (!open && step.is_none()), "it leaves out members, and needs its fixer");
            let drops_both = work.refuse_dropped && report.dropped.iter().any(|dropped| dropped.both);
            require!(!drops_both || gate != Some(Gate::Closed), "its fixer dropped both sides of a conflict");
            require!(!open || work.fix.is_some(), "it has a conflict or a failed check");
            require!(spec.verify.is_none() || gate.is_some() || step.is_some(), "its check did not run");
        }
        (Work::Read(_), WorkOutcome::Read { .. }) => {}
        (Work::Fetch(fetch), WorkOutcome::Fetch(source)) => {
            require!(source.commit.is_some() && !source.dirty, "its source is not a commit");
            require!(
                source.history.is_some() == fetch.history.is_some(),
                "its source has `history` only if asked, and must"
            );
        }
        (Work::Effect(effect), WorkOutcome::Effect(report)) => check_effect(effect, step, report)?,
        (work, _) => return broken!("its products are not those of a `{}` node", work.kind()),
    }
    Ok(())
}

fn check_effect(effect: &Effect, step: Option<&Step>, report: &EffectReport) -> Result<(), Violation> {
    match (report, step) {
        (EffectReport::Proposed(_), Some(Step::Write(_) | Step::Settle(_))) => {
            return broken!("it has a contract already");
        }
        (EffectReport::Proposed(offer), _) => {
            let mut allowed =
                effect.action.intents().iter().filter(|it| matches!(it, Intent::PullRequest | Intent::Status));
            require!(
                offer.steps.iter().all(|step| allowed.any(|it| it == step)),
                "its steps are not those of its plan"
            );
            if let Some(Step::Finish(left)) = step {
                let only_finishes = offer.commit.is_none() && offer.steps.iter().all(|it| left.steps.contains(it));
                require!(only_finishes, "it would repeat a write that an earlier run began");
            } else {
                let opens = offer.steps.contains(&Intent::PullRequest);
                require!(opens == effect.action.pull_request().is_some(), "it lacks the pull request of its plan");
            }
        }
        (EffectReport::UpToDate { .. }, _) => {
            require!(step.is_none() && effect.action.updates(), "only an `update` with no contract can be up to date");
        }
        (EffectReport::Verified { url, .. }, _) => {
            require!(url.is_some() || !effect.action.needs_forge(), "it names no page of its pull request or comment");
        }
        (EffectReport::Unknown { .. } | EffectReport::Refused { .. }, _) => {}
    }
    Ok(())
}

/// A merge can leave out only its own members, and never all of them.
fn check_members(live: &Live, outcome: &Outcome) -> Result<(), Violation> {
    let (Some(lineage), Some(report)) = (&live.start.manifest.merge, outcome.merge()) else { return Ok(()) };
    let left_out: HashSet<_> = report.left_out.iter().collect();
    let members = lineage.heads.iter().filter(|&&head| left_out.contains(&lineage.trees[head].node)).count();
    require!(members == report.left_out.len(), "it leaves out a node that is not one of its members");
    require!(members == 0 || members < lineage.heads.len(), "it leaves out every member");
    Ok(())
}

/// Whether a legal outcome makes its node done.
pub(super) fn makes_done(spec: &Node, outcome: &Outcome) -> bool {
    let verdict = outcome.handoff().and_then(|handoff| handoff.document.verdict);
    let passed_gate = match outcome.gate() {
        Some(gate) => matches!(gate, Gate::Closed | Gate::NoHandoff),
        None => outcome.round().is_none_or(|round| round.session.is_none()),
    };
    let verified = matches!(outcome.effect(), Some(EffectReport::Verified { .. }));
    outcome.error.is_none()
        && passed_gate
        && verdict != Some(Verdict::Fail)
        && (verdict.is_some() || !spec.agent().is_some_and(|work| work.require_verdict))
        && verified == matches!(spec.work, Work::Effect(_))
}

fn check_round(spec: &Node, round: &AgentOutcome) -> Result<(), Violation> {
    check_workspace(spec, &round.workspace, round.handoff())?;
    require!(round.session.is_none() || round.workspace.sandbox.is_some(), "it ran in no sandbox");
    let has_lists = spec.agent().is_some_and(|work| !work.lists.is_empty());
    require!(round.bad_list.is_none() || has_lists, "it has a bad list, and the plan asks it for none");
    Ok(())
}

/// The tests are in blobs, so only their counts can be held against each other here. An audit judges them again.
fn check_judgement(spec: &Node, verify: &Verify, check: &Check) -> Result<(), Violation> {
    require!(check.repeats <= verify.retries, "its check was repeated more often than the plan allows");
    require!(check.log.is_some() == verify.hidden, "only a hidden check has a log of its own, and must");
    let is_judged = !verify.report.is_empty() && spec.work != Work::Baseline;
    require!(check.judgement.is_some() == is_judged, "its tests are judged if, and only if, the plan names a report");
    let Some(judgement) = check.judgement.as_ref().filter(|_| check.passed()) else { return Ok(()) };
    let counts = check.tests.as_ref().map(|tests| tests.counts).unwrap_or_default();
    require!(counts.some_ran(), "its check passes, and no test ran");
    require!(
        (counts.not_passed() > 0) == (judgement.excused > 0),
        "its check passes with a failure that is not excused"
    );
    require!(
        check.exit.is_some_and(|exit| exit == 0 || judgement.excused > 0),
        "its check passes, and did not exit with 0"
    );
    require!(verify.new_tests.is_empty() || check.tests_alone.is_some(), "its check passes, and no new test was tried");
    Ok(())
}

fn check_workspace(
    spec: &Node,
    workspace: &WorkspaceOutcome,
    handoff: Option<&SealedHandoff>,
) -> Result<(), Violation> {
    let (Some(tree), Some(_)) = (workspace.tree, workspace.patch) else { return broken!("it lacks a tree or a patch") };
    require!(
        spec.image.is_none() || workspace.sandbox != Some(Isolation::None),
        "it has an image, and ran on the host"
    );
    let mut sandboxes = workspace.sandbox.iter().chain(workspace.check.as_ref().map(|check| &check.sandbox));
    require!(
        sandboxes.all(|sandbox| sandbox.services().map(|(name, _)| name).eq(spec.services.keys())),
        "it ran with other services than the plan names"
    );
    require!(spec.keep.is_empty() || workspace.kept.is_some(), "it lacks its kept paths");
    require!(
        spec.cache.is_none() || (workspace.patch.is_some_and(|patch| patch.size == 0) && tree.pack.is_none()),
        "it has `cache`, and changed the tree"
    );
    let may_stray = spec.agent().is_some_and(|work| work.fix_strays);
    require!(workspace.strays.is_none() || may_stray, "it has changes outside `writes`");
    let Some(check) = &workspace.check else { return Ok(()) };
    let Some(verify) = &spec.verify else { return broken!("it has a check that the plan does not") };
    let claim = handoff.and_then(|handoff| handoff.document.verify.as_ref());
    let wanted = match &verify.run {
        Some(command) => Some((command.clone(), Chooser::Plan)),
        None => claim.map(|claim| (Command::Script(claim.command.clone()), Chooser::Agent)),
    };
    require!(wanted == Some((check.command.clone(), check.chosen_by)), "its check is not the one that the plan names");
    require!(check.tree == tree.id, "its check ran on another tree");
    require!(verify.image.is_none() || check.sandbox != Isolation::None, "its check has an image, and ran on the host");
    check_judgement(spec, verify, check)
}
