//! What a run's state says of its effects: their contracts, their intents and their pages.

use std::collections::BTreeMap;

use super::{
    nodes::{NodeIx, Phase},
    state::RunState,
};
use crate::{
    Approver, CaveatCode, EffectReport, Intent, Mandate, NameProof, NodeId, Offer, Outcome, Time, Unfinished,
    WaitReason,
    forge::{Branch, Pushed},
    trigger::Triggered,
};

impl RunState {
    /// Whether a cancel is waiting for this node to stop. A write that has begun is always seen through.
    pub fn must_stop(&self, node: NodeIx) -> bool {
        self.is_cancelled() && !self.contracts.has_begun_write(node)
    }

    pub fn offer(&self, node: NodeIx) -> Option<&Offer> {
        self.contracts.offer(node)
    }

    pub fn mandate(&self, node: NodeIx) -> Option<&Mandate> {
        self.contracts.mandate(node)
    }

    /// The person who approved the node's contract in this log.
    pub fn approver(&self, node: NodeIx) -> Option<&Approver> {
        self.contracts.approver(node)
    }

    pub fn approvals(&self) -> BTreeMap<NodeId, Approver> {
        self.nodes().filter_map(|node| Some((self.name(node).clone(), self.approver(node)?.clone()))).collect()
    }

    /// The attempt that spent this intent of the node's contract.
    pub fn intent_spent_by(&self, node: NodeIx, intent: Intent) -> Option<u32> {
        self.contracts.spent_by(node, intent)
    }

    /// The intents that the node may yet spend, in their order. Only an effect that can still write has any.
    pub fn unspent_intents(&self, node: NodeIx) -> impl Iterator<Item = Intent> {
        let may_write = !self.phase(node).status().has_ended() && !self.was_written(node);
        let intents = self.spec(node).effect().filter(|_| may_write).map_or(&[][..], |effect| effect.action.intents());
        intents.iter().copied().filter(move |&intent| self.intent_spent_by(node, intent).is_none())
    }

    /// When the node's contract runs out, for as long as that can still stop its write.
    pub fn expires_at(&self, node: NodeIx) -> Option<Time> {
        self.contracts.expires_at(node).filter(|_| !self.phase(node).status().has_ended())
    }

    /// The node's branch, if it is an effect.
    pub fn branch(&self, node: NodeIx) -> Option<Branch> {
        let effect = self.spec(node).effect()?;
        let name = effect.action.target().fill(self.values(node));
        Some(Branch { connector: effect.connector.clone(), repo: effect.repo.clone(), name })
    }

    /// The commit that the node's contract pushes.
    pub fn pushed(&self, node: NodeIx) -> Option<Pushed> {
        let Branch { connector, repo, name } = self.branch(node)?;
        Some(Pushed { commit: self.offer(node)?.commit?, connector, repo, branch: name })
    }

    /// The page of the node's pull request or comment. A `plan` node has its child's.
    pub fn url(&self, node: NodeIx) -> Option<&String> {
        match self.child(node) {
            Some(child) => child.overview.url.as_ref(),
            None => self.sealed(node)?.effect()?.url(),
        }
    }

    /// Whether a newer contract for the same branch takes the place of the node's.
    pub fn may_be_superseded(&self, node: NodeIx) -> bool {
        *self.phase(node) == Phase::Waiting(WaitReason::Approval)
            && self.spec(node).effect().is_some_and(|effect| effect.action.updates())
    }

    /// Whether the node's `update` has found nothing to push, which makes a contract that waits for its branch obsolete.
    pub fn has_nothing_to_update(&self, node: NodeIx) -> bool {
        let is_up_to_date = matches!(self.sealed(node).and_then(Outcome::effect), Some(EffectReport::UpToDate { .. }));
        self.spec(node).effect().is_some_and(|effect| effect.action.updates())
            && self.needless(node).is_some()
            && (is_up_to_date || self.pushed_tree(node) == Some(self.source().tree))
    }

    /// Whoever fires a trigger by hand has asked for the run, as its owner has.
    pub fn submitters(&self) -> impl Iterator<Item = &str> {
        self.submission().trigger.as_ref().and_then(Triggered::fired_by).into_iter().chain([self.submitted_by()])
    }

    pub fn is_submitter(&self, name: &str) -> bool {
        self.submitters().any(|submitter| submitter == name)
    }

    /// They are in the mandate, and so are format, unlike the run's own list.
    pub(super) fn approval_caveats(&self, node: NodeIx, approver: Option<&Approver>) -> Vec<CaveatCode> {
        let is_on_forge = self.offer(node).is_some_and(|offer| !offer.steps.is_empty())
            || self.spec(node).effect().is_some_and(|effect| effect.action.needs_forge());
        let found = [
            (CaveatCode::Unapproved, approver.is_none()),
            (CaveatCode::SelfApproved, approver.is_some_and(|it| self.is_submitter(&it.by))),
            (CaveatCode::ApproverUnproven, approver.is_some_and(|it| it.proof != Some(NameProof::NamedToken))),
        ];
        found.into_iter().filter_map(|(code, holds)| (holds && is_on_forge).then_some(code)).collect()
    }

    /// What an earlier run left of the node's push, for this one to finish.
    pub(crate) fn to_finish(&self, node: NodeIx) -> Option<&Unfinished> {
        self.spec(node).pushes()?;
        self.rerun()?.unfinished.get(self.name(node))
    }

    /// What this run, and those that it reruns, leave for a rerun to finish.
    pub fn unfinished(&self) -> BTreeMap<NodeId, Unfinished> {
        let mut all = self.rerun().map(|rerun| rerun.unfinished.clone()).unwrap_or_default();
        for node in self.nodes().filter(|&node| self.has_written(node)) {
            let earlier = all.remove(self.name(node));
            let Some(offer) = self.offer(node).filter(|_| self.mandate(node).is_some()) else { continue };
            let mut steps = self.contracts.steps_left(node);
            // A step that the forge turned down was not made, and never will be.
            if let Some(EffectReport::Refused { .. }) = self.sealed(node).and_then(Outcome::effect) {
                match self.contracts.last_spent(node) {
                    Some(Intent::Write) | None => continue,
                    Some(refused) => steps.insert(0, refused),
                }
            }
            if !steps.is_empty() && *self.phase(node) != Phase::Done {
                let contract = earlier.map_or(offer.contract, |earlier| earlier.contract);
                all.insert(self.name(node).clone(), Unfinished { contract, steps });
            }
        }
        all
    }

    /// Whether this run has begun the node's write.
    pub(super) fn has_written(&self, node: NodeIx) -> bool {
        // A node whose approval was lost with its intent has only its error to show for the write.
        let is_unverified = self.error(node).is_some_and(|error| error.code == crate::Code::WriteUnverified);
        self.contracts.has_begun_write(node) || (self.spec(node).effect().is_some() && is_unverified)
    }
}
