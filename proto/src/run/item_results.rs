//! `NODE.results`: how each item of a `for_each` ended.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{nodes::NodeIx, state::RunState};
use crate::{CaveatCode, Change, Failure, NodeStatus, Outcome, RunId, TestCounts, Usage, to_json};

/// One line of `NODE.results`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ItemResult {
    pub key: String,
    pub status: NodeStatus,
    pub error: Option<Failure>,
    /// The summary of the agent's handoff, in the agent's own words.
    pub summary: Option<String>,
    pub tests: Option<TestCounts>,
    pub usage: Option<Usage>,
    /// The child, for a `plan` node.
    pub run: Option<RunId>,
    /// The pull request that the item opened.
    pub url: Option<String>,
    pub change: Option<Change>,
    pub caveats: BTreeSet<CaveatCode>,
}

impl ItemResult {
    /// Caveats and the words of an error are not format, so another release may give others.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let Self { key, status, error, summary, tests, usage, run, url, change, caveats: _ } = self;
        (key, status, summary, tests) == (&other.key, &other.status, &other.summary, &other.tests)
            && (usage, run, url, change) == (&other.usage, &other.run, &other.url, &other.change)
            && error.as_ref().map(|error| error.code) == other.error.as_ref().map(|error| error.code)
    }
}

impl RunState {
    /// The size of the node's latest patch, and the tests of its latest check. A `plan` node has its child's.
    pub(crate) fn change_and_tests(&self, node: NodeIx) -> (Option<Change>, Option<TestCounts>) {
        if let Some(child) = self.child(node) {
            return (child.overview.change.clone(), child.overview.tests);
        }
        let sealed = self.sealed(node).filter(|_| self.live(node).is_none());
        let tests = sealed.and_then(|outcome| Some(outcome.check()?.tests.as_ref()?.counts));
        (sealed.and_then(|outcome| outcome.workspace()?.change()), tests)
    }

    /// The codes of the caveats of this very node, or of its child.
    pub fn caveat_codes_of(&self, node: NodeIx) -> BTreeSet<CaveatCode> {
        let waiting = self.child(node).into_iter().flat_map(|child| child.overview.caveats.iter().copied());
        self.caveats.codes_of(node).chain(waiting).collect()
    }

    /// One for each of the node's instances, in the order of its list.
    pub fn item_results(&self, node: NodeIx) -> impl Iterator<Item = ItemResult> {
        self.instances_of(node).map(|instance| {
            let (change, tests) = self.change_and_tests(instance);
            ItemResult {
                key: self.name(instance).item().unwrap_or_default().to_owned(),
                status: self.phase(instance).status(),
                error: self.error(instance).cloned(),
                summary: self.sealed(instance).and_then(Outcome::handoff).map(|it| it.document.summary.clone()),
                tests,
                usage: self.usage_of(instance),
                run: self.child(instance).map(|child| child.run.clone()),
                url: self.url(instance).cloned(),
                change,
                caveats: self.caveat_codes_of(instance),
            }
        })
    }

    /// The same, as JSON Lines.
    pub fn results_text(&self, node: NodeIx) -> String {
        self.item_results(node).map(|result| to_json(&result) + "\n").collect()
    }

    /// Whether the node has ended, and the nodes after it wait until its `results` are stored.
    pub fn awaits_tally(&self, node: NodeIx) -> bool {
        self.fan_outs.awaits_tally(node)
    }
}
