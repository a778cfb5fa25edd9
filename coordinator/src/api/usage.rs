//! Totals tokens and cost.

use axum::{Json, extract::State};
use baton_backends::now;
use baton_proto::api::{Since, UsageKey, UsageReport};
use serde::Deserialize;

use super::{
    extract::Query,
    problem::{ApiError, ErrorResponses},
};
use crate::store::Store;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UsageQuery {
    since: Option<String>,
    by: Option<String>,
}

/// Totals the tokens and the cost of the attempts that ended in a period. A reused result counts once.
#[utoipa::path(
    get,
    path = "/v1/usage",
    params(
        ("since" = Option<String>, Query, description = "A time such as 7d, which is the default, or a date in UTC such as 2026-01-31", example = "7d"),
        ("by" = Option<String>, Query, description = "model, which is the default, plan or label:KEY", example = "model"),
    ),
    responses((status = OK, description = "The totals", body = UsageReport), ErrorResponses),
)]
pub async fn usage(State(store): State<Store>, Query(query): Query<UsageQuery>) -> Result<Json<UsageReport>, ApiError> {
    let since: Since = query.since.as_deref().unwrap_or("7d").parse().map_err(ApiError::bad)?;
    let by: UsageKey = query.by.as_deref().unwrap_or("model").parse().map_err(ApiError::bad)?;
    let now = now();
    Ok(Json(crate::usage::report(&store, since.start(now), now, &by).await?))
}
