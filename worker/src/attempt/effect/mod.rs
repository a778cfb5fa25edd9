//! An `effect` node's attempts: the gate and the contract, then the writes and the re-reads that verify them.

mod append;
mod comment;
mod forge_steps;
mod forge_text;
mod proof;
mod pull_request;
mod push;
mod push_draft;
mod steps;
mod update;
mod whole_change;

use baton_proto::{
    Blob, Code, EffectReport, Failure, Mandate, Offer, Step,
    effect::{Account, Contract},
    forge::inert,
    message::{Information, Inquiry},
    plan::{Action, Effect, Work},
};
use baton_trees::git::Trees;

use self::{
    push_draft::{Draft, PushDraft},
    steps::{ContractAttempt, IntentState, Verification},
};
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
    effect: &Effect,
) -> Result<EffectReport, Failure> {
    let values = context.task.values();
    let action = &effect.action;
    let target = action.target().fill(values);
    let contract = match action {
        Action::Append { task, .. } => append::draft(context, connector, target, &task.fill(values)).await?,
        Action::Comment { .. } => comment::draft(context, connector, effect.repo.as_deref(), target).await?,
        Action::Push { message, .. } => {
            let push = PushDraft { context, trees, connector, effect, branch: target };
            let draft = match context.task.manifest.step.as_deref() {
                Some(Step::Finish(left)) => Box::pin(push.finish(left)).await?,
                _ if connector.is_forge() => Box::pin(push.draft(&message.fill_with(values, inert))).await?,
                _ => Box::pin(push.draft(&message.fill(values))).await?,
            };
            match draft {
                Draft::Contract(contract) => *contract,
                Draft::UpToDate { tip, url } => {
                    context.log.note(format_args!("the branch has this very change at {tip}, so nobody is asked"));
                    return Ok(EffectReport::UpToDate { tip, url });
                }
            }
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
    let contract = load_contract(context, mandate.contract).await?.with_approval(mandate);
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
    let Verification { observed, unverified, was_refused, url } = attempt.carry_out().await?;
    let observed = context.store(observed).await?;
    let Some(fault) = unverified else {
        context.log.note("verified: a fresh re-read gave the whole expected value");
        return Ok(EffectReport::Verified { observed, url });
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

async fn load_contract(context: &AttemptContext, blob: Blob) -> Result<Contract, Failure> {
    Contract::parse(&context.load(blob).await?)
        .map_err(|error| Failure::new(Code::CorruptArtifact, format!("the contract cannot be used: {error}")))
}

async fn account(context: &AttemptContext) -> Result<Account, Failure> {
    let Information::Account(account) = context.inquire(Inquiry::Account).await? else { return Err(misinformed()) };
    Ok(Account { text: context.log.mask(&account.text), ..account })
}

fn misinformed() -> Failure {
    Failure::new(Code::WorkerFault, "the coordinator answered another question than it was asked")
}
