//! Makes a new run from one that has ended, reusing the results that still hold.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use axum::{Extension, Json};
use baton_backends::{now, random};
use baton_proto::{
    NodeId, Pool, RunId,
    api::{Resubmit, Submitted},
    log::{Rerun, Submission},
    message::Ask,
    plan::{self, Plan},
    run::RunState,
};

use super::{
    Shared,
    auth::Caller,
    extract::{Body, Path},
    problem::{ApiError, Problems},
    submit,
};
use crate::{Mode, Services};

/// A worker may have to pull the image first.
const IMAGE_PATIENCE: Duration = Duration::from_secs(300);

/// Starts a new run that reuses each result whose definition, image, start tree and inputs are unchanged.
#[utoipa::path(
    post,
    path = "/v1/runs/{run}/rerun",
    params(("run" = RunId, Path)),
    request_body = Resubmit,
    responses((status = OK, description = "The new run is stored", body = Submitted), Problems),
)]
pub async fn rerun(
    services: Shared,
    Extension(caller): Extension<Caller>,
    Path(run): Path<RunId>,
    Body(request): Body<Resubmit>,
) -> Result<Json<Submitted>, ApiError> {
    let Resubmit { from, plan, params, image, source, labels, idempotency_key } = request;
    let named = from.clone();
    let first = services.inspect(&run, move |state, _| First::of(state, &named)).await??;
    let plan = match plan {
        Some(text) => {
            let options = baton_plan::Options { name: first.plan.name.clone(), params, image, ..Default::default() };
            let parsed = tokio::task::spawn_blocking(move || baton_plan::parse(text.as_bytes(), &options)).await;
            parsed.map_err(ApiError::damaged)?.map_err(ApiError::bad)?.plan
        }
        None if params.is_empty() && image.is_none() => first.plan.clone(),
        None => return Err(ApiError::bad("params and an image are part of the plan, so give the plan with them")),
    };
    let images = current_images(&services, &plan, &first.images).await?;
    let rerun = Rerun { of: run, from: from.into_iter().collect(), images, written: first.written };
    let labels = first.labels.into_iter().chain(labels).collect();
    let (at, source) = (now(), source.unwrap_or(first.source));
    let submission =
        Submission { run: RunId::new(at, random()), by: caller.name, labels, source, rerun: Some(rerun), plan };
    submit::start(&services, submission, at, idempotency_key).await
}

/// What a rerun takes from the run before it.
struct First {
    plan: Plan,
    source: baton_proto::Source,
    labels: BTreeMap<String, String>,
    written: BTreeSet<NodeId>,
    /// Those that some result was made with.
    images: BTreeSet<String>,
}

impl First {
    fn of(state: &RunState, from: &[NodeId]) -> Result<Self, ApiError> {
        let (id, summary) = (state.id(), state.summary());
        if !summary.status.has_ended() {
            return Err(ApiError::conflict(format!(
                "run {id} is {}; let it end, or cancel it, before a rerun",
                summary.status
            )));
        }
        if let Some(unknown) = from.iter().find(|node| node.item().is_some() && state.find(node).is_none()) {
            return Err(ApiError::bad(format!("run {id} has no instance {unknown} to rerun from")));
        }
        let succeeded = state.nodes().filter(|&node| state.sealed(node).is_some_and(|outcome| outcome.error.is_none()));
        Ok(Self {
            images: succeeded.flat_map(|node| images_of(state.spec(node))).cloned().collect(),
            plan: state.plan().clone(),
            source: state.source().clone(),
            labels: summary.labels,
            written: state.written().cloned().collect(),
        })
    }
}

fn images_of(node: &plan::Node) -> impl Iterator<Item = &String> {
    node.image.iter().chain(node.verify.as_ref().and_then(|verify| verify.image.as_ref()))
}

/// A tag can move, and only a worker can tell where it points now.
async fn current_images(
    services: &Services,
    plan: &Plan,
    used: &BTreeSet<String>,
) -> Result<BTreeMap<String, String>, ApiError> {
    let uses = plan.nodes.values().flat_map(|node| images_of(node).map(|image| (image, &node.pool)));
    let uses: BTreeMap<&String, &Pool> = uses.filter(|(image, _)| used.contains(*image)).collect();
    let workers: Vec<_> = services.leader.call(|desk| desk.engine.workers().collect()).await?;
    let mut images = BTreeMap::new();
    for (image, pool) in uses {
        let unknown =
            |why: String| ApiError::conflict(format!("cannot tell whether the image {image} has changed: {why}"));
        let asked = workers
            .iter()
            // Local workers share one engine, and a pool gets its own only when a node is ready for it.
            .filter(|(_, worker)| worker.pools.contains(pool) || services.mode != Mode::Fleet)
            .max_by_key(|(_, worker)| worker.last_contact);
        let (key, worker) = asked.ok_or_else(|| unknown(format!("pool {pool} has no worker")))?;
        let answer =
            services.ask::<Result<String, String>>(*key, &Ask::Image { name: image.clone() }, IMAGE_PATIENCE).await;
        let id = answer.map_err(|error| ApiError::unavailable(format!("worker {}: {error}", worker.name)))?;

        images.insert(image.clone(), id.map_err(|why| unknown(format!("worker {} says: {why}", worker.name)))?);
    }
    Ok(images)
}
