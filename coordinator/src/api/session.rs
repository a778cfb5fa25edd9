//! Signs a browser in and out.

use std::{collections::BTreeSet, sync::Arc};

use axum::{
    Extension, Json,
    extract::State,
    http::{HeaderMap, header},
    response::{IntoResponse as _, Response},
};
use baton_proto::token::Scope;
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    auth::AuthMethod,
    problem::{ApiError, ErrorResponses},
};
use crate::{
    console::{NewSession, Sessions},
    tokens::Principal,
};

#[derive(Serialize, ToSchema)]
pub struct Identity {
    name: String,
    scopes: BTreeSet<Scope>,
    /// Given only at sign-in. With the cookie, every request but a GET needs it as the header `Baton-CSRF`.
    #[serde(skip_serializing_if = "Option::is_none")]
    csrf: Option<String>,
}

fn identity(caller: Principal, csrf: Option<String>) -> Json<Identity> {
    Json(Identity { name: caller.name, scopes: caller.scopes, csrf })
}

/// Says whose token or session this is.
#[utoipa::path(get, path = "/v1/session", responses((status = OK, description = "The caller", body = Identity), ErrorResponses))]
pub async fn whoami(Extension(caller): Extension<Principal>) -> Json<Identity> {
    identity(caller, None)
}

/// Sets a cookie that stands for this token for twelve hours.
#[utoipa::path(post, path = "/v1/session", responses((status = OK, description = "The caller", body = Identity), ErrorResponses))]
pub async fn sign_in(
    sessions: State<Arc<Sessions>>,
    Extension(caller): Extension<Principal>,
    Extension(method): Extension<AuthMethod>,
    request: HeaderMap,
) -> Result<Response, ApiError> {
    let token = match method {
        AuthMethod::Token(token) | AuthMethod::Link(token) => token,
        AuthMethod::Cookie(_) => {
            return Err(ApiError::forbidden("a session cannot renew itself; sign in with a token"));
        }
    };
    let NewSession { set_cookie, csrf } = sessions.open(token, &request);
    Ok(([(header::SET_COOKIE, set_cookie)], identity(caller, Some(csrf))).into_response())
}

/// Has the browser drop its cookie.
#[utoipa::path(delete, path = "/v1/session", responses((status = OK, description = "Who was signed in", body = Identity), ErrorResponses))]
pub async fn sign_out(
    sessions: State<Arc<Sessions>>,
    Extension(caller): Extension<Principal>,
    request: HeaderMap,
) -> Response {
    ([(header::SET_COOKIE, sessions.clear_cookie(&request))], identity(caller, None)).into_response()
}
