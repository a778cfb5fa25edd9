//! What the runs below a bundle's own did, each and in all.

use std::collections::BTreeMap;

use baton_proto::{Caveat, Code, Failure, NodeStatus, TestCounts};
use serde::Serialize;

use super::{problem::ChildName, summary::RunAccount};

#[derive(Serialize)]
pub struct FamilySummary {
    pub totals: Totals,
    /// At any depth, each after its parent.
    pub children: Vec<ChildAccount>,
}

#[derive(Serialize)]
pub struct ChildAccount {
    #[serde(flatten)]
    pub account: RunAccount,
    /// Why it did not succeed.
    pub error: Option<Failure>,
    pub caveats: Vec<Caveat>,
}

#[derive(Default, Serialize)]
pub struct Totals {
    /// By status, with `rejected` apart from `failed`, and with `lost`.
    pub children: BTreeMap<String, u64>,
    /// The children in which a node that is done changed files.
    pub changed: u64,
    /// These and `tests` leave out the baselines.
    pub checks_passed: u64,
    pub checks_failed: u64,
    pub tests: Option<TestCounts>,
    pub writes: BTreeMap<NodeStatus, u64>,
    pub reused: u64,
}

impl ChildAccount {
    pub fn name(&self) -> Option<ChildName> {
        self.account
            .parent
            .as_ref()
            .map(|parent| ChildName { run: self.account.run.clone(), node: parent.node.clone() })
    }

    pub fn standing(&self) -> String {
        match &self.error {
            Some(error) if error.code == Code::Rejected => "rejected".to_owned(),
            _ => self.account.status.to_string(),
        }
    }
}

impl FamilySummary {
    pub(super) fn new(children: Vec<ChildAccount>, lost: usize) -> Self {
        let mut totals = Totals::default();
        totals.children.extend((lost > 0).then(|| ("lost".to_owned(), lost as u64)));
        children.iter().for_each(|child| totals.add(child));
        Self { totals, children }
    }
}

impl Totals {
    fn add(&mut self, child: &ChildAccount) {
        let RunAccount { changes, checks, writes, reused, .. } = &child.account;
        *self.children.entry(child.standing()).or_default() += 1;
        self.changed += u64::from(!changes.is_empty());
        self.reused += reused;
        writes.iter().for_each(|write| *self.writes.entry(write.status).or_default() += 1);
        for check in checks.iter().filter(|check| !check.baseline) {
            self.checks_passed += u64::from(check.passed);
            self.checks_failed += u64::from(!check.passed);
            if let Some(tests) = check.tests {
                self.tests.get_or_insert_default().add(tests);
            }
        }
    }
}
