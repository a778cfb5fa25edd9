//! The route that forges deliver their events to. It takes a signature, and no token.

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    body::{Body, Bytes, HttpBody as _},
    extract::State,
    http::{HeaderMap, StatusCode, header},
};
use baton_proto::{
    NodeId,
    api::{DeliveryReceipt, Problem},
};
use futures::StreamExt as _;
use tokio::{sync::Semaphore, time::timeout};

use super::{extract::PathParams, problem::ApiError};
use crate::triggers::{DeliveryError, Envelope, Inbox, MAX_DELIVERY_BYTES};

/// Forges give up sooner.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// Anybody can send a body, so together those that are not yet checked may take only this much memory.
static UNCHECKED_BYTES: Semaphore = Semaphore::const_new(128 * MAX_DELIVERY_BYTES);

/// Takes an event from Gitea, Forgejo or GitHub. Any coordinator stores it, and the leader acts on it.
#[utoipa::path(
    post,
    path = "/hooks/{connector}",
    operation_id = "deliver",
    params(
        ("connector" = String, Path, description = "The connector that triggers name for this forge"),
        ("X-Hub-Signature-256" = String, Header, description = "`sha256=` and the body's HMAC, by coordinator.delivery_secret"),
    ),
    request_body(content = Object, description = "As the forge sends it"),
    responses(
        (status = OK, description = "It is a repeat, or of no kind that starts a run", body = DeliveryReceipt),
        (status = ACCEPTED, description = "It is stored", body = DeliveryReceipt),
        (status = BAD_REQUEST, description = "It is malformed", body = Problem),
        (status = UNAUTHORIZED, description = "The signature is missing or wrong", body = Problem),
        (status = NOT_FOUND, description = "The coordinator has no secret for deliveries", body = Problem),
        (status = REQUEST_TIMEOUT, description = "The body came too slowly", body = Problem),
        (status = PAYLOAD_TOO_LARGE, description = "The body is too large", body = Problem),
        (status = SERVICE_UNAVAILABLE, description = "It was not stored; send it again", body = Problem),
    ),
)]
pub async fn deliver(
    inbox: State<Arc<Inbox>>,
    PathParams(connector): PathParams<String>,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<DeliveryReceipt>), ApiError> {
    let first = |names: &[&str]| names.iter().find_map(|name| headers.get(*name)?.to_str().ok());
    if !inbox.is_open() {
        return Err(DeliveryError::NoSecret.into());
    }
    if !connector.parse::<NodeId>().is_ok_and(|name| name.item().is_none()) {
        return Err(ApiError::bad("the path must end in a connector's name, as in /hooks/hub"));
    }
    // Gitea signs only a part of a form, which would be refused as if the secret were wrong.
    if first(&[header::CONTENT_TYPE.as_str()]).is_some_and(|kind| kind.starts_with("application/x-www-form")) {
        return Err(ApiError::bad("the body is a form; set the webhook's content type to application/json"));
    }
    let envelope = Envelope {
        connector: &connector,
        event: first(&["x-github-event", "x-gitea-event", "x-forgejo-event"]),
        id: first(&["x-github-delivery", "x-gitea-delivery", "x-forgejo-delivery"]),
        signature: first(&["x-hub-signature-256"]),
    };
    let too_slow = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body did not come in time");
    let body = timeout(READ_TIMEOUT, read(body)).await.map_err(too_slow)??;
    let receipt = inbox.receive(envelope, &body).await?;
    Ok((if receipt.accepted { StatusCode::ACCEPTED } else { StatusCode::OK }, Json(receipt)))
}

async fn read(body: Body) -> Result<Bytes, ApiError> {
    let too_large = || {
        let limit = MAX_DELIVERY_BYTES >> 20;
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, format!("a delivery has at most {limit} MiB"))
    };
    if body.size_hint().lower() > MAX_DELIVERY_BYTES as u64 {
        return Err(too_large());
    }
    let mut chunks = body.into_data_stream();
    let mut bytes = Vec::new();
    let mut permits = Vec::new();
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|_| ApiError::bad("the body broke off"))?;
        if bytes.len() + chunk.len() > MAX_DELIVERY_BYTES {
            return Err(too_large());
        }
        let busy = |_| ApiError::unavailable("too many deliveries are arriving at once; send this one again");
        permits.push(UNCHECKED_BYTES.try_acquire_many(chunk.len().max(size_of::<[usize; 2]>()) as u32).map_err(busy)?);
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes.into())
}

impl From<DeliveryError> for ApiError {
    fn from(error: DeliveryError) -> Self {
        match error {
            DeliveryError::NoSecret => Self::missing(error),
            DeliveryError::BadSignature => Self::new(StatusCode::UNAUTHORIZED, error),
            DeliveryError::NoEvent | DeliveryError::Malformed(_) => Self::bad(error),
            DeliveryError::Full => Self::unavailable(error),
            DeliveryError::Store(error) => {
                tracing::error!(%error, "a delivery was not stored, and must be sent again");
                Self::unavailable("the coordinator cannot reach its database; send this delivery again")
            }
        }
    }
}
