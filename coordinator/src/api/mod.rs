//! The HTTP API.

mod approval;
mod auth;
mod blobs;
mod bundle;
mod bundle_contents;
mod chain;
mod children;
mod effects;
mod extract;
mod fix_prompts;
mod hooks;
mod inbox;
mod info;
mod logs;
mod nodes;
mod operations;
mod outline;
mod paging;
mod pools;
mod problem;
mod proof;
mod runs;
mod sandbox;
mod scoped;
mod session;
mod state;
mod stream;
mod tar_stream;
mod test_list;
mod tokens;
mod triggers;
mod usage;
mod view_writer;
mod waits;

use std::sync::Arc;

use axum::{Router, extract::DefaultBodyLimit, http::StatusCode, routing::get};
use baton_backends::{
    HttpServer, ServerTls,
    telemetry::{self, Health},
};
use baton_proto::token::Scope;
pub use nodes::SelfApproval;
use problem::ApiError;
use scoped::ScopedRouter;
pub use state::ApiState;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use utoipa::openapi::{
    InfoBuilder, OpenApiBuilder,
    security::{Http, HttpAuthScheme, SecurityScheme},
};
use utoipa_axum::routes;

/// The largest JSON body: the largest plan, with room for its escapes.
const LARGEST_BODY: usize = 96 << 20;

fn documented() -> ScopedRouter {
    let about = InfoBuilder::new().title("Baton").version(env!("CARGO_PKG_VERSION"));
    let mut document = OpenApiBuilder::new().info(about).build();
    let mut bearer = Http::new(HttpAuthScheme::Bearer);
    bearer.description = Some("Each operation names its scope. Every scope covers read, and admin covers all.".into());
    document.components.get_or_insert_default().add_security_scheme("token", SecurityScheme::Http(bearer));
    ScopedRouter::new(document)
        .routes(Scope::Read, routes!(info::info))
        .routes(Scope::Read, routes!(runs::list))
        .routes(Scope::Submit, routes!(operations::submit))
        .routes(Scope::Read, routes!(runs::show))
        .routes(Scope::Read, routes!(runs::watch))
        .routes(Scope::Submit, routes!(runs::cancel))
        .routes(Scope::Submit, routes!(runs::resume))
        .routes(Scope::Submit, routes!(operations::rerun))
        .routes(Scope::Read, routes!(bundle::export))
        .routes(Scope::Read, routes!(nodes::detail))
        .routes(Scope::Submit, routes!(nodes::fix))
        .routes(Scope::Submit, routes!(nodes::answer))
        .routes(Scope::Approve, routes!(nodes::approve))
        .routes(Scope::Approve, routes!(nodes::reject))
        .routes(Scope::Approve, routes!(nodes::resolve))
        .routes(Scope::Read, routes!(waits::waits))
        .routes(Scope::Approve, routes!(waits::approve_family))
        .routes(Scope::Read, routes!(children::children))
        .routes(Scope::Read, routes!(children::results))
        .routes(Scope::Read, routes!(logs::log))
        .routes(Scope::Read, routes!(effects::contract))
        .routes(Scope::Read, routes!(approval::approval))
        .routes(Scope::Read, routes!(test_list::tests))
        .routes(Scope::Read, routes!(effects::recover))
        .routes(Scope::Read, routes!(session::whoami, session::sign_in, session::sign_out))
        .routes(Scope::Read, routes!(inbox::inbox))
        .routes(Scope::Read, routes!(outline::outline))
        .routes(Scope::Read, routes!(outline::attempts))
        .routes(Scope::Read, routes!(chain::brief))
        .routes(Scope::Read, routes!(chain::chain))
        .routes(Scope::Read, routes!(sandbox::sandbox))
        .routes(Scope::Read, routes!(proof::proof))
        .routes(Scope::Read, routes!(proof::watch))
        .routes(Scope::Read, routes!(pools::pools))
        .routes(Scope::Read, routes!(usage::usage))
        .routes(Scope::Read, routes!(blobs::download))
        .routes(Scope::Submit, routes!(blobs::upload))
        .routes(Scope::Admin, routes!(tokens::list, tokens::create))
        .routes(Scope::Admin, routes!(tokens::revoke))
        .routes(Scope::Admin, routes!(operations::collect))
        .routes(Scope::Admin, routes!(operations::set_aside))
        .routes(Scope::Read, routes!(triggers::list))
        .routes(Scope::Read, routes!(triggers::passed_over))
        .routes(Scope::Admin, routes!(triggers::add))
        .routes(Scope::Admin, routes!(triggers::pause))
        .routes(Scope::Admin, routes!(triggers::resume))
        .routes(Scope::Admin, routes!(triggers::fire))
        .routes(Scope::Admin, routes!(triggers::remove))
        .signed_routes(routes!(hooks::deliver))
}

/// The API's OpenAPI document, as JSON.
pub fn openapi() -> String {
    baton_proto::to_json(&documented().into_openapi())
}

#[derive(Clone)]
pub struct ApiServer {
    router: Router,
    stopping: CancellationToken,
}

impl ApiServer {
    pub fn new(state: ApiState, health: Arc<Health>, stopping: CancellationToken) -> Self {
        let router = documented()
            .into_router(&state)
            .route("/openapi.json", get(async || ([("content-type", "application/json")], openapi())))
            .merge(telemetry::routes(health))
            .merge(crate::console::pages())
            .fallback(async || ApiError::new(StatusCode::NOT_FOUND, "there is no such route; see /openapi.json"))
            .layer(DefaultBodyLimit::max(LARGEST_BODY))
            .with_state(state);
        Self { router, stopping }
    }

    pub async fn serve(self, listener: TcpListener, tls: Option<ServerTls>) {
        HttpServer::new(self.router, tls).serve(listener, self.stopping).await;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    /// The document keeps one schema for each name, so the other type would be described wrongly.
    #[test]
    fn no_two_types_share_a_name_in_the_openapi_document() {
        let mut known = BTreeMap::new();
        for (name, schema) in super::documented().schemas {
            let schema = baton_proto::to_json(&schema);
            assert_eq!(*known.entry(name.clone()).or_insert(schema.clone()), schema, "two types are named {name}");
        }
        assert!(known.contains_key("EvidenceSource") && known.contains_key("Source"));
    }
}
