//! A run's graph and its attempts, a page at a time, so that a large run costs a reader no more than a small one.

use std::{collections::BTreeSet, sync::Arc};

use axum::{Json, extract::State};
use baton_backends::Blobs;
use baton_proto::{
    Code, Gate, NodeId, RunId, Time,
    api::{NodeStatus, NodeView, RunSummary},
    plan::{Role, Work},
    run::{NodeIx, RunState},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    extract::{PathParams, Query},
    fix_prompts,
    paging::Paging,
    problem::{ApiError, ErrorResponses, find_node},
};
use crate::runs::Runs;

#[derive(Clone, Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Selection {
    /// How many nodes to skip. A page has at most 200.
    #[serde(default)]
    offset: u32,
    /// The instances of this `for_each`, in place of the plan's nodes.
    #[param(value_type = Option<String>)]
    of: Option<NodeId>,
    /// Only nodes with this status, or with an instance that has it.
    #[param(inline)]
    status: Option<NodeStatus>,
}

#[derive(Serialize, ToSchema)]
pub struct Outline {
    run: RunSummary,
    submitted_by: String,
    /// Nodes that have not stopped yet keep a cancelled run `running`.
    cancelled: bool,
    /// The plan has a `plan` node.
    has_children: bool,
    /// The number of events, which grows with every change.
    size: u64,
    total: usize,
    nodes: Vec<OutlineNode>,
}

#[derive(Serialize, ToSchema)]
pub struct OutlineNode {
    id: NodeId,
    kind: NodeKind,
    role: Option<Role>,
    for_each: bool,
    /// Its dependencies that are on this page.
    after: Vec<NodeId>,
    /// How many more it has.
    after_elsewhere: usize,
    view: NodeView,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum NodeKind {
    Run,
    Agent,
    Read,
    Effect,
    Merge,
    Baseline,
    Plan,
    Fetch,
}

impl NodeKind {
    pub fn of(work: &Work) -> Self {
        match work {
            Work::Run(_) => Self::Run,
            Work::Agent(_) => Self::Agent,
            Work::Read(_) => Self::Read,
            Work::Effect(_) => Self::Effect,
            Work::Merge(_) => Self::Merge,
            Work::Baseline => Self::Baseline,
            Work::Plan(_) => Self::Plan,
            Work::Fetch(_) => Self::Fetch,
        }
    }
}

/// Gives a page of a run's nodes in the plan's order, with the edges between them.
#[utoipa::path(
    get,
    path = "/v1/runs/{run}/outline",
    params(("run" = RunId, Path), Selection),
    responses((status = OK, description = "One page", body = Outline), ErrorResponses),
)]
pub async fn outline(
    runs: State<Arc<Runs>>,
    blobs: State<Blobs>,
    PathParams(run): PathParams<RunId>,
    Query(selection): Query<Selection>,
) -> Result<Json<Outline>, ApiError> {
    let mut outline = runs.inspect(&run, move |state, _| select(state, &selection)).await??;
    runs.add_anchor(&mut outline.run).await?;
    let views: Vec<&mut NodeView> = outline.nodes.iter_mut().map(|node| &mut node.view).collect();
    fix_prompts::fill(&blobs, views).await;
    Ok(Json(outline))
}

fn select(state: &RunState, selection: &Selection) -> Result<Outline, ApiError> {
    let parent = selection.of.as_ref().map(|name| find_node(state, name)).transpose()?;
    let has_status = |node| selection.status.is_none_or(|is| state.phase(node).status() == is);
    let has_instance =
        |node| selection.status.zip(state.instance_counts(node)).is_some_and(|(is, of)| of.contains_key(&is));
    let chosen: Vec<NodeIx> = match parent {
        Some(parent) => state.instances_of(parent).filter(|&node| has_status(node)).collect(),
        None => state
            .nodes()
            .take(state.plan().nodes.len())
            .filter(|&node| has_status(node) || has_instance(node))
            .collect(),
    };
    let page: Vec<NodeIx> = Paging { offset: selection.offset }.of(chosen.iter().copied()).collect();
    let view = state.view(page.iter().copied());
    let shown: BTreeSet<&NodeId> = page.iter().map(|&node| state.name(node)).collect();
    let nodes = page.iter().zip(view.nodes).map(|(&node, (id, view))| {
        let spec = state.spec(node);
        let mut all: BTreeSet<&NodeId> = if parent.is_none() { spec.references().collect() } else { BTreeSet::new() };
        // No node names the fetch of the source, which comes before them all.
        if parent.is_none() && all.is_empty() {
            all.extend(state.dependencies(node).iter().map(|&fetch| state.name(fetch)));
        }
        let after: Vec<NodeId> = all.intersection(&shown).map(|&name| name.clone()).collect();
        OutlineNode {
            id,
            kind: NodeKind::of(&spec.work),
            role: spec.agent().and_then(|work| work.role),
            for_each: state.for_each(node).is_some(),
            after_elsewhere: all.len() - after.len(),
            after,
            view,
        }
    });
    Ok(Outline {
        nodes: nodes.collect(),
        run: view.summary,
        submitted_by: state.submitted_by().to_owned(),
        cancelled: state.is_cancelled(),
        has_children: state.plan().nodes.values().any(|node| node.child().is_some()),
        size: state.size(),
        total: chosen.len(),
    })
}

#[derive(Serialize, ToSchema)]
pub struct Timeline {
    total: usize,
    attempts: Vec<TimelineAttempt>,
}

#[derive(Serialize, ToSchema)]
pub struct TimelineAttempt {
    node: NodeId,
    number: usize,
    worker: String,
    started_at: Time,
    ended_at: Option<Time>,
    error: Option<Code>,
    /// Only for a node's latest attempt.
    gate: Option<Gate>,
}

/// Lists a run's attempts in the order in which they started.
#[utoipa::path(
    get,
    path = "/v1/runs/{run}/attempts",
    params(("run" = RunId, Path), Paging),
    responses((status = OK, description = "One page", body = Timeline), ErrorResponses),
)]
pub async fn attempts(
    runs: State<Arc<Runs>>,
    PathParams(run): PathParams<RunId>,
    Query(paging): Query<Paging>,
) -> Result<Json<Timeline>, ApiError> {
    Ok(Json(runs.inspect(&run, move |state, _| timeline(state, paging)).await?))
}

fn timeline(state: &RunState, paging: Paging) -> Timeline {
    let mut all = Vec::new();
    for node in state.nodes() {
        all.extend(state.history(node).iter().enumerate().map(|(index, attempt)| (node, index + 1, attempt)));
    }
    all.sort_by_key(|(_, _, attempt)| attempt.started_at);
    let total = all.len();
    let attempts = paging.of(all).map(|(node, number, attempt)| {
        let is_sealed = number == state.history(node).len() && attempt.log.is_some();
        TimelineAttempt {
            node: state.name(node).clone(),
            number,
            worker: attempt.worker.clone(),
            started_at: attempt.started_at,
            ended_at: attempt.ended_at,
            error: attempt.error.as_ref().map(|error| error.code),
            gate: state.sealed(node).filter(|_| is_sealed).and_then(|outcome| outcome.gate()),
        }
    });
    Timeline { total, attempts: attempts.collect() }
}
