//! What a run did, as an auditor asks it: who, with which agents, what, under which checks, and at what cost.

use std::collections::{BTreeMap, BTreeSet};

use baton_proto::{
    CaveatCode, Change, Chooser, Code, CommitId, Isolation, NameProof, NodeId, NodeStatus, RunId, RunStatus, SomePaths,
    Source, Step, TestCounts, Time, Usage,
    plan::{Agent, AgentHome, Command, McpServer, Program, Work},
    run::RunState,
    trigger::Triggered,
    verify::{ParentNode, SealedAttempt, Tier},
};
use serde::Serialize;

use super::{changes::Measured, family::FamilySummary};

#[derive(Serialize)]
pub struct Summary {
    #[serde(flatten)]
    pub own: RunAccount,
    pub tier: Tier,
    /// The trusted key that signed the bundle.
    pub key: Option<String>,
    pub submitted_by: String,
    pub submitted_at: Time,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trigger: Option<Triggered>,
    /// What the bundle proves of the commit that the reader named.
    pub commit: Option<String>,
    /// The codes of the caveats that the reader accepts.
    pub allowed: BTreeSet<CaveatCode>,
    /// Present if the run has started children.
    #[serde(flatten)]
    pub family: Option<FamilySummary>,
}

/// The work of one run, without that of its children.
#[derive(Serialize)]
pub struct RunAccount {
    pub run: RunId,
    pub name: String,
    pub status: RunStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<ParentNode>,
    pub rerun_of: Option<RunId>,
    pub source: Source,
    pub agents: Vec<AgentUse>,
    /// Of the nodes that are done.
    pub changes: Vec<NodeChange>,
    /// Of each node's last sealed attempt.
    pub checks: Vec<CheckRun>,
    /// With that of its children, and without what reused results cost.
    pub usage: Option<Usage>,
    pub reused: u64,
    pub writes: Vec<Write>,
}

#[derive(Serialize)]
pub struct AgentUse {
    pub name: String,
    pub kind: &'static str,
    /// As the plan names it. Null leaves the choice to the agent's program.
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_turns: Option<u32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub mcp: BTreeMap<String, McpServer>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub home: Option<AgentHome>,
    /// The plan's nodes in which it did the work, and those in which it reviewed it.
    pub worked: BTreeSet<NodeId>,
    pub reviewed: BTreeSet<NodeId>,
}

#[derive(Serialize)]
pub struct NodeChange {
    pub node: NodeId,
    #[serde(flatten)]
    pub size: Change,
    pub paths: SomePaths,
}

#[derive(Serialize)]
pub struct CheckRun {
    pub node: NodeId,
    /// It ran on the start tree, for another check to be held against.
    pub baseline: bool,
    pub command: Command,
    pub chosen_by: Chooser,
    /// Null if the result is reused.
    pub worker: Option<String>,
    pub sandbox: Isolation,
    pub passed: bool,
    pub tests: Option<TestCounts>,
}

#[derive(Serialize)]
pub struct Write {
    pub node: NodeId,
    pub status: NodeStatus,
    /// Null, as is `commit`, if there is no contract in this bundle.
    pub target: Option<String>,
    pub commit: Option<CommitId>,
    pub approved_by: Option<String>,
    /// Null if nobody approved it, or this log cannot tell: it has version 1, or the write is reused.
    pub approver_proof: Option<NameProof>,
    /// The run that made the write, whose bundle has the contract.
    pub reused_from: Option<RunId>,
    /// The write may have begun, under an approval that the database then lost.
    pub approval_lost: bool,
}

impl RunAccount {
    pub(super) fn new(state: &RunState) -> Self {
        let is_write = |node: &_| matches!(state.spec(*node).work, Work::Effect(_)) && state.for_each(*node).is_none();
        let own_writes = state.nodes().filter(is_write).filter(|node| state.reused_from(*node).is_none());
        let write = |node| Write {
            node: state.name(node).clone(),
            status: state.phase(node).status(),
            target: state.offer(node).map(|offer| offer.target.clone()),
            commit: state.offer(node).and_then(|offer| offer.commit),
            approved_by: state.mandate(node).and_then(|mandate| mandate.approved_by.clone()),
            approver_proof: state.approver(node).and_then(|approver| approver.proof),
            reused_from: None,
            approval_lost: state.mandate(node).is_none()
                && state.error(node).is_some_and(|error| error.code == Code::WriteUnverified),
        };
        Self {
            run: state.id().clone(),
            name: state.plan().name.clone(),
            status: state.status(),
            parent: ParentNode::of(state),
            rerun_of: state.rerun().map(|rerun| rerun.of.clone()),
            source: state.source().clone(),
            agents: Vec::new(),
            changes: Vec::new(),
            checks: Vec::new(),
            usage: state.usage(),
            reused: state.nodes().filter(|node| state.reused_from(*node).is_some()).count() as u64,
            writes: own_writes.map(write).collect(),
        }
    }

    pub(super) fn add(&mut self, state: &RunState, attempt: &SealedAttempt, change: Option<Measured>) {
        let node = state.name(attempt.node);
        let spec = state.spec(attempt.node);
        let reused_from = state.reused_from(attempt.node);
        if let (Some(work), Some(round)) = (spec.agent(), attempt.outcome.round()) {
            if round.session.is_some() {
                self.agent(&work.agent).worked.insert(node.plan_node());
            }
            if let (Some(review), Some(_)) = (&work.review, &round.review) {
                self.agent(&review.agent).reviewed.insert(node.plan_node());
            }
        }
        let change = change.filter(|_| attempt.is_result(state) && spec.work != Work::Baseline);
        self.changes.extend(change.map(|Measured { size, paths }| NodeChange { node: node.clone(), size, paths }));
        let history = state.history(attempt.node);
        let is_last = history.iter().skip(attempt.number as usize).all(|later| later.log.is_none());
        self.checks.extend(attempt.outcome.check().filter(|_| is_last).map(|check| CheckRun {
            node: node.clone(),
            baseline: spec.work == Work::Baseline,
            command: check.command.clone(),
            chosen_by: check.chosen_by,
            worker: history.iter().take(attempt.number as usize).next_back().map(|own| own.worker.clone()),
            sandbox: check.sandbox.clone(),
            passed: check.passed(),
            tests: check.tests.as_ref().map(|tests| tests.counts),
        }));
        if let (Some(run), Some(Step::Write(mandate) | Step::Settle(mandate))) =
            (reused_from, attempt.manifest.step.as_deref())
        {
            self.writes.push(Write {
                node: node.clone(),
                status: NodeStatus::Done,
                target: None,
                commit: None,
                approved_by: mandate.approved_by.clone(),
                approver_proof: None,
                reused_from: Some(run.clone()),
                approval_lost: false,
            });
        }
    }

    fn agent(&mut self, Agent { name, program, model, max_turns, args, mcp, home }: &Agent) -> &mut AgentUse {
        let kind = match program {
            Program::ClaudeCode => "claude-code",
            Program::Codex => "codex",
            Program::Command { .. } => "command",
        };
        let known = self.agents.iter().position(|it| (&it.name, it.kind, &it.model) == (name, kind, model));
        let index = known.unwrap_or_else(|| {
            let (worked, reviewed) = Default::default();
            self.agents.push(AgentUse {
                name: name.clone(),
                kind,
                model: model.clone(),
                max_turns: *max_turns,
                args: args.clone(),
                mcp: mcp.clone(),
                home: home.clone(),
                worked,
                reviewed,
            });
            self.agents.len() - 1
        });
        &mut self.agents[index]
    }
}
