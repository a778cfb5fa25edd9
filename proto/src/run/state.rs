//! The parts of a run's state, and what can be read of them.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    attempts::{AttemptView, Attempts},
    budget::Ledger,
    caveats::Caveats,
    checks::Checks,
    children::Children,
    contracts::Contracts,
    definition::{Definition, Definitions},
    fan_out::FanOuts,
    grants::Grants,
    graph::Graph,
    nodes::{Counts, Live, NodeIx, Nodes, Phase},
    rounds::Rounds,
    shared_lists::SharedLists,
    tree_uses::TreeUses,
    violation::{Violation, broken},
};
use crate::{
    Amount, Approver, AttemptId, Digest, Failure, NodeId, NodeStatus, Outcome, RunId, RunStatus, Source, Time, TreeId,
    Usage, Version,
    family::Parent,
    log::{Checkpoint, Merkle, Rerun, Submission},
    plan::{ForEach, Node, Plan, Values},
    records::Item,
};

/// Each part keeps its own fields private, and changes only through `advance`.
#[derive(Debug, Clone)]
pub struct RunState {
    header: Header,
    progress: Progress,
    pub(super) graph: Graph,
    pub(super) nodes: Nodes,
    pub(super) attempts: Attempts,
    pub(super) fan_outs: FanOuts,
    pub(super) rounds: Rounds,
    pub(super) contracts: Contracts,
    pub(super) ledger: Ledger,
    pub(super) checks: Checks,
    pub(super) caveats: Caveats,
    pub(super) shared_lists: SharedLists,
    pub(super) children: Children,
    pub(super) grants: Grants,
}

/// What the log's first line fixes.
#[derive(Debug, Clone)]
struct Header {
    version: Version,
    submission: Submission,
    submitted_at: Time,
    /// The digest of the line itself.
    digest: Digest,
    definitions: Definitions,
    /// The nodes that come after one that a rerun starts from.
    forced: BTreeSet<NodeIx>,
    tree_uses: TreeUses,
}

/// How far the log has come.
#[derive(Debug, Clone, Default)]
struct Progress {
    log: Merkle,
    /// The time of the latest event.
    now: Time,
    cancelled_by: Option<String>,
    ended: Option<RunStatus>,
}

impl RunState {
    /// The state before the first event, in which every node is pending. `line` holds the submission.
    pub(super) fn new(version: Version, submission: Submission, at: Time, line: &[u8]) -> Result<Self, Violation> {
        let plan = &submission.plan;
        let graph = Graph::new(plan)?;
        let definitions =
            Definitions::read(line).map_err(|error| Violation::Rule(format!("its plan cannot be read: {error}")))?;
        let mut nodes = Nodes::default();
        nodes.add(plan.nodes.keys().cloned(), None, Time::default());
        let mut attempts = Attempts::default();
        attempts.grow(nodes.len());
        let mut ledger = Ledger::default();
        ledger.add_agents(plan.nodes.values().filter(|node| node.may_run_agent()).count());
        let find = |name: &NodeId| match nodes.find(&name.plan_node()) {
            Some(node) => Ok(node),
            None => broken!("the plan has no node {name} to rerun from"),
        };
        let from: Vec<_> = submission.rerun.iter().flat_map(|rerun| &rerun.from).map(find).collect::<Result<_, _>>()?;
        let forced = graph.descendants(&from);
        let tree_uses = TreeUses::new(plan);
        let grants = Grants::new(submission.parent.as_ref().map(|parent| parent.grant).unwrap_or_default());
        Ok(Self {
            header: Header {
                version,
                submission,
                submitted_at: at,
                digest: Digest::of(line),
                definitions,
                forced,
                tree_uses,
            },
            progress: Progress::default(),
            graph,
            nodes,
            attempts,
            fan_outs: FanOuts::default(),
            rounds: Rounds::default(),
            contracts: Contracts::default(),
            ledger,
            checks: Checks::default(),
            caveats: Caveats::default(),
            shared_lists: SharedLists::default(),
            children: Children::default(),
            grants,
        })
    }

    pub(super) fn on_line(&mut self, leaf: Digest, at: Time) {
        self.progress.log.push_leaf(leaf);
        self.progress.now = at;
        self.nodes.clear_changed();
    }

    pub(super) fn on_cancel(&mut self, by: String) {
        self.progress.cancelled_by = Some(by);
    }

    pub(super) fn on_end(&mut self, status: RunStatus) {
        self.progress.ended = Some(status);
    }

    pub(super) fn on_approval(&mut self, node: NodeIx, by: Option<Approver>) {
        let caveats = self.approval_caveats(node, by.as_ref());
        self.contracts.on_approval(node, by, caveats, &self.progress.log, self.progress.now);
    }
}

/// The run as a whole.
impl RunState {
    /// The version of the run's log, which selects its rules.
    pub fn version(&self) -> Version {
        self.header.version
    }

