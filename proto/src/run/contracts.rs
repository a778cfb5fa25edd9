//! The life of each effect's contract: its offer, its approval, and the intents that attempts have spent.

use std::{collections::BTreeMap, time::Duration};

use super::nodes::NodeIx;
use crate::{Approver, CaveatCode, Intent, Mandate, Offer, Step, Time, log::Merkle};

#[derive(Debug, Clone, Default)]
pub(super) struct Contracts(BTreeMap<NodeIx, ContractState>);

#[derive(Debug, Clone)]
struct ContractState {
    offer: Offer,
    expires_at: Time,
    mandate: Option<Mandate>,
    /// Beside the mandate, which is in manifests and so cannot say more than workers of level 1 read.
    approver: Option<Approver>,
    /// Each step's intent that is spent, with the attempt that spent it.
    spent: Vec<(Intent, u32)>,
    /// A person asked for a last re-read.
    resolving: bool,
}

impl Contracts {
    pub fn on_offer(&mut self, node: NodeIx, offer: Offer, now: Time) {
        let expires_at = now.after(Duration::from_millis(offer.valid_for_ms));
        self.0.insert(
            node,
            ContractState { offer, expires_at, mandate: None, approver: None, spent: Vec::new(), resolving: false },
        );
    }

    /// `log` ends with the event that approves the contract.
    pub fn on_approval(
        &mut self,
        node: NodeIx,
        approver: Option<Approver>,
        caveats: Vec<CaveatCode>,
        log: &Merkle,
        now: Time,
    ) {
        if let Some(contract) = self.0.get_mut(&node) {
            contract.mandate = Some(Mandate {
                contract: contract.offer.contract,
                approved_by: approver.as_ref().map(|approver| approver.by.clone()),
                approved_at: now,
                log_size: log.size(),
                log_root: log.root(),
                record_intended: false,
                intended: Vec::new(),
                caveats,
            });
            contract.approver = approver;
        }
    }

    pub fn on_intent(&mut self, node: NodeIx, intent: Intent, attempt: u32) {
        if let Some(contract) = self.0.get_mut(&node) {
            contract.spent.push((intent, attempt));
        }
    }

    pub fn on_resolve(&mut self, node: NodeIx) {
        if let Some(contract) = self.0.get_mut(&node) {
            contract.resolving = true;
        }
    }

    pub fn offer(&self, node: NodeIx) -> Option<&Offer> {
        Some(&self.0.get(&node)?.offer)
    }

    pub fn mandate(&self, node: NodeIx) -> Option<&Mandate> {
        self.0.get(&node)?.mandate.as_ref()
    }

    pub fn approver(&self, node: NodeIx) -> Option<&Approver> {
        self.0.get(&node)?.approver.as_ref()
    }

    pub fn spent_by(&self, node: NodeIx, intent: Intent) -> Option<u32> {
        self.0.get(&node)?.spent.iter().find(|(spent, _)| *spent == intent).map(|(_, attempt)| *attempt)
    }

    pub fn has_begun_write(&self, node: NodeIx) -> bool {
        self.spent_by(node, Intent::Write).is_some()
    }

    /// The steps after the push whose intents are not spent.
    pub fn steps_left(&self, node: NodeIx) -> Vec<Intent> {
        let steps = self.offer(node).into_iter().flat_map(|offer| offer.steps.iter().copied());
        steps.filter(|&intent| self.spent_by(node, intent).is_none()).collect()
    }

    pub fn last_spent(&self, node: NodeIx) -> Option<Intent> {
        self.0.get(&node)?.spent.last().map(|(intent, _)| *intent)
    }

    pub fn is_resolving(&self, node: NodeIx) -> bool {
        self.0.get(&node).is_some_and(|contract| contract.resolving)
    }

    /// When the contract runs out, unless its write has begun.
    pub fn expires_at(&self, node: NodeIx) -> Option<Time> {
        self.0.get(&node).filter(|_| !self.has_begun_write(node)).map(|contract| contract.expires_at)
    }

    /// What the next attempt does with an approved contract.
    pub fn next_step(&self, node: NodeIx) -> Option<Step> {
        let record_intended = self.spent_by(node, Intent::Record).is_some();
        let steps = self.offer(node)?.steps.iter().copied();
        let intended = steps.filter(|&intent| self.spent_by(node, intent).is_some()).collect();
        let mandate = Mandate { record_intended, intended, ..self.mandate(node)?.clone() };
        Some(if self.has_begun_write(node) { Step::Settle(mandate) } else { Step::Write(mandate) })
    }
}
