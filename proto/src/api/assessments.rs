//! Finds what has checked, reviewed or tested a tree that is to be pushed, and puts each finding into words.

use std::collections::{BTreeSet, HashMap};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::TestComparison;
use crate::{
    Check, Chooser, Isolation, NodeId, NodeStatus, Outcome, Session, TreeId,
    handoff::Verdict,
    plan::{Command, Role, Work},
    run::{NodeIx, Phase, RunState},
    to_json,
};

const NAMED_NODES: usize = 10;
const QUOTED_CHARS: usize = 400;

/// One finding, of one node or of all the items of a `for_each` that have just the same.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Assessment {
    pub kind: AssessmentKind,
    pub by: NodeGroup,
    pub tone: Tone,
    /// A word or two, such as `passed` or `no check`.
    pub result: String,
    /// The rest in a sentence or two: on which tree, who chose the command, and where it ran.
    pub message: String,
    pub on_pushed_tree: bool,
    pub command: Option<Command>,
    pub chosen_by: Option<Chooser>,
    pub sandbox: Option<Isolation>,
    /// One entry for each result that differs. Empty if the check left no report.
    pub tests: Vec<GroupTests>,
    /// The start of the judge's own summary.
    pub said: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum AssessmentKind {
    /// The platform's check, or the lack of one on a node that changed files.
    Check,
    Review,
    /// That of a `verify` role.
    Verdict,
    /// A node that works on the tree, or on one behind it, and is not part of the push.
    Node,
}

