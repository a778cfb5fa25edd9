//! Serves the console's pages, which are part of the binary. They hold no data, and so need no token.

mod sessions;

use axum::{
    Router,
    extract::Path,
    http::{HeaderName, StatusCode, header},
    response::{IntoResponse as _, Redirect, Response},
    routing::get,
};
pub use sessions::{NewSession, SessionError, Sessions, TokenLifetime};

/// With no policy for trusted types, the browser refuses every way of turning text into markup or script.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
    trusted-types 'none'";

macro_rules! embed {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("assets/", $name)))),*] };
}

const SHELL: &str = include_str!("assets/index.html");
const ASSETS: &[(&str, &str)] = embed!(
    "api.js" "approval.js" "base.css" "caveats.js" "chain.js" "children.js" "decide.js" "diff.js" "dom.js" "effect.js"
    "family-approval.js" "findings.js" "fleet.js" "format.js" "graph.js" "icon.svg" "inbox.js" "log.js" "main.js"
    "node.js" "page.js" "pages.css" "parts.js" "proof.js" "run.js" "runs.js" "sign-in.js" "tests.js" "timeline.js"
    "transcript.js" "triggers.js" "usage.js"
);

pub fn pages<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let shell = get(async || file("text/html; charset=utf-8", SHELL));
    let to_inbox = get(async || Redirect::temporary("/console/"));
    Router::new()
        .route("/", to_inbox.clone())
        .route("/console", to_inbox)
        .route("/console/", shell.clone())
        .route("/console/{*page}", shell)
        .route("/console/assets/{name}", get(asset))
}

async fn asset(Path(name): Path<String>) -> Response {
    let Some((_, text)) = ASSETS.iter().find(|(known, _)| *known == name) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    match name.rsplit('.').next() {
        Some("css") => file("text/css; charset=utf-8", text),
        Some("svg") => file("image/svg+xml", text),
        _ => file("text/javascript; charset=utf-8", text),
    }
}

fn file(kind: &'static str, text: &'static str) -> Response {
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        // An upgrade must not leave a browser with modules of two versions.
        (header::CACHE_CONTROL, "no-cache"),
        (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
    ];
    (headers, text).into_response()
}
