//! A run's children, a page at a time, and the results of the items of any `for_each`.

use std::sync::Arc;

use axum::{
    Json,
    extract::State,
    http::header,
    response::{IntoResponse as _, Response},
};
use baton_proto::{
    CaveatCode, NodeId, RunId,
    api::{ChildFilter, ChildRow, ChildState, ChildTotals},
    run::RunState,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    extract::{PathParams, Query},
    paging::Paging,
    problem::{ApiError, ErrorResponses, find_node},
};
use crate::runs::Runs;

#[derive(Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ChildSelection {
    /// How many of the children that fit to skip. A page has at most 200.
    #[serde(default)]
    offset: u32,
    #[param(inline)]
    state: Option<ChildState>,
    #[param(inline)]
    caveat: Option<CaveatCode>,
    /// Text that the item's key holds, in any case.
    item: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Children {
    /// Of all the run's children, whatever the filters.
    totals: ChildTotals,
    /// How many fit the filters.
    total: usize,
    children: Vec<ChildRow>,
}

/// Lists a run's children in the order of its nodes and items, with the totals of them all.
#[utoipa::path(
    get,
    path = "/v1/runs/{run}/children",
    params(("run" = RunId, Path), ChildSelection),
    responses((status = OK, description = "One page", body = Children), ErrorResponses),
)]
pub async fn children(
    runs: State<Arc<Runs>>,
    PathParams(run): PathParams<RunId>,
    Query(ChildSelection { offset, state, caveat, item }): Query<ChildSelection>,
) -> Result<Json<Children>, ApiError> {
    let filter = ChildFilter { state, caveat, item };
    Ok(Json(runs.inspect(&run, move |state, _| select(state, &filter, Paging { offset })).await?))
}

fn select(state: &RunState, filter: &ChildFilter, paging: Paging) -> Children {
    let row = |node| ChildRow::of(state.name(node), &state.node_view(node));
    let mut totals = ChildTotals::default();
    let mut chosen = Vec::new();
    for node in state.nodes().filter(|&node| state.spec(node).child().is_some()) {
        let Some(row) = row(node) else { continue };
        totals.add(&row);
        chosen.extend(filter.admits(&row).then_some(node));
    }
    Children { totals, total: chosen.len(), children: paging.of(chosen).filter_map(row).collect() }
}

/// Gives `NODE.results` of a node with a `for_each`, as its items stand now: a line of JSON for each.
#[utoipa::path(
    get,
    path = "/v1/runs/{run}/nodes/{node}/results",
    params(("run" = RunId, Path), ("node" = NodeId, Path)),
    responses((status = OK, description = "Lines of JSON", content_type = "application/x-ndjson", body = String), ErrorResponses),
)]
pub async fn results(
    runs: State<Arc<Runs>>,
    PathParams((run, name)): PathParams<(RunId, NodeId)>,
) -> Result<Response, ApiError> {
    let text = runs.inspect(&run, move |state, _| {
        let node = find_node(state, &name)?;
        let text = state.for_each(node).map(|_| state.results_text(node));
        text.ok_or_else(|| ApiError::missing(format!("node {name} has no `for_each`, so it has no results")))
    });
    let headers = [(header::CONTENT_TYPE, "application/x-ndjson"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((headers, text.await??).into_response())
}