/// How a finding should look. Only a pass on the very tree that is pushed can be `good`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Tone {
    Bad,
    Warn,
    Good,
    Idle,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct NodeGroup {
    pub count: u64,
    /// At most ten.
    pub first: Vec<NodeId>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct GroupTests {
    pub of: NodeGroup,
    #[serde(flatten)]
    pub tests: TestComparison,
}

impl NodeGroup {
    fn add(&mut self, node: &NodeId) {
        self.count += 1;
        self.first.extend((self.first.len() < NAMED_NODES).then(|| node.clone()));
    }
}

impl Assessment {
    fn new(kind: AssessmentKind, tone: Tone, result: &str, message: String, on_pushed_tree: bool) -> Self {
        let (by, command, chosen_by, sandbox, tests, said) = Default::default();
        Self {
            kind,
            by,
            tone,
            result: result.into(),
            message,
            on_pushed_tree,
            command,
            chosen_by,
            sandbox,
            tests,
            said,
        }
    }
}

impl RunState {
    /// `from` is the node that left `tree`.
    pub(super) fn assessments(&self, from: NodeIx, tree: TreeId) -> Vec<Assessment> {
        let behind = self.nodes_behind(from);
        let on_tree = self.nodes().filter(|&node| self.checked_tree(node) == Some(tree));
        let testers = self.testers(&behind);
        let all: BTreeSet<NodeIx> = behind.iter().chain(&testers).copied().chain(on_tree).collect();
        let mut groups: IndexMap<_, (Assessment, IndexMap<String, GroupTests>)> = IndexMap::new();
        for node in all {
            let found = [
                testers.contains(&node).then(|| self.assess_tester(node, tree)).flatten(),
                self.assess_check(node, tree, behind.contains(&node)),
                self.assess_review(node, tree),
                self.assess_verdict(node, tree),
            ];
            for found in found.into_iter().flatten() {
                let tests = self.test_comparison(node).filter(|_| found.kind == AssessmentKind::Check);
                let key = (self.parent(node).unwrap_or(node), to_json(&found));
                let (group, by_result) = groups.entry(key).or_insert((found, IndexMap::new()));
                group.by.add(self.name(node));
                if let Some(tests) = tests {
                    let same = by_result.entry(tests.message.clone());
                    same.or_insert(GroupTests { of: NodeGroup::default(), tests }).of.add(self.name(node));
                }
            }
        }
        let with_tests =
            |(group, tests): (Assessment, IndexMap<_, _>)| Assessment { tests: tests.into_values().collect(), ..group };
        let mut list: Vec<_> = groups.into_values().map(with_tests).collect();
        list.sort_by_key(|found| (found.tone != Tone::Bad, !found.on_pushed_tree, found.tone));
        list
    }

    pub(super) fn has_passed_on(&self, node: NodeIx, tree: TreeId) -> bool {
        *self.phase(node) == Phase::Done
            && self.checked_tree(node) == Some(tree)
            && self.sealed(node).and_then(Outcome::check).is_some_and(Check::passed)
    }

    /// A baseline's check says how things stood, and judges nothing.
    fn checked_tree(&self, node: NodeIx) -> Option<TreeId> {
        Some(self.latest(node).filter(|_| self.spec(node).work != Work::Baseline)?.check()?.tree)
    }

    /// The node, and all whose trees went into its own.
    fn nodes_behind(&self, from: NodeIx) -> BTreeSet<NodeIx> {
        let mut found = BTreeSet::from([from]);
        let mut open = vec![from];
        while let Some(node) = open.pop() {
            open.extend(self.tree_parents(node).into_iter().filter(|&parent| found.insert(parent)));
        }
        found
    }

    /// The other nodes that work on one of those trees, or on the tree of a node that does.
    fn testers(&self, behind: &BTreeSet<NodeIx>) -> BTreeSet<NodeIx> {
        let mut by_tested: HashMap<NodeIx, Vec<NodeIx>> = HashMap::new();
        for node in self.nodes().take(self.plan().nodes.len()) {
            for tested in self.spec(node).tested().filter_map(|name| self.find(name)) {
                by_tested.entry(tested).or_default().push(node);
            }
        }
        let mut seen: BTreeSet<NodeIx> = behind.iter().map(|&node| self.parent(node).unwrap_or(node)).collect();
        let mut open: Vec<NodeIx> = seen.iter().copied().collect();
        let mut found = BTreeSet::new();
        while let Some(tested) = open.pop() {
            for node in by_tested.remove(&tested).into_iter().flatten().filter(|&node| seen.insert(node)) {
                open.push(node);
                found.extend(self.instances_of(node));
                found.extend(self.instances_of(node).next().is_none().then_some(node));
            }
        }
        found
    }

    fn assess_tester(&self, node: NodeIx, tree: TreeId) -> Option<Assessment> {
        let spec = self.spec(node);
        let command = if let Work::Run(command) = &spec.work { Some(command.clone()) } else { None };
        let status = self.phase(node).status();
        let (tone, how) = match status {
            NodeStatus::Done if self.for_each(node).is_some() => (Tone::Warn, "It has no items, so nothing ran."),
            // Its check or its verdict speaks for an agent.
            NodeStatus::Done if command.is_none() => return None,
            NodeStatus::Done => (Tone::Idle, "Its command exited with 0, which is not a check."),
            NodeStatus::Failed => (Tone::Bad, "It has failed, and the push goes ahead without it."),
            NodeStatus::Skipped | NodeStatus::Cancelled => (Tone::Warn, "It has no result."),
            _ => (Tone::Warn, "It has not ended, and the push does not wait for it."),
        };
        let on_pushed_tree = self.start_tree(node) == Some(tree) && spec.cache.is_none();
        let on = match (on_pushed_tree, &spec.base) {
            (_, Some(base)) if spec.cache.is_some() => format!("Sees only the `cache.paths` of the tree of {base}."),
            (true, _) => "Works on this very tree.".to_owned(),
            (false, Some(base)) => format!("Works on the tree of {base}, which is not the one that is pushed."),
            (false, None) => "Starts from the source, and is given a patch of this change.".to_owned(),
        };
        let result = match self.error(node).filter(|_| status == NodeStatus::Failed) {
            Some(error) => format!("{status}: {}", error.code),
            None => status.to_string(),
        };
        let found = Assessment::new(AssessmentKind::Node, tone, &result, format!("{on} {how}"), on_pushed_tree);
        Some(Assessment { command, ..found })
    }

    fn assess_check(&self, node: NodeIx, tree: TreeId, is_behind: bool) -> Option<Assessment> {
        let workspace = self.latest(node)?.workspace()?;
        let Some(check) = &workspace.check else {
            let is_pushed = workspace.tree.is_some_and(|left| left.id == tree);
            let message = "Changed files, and ran no check of its own.".to_owned();
            let found = Assessment::new(AssessmentKind::Check, Tone::Warn, "no check", message, is_pushed);
            return (is_behind && workspace.has_own_change()).then_some(found);
        };
        let on_pushed_tree = check.tree == tree;
        let lenience = check.judgement.as_ref().is_some_and(|it| [it.excused, it.dropped, it.flaky] != [0; 3]);
        let (tone, result) = match (check.passed(), on_pushed_tree) {
            (false, _) => (Tone::Bad, "failed"),
            _ if check.chosen_by == Chooser::Agent || check.repeats > 0 || lenience => (Tone::Warn, "passed"),
            (true, true) if *self.phase(node) == Phase::Done => (Tone::Good, "passed"),
            (true, _) => (Tone::Idle, "passed"),
        };
        let chooser = match check.chosen_by {
            Chooser::Plan => "The plan",
            Chooser::Agent => "THE AGENT",
        };
        let particulars = check.sandbox.particulars();
        let place = match check.sandbox {
            Isolation::None => "on the worker's host, with no isolation",
            Isolation::Container { .. } => "in a fresh container",
        };
        let mut message =
            format!("{} {chooser} chose the command, which ran {place}{particulars}.", which_tree(on_pushed_tree));
        message.extend((check.repeats > 0).then(|| format!(" It was repeated: this is run {}.", check.repeats + 1)));
        message += match (&check.judgement, &check.tests) {
            (None, _) => " It has no report, so only its exit status counts.",
            (Some(_), None) => " It left no report that can be read.",
            (Some(_), Some(_)) => "",
        };
        Some(Assessment {
            command: Some(check.command.clone()),
            chosen_by: Some(check.chosen_by),
            sandbox: Some(check.sandbox.clone()),
            ..Assessment::new(AssessmentKind::Check, tone, result, message, on_pushed_tree)
        })
    }

    fn assess_review(&self, node: NodeIx, tree: TreeId) -> Option<Assessment> {
        let session = self.latest(node)?.round()?.review.as_deref()?;
        let reviewer = &self.spec(node).agent()?.review.as_ref()?.agent.name;
        self.assess_judge(AssessmentKind::Review, node, tree, reviewer, session)
    }

    fn assess_verdict(&self, node: NodeIx, tree: TreeId) -> Option<Assessment> {
        let work = self.spec(node).agent().filter(|work| work.role == Some(Role::Verify))?;
        let session = self.latest(node)?.round()?.session.as_deref()?;
        self.assess_judge(AssessmentKind::Verdict, node, tree, &work.agent.name, session)
    }

    fn assess_judge(
        &self,
        kind: AssessmentKind,
        node: NodeIx,
        tree: TreeId,
        agent: &str,
        session: &Session,
    ) -> Option<Assessment> {
        let on_pushed_tree = self.latest(node)?.tree().is_some_and(|left| left.id == tree);
        let handoff = session.handoff.as_ref().map(|handoff| &handoff.document);
        let verdict = handoff.and_then(|handoff| handoff.verdict);
        let (tone, result) = match verdict {
            Some(Verdict::Pass) => (if on_pushed_tree { Tone::Good } else { Tone::Idle }, "pass"),
            Some(Verdict::Fail) => (Tone::Bad, "fail"),
            None if handoff.is_some() => (Tone::Warn, "no verdict"),
            None => (Tone::Warn, "no valid handoff"),
        };
        let message = format!("{} The judge is the agent {agent}.", which_tree(on_pushed_tree));
        // Items that pass are summed up, and each has its own words.
        let is_quoted = verdict != Some(Verdict::Pass) || self.parent(node).is_none();
        let said =
            handoff.filter(|_| is_quoted).map(|handoff| match handoff.summary.char_indices().nth(QUOTED_CHARS) {
                Some((cut, _)) => format!("{} [cut; the rest is in its handoff]", &handoff.summary[..cut]),
                None => handoff.summary.clone(),
            });
        Some(Assessment { said, ..Assessment::new(kind, tone, result, message, on_pushed_tree) })
    }
}

fn which_tree(is_pushed: bool) -> &'static str {
    if is_pushed { "On this very tree." } else { "On another tree, not the one that is pushed." }
}
