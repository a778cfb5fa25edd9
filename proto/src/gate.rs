//! The gate: the worker seals what these functions give, and the rules call them again.

use crate::{
    AgentOutcome, Gate, Outcome, WorkOutcome, WorkspaceOutcome,
    handoff::Verdict,
    merge::MergeReport,
    plan::{Node, Work},
};

/// The gate that an outcome must have. Reads, effects and baselines have none.
pub fn decide(node: &Node, outcome: &Outcome) -> Option<Gate> {
    match &outcome.work {
        WorkOutcome::Run(_) if node.work == Work::Baseline => None,
        WorkOutcome::Run(workspace) => of_check(workspace),
        WorkOutcome::Agent(round) => of_round(node, round, None),
        WorkOutcome::Merge(merge) => of_round(node, &merge.round, Some(&merge.report)),
        WorkOutcome::Nothing | WorkOutcome::Read { .. } | WorkOutcome::Effect(_) | WorkOutcome::Fetch(_) => None,
    }
}

/// The gate of work that no agent did. Without a check there is none.
pub fn of_check(workspace: &WorkspaceOutcome) -> Option<Gate> {
    workspace.check.as_ref().map(|check| if check.passed() { Gate::Closed } else { Gate::VerifyFailed })
}

/// The gate of an agent's round, or with `merge`, of a merge. An agent that asked a question has none.
pub fn of_round(node: &Node, round: &AgentOutcome, merge: Option<&MergeReport>) -> Option<Gate> {
    let handoff = round.handoff();
    let asked = handoff.is_some_and(|handoff| handoff.document.question.is_some());
    if !asked && merge.is_some_and(|merge| !merge.conflicts.is_empty()) {
        return Some(Gate::Conflict);
    }
    let check = of_check(&round.workspace);
    let agent = node.agent().filter(|_| merge.is_none() || round.session.is_some());
    let Some(work) = agent.filter(|_| check != Some(Gate::VerifyFailed)) else { return check };
    if asked {
        return None;
    }
    if round.workspace.strays.is_some() {
        return Some(Gate::OutsideWrites);
    }
    if work.require_change && !round.workspace.has_own_change() {
        return Some(Gate::NoChange);
    }
    if round.bad_list.is_some() {
        return Some(Gate::BadList);
    }
    // A plan that asks for the agent's check and gets none has no proof, whatever the role.
    let check_is_missing = check.is_none() && node.verify.is_some();
    let review = round.review.as_ref().and_then(|review| review.handoff.as_ref()?.document.verdict);
    Some(if check_is_missing || (work.changes_code() && (handoff.is_none() || check.is_none())) {
        Gate::Unverified
    } else if work.review.is_some() && review != Some(Verdict::Pass) {
        Gate::ReviewFailed
    } else if work.role.is_some() && handoff.is_none() {
        Gate::NoHandoff
    } else {
        Gate::Closed
    })
}
