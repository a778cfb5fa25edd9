//! The only way to add a route: with its scope, which is both enforced and written into the OpenAPI document.

use axum::{Router, middleware};
use baton_proto::token::Scope;
use utoipa::openapi::{OpenApi, security::SecurityRequirement};
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};

use super::{auth, state::ApiState};

pub struct ScopedRouter {
    router: OpenApiRouter<ApiState>,
    signed: OpenApiRouter<ApiState>,
    /// Every schema that a route has named, with repeats.
    #[cfg(test)]
    pub schemas: Vec<(String, utoipa::openapi::RefOr<utoipa::openapi::Schema>)>,
}

impl ScopedRouter {
    pub fn new(document: OpenApi) -> Self {
        Self {
            router: OpenApiRouter::with_openapi(document),
            signed: OpenApiRouter::default(),
            #[cfg(test)]
            schemas: Vec::new(),
        }
    }

    pub fn routes(mut self, scope: Scope, (schemas, mut paths, handlers): UtoipaMethodRouter<ApiState>) -> Self {
        for item in paths.paths.values_mut() {
            let methods =
                [&mut item.get, &mut item.head, &mut item.put, &mut item.post, &mut item.patch, &mut item.delete];
            for operation in methods.into_iter().flatten() {
                operation.security = Some(vec![SecurityRequirement::new("token", [scope.to_string()])]);
            }
        }
        let handlers = handlers.route_layer(middleware::from_fn_with_state(scope, auth::authorise));
        #[cfg(test)]
        self.schemas.extend(schemas.iter().cloned());
        self.router = self.router.routes((schemas, paths, handlers));
        self
    }

    /// For a route that takes no token, and itself checks a signature of its body.
    pub fn signed_routes(mut self, routes: UtoipaMethodRouter<ApiState>) -> Self {
        self.signed = self.signed.routes(routes);
        self
    }

    pub fn into_openapi(self) -> OpenApi {
        self.router.merge(self.signed).into_openapi()
    }

    pub fn into_router(self, state: &ApiState) -> Router<ApiState> {
        let identify = middleware::from_fn_with_state(state.clone(), auth::identify);
        Router::from(self.router).route_layer(identify).merge(Router::from(self.signed))
    }
}
