//! What the verifier found.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Withhold;
use crate::{Approver, Caveat, NodeId, RunId, RunStatus, log::CheckpointError, run::RunState};

/// How many faults a check spells out.
const NAMED: usize = 5;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Report {
    /// No check failed. It says nothing of whether the run succeeded.
    pub intact: bool,
    pub tier: Tier,
    pub run: Option<RunId>,
    /// Absent unless the bundle is intact, since a changed log can say anything.
    pub status: Option<RunStatus>,
    /// The log reaches the run's end.
    pub complete: bool,
    /// The number of events.
    pub size: u64,
    /// Some result came from a connector or a worker that only pretends.
    pub fixture: bool,
    /// Empty unless the bundle is intact.
    #[serde(default)]
    pub caveats: Vec<Caveat>,
    /// Who approved each write in this log, by node. Empty unless the bundle is intact.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Approver>)]
    pub approvals: BTreeMap<NodeId, Approver>,
    /// The kinds of blob that the bundle says it leaves out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withheld: Vec<Withhold>,
    /// Present if the bundle is intact and its run is a child. The bundle does not show that the parent agrees.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<ParentNode>,
    /// Present if the bundle is intact and its run has started children.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub children: Option<ChildrenReport>,
    pub checks: Checks,
}

/// The `plan` node that started a run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ParentNode {
    pub run: RunId,
    pub node: NodeId,
}

impl ParentNode {
    pub fn of(state: &RunState) -> Option<Self> {
        state.started_by().map(|parent| Self { run: parent.run.clone(), node: parent.node.clone() })
    }
}

/// The runs below the bundle's own, at any depth.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ChildrenReport {
    /// How many the bundle holds.
    pub count: u64,
    /// The children whose logs the coordinator could not use. The bundle shows nothing of what they did.
    pub lost: Vec<LostChild>,
    /// Who approved each write, by run and node.
    #[schema(value_type = BTreeMap<String, BTreeMap<String, Approver>>)]
    pub approvals: BTreeMap<RunId, BTreeMap<NodeId, Approver>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct LostChild {
    pub run: RunId,
    /// The node of its parent that started it.
    pub node: NodeId,
    pub reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Tier {
    TamperDetecting,
    /// The bundle is intact, and the verifier itself read its root from a locked bucket.
    TamperEvident,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Checks {
    pub log: Finding,
    pub signature: Finding,
    pub seals: Finding,
    pub artifacts: Finding,
    pub handoff: Finding,
    pub rules: Finding,
    /// Present only if the log starts a child, or the bundle holds one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub children: Option<Finding>,
    pub anchor: Finding,
    /// Present only if the reader named a commit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<Finding>,
}

impl Checks {
    /// Whether the bundle fails for an unknown key alone, so that another key may show it intact.
    pub fn only_lack_a_key(&self) -> bool {
        let is_unknown = |finding: &Finding| finding.code == Some(SignatureFault::UnknownKey);
        let named = self.named();
        // `anchor` and `commit` cannot pass without the others.
        let mut own = named.iter().filter(|(name, _)| !["anchor", "commit"].contains(name));
        named.iter().any(|(_, it)| is_unknown(it)) && own.all(|(_, it)| it.ok != Some(false) || is_unknown(it))
    }

    pub fn named(&self) -> Vec<(&'static str, &Finding)> {
        let Self { log, signature, seals, artifacts, handoff, rules, children, anchor, commit } = self;
        let mut named = vec![
            ("log", log),
            ("signature", signature),
            ("seals", seals),
            ("artifacts", artifacts),
            ("handoff", handoff),
            ("rules", rules),
        ];
        named.extend(children.as_ref().map(|children| ("children", children)));
        named.push(("anchor", anchor));
        named.extend(commit.as_ref().map(|commit| ("commit", commit)));
        named
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Finding {
    /// Null where there was nothing to check. A check that could not be finished is false.
    pub ok: Option<bool>,
    pub checked: u64,
    pub detail: String,
    /// Present if the check fails on a checkpoint's signature. It is `unknown_key` only if nothing else is at fault.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<SignatureFault>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum SignatureFault {
    /// No signature names a trusted key. The reader may only lack one.
    UnknownKey,
    /// A signature names a trusted key, and does not hold.
    BadSignature,
}

/// A node's name in a detail. That of a child comes with its run, since a bundle can hold many.
pub(super) fn node_of(run: &RunId, node: &NodeId) -> String {
    if run.depth() == 0 { node.to_string() } else { format!("{node} of run {run}") }
}

/// A check in progress.
#[derive(Debug, Default)]
pub(super) struct Tally {
    pub checked: u64,
    faults: u64,
    named: Vec<String>,
    /// How many of the faults are an unknown key.
    unknown_keys: u64,
    has_bad_signature: bool,
}

impl Tally {
    pub fn fault(&mut self, detail: impl ToString) {
        self.faults += 1;
        if self.named.len() < NAMED {
            // A detail can quote the bundle, which anyone may have written.
            let detail: String = detail.to_string().chars().take(1000).collect();
            self.named.push(crate::text::line(&detail));
        }
    }

    /// `about` begins the detail.
    pub fn checkpoint_fault(&mut self, about: &str, error: &CheckpointError) {
        self.unknown_keys += u64::from(matches!(error, CheckpointError::UnknownKey { .. }));
        self.has_bad_signature |= matches!(error, CheckpointError::BadSignature(_));
        self.fault(format!("{about}{error}"));
    }

    pub fn is_unused(&self) -> bool {
        self.checked == 0 && self.is_clean()
    }

    pub fn is_clean(&self) -> bool {
        self.faults == 0
    }

    pub fn finding(mut self, proved: &str, nothing: &str) -> Finding {
        let (ok, detail) = match (self.faults, self.checked) {
            (0, 0) => (None, nothing.to_owned()),
            (0, _) => (Some(true), proved.to_owned()),
            (faults, _) => {
                self.named.extend((faults > NAMED as u64).then(|| format!("and {} more", faults - NAMED as u64)));
                (Some(false), self.named.join("; "))
            }
        };
        let unknown = (self.faults > 0 && self.unknown_keys == self.faults).then_some(SignatureFault::UnknownKey);
        let code = self.has_bad_signature.then_some(SignatureFault::BadSignature).or(unknown);
        Finding { ok, checked: self.checked, detail, code }
    }
}
