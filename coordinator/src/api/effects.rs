//! Shows an effect's contract, and has a worker read back what a run left in a target.

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse as _, Response},
};
use baton_backends::Blobs;
use baton_proto::{
    Code, NodeId, RunId, WorkerKey,
    api::Problem,
    effect::{Recovery, RecoveryRequest, StoredContract},
    message::{Ask, RecoveryAnswer},
};
use futures::{StreamExt as _, stream};

use super::{
    extract::{JsonBody, PathParams},
    problem::{ApiError, ErrorResponses, find_node},
};
use crate::{leader::LeaderHandle, runs::Runs, worker_client::WorkerClient};

const MAX_TARGET_BYTES: usize = 4096;
const MAX_CONCURRENT_ASKS: usize = 256;
const LISTING_TIMEOUT: Duration = Duration::from_secs(10);
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(180);

/// Gives a node's contract. An approval names the SHA-256 of these very bytes, which is also the ETag.
#[utoipa::path(
    get,
    path = "/v1/runs/{run}/nodes/{node}/contract",
    params(("run" = RunId, Path), ("node" = NodeId, Path)),
    responses((status = OK, description = "The contract", body = StoredContract), ErrorResponses),
)]
pub async fn contract(
    runs: State<Arc<Runs>>,
    blobs: State<Blobs>,
    PathParams((run, node)): PathParams<(RunId, NodeId)>,
) -> Result<Response, ApiError> {
    let offer = runs.inspect(&run, move |state, _| {
        let offer = state.offer(find_node(state, &node)?).cloned();
        offer.ok_or_else(|| ApiError::missing(format!("node {node} has no contract")))
    });
    let blob = offer.await??.contract;
    let headers =
        [(header::CONTENT_TYPE, "application/json".to_owned()), (header::ETAG, format!("\"{}\"", blob.digest))];
    Ok((headers, blobs.get_bytes(blob).await?).into_response())
}

/// Reads a run's continuity record from the target alone, through a worker that has the connector. The coordinator
/// need not know the run.
#[utoipa::path(
    post,
    path = "/v1/recover",
    request_body = RecoveryRequest,
    responses(
        (status = OK, description = "What the target holds of the run", body = Recovery),
        (status = BAD_GATEWAY, description = "The connector failed", body = Problem),
        ErrorResponses,
    ),
)]
pub async fn recover(
    leader: State<LeaderHandle>,
    workers: State<WorkerClient>,
    JsonBody(request): JsonBody<RecoveryRequest>,
) -> Result<Json<Recovery>, ApiError> {
    if request.target.len().max(request.connector.len()) > MAX_TARGET_BYTES {
        return Err(ApiError::bad(format!("a target and a connector's name have at most {MAX_TARGET_BYTES} bytes")));
    }
    let worker = worker_with(&leader, &workers, &request.connector).await?;
    let answer = workers.ask::<RecoveryAnswer>(worker, &Ask::Recover(request.clone()), RECOVERY_TIMEOUT).await;
    match answer.map_err(ApiError::unavailable)? {
        Ok(Some(found)) => Ok(Json(found)),
        Ok(None) => Err(ApiError::missing(format!("{:?} holds no record of run {}", request.target, request.run))),
        Err(failure) if failure.code == Code::Refused => Err(ApiError::bad(failure)),
        Err(failure) if failure.code == Code::WorkerFault => Err(ApiError::unavailable(failure)),
        Err(failure) => Err(ApiError::new(StatusCode::BAD_GATEWAY, failure)),
    }
}

/// The first worker to say that it has the connector, which is thereby known to be alive.
async fn worker_with(leader: &LeaderHandle, workers: &WorkerClient, connector: &str) -> Result<WorkerKey, ApiError> {
    let keys: Vec<WorkerKey> = leader.call(|term| term.engine.workers().map(|(key, _)| key).collect()).await?;
    let ask = |worker| async move {
        let names: Vec<String> = workers.ask(worker, &Ask::Connectors, LISTING_TIMEOUT).await.ok()?;
        names.iter().any(|name| name == connector).then_some(worker)
    };
    let mut answers = stream::iter(keys).map(ask).buffer_unordered(MAX_CONCURRENT_ASKS);
    while let Some(answer) = answers.next().await {
        if let Some(worker) = answer {
            return Ok(worker);
        }
    }
    Err(ApiError::conflict(format!("no worker that answers has the connector {connector:?}; start one that has it")))
}
