//! What the verifier found.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Withhold;
use crate::{Caveat, RunId, RunStatus};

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
    /// The kinds of blob that the bundle says it leaves out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withheld: Vec<Withhold>,
    pub checks: Checks,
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
    pub anchor: Finding,
    /// Present only if the reader named a commit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<Finding>,
}

impl Checks {
    pub fn named(&self) -> Vec<(&'static str, &Finding)> {
        let Self { log, signature, seals, artifacts, handoff, rules, anchor, commit } = self;
        let mut named = vec![
            ("log", log),
            ("signature", signature),
            ("seals", seals),
            ("artifacts", artifacts),
            ("handoff", handoff),
            ("rules", rules),
            ("anchor", anchor),
        ];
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
}

/// A check in progress.
#[derive(Debug, Default)]
pub(super) struct Tally {
    pub checked: u64,
    faults: u64,
    named: Vec<String>,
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
        Finding { ok, checked: self.checked, detail }
    }
}
