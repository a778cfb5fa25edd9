//! Audits what agents and connectors left: exits, handoffs, evidence, contracts and re-reads.

use baton_proto::{
    Blob, EffectReport, Mandate, NodeId, Offer, Step,
    effect::{Contract, Evidence, Operation, Push, WriteStep, shows_append},
    handoff::Handoff,
    plan::Work,
    text::some_of,
};
use baton_trees::checkout;

use super::{
    AttemptAudit,
    problem::{Checked, ProblemCode},
};

impl AttemptAudit<'_> {
    pub(super) fn exit(&self) -> Checked {
        let Some(round) = self.attempt.outcome.round().filter(|round| round.session.is_some()) else { return Ok(()) };
        match round.workspace.exit {
            _ if !self.attempt.is_result(&self.run.state) => Ok(()),
            Some(0) => Ok(()),
            Some(status) => Err(ProblemCode::Exit.fault(format!("it is done, and its agent exited with {status}"))),
            None => Err(ProblemCode::Exit.fault("it is done, and its agent has no exit status")),
        }
    }

    pub(super) async fn handoffs(&self) -> Checked {
        let Some(round) = self.attempt.outcome.round() else { return Ok(()) };
        for (product, session) in [("handoff", &round.session), ("review/handoff", &round.review)] {
            let Some(sealed) = session.as_ref().and_then(|session| session.handoff.as_ref()) else { continue };
            let stored: Handoff = self.json(ProblemCode::Handoff, product, sealed.blob).await?;
            ProblemCode::Handoff.unless(stored == sealed.document, || format!("{product} is not what the log says"))?;
        }
        Ok(())
    }

    pub(super) async fn evidence(&self) -> Checked {
        let outcome = &self.attempt.outcome;
        let (Some(blob), Work::Read(read)) = (outcome.evidence(), &self.spec.work) else { return Ok(()) };
        let evidence = Evidence::parse(&self.bytes(ProblemCode::Evidence, "evidence", blob).await?);
        let evidence = evidence.map_err(|error| ProblemCode::Evidence.fault(format!("evidence: {error}")))?;
        let holds = evidence.connector == read.connector && evidence.fixture == outcome.fixture;
        ProblemCode::Evidence
            .unless(holds, || "its evidence has another connector or fixture label than the log".into())
    }

    pub(super) async fn effect(&self) -> Checked {
        match (self.attempt.outcome.effect(), self.attempt.manifest.step.as_deref()) {
            (Some(EffectReport::Proposed(offer)), _) => self.offer(offer).await,
            // Only the bundle of the run that wrote has the contract. The summary names that run.
            _ if self.run.state.reused_from(self.attempt.node).is_some() => Ok(()),
            (Some(EffectReport::Verified { observed, .. }), Some(Step::Write(mandate) | Step::Settle(mandate))) => {
                self.reread(mandate, *observed).await
            }
            _ => Ok(()),
        }
    }

    async fn contract(&self, blob: Blob) -> Checked<Contract> {
        let contract = Contract::parse(&self.bytes(ProblemCode::Contract, "its contract", blob).await?);
        contract.map_err(|error| ProblemCode::Contract.fault(format!("its contract: {error}")))
    }

    /// The verifier has held the contract's target, tree and commit against the log.
    async fn offer(&self, offer: &Offer) -> Checked {
        let manifest = &self.attempt.manifest;
        let contract = self.contract(offer.contract).await?;
        ProblemCode::Contract.unless(contract.left_out == manifest.left_out, || {
            let [said, found] = [&contract.left_out, &manifest.left_out].map(|nodes| match nodes.len() {
                0 => "nothing".to_owned(),
                _ => some_of(nodes.iter().map(NodeId::to_string)),
            });
            format!("its contract tells the approver that the work left out {said}, and it left out {found}")
        })?;
        for step in &contract.steps {
            let Operation::Push(push) = &step.operation else { continue };
            let holds = WriteStep::push(&contract.target, push.clone()).is_ok_and(|made| made == *step);
            ProblemCode::Contract
                .unless(holds, || "its contract's call does not push its commit to its branch".into())?;
            self.committed(push).await?;
        }
        let (Some(change), Some(source)) = (offer.change, &self.run.source) else { return Ok(()) };
        let pushed = self.load("the tree that it pushes", manifest.start).await?;
        self.apply("the change that its approver is shown", source, change, &pushed).await.map(drop)
    }

    /// Makes the commit's tree again from the checked one. Without `committed`, the verifier has found them equal.
    async fn committed(&self, push: &Push) -> Checked {
        let (Some(said), Some(_)) = (&push.committed, &self.run.source) else { return Ok(()) };
        let checked = self.load("the tree that it pushes", self.attempt.manifest.start).await?;
        let made = match Box::pin(checkout::stage(self.run.state.source(), &checked)).await {
            Ok(staged) => staged.committed,
            Err(checkout::Error::Git(error)) => {
                return Err(ProblemCode::Contract.reading("the source's commit")(error));
            }
            Err(refusal) => return Err(ProblemCode::Contract.fault(format!("its tree cannot be committed: {refusal}"))),
        };
        let tree = made.as_ref().map_or(push.tree, |made| made.tree);
        ProblemCode::Contract.unless(tree == said.tree, || {
            format!("its contract commits tree {}, and the checked tree is stored as {tree}", said.tree)
        })?;
        ProblemCode::Contract
            .unless(made.as_ref() == Some(said), || "its contract's remarks are not those that its files give".into())
    }

    async fn reread(&self, mandate: &Mandate, observed: Blob) -> Checked {
        let contract = self.contract(mandate.contract).await?.with_approval(mandate);
        let observed = self.bytes(ProblemCode::Observed, "observed", observed).await?;
        let holds = contract.steps.first().zip(str::from_utf8(&observed).ok()).is_some_and(|(step, observed)| {
            match &step.operation {
                Operation::Append(append) => shows_append(observed, &append.before, &step.expected),
                _ => observed == step.expected,
            }
        });
        ProblemCode::Observed
            .unless(holds, || "its write counts as verified, and `observed` is not what its contract expects".into())
    }
}