    pub fn id(&self) -> &RunId {
        &self.header.submission.run
    }

    pub fn plan(&self) -> &Plan {
        &self.header.submission.plan
    }

    pub(super) fn plan_digest(&self) -> Digest {
        self.header.digest
    }

    pub(super) fn tree_uses(&self) -> &TreeUses {
        &self.header.tree_uses
    }

    /// The files that the nodes start from. A source that a worker fetches is empty until that is done.
    pub fn source(&self) -> &Source {
        let is_fetched = self.plan().fetch().is_some() && *self.phase(NodeIx(0)) == Phase::Done;
        let fetched = self.sealed(NodeIx(0)).filter(|_| is_fetched);
        fetched.and_then(Outcome::source).unwrap_or(&self.header.submission.source)
    }

    pub fn submission(&self) -> &Submission {
        &self.header.submission
    }

    /// The node of another run that started this one.
    pub fn started_by(&self) -> Option<&Parent> {
        self.header.submission.parent.as_ref()
    }

    pub fn labels(&self) -> &BTreeMap<String, String> {
        &self.header.submission.labels
    }

    pub fn rerun(&self) -> Option<&Rerun> {
        self.header.submission.rerun.as_ref()
    }

    pub fn submitted_by(&self) -> &str {
        &self.header.submission.by
    }

    pub fn submitted_at(&self) -> Time {
        self.header.submitted_at
    }

    pub fn ended_at(&self) -> Option<Time> {
        self.progress.ended.map(|_| self.now())
    }

    /// The number of events.
    pub fn size(&self) -> u64 {
        self.progress.log.size()
    }

    pub(super) fn last_leaf(&self) -> Option<Digest> {
        self.progress.log.last_leaf()
    }

    /// The time of the latest event.
    pub(super) fn now(&self) -> Time {
        self.progress.now
    }

    /// The time that an event would get if the clock said `now`. A run's time never goes back.
    pub fn time_at(&self, now: Time) -> Time {
        now.max(self.now())
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint { run: self.id().clone(), size: self.size(), root: self.progress.log.root() }
    }

    pub fn is_cancelled(&self) -> bool {
        self.progress.cancelled_by.is_some()
    }

    pub fn cancelled_by(&self) -> Option<&str> {
        self.progress.cancelled_by.as_deref()
    }

    pub fn status(&self) -> RunStatus {
        let only_waits = self.nodes.only_wait_for_people() && !self.fan_outs.awaits_any_tally();
        let unfinished = if only_waits { RunStatus::Waiting } else { RunStatus::Running };
        self.progress.ended.unwrap_or(unfinished)
    }

    /// The status with which the run must now end, if every node has ended and the log does not say so yet.
    pub fn due_end(&self) -> Option<RunStatus> {
        if self.progress.ended.is_some() || !self.nodes.counts().have_all_ended() {
            None
        } else if self.nodes().take(self.plan().nodes.len()).all(|node| self.is_settled(node)) {
            Some(RunStatus::Succeeded)
        } else {
            Some(if self.is_cancelled() { RunStatus::Cancelled } else { RunStatus::Failed })
        }
    }

    /// How many nodes have each status.
    pub fn counts(&self) -> &BTreeMap<NodeStatus, u64> {
        self.nodes.counts().as_map()
    }

    /// Absent until a model is used.
    pub fn usage(&self) -> Option<Usage> {
        self.ledger.of_run().usage
    }

    /// Whether some result only pretends.
    pub fn has_fixture(&self) -> bool {
        self.attempts.has_fixture()
    }

    /// The nodes that the latest event touched. A node may come more than once.
    pub fn changed(&self) -> &[NodeIx] {
        self.nodes.changed()
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeIx> + use<> {
        self.nodes_from(0)
    }

    /// All nodes but the first `skipped`.
    pub fn nodes_from(&self, skipped: usize) -> impl Iterator<Item = NodeIx> + use<> {
        (skipped..self.nodes.len()).map(NodeIx)
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    pub fn find(&self, node: &NodeId) -> Option<NodeIx> {
        self.nodes.find(node)
    }
}

/// One node.
impl RunState {
    pub fn name(&self, node: NodeIx) -> &NodeId {
        self.nodes.name(node)
    }

    /// The node with the `for_each`, if this is one of its instances.
    pub fn parent(&self, node: NodeIx) -> Option<NodeIx> {
        self.nodes.parent(node)
    }

    /// The node of the plan that defines this one: its parent if it is an instance, or else itself.
    pub(super) fn planned(&self, node: NodeIx) -> NodeIx {
        self.parent(node).unwrap_or(node)
    }

    /// What the plan says of the node. An instance uses its parent's entry.
    pub fn spec(&self, node: NodeIx) -> &Node {
        &self.plan().nodes[self.planned(node).0]
    }

    pub(super) fn definition(&self, node: NodeIx) -> Definition<'_> {
        self.header.definitions.of(&self.header.submission, self.source(), self.planned(node).0, self.name(node))
    }

    pub(super) fn follows_rerun_start(&self, node: NodeIx) -> bool {
        self.header.forced.contains(&node)
    }

    /// What fills the node's templates.
    pub fn values(&self, node: NodeIx) -> Values<'_> {
        let fields = self.item(node).map(|item| &item.fields);
        Values {
            version: self.version(),
            run: self.id(),
            params: &self.plan().params,
            item: self.name(node).item(),
            fields,
        }
    }

