//! Shows how busy each pool is.

use axum::{Json, extract::State};

use super::problem::{ApiError, ErrorResponses};
use crate::{engine::PoolView, leader::LeaderHandle};

/// Lists every pool that has a worker or work.
#[utoipa::path(get, path = "/v1/pools", responses((status = OK, description = "The pools, by name", body = [PoolView]), ErrorResponses))]
pub async fn pools(leader: State<LeaderHandle>) -> Result<Json<Vec<PoolView>>, ApiError> {
    Ok(Json(leader.call(|term| term.engine.pools()).await?))
}
