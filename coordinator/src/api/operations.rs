//! The routes that submit, rerun, set aside and collect, and the status of each error that those operations give.

use std::sync::Arc;

use axum::{Extension, Json, extract::State};
use baton_proto::{
    RunId,
    api::{Resubmit, SetAside, Submit, Submitted},
    gc::{Collect, Collected},
};

use super::{
    extract::{JsonBody, PathParams},
    problem::{ApiError, ErrorResponses},
};
use crate::{
    leader::{CarryOverError, ImageError},
    operations::{Collector, GcError, RerunError, Rerunner, SubmitError, Submitter},
    runs::{Runs, SetAsideError},
    tokens::Principal,
};

/// Submits a plan, and starts its run.
#[utoipa::path(post, path = "/v1/runs", request_body = Submit, responses((status = OK, description = "The run is stored", body = Submitted), ErrorResponses))]
pub async fn submit(
    submitter: State<Arc<Submitter>>,
    Extension(caller): Extension<Principal>,
    JsonBody(request): JsonBody<Submit>,
) -> Result<Json<Submitted>, ApiError> {
    Ok(Json(submitter.submit(request, caller.name).await?))
}

/// Starts a new run that reuses each result whose definition, image, start tree and inputs are unchanged.
#[utoipa::path(
    post,
    path = "/v1/runs/{run}/rerun",
    params(("run" = RunId, Path)),
    request_body = Resubmit,
    responses((status = OK, description = "The new run is stored", body = Submitted), ErrorResponses),
)]
pub async fn rerun(
    rerunner: State<Arc<Rerunner>>,
    Extension(caller): Extension<Principal>,
    PathParams(run): PathParams<RunId>,
    JsonBody(request): JsonBody<Resubmit>,
) -> Result<Json<Submitted>, ApiError> {
    Ok(Json(rerunner.rerun(run, request, caller.name).await?))
}

/// Removes the runs that ended long enough ago, and the blobs that nothing references. It answers when it is done.
#[utoipa::path(post, path = "/v1/gc", request_body = Collect, responses((status = OK, description = "What was removed", body = Collected), ErrorResponses))]
pub async fn collect(
    collector: State<Arc<Collector>>,
    Extension(caller): Extension<Principal>,
    JsonBody(request): JsonBody<Collect>,
) -> Result<Json<Collected>, ApiError> {
    Ok(Json(collector.collect(request, &caller.name).await?))
}

/// Gives up a run whose log cannot be used, so that it holds up nothing else. Its events stay until gc removes the run.
#[utoipa::path(post, path = "/v1/runs/{run}/set-aside", params(("run" = RunId, Path)), responses((status = OK, description = "Who set it aside, and its fault", body = SetAside), ErrorResponses))]
pub async fn set_aside(
    runs: State<Arc<Runs>>,
    Extension(caller): Extension<Principal>,
    PathParams(run): PathParams<RunId>,
) -> Result<Json<SetAside>, ApiError> {
    Ok(Json(runs.set_aside(&run, caller.name).await?))
}

impl From<SetAsideError> for ApiError {
    fn from(error: SetAsideError) -> Self {
        match error {
            SetAsideError::Sound(_) | SetAsideError::Live(_) => Self::conflict(error),
            SetAsideError::Lookup(error) => error.into(),
            SetAsideError::Store(error) => error.into(),
        }
    }
}

impl From<SubmitError> for ApiError {
    fn from(error: SubmitError) -> Self {
        match error {
            SubmitError::Plan(_)
            | SubmitError::Preflight(_)
            | SubmitError::Rules(_)
            | SubmitError::PlanTooLarge
            | SubmitError::SourceMissing
            | SubmitError::SourceUnused
            | SubmitError::HistoryMissing
            | SubmitError::HistoryUnused
            | SubmitError::PackNotStored(_)
            | SubmitError::FileNotStored { .. }
            | SubmitError::BadLabels
            | SubmitError::BadKeyOrName => Self::bad(error),
            SubmitError::KeyInUse(_) | SubmitError::AlreadyRerun { .. } => Self::conflict(error),
            SubmitError::NoEarlierRun(_) => Self::missing(error),
            SubmitError::Store(error) => error.into(),
            SubmitError::Blobs(error) => error.into(),
            SubmitError::Unavailable(error) => error.into(),
            SubmitError::Panicked(_) => Self::damaged(error),
        }
    }
}

impl From<RerunError> for ApiError {
    fn from(error: RerunError) -> Self {
        match error {
            RerunError::NoInstance { .. }
            | RerunError::OptionsWithoutPlan
            | RerunError::SourceWithoutPlan
            | RerunError::FamilySourceWithoutPlan
            | RerunError::IsChild { .. }
            | RerunError::Renamed { .. }
            | RerunError::Message(_) => Self::bad(error),
            RerunError::NotEnded { .. } => Self::conflict(error),
            RerunError::CarryOver(error) => error.into(),
            RerunError::Lookup(error) => error.into(),
            RerunError::Submit(error) => error.into(),
        }
    }
}

impl From<CarryOverError> for ApiError {
    fn from(error: CarryOverError) -> Self {
        match error {
            CarryOverError::DamagedProducts(_)
            | CarryOverError::Image(ImageError::NoWorker { .. } | ImageError::Unknown { .. }) => Self::conflict(error),
            CarryOverError::Image(ImageError::NoAnswer { .. }) => Self::unavailable(error),
            CarryOverError::Image(ImageError::Unavailable(error)) => error.into(),
            CarryOverError::Blobs(error) => error.into(),
        }
    }
}

impl From<GcError> for ApiError {
    fn from(error: GcError) -> Self {
        match error {
            GcError::Busy => Self::conflict(error),
            GcError::Store(error) => error.into(),
            GcError::Blobs(error) => error.into(),
            GcError::Unavailable(error) => error.into(),
        }
    }
}