    /// What an instance gets of its record.
    pub fn item(&self, node: NodeIx) -> Option<&Item> {
        self.fan_outs.item(self.parent(node)?, node)
    }

    /// A node that has a `for_each` runs nothing itself: when it is ready, it is expanded.
    pub fn for_each(&self, node: NodeIx) -> Option<&ForEach> {
        self.plan().nodes.get_index(node.0)?.1.for_each.as_deref()
    }

    pub fn instances_of(&self, node: NodeIx) -> impl Iterator<Item = NodeIx> + use<> {
        self.fan_outs.instances(node)
    }

    /// For an expanded node: how many of its instances have each status.
    pub fn instance_counts(&self, node: NodeIx) -> Option<&BTreeMap<NodeStatus, u64>> {
        self.fan_outs.counts(node).map(Counts::as_map)
    }

    /// The nodes whose products stand for this one's: itself, or its instances that are done and have a result.
    pub(super) fn members(&self, node: NodeIx) -> Vec<NodeIx> {
        let has_result = |&item: &NodeIx| *self.phase(item) == Phase::Done && !self.ended_past_result(item);
        match self.for_each(node) {
            Some(_) => self.instances_of(node).filter(has_result).collect(),
            None => vec![node],
        }
    }

    pub fn dependencies(&self, node: NodeIx) -> &[NodeIx] {
        self.graph.dependencies(node)
    }

    /// The failed items that this node, or a `for_each` before it, went on without.
    pub fn left_out(&self, node: NodeIx) -> Vec<NodeId> {
        self.graph.left_out(node)
    }

    pub fn phase(&self, node: NodeIx) -> &Phase {
        self.nodes.phase(node)
    }

    /// Whether the node has ended in a way that lets the run succeed.
    fn is_settled(&self, node: NodeIx) -> bool {
        *self.phase(node) == Phase::Done || self.needless(node).is_some() || self.is_allowed_failure(node)
    }

    /// Why there was nothing for the node to do, if it was skipped with no error.
    pub fn needless(&self, node: NodeIx) -> Option<&str> {
        self.nodes.needless(node).map(|needless| &*needless.why)
    }

    /// The tree that the node pushes, once the node that makes it is done.
    pub fn pushed_tree(&self, node: NodeIx) -> Option<TreeId> {
        let from = self.find(self.spec(node).pushes()?).filter(|&from| *self.phase(from) == Phase::Done)?;
        Some(self.sealed(from)?.tree()?.id)
    }

    /// When the node entered its phase.
    pub fn since(&self, node: NodeIx) -> Time {
        self.nodes.since(node)
    }

    /// Why the node is not done. A node that will be tried again has its last attempt's error.
    pub fn error(&self, node: NodeIx) -> Option<&Failure> {
        self.nodes.error(node)
    }

    /// The latest sealed outcome, which may be one that was reused.
    pub fn sealed(&self, node: NodeIx) -> Option<&Outcome> {
        self.attempts.sealed(node)
    }

    /// The run that did the work, if this one reused it.
    pub fn reused_from(&self, node: NodeIx) -> Option<&RunId> {
        self.attempts.reused_from(node)
    }

    pub fn live(&self, node: NodeIx) -> Option<&Live> {
        match self.phase(node) {
            Phase::Running(live) => Some(live),
            _ => None,
        }
    }

    /// The allowance of the node's live attempt, or what its child has left of its grant.
    pub(super) fn held(&self, node: NodeIx) -> Amount {
        match self.child(node).filter(|child| child.is_open) {
            Some(child) => child.grants.latest().less(self.ledger.of_node(node).spent),
            None => self.live(node).map(|live| live.allowance).unwrap_or_default(),
        }
    }

    pub fn usage_of(&self, node: NodeIx) -> Option<Usage> {
        self.ledger.of_node(node).usage
    }

    /// The node's attempts, oldest first.
    pub fn history(&self, node: NodeIx) -> &[AttemptView] {
        self.attempts.history(node)
    }

    pub fn attempts(&self, node: NodeIx) -> u32 {
        u32::try_from(self.history(node).len()).unwrap_or(u32::MAX)
    }

    /// The id of the node's latest attempt.
    pub fn attempt_id(&self, node: NodeIx) -> AttemptId {
        AttemptId { run: self.id().clone(), node: self.name(node).clone(), number: self.attempts(node) }
    }
}
