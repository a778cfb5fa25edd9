//! Lists, shows, follows and cancels runs.

use std::{sync::Arc, time::Duration};

use axum::{Extension, Json, extract::State, response::Response};
use baton_backends::Blobs;
use baton_proto::{
    RunId,
    api::{RunStatus, RunSummary, RunView},
};

use super::{
    extract::{PathParams, Query},
    problem::{ApiError, ErrorResponses},
    stream,
    view_writer::ViewWriter,
};
use crate::{
    leader::{LeaderHandle, NoUpdate, Updates},
    runs::{Found, Runs},
    store::RunFilter,
    tokens::Principal,
    view_text::Snapshot,
};

const LARGEST_PAGE: u32 = 1000;
const KEEP_ALIVE: Duration = Duration::from_secs(10);

/// Lists runs, newest first. A child is listed only by its `id` or its `parent`.
#[utoipa::path(
    get,
    path = "/v1/runs",
    params(
        ("limit" = Option<u32>, Query, description = "The page's size; 100 by default", minimum = 1, maximum = 1000),
        ("before" = Option<RunId>, Query, description = "The last run of the page before"),
        ("id" = Option<RunId>, Query, description = "Only this run, whose log is not read"),
        ("parent" = Option<RunId>, Query, description = "The runs that this one started"),
        ("status" = inline(Option<RunStatus>), Query),
        ("label" = Option<Vec<String>>, Query, description = "KEY=VALUE; a run must have every one given"),
    ),
    responses((status = OK, description = "One page; a full one may have a next", body = [RunSummary]), ErrorResponses),
)]
pub async fn list(
    runs: State<Arc<Runs>>,
    Query(pairs): Query<Vec<(String, String)>>,
) -> Result<Json<Vec<RunSummary>>, ApiError> {
    let mut filter = RunFilter { limit: 100, ..RunFilter::default() };
    for (key, value) in pairs {
        match key.as_str() {
            "limit" => {
                let limit = value.parse().ok().filter(|limit| (1..=LARGEST_PAGE).contains(limit));
                filter.limit =
                    limit.ok_or_else(|| ApiError::bad(format!("limit is a number from 1 to {LARGEST_PAGE}")))?;
            }
            "before" => filter.before = Some(value.parse().map_err(ApiError::bad)?),
            "id" => filter.id = Some(value.parse().map_err(ApiError::bad)?),
            "parent" => filter.parent = Some(value.parse().map_err(ApiError::bad)?),
            "status" => filter.status = Some(serde_json::from_value(value.into()).map_err(ApiError::bad)?),
            "label" if value.contains('=') && !value.contains('\0') && filter.labels.len() < 32 => {
                filter.labels.push(value)
            }
            "label" => return Err(ApiError::bad("give at most 32 labels, each as KEY=VALUE")),
            _ => {
                return Err(ApiError::bad(format!(
                    "{key:?} is not one of limit, before, id, parent, status and label"
                )));
            }
        }
    }
    Ok(Json(runs.list(&filter).await?))
}

/// Shows a run and all its nodes.
#[utoipa::path(get, path = "/v1/runs/{run}", params(("run" = RunId, Path)), responses((status = OK, description = "The run", body = RunView), ErrorResponses))]
pub async fn show(
    runs: State<Arc<Runs>>,
    State(blobs): State<Blobs>,
    PathParams(run): PathParams<RunId>,
) -> Result<Response, ApiError> {
    const JSON: &str = "application/json";
    Ok(match runs.whole(&run).await? {
        Found::Live((mut snapshot, _)) => {
            runs.add_anchor(&mut snapshot.summary).await?;
            stream::respond(JSON, |sink| async move {
                ViewWriter { blobs, sink }.snapshot(snapshot).await;
                Ok(())
            })
        }
        Found::Stored(state) => {
            let mut summary = state.summary();
            runs.add_anchor(&mut summary).await?;
            stream::respond(JSON, |sink| async move {
                ViewWriter { blobs, sink }.stored(summary, &state).await;
                Ok(())
            })
        }
    })
}

/// Follows a run.
///
/// Each line is a run: the first with all its nodes, later ones with those that changed. Empty lines keep the connection
/// alive. It closes when the run ends, when nothing carries it on, and when the coordinator stops leading.
#[utoipa::path(
    get,
    path = "/v1/runs/{run}/watch",
    params(("run" = RunId, Path)),
    responses((status = OK, description = "Lines of JSON", content_type = "application/x-ndjson", body = String), ErrorResponses),
)]
pub async fn watch(
    runs: State<Arc<Runs>>,
    State(blobs): State<Blobs>,
    PathParams(run): PathParams<RunId>,
) -> Result<Response, ApiError> {
    let found = runs.whole(&run).await?;
    Ok(stream::respond("application/x-ndjson", |sink| async move {
        follow(&runs, &run, found, ViewWriter { blobs, sink }).await
    }))
}

async fn follow(
    runs: &Runs,
    run: &RunId,
    mut found: Found<(Snapshot, Updates)>,
    mut writer: ViewWriter,
) -> Result<(), ApiError> {
    loop {
        let (snapshot, mut updates) = match found {
            Found::Live(watch) => watch,
            Found::Stored(state) => {
                writer.stored(state.summary(), &state).await;
                writer.sink.send("\n").await;
                return Ok(());
            }
        };
        writer.snapshot(snapshot).await;
        loop {
            // This ends a line, or by itself keeps the connection alive.
            writer.sink.send("\n").await;
            match tokio::time::timeout(KEEP_ALIVE, updates.next()).await {
                Ok(Ok(update)) => writer.update(&update).await,
                Ok(Err(NoUpdate::Lagged)) => break,
                Ok(Err(NoUpdate::Closed)) => return Ok(()),
                Err(_) => {}
            }
        }
        found = runs.whole(run).await?;
    }
}

/// Cancels a run, and every run below it. It ends once its running nodes have stopped. A run that has ended stays as it is.
#[utoipa::path(post, path = "/v1/runs/{run}/cancel", params(("run" = RunId, Path)), responses((status = OK, description = "The run", body = RunSummary), ErrorResponses))]
pub async fn cancel(
    runs: State<Arc<Runs>>,
    leader: State<LeaderHandle>,
    Extension(Principal { name: by, .. }): Extension<Principal>,
    PathParams(run): PathParams<RunId>,
) -> Result<Json<RunSummary>, ApiError> {
    runs.resume(&run).await?;
    let id = run.clone();
    leader.change(&run, move |term| term.engine.cancel(&id, by)).await??;
    Ok(Json(runs.summary(&run).await?))
}

/// Carries on a local run whose process ended. A fleet's coordinator does that by itself.
#[utoipa::path(post, path = "/v1/runs/{run}/resume", params(("run" = RunId, Path)), responses((status = OK, description = "The run", body = RunSummary), ErrorResponses))]
pub async fn resume(runs: State<Arc<Runs>>, PathParams(run): PathParams<RunId>) -> Result<Json<RunSummary>, ApiError> {
    runs.resume(&run).await?;
    Ok(Json(runs.summary(&run).await?))
}
