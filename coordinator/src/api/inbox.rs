//! Lists all that waits for a person. Only unfinished runs wait, and the engine holds those, so nothing is replayed.

use std::collections::BTreeSet;

use axum::{Json, extract::State};
use baton_proto::{
    CaveatCode, Gate, NodeId, RunId,
    api::Waiting,
    run::{NodeIx, RunState},
};
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    extract::Query,
    paging::Paging,
    problem::{ApiError, ErrorResponses},
};
use crate::{engine::Engine, leader::LeaderHandle};

#[derive(Serialize, ToSchema)]
pub struct Inbox {
    total: usize,
    items: Vec<InboxItem>,
}

#[derive(Serialize, ToSchema)]
pub struct InboxItem {
    run: RunId,
    run_name: String,
    /// For a child: the first run of its family, and the node of its parent that stands for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    root: Option<RunId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent_node: Option<NodeId>,
    node: NodeId,
    waiting: Waiting,
    gate: Option<Gate>,
    /// The target, if the node is an effect.
    target: Option<String>,
    fixture: bool,
    /// The codes of the run's caveats so far.
    caveats: BTreeSet<CaveatCode>,
}

/// Lists the approvals, failed gates, questions and unknown outcomes of every run, oldest first.
#[utoipa::path(get, path = "/v1/inbox", params(Paging), responses((status = OK, description = "One page", body = Inbox), ErrorResponses))]
pub async fn inbox(leader: State<LeaderHandle>, Query(paging): Query<Paging>) -> Result<Json<Inbox>, ApiError> {
    Ok(Json(leader.call(move |term| gather(&term.engine, paging)).await?))
}

fn gather(engine: &Engine, paging: Paging) -> Inbox {
    let mut waiting = Vec::new();
    for state in engine.runs() {
        waiting.extend(state.waiting_nodes().map(|node| (state, node)));
    }
    waiting.sort_by_key(|(state, node)| state.since(*node));
    Inbox { total: waiting.len(), items: paging.of(waiting).filter_map(|(state, node)| item(state, node)).collect() }
}

fn item(state: &RunState, node: NodeIx) -> Option<InboxItem> {
    let mut run = state.view([node]);
    let (_, view) = run.nodes.pop()?;
    Some(InboxItem {
        run: state.id().clone(),
        run_name: state.plan().name.clone(),
        root: state.started_by().map(|_| state.id().root()),
        parent_node: state.started_by().map(|parent| parent.node.clone()),
        node: state.name(node).clone(),
        waiting: view.waiting?,
        gate: view.gate,
        target: state.offer(node).map(|offer| offer.target.clone()),
        fixture: view.fixture,
        caveats: run.summary.caveat_codes(),
    })
}
