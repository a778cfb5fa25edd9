//! What `baton shell` makes a node's sandbox from.

use std::sync::Arc;

use axum::{Json, extract::State};
use baton_proto::{
    NodeId, RunId,
    api::NodeSandbox,
    plan::Work,
    run::{NodeIx, Phase, RunState},
    text,
};

use super::{
    extract::PathParams,
    problem::{ApiError, ErrorResponses, find_node},
};
use crate::runs::Runs;

/// Gives all that the node's sandbox is made from, with its files as digests.
#[utoipa::path(
    get,
    path = "/v1/runs/{run}/nodes/{node}/sandbox",
    params(("run" = RunId, Path), ("node" = NodeId, Path)),
    responses((status = OK, description = "The node's task and outcome", body = NodeSandbox), ErrorResponses),
)]
pub async fn sandbox(
    runs: State<Arc<Runs>>,
    PathParams((run, node)): PathParams<(RunId, NodeId)>,
) -> Result<Json<NodeSandbox>, ApiError> {
    let found = runs.inspect(&run, move |state, _| sandbox_of(state, find_node(state, &node)?));
    Ok(Json(found.await??))
}

fn sandbox_of(state: &RunState, node: NodeIx) -> Result<NodeSandbox, ApiError> {
    let name = state.name(node);
    let none = |why: &str| ApiError::conflict(format!("{name} has no sandbox: {why}"));
    if matches!(state.spec(node).work, Work::Read(_) | Work::Effect(_) | Work::Fetch(_)) {
        return Err(none("it only calls a connector"));
    }
    if state.spec(node).child().is_some() {
        let run = state.child(node).map_or("a run".to_owned(), |child| format!("run {}", child.run));
        return Err(none(&format!("it stands for {run}; name a node of that")));
    }
    if state.for_each(node).is_some() {
        let example = state.instances_of(node).next().map(|instance| text::word(state.name(instance)));
        return Err(none(&example.map_or("it has no items".into(), |it| format!("name one of its items, as in {it}"))));
    }
    let awaited = state.dependencies(node).iter().find(|&&dependency| *state.phase(dependency) != Phase::Done);
    if let Some(&dependency) = awaited.filter(|_| state.attempts(node) == 0 && state.sealed(node).is_none()) {
        return Err(none(&format!("it comes after {}, which is not done", state.name(dependency))));
    }
    let task = state.task_to_inspect(node).map_err(|failure| none(&failure.message))?;
    Ok(NodeSandbox { task, outcome: state.sealed(node).cloned() })
}
