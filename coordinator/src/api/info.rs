//! Says what this coordinator is, and which workers it has.

use axum::{Json, extract::State};
use baton_proto::api::ServerInfo;

use super::problem::{ApiError, ErrorResponses};
use crate::{leader::LeaderHandle, mode::Mode, store::Store};

/// The coordinator's version and key, and the workers that it has heard from lately.
#[utoipa::path(get, path = "/v1/info", responses((status = OK, description = "The server", body = ServerInfo), ErrorResponses))]
pub async fn info(
    State(mode): State<Mode>,
    store: State<Store>,
    leader: State<LeaderHandle>,
) -> Result<Json<ServerInfo>, ApiError> {
    let workers = match mode {
        Mode::ReadOnly => Vec::new(),
        _ => leader.call(|term| term.engine.workers().map(|(_, worker)| worker).collect()).await?,
    };
    Ok(Json(ServerInfo { version: env!("CARGO_PKG_VERSION").to_owned(), key: store.key().to_string(), workers }))
}
