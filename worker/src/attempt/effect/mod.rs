//! An `effect` node's attempts: the gate and the contract, then the writes and the re-reads that verify them.

mod append;
mod proof;
mod push;
mod steps;
mod whole_change;

use baton_proto::{
    Code, EffectReport, Failure, Mandate, Offer, Step,
    effect::Contract,
    plan::{Action, Effect, Work},
};
use baton_trees::git::Trees;

use self::steps::{ContractAttempt, IntentState, Verification};
use super::{
    AttemptContext, Machine,
    read::{connector, in_time},
};
use crate::connector::Connector;

pub(super) async fn perform(
    machine: &Machine,
    context: &AttemptContext,
    effect: &Effect,
    fixture: &mut bool,
) -> Result<EffectReport, Failure> {
    let connector = connector(machine, context, &effect.connector, fixture)?;
    let endpoint = endpoint(connector, effect)?;
    let trees = &machine.trees;
    let work = async {
        match context.task.manifest.step.as_deref() {
            Some(Step::Write(mandate)) => {
                carry_out(context, trees, connector, &endpoint, mandate, IntentState::Unspent).await
            }
            Some(Step::Settle(mandate)) => {
                carry_out(context, trees, connector, &endpoint, mandate, IntentState::Spent).await
            }
            Some(Step::Round(_) | Step::Finish(_)) | None => propose(context, trees, connector, effect).await,
        }
    };
    in_time(context, work).await
}

/// Where this worker would write. Fails if its connector cannot do such an effect, or may not reach the repository.
fn endpoint(connector: &Connector, effect: &Effect) -> Result<String, Failure> {
    let repo = effect.repo.as_deref();
    match effect.action {
        Action::Append { .. } => {
            connector.catalogue()?;
            connector.check_repo(repo).map(|()| connector.endpoint().to_owned())
        }
        Action::Push { .. } | Action::Comment { .. } => Ok(connector.remote("push", repo)?.endpoint()),
    }
}

async fn propose(
    context: &AttemptContext,
    trees: &Trees,
    connector: &Connector,
    Effect { repo, action, .. }: &Effect,
) -> Result<EffectReport, Failure> {
    let values = context.task.values();
    let contract = match action {
        Action::Append { target, task } => {
            append::draft(context, connector, target.fill(values), &task.fill(values)).await?
        }
        Action::Comment { .. } => return Err(Failure::new(Code::Refused, "no connector is a forge")),
        Action::Push { branch, message, .. } => {
            push::draft(context, trees, connector, repo.as_deref(), branch.fill(values), &message.fill(values)).await?
        }
    };
    let contract = Contract { left_out: context.task.manifest.left_out.clone(), ..contract };
    let bytes = contract
        .to_bytes()
        .map_err(|error| Failure::new(Code::WorkerFault, format!("the contract cannot be stored: {error}")))?;
    let blob = context.store(bytes).await?;
    let change = match action {
        Action::Append { .. } | Action::Comment { .. } => None,
        Action::Push { .. } => whole_change::seal(context, trees).await?,
    };
    context.log.note(format_args!("the gate passed; the contract is {}", blob.digest));
    Ok(EffectReport::Proposed(Offer { change, ..contract.offer(blob) }))
}

/// Does what the approved contract says, and takes nothing from the plan.
async fn carry_out(
    context: &AttemptContext,
    trees: &Trees,
    connector: &Connector,
    endpoint: &str,
    mandate: &Mandate,
    write_intent: IntentState,
) -> Result<EffectReport, Failure> {
    let contract = Contract::parse(&context.load(mandate.contract).await?)
        .map_err(|error| Failure::new(Code::CorruptArtifact, format!("the contract cannot be used: {error}")))?
        .with_approval(mandate);
    if endpoint != contract.endpoint {
        let name = connector.name();
        let agreed = &contract.endpoint;
        let message = format!("the contract is for {agreed}, and this worker's connector {name} leads to {endpoint}");
        return Err(Failure::new(Code::Refused, message));
    }
    if !matches!(&context.task.node.work, Work::Effect(effect) if effect.repo == contract.repo) {
        return Err(Failure::new(Code::Refused, "the contract is for another repository than its node"));
    }
    let attempt = ContractAttempt { context, trees, connector, contract: &contract, mandate, write_intent };
    let Verification { observed, unverified, was_refused } = attempt.carry_out().await?;
    let observed = context.store(observed).await?;
    let Some(fault) = unverified else {
        context.log.note("verified: a fresh re-read gave the whole expected value");
        return Ok(EffectReport::Verified { observed, url: None });
    };
    // A log of version 1 has no way to say this, so there the node waits.
    if was_refused && context.has_second_version() {
        let reason = Failure::new(Code::Refused, fault).message;
        context.log.note(format_args!("refused: {reason}"));
        return Ok(EffectReport::Refused { observed, reason });
    }
    let Contract { run, node, .. } = &contract;
    let reason = format!(
        "{fault}. `baton get {run} {node} observed` gives what was read, and `baton get {run} {node} contract` has the \
         value before"
    );
    // A failure's message has a bounded length, as text in the log must.
    let reason = Failure::new(Code::WriteUnverified, reason).message;
    context.log.note(format_args!("not verified: {reason}"));
    Ok(EffectReport::Unknown { observed: Some(observed), reason })
}

fn misinformed() -> Failure {
    Failure::new(Code::WorkerFault, "the coordinator answered another question than it was asked")
}
