//! Lists what waits for a person in a family, and approves its contracts under one digest.

use std::{num::NonZeroUsize, sync::Arc};

use axum::{Extension, Json, extract::State};
use baton_proto::{
    Approver, RunId,
    api::{Decision, RunSummary, Waits},
};
use serde::Deserialize;

use super::{
    extract::{JsonBody, PathParams, Query},
    nodes::{SelfApproval, check_message, submitters},
    problem::{ApiError, ErrorResponses},
};
use crate::{leader::LeaderHandle, runs::Runs, tokens::Principal};

#[derive(Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Most {
    /// Only so many contracts, and the digest of those.
    #[param(value_type = Option<u64>, minimum = 1)]
    limit: Option<NonZeroUsize>,
}

/// Lists what waits for a person in a run and the runs below it, with the digest that approves all its contracts.
#[utoipa::path(
    get,
    path = "/v1/runs/{run}/waits",
    params(("run" = RunId, Path), Most),
    responses((status = OK, description = "What waits", body = Waits), ErrorResponses),
)]
pub async fn waits(
    runs: State<Arc<Runs>>,
    PathParams(run): PathParams<RunId>,
    Query(Most { limit }): Query<Most>,
) -> Result<Json<Waits>, ApiError> {
    let waits = within(&runs, &run).await?;
    Ok(Json(match limit {
        Some(most) => waits.first(most.get()),
        None => waits,
    }))
}

/// The engine holds a whole family or none of it. Without it, each run that has not ended is read from the store.
pub(super) async fn within(runs: &Runs, run: &RunId) -> Result<Waits, ApiError> {
    let mut all = Vec::new();
    let mut unread = vec![(run.clone(), Vec::new())];
    while let Some((run, through)) = unread.pop() {
        let read = runs.inspect(&run, move |state, engine| match engine {
            Some(engine) => (engine.waits_within(state.id(), through), Vec::new()),
            None => {
                let mut found = Vec::new();
                let children = state.gather_waits(&through, &mut found);
                (found, children)
            }
        });
        let (found, children) = read.await?;
        all.extend(found);
        unread.extend(children);
    }
    Ok(Waits::new(all))
}

/// Approves the contracts of a family that have this digest, all or none, in one commit.
///
/// The digest is the one that `waits` gave. A contract that has begun to wait since then goes on waiting.
#[utoipa::path(
    post,
    path = "/v1/runs/{run}/approve",
    params(("run" = RunId, Path)),
    request_body = Decision,
    responses((status = OK, description = "Each log holds it, with the caller's name", body = RunSummary), ErrorResponses),
)]
pub async fn approve_family(
    runs: State<Arc<Runs>>,
    leader: State<LeaderHandle>,
    State(self_approval): State<SelfApproval>,
    Extension(caller): Extension<Principal>,
    PathParams(run): PathParams<RunId>,
    JsonBody(Decision { message, digest }): JsonBody<Decision>,
) -> Result<Json<RunSummary>, ApiError> {
    check_message(message.as_deref())?;
    let digest = digest.ok_or_else(|| ApiError::bad("an approval names the `digest` that the route `waits` gave"))?;
    let about = runs
        .inspect(&run, |state, _| (submitters(state), state.plan().nodes.values().any(|node| node.child().is_some())));
    // A child has its parent's submitter.
    let (submitters, is_family) = about.await?;
    if !is_family {
        return Err(ApiError::conflict(format!("run {run} has no `plan` node; approve each of its nodes by its name")));
    }
    self_approval.check(&caller.name, &submitters, &run)?;
    runs.resume(&run).await?;
    let id = run.clone();
    let approver = Approver { by: caller.name, proof: Some(caller.proof) };
    let approve =
        leader.change(&run, move |term| term.engine.approve_family(&id, digest, &approver, message.as_deref()));
    approve.await??.map_err(ApiError::conflict)?;
    Ok(Json(runs.summary(&run).await?))
}
