//! Lists a node's tests, a page at a time.

use std::sync::Arc;

use axum::{Json, extract::State};
use baton_backends::Blobs;
use baton_proto::{
    Blob, NodeId, RunId,
    api::{TestBlobs, TestList, TestPage},
};
use bytes::Bytes;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;

use super::{
    extract::{PathParams, Query},
    paging::Paging,
    problem::{ApiError, ErrorResponses, find_node},
};
use crate::runs::Runs;

/// The list that was asked for last, so that turning a page reads no blob. Only one is ever made at a time.
#[derive(Default)]
pub struct LatestTestList(Mutex<Option<(TestBlobs, Arc<TestList>)>>);

/// Lists the tests of a node's latest check: failures first, then what has changed since the baseline, then the rest.
#[utoipa::path(
    get,
    path = "/v1/runs/{run}/nodes/{node}/tests",
    params(("run" = RunId, Path), ("node" = NodeId, Path), Paging),
    responses((status = OK, description = "One page", body = TestPage), ErrorResponses),
)]
pub async fn tests(
    runs: State<Arc<Runs>>,
    blobs: State<Blobs>,
    latest: State<Arc<LatestTestList>>,
    PathParams((run, name)): PathParams<(RunId, NodeId)>,
    Query(paging): Query<Paging>,
) -> Result<Json<TestPage>, ApiError> {
    let found = runs.inspect(&run, move |state, _| {
        let node = find_node(state, &name)?;
        if let Some(child) = state.child(node) {
            let message = format!("node {name} stands for run {}; ask for a node of that run", child.run);
            return Err(ApiError::missing(message));
        }
        let Some(sealed) = state.test_blobs(node) else {
            let why = match state.spec(node).verify.as_ref().is_some_and(|verify| !verify.report.is_empty()) {
                false => "it has no check with a `report`",
                true if state.for_each(node).is_some() => "each of its items has its own",
                true => "no check of it has left a report",
            };
            return Err(ApiError::missing(format!("node {name} has no tests: {why}")));
        };
        Ok((sealed, state.test_comparison(node), state.baseline_of(node).map(|it| state.name(it).clone())))
    });
    let (sealed, summary, baseline_node) = found.await??;
    let list = latest.get(&blobs, sealed).await?;
    Ok(Json(TestPage {
        summary,
        baseline_node,
        results: sealed.results,
        problems: list.problems.clone(),
        total: list.rows.len(),
        notable: list.notable(),
        tests: paging.of(&list.rows).cloned().collect(),
    }))
}

impl LatestTestList {
    async fn get(&self, blobs: &Blobs, sealed: TestBlobs) -> Result<Arc<TestList>, ApiError> {
        let mut latest = self.0.lock().await;
        if let Some((_, list)) = latest.as_ref().filter(|(of, _)| *of == sealed) {
            return Ok(list.clone());
        }
        *latest = None;
        let results = load(blobs, sealed.results).await?;
        let findings = load(blobs, sealed.findings).await?;
        let baseline = load(blobs, sealed.baseline).await?;
        let make = move || Ok::<_, ApiError>(TestList::new(&parse(results)?, &parse(findings)?, &parse(baseline)?));
        let list = Arc::new(tokio::task::spawn_blocking(make).await.map_err(ApiError::unavailable)??);
        *latest = Some((sealed, list.clone()));
        Ok(list)
    }
}

async fn load(blobs: &Blobs, blob: Option<Blob>) -> Result<Option<Bytes>, ApiError> {
    match blob {
        Some(blob) => Ok(Some(blobs.get_bytes(blob).await?)),
        None => Ok(None),
    }
}

fn parse<T: DeserializeOwned + Default>(bytes: Option<Bytes>) -> Result<T, ApiError> {
    let parsed = bytes.map_or_else(|| Ok(T::default()), |bytes| serde_json::from_slice(&bytes));
    parsed.map_err(|error| ApiError::damaged(format!("the sealed tests cannot be read: {error}")))
}
