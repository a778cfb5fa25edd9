//! An `effect` node's attempts: the gate and the contract, the one write, and the re-read that settles it.

mod append;
mod push;

use baton_proto::{
    Code, EffectReport, Failure, Mandate, Step,
    effect::Contract,
    plan::{Action, Effect},
};

use super::{
    Context, Machine,
    read::{connector, in_time},
};
use crate::connector::{Connector, Kind};

pub(super) async fn perform(
    machine: &Machine,
    context: &Context,
    effect: &Effect,
    fixture: &mut bool,
) -> Result<EffectReport, Failure> {
    let connector = connector(machine, context, &effect.connector, fixture)?;
    check_kind(connector, &effect.action)?;
    let work = async {
        match context.task.manifest.step.as_deref() {
            Some(Step::Write(mandate)) => carry_out(machine, context, connector, mandate, true).await,
            Some(Step::Settle(mandate)) => carry_out(machine, context, connector, mandate, false).await,
            Some(Step::Round(_)) | None => propose(machine, context, connector, &effect.action).await,
        }
    };
    in_time(context, work).await
}

fn check_kind(connector: &Connector, action: &Action) -> Result<(), Failure> {
    let (verb, wanted) = match (action, connector.kind()) {
        (Action::Append { .. }, Kind::Datahub | Kind::Fixture) | (Action::Push { .. }, Kind::Git) => return Ok(()),
        (Action::Append { .. }, _) => ("append", Kind::Datahub),
        (Action::Push { .. }, _) => ("push", Kind::Git),
    };
    let (name, kind) = (connector.name(), connector.kind());
    Err(Failure::new(
        Code::Refused,
        format!("`{verb}` needs a connector of kind \"{wanted}\", and {name} is \"{kind}\""),
    ))
}

async fn propose(
    machine: &Machine,
    context: &Context,
    connector: &Connector,
    action: &Action,
) -> Result<EffectReport, Failure> {
    let values = context.task.values();
    let contract = match action {
        Action::Append { target, task } => {
            append::draft(context, connector, target.fill(values), &task.fill(values)).await?
        }
        Action::Push { branch, message } => {
            push::draft(machine, context, connector, branch.fill(values), &message.fill(values)).await?
        }
    };
    let contract = Contract { left_out: context.task.manifest.left_out.clone(), ..contract };
    let blob = context.store(contract.to_bytes()).await?;
    context.log.note(format_args!("the gate passed; the contract is {}", blob.digest));
    Ok(EffectReport::Proposed(contract.offer(blob)))
}

/// Does what the approved contract says, and takes nothing from the plan.
async fn carry_out(
    machine: &Machine,
    context: &Context,
    connector: &Connector,
    mandate: &Mandate,
    write: bool,
) -> Result<EffectReport, Failure> {
    let contract = Contract::parse(&context.load(mandate.contract).await?)
        .map_err(|error| Failure::new(Code::CorruptArtifact, format!("the contract cannot be used: {error}")))?
        .filled(mandate);
    let endpoint = connector.endpoint();
    if endpoint != contract.endpoint {
        let (name, agreed) = (connector.name(), &contract.endpoint);
        let message = format!("the contract is for {agreed}, and this worker's connector {name} leads to {endpoint}");
        return Err(Failure::new(Code::Refused, message));
    }
    if write {
        connector.policy().still_allows(&contract, mandate)?;
    }
    let reading = match connector.kind() {
        Kind::Git => push::carry_out(machine, context, connector, &contract, write).await?,
        _ => append::carry_out(context, connector, &contract, mandate, write).await?,
    };
    let observed = context.store(reading.observed).await?;
    let Some(fault) = reading.fault else {
        context.log.note("verified: a fresh re-read gave the whole expected value");
        return Ok(EffectReport::Verified { observed });
    };
    let Contract { run, node, .. } = &contract;
    let reason = format!(
        "{fault}. `baton get {run} {node} observed` gives what was read, and `baton get {run} {node} contract` has the \
         value before"
    );
    let reason = Failure::new(Code::WriteUnverified, reason).message;
    context.log.note(format_args!("not verified: {reason}"));
    Ok(EffectReport::Unknown { observed: Some(observed), reason })
}

/// What a re-read found.
struct Reading {
    observed: String,
    /// Why the write is not verified.
    fault: Option<String>,
}

/// The write's own answer decides nothing, as a failed write may have landed and a successful one may not have. It
/// only helps to explain a re-read that differs.
fn explain(context: &Context, sent: Result<(), Failure>) -> String {
    match sent {
        Ok(()) => {
            context.log.note("the write was sent once, and reported success");
            "the write reported success, but ".into()
        }
        Err(failure) => {
            context.log.note(format_args!("the write was sent once, and reported a failure: {failure}"));
            format!("the write reported a failure ({failure}), and ")
        }
    }
}

const INTERRUPTED: &str = "a write was begun, and ";
