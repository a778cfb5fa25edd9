//! Sums up a contract for whoever may approve it.

use std::sync::Arc;

use axum::{Json, extract::State};
use baton_backends::Blobs;
use baton_proto::{
    Blob, NodeId, RunId,
    api::{Approval, ChangedFiles, PatchReader},
};
use serde::Deserialize;
use tokio::sync::Semaphore;

use super::{
    extract::{PathParams, Query},
    problem::{ApiError, ErrorResponses, find_node},
};
use crate::runs::Runs;

/// A patch may be large, and reading it must leave the engine some time.
static READERS: Semaphore = Semaphore::const_new(2);

#[derive(Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Parts {
    /// With `false`, `change` is null and the patch is not read. Only the rest can differ between two requests.
    change: Option<bool>,
}

/// Sums up a node's contract: the run's caveats, and for a push every changed file, each check, and each file's diff.
#[utoipa::path(
    get,
    path = "/v1/runs/{run}/nodes/{node}/approval",
    params(("run" = RunId, Path), ("node" = NodeId, Path), Parts),
    responses((status = OK, description = "The summary", body = Approval), ErrorResponses),
)]
pub async fn approval(
    runs: State<Arc<Runs>>,
    blobs: State<Blobs>,
    PathParams((run, node)): PathParams<(RunId, NodeId)>,
    Query(parts): Query<Parts>,
) -> Result<Json<Approval>, ApiError> {
    let found = runs.inspect(&run, move |state, _| {
        let approval = state.approval(find_node(state, &node)?);
        approval.ok_or_else(|| ApiError::missing(format!("node {node} has no contract")))
    });
    let mut approval = found.await??;
    if let Some(push) = approval.push.as_mut().filter(|_| parts.change != Some(false)) {
        push.change = Some(read(&blobs, push.patch.blob).await?);
    }
    Ok(Json(approval))
}

/// Nothing is given until the whole patch has matched its digest.
async fn read(blobs: &Blobs, patch: Blob) -> Result<ChangedFiles, ApiError> {
    if patch.size == 0 {
        return Ok(ChangedFiles::default());
    }
    let _permit = READERS.acquire().await.map_err(ApiError::unavailable)?;
    let mut chunks = blobs.reader(patch).await?;
    let mut reader = PatchReader::default();
    while let Some(chunk) = chunks.chunk().await? {
        reader.feed(&chunk).map_err(ApiError::damaged)?;
    }
    reader.finish().map_err(ApiError::damaged)
}
