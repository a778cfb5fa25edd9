//! Adds, lists, pauses, resumes, fires and removes triggers.

use std::sync::Arc;

use axum::{Extension, Json, extract::State};
use baton_proto::api::{AddedTrigger, FireTrigger, NewTrigger, PassedOver, Submitted, TriggerView};

use super::{
    extract::{JsonBody, PathParams},
    problem::{ApiError, ErrorResponses},
};
use crate::{
    store::Store,
    tokens::Principal,
    triggers::{Registry, TriggerError},
};

/// Lists the triggers by name, each with its next and last run and with what it has passed over.
#[utoipa::path(
    get,
    path = "/v1/triggers",
    operation_id = "list_triggers",
    responses((status = OK, description = "The triggers", body = [TriggerView]), ErrorResponses),
)]
pub async fn list(registry: State<Arc<Registry>>) -> Result<Json<Vec<TriggerView>>, ApiError> {
    Ok(Json(registry.list().await?))
}

/// Stores a plan with `on` under its name, in the place of any trigger that has that name. The caller owns it.
#[utoipa::path(
    post,
    path = "/v1/triggers",
    operation_id = "add_trigger",
    request_body = NewTrigger,
    responses((status = OK, description = "The trigger is stored", body = AddedTrigger), ErrorResponses),
)]
pub async fn add(
    registry: State<Arc<Registry>>,
    Extension(caller): Extension<Principal>,
    JsonBody(new): JsonBody<NewTrigger>,
) -> Result<Json<AddedTrigger>, ApiError> {
    Ok(Json(registry.add(new, &caller).await?))
}

macro_rules! change {
    ($name:ident, $method:ident, $path:literal, $id:literal, $summary:literal) => {
        #[utoipa::path(
                            $method,
                            path = $path,
                            operation_id = $id,
                            summary = $summary,
                            params(("name" = String, Path)),
                            responses((status = OK, description = "The trigger", body = TriggerView), ErrorResponses),
                        )]
        pub async fn $name(
            registry: State<Arc<Registry>>,
            Extension(caller): Extension<Principal>,
            PathParams(name): PathParams<String>,
        ) -> Result<Json<TriggerView>, ApiError> {
            Ok(Json(registry.$name(storable(&name)?, &caller.name).await?))
        }
    };
}

change!(pause, post, "/v1/triggers/{name}/pause", "pause_trigger", "Has a trigger pass over every event.");
change!(resume, post, "/v1/triggers/{name}/resume", "resume_trigger", "Has a paused trigger start runs again.");
change!(remove, delete, "/v1/triggers/{name}", "remove_trigger", "Removes a trigger. Its runs go on.");

/// Starts a trigger's run now, in its owner's name and with the caller as the actor.
#[utoipa::path(
    post,
    path = "/v1/triggers/{name}/fire",
    operation_id = "fire_trigger",
    params(("name" = String, Path)),
    request_body = FireTrigger,
    responses((status = OK, description = "The run is stored", body = Submitted), ErrorResponses),
)]
pub async fn fire(
    registry: State<Arc<Registry>>,
    Extension(caller): Extension<Principal>,
    PathParams(name): PathParams<String>,
    JsonBody(request): JsonBody<FireTrigger>,
) -> Result<Json<Submitted>, ApiError> {
    Ok(Json(registry.fire(storable(&name)?, request, &caller.name).await?))
}

/// Lists the latest deliveries and ticks that started no run, newest first, with those that no trigger listens for.
#[utoipa::path(
    get,
    path = "/v1/passed-over",
    responses((status = OK, description = "A few for each trigger and reason", body = [PassedOver]), ErrorResponses),
)]
pub async fn passed_over(store: State<Store>) -> Result<Json<Vec<PassedOver>>, ApiError> {
    Ok(Json(store.passed_over(None).await?))
}

/// PostgreSQL refuses even to look for a NUL.
fn storable(name: &str) -> Result<&str, TriggerError> {
    if name.contains(char::is_control) { Err(TriggerError::Missing(baton_proto::text::line(name))) } else { Ok(name) }
}

impl From<TriggerError> for ApiError {
    fn from(error: TriggerError) -> Self {
        match error {
            TriggerError::Missing(_) => Self::missing(error),
            TriggerError::Paused { .. } | TriggerError::TooMany(_) => Self::conflict(error),
            TriggerError::Damaged(_) => Self::damaged(error),
            TriggerError::ReservedLabel | TriggerError::Value(_) => Self::bad(error),
            TriggerError::Submit(error) => error.into(),
            TriggerError::Store(error) => error.into(),
            TriggerError::Unavailable(error) => error.into(),
        }
    }
}
