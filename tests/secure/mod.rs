//! Keys, tokens, the bus, TLS, anchors and withheld blobs.

mod anchors;
mod cosign;
mod expiry;
mod peer;
mod pools;
mod rotation;
mod several;
mod tls;
mod tokens;
mod withheld;

use crate::harness::*;

const HELLO: &str = "nodes:\n  hello:\n    run: echo hello\n";

/// Creates a token as the site's own user, and gives its text.
#[track_caller]
pub fn create(site: &Site, name: &str, rights: &[&str]) -> String {
    site.baton(&[&["token", "create", name], rights].concat()).ok().stdout.trim().to_owned()
}

/// Another user of the server at `url`.
pub fn holder(site: &Site, url: &str, name: &str, token: &str) -> Site {
    site.beside(name, Setup::new().env("BATON_SERVER", url).env("BATON_TOKEN", token))
}

/// `baton serve` on local state, and its URL.
pub fn serve(local: &Local) -> (Process, String) {
    let process = local.serve();
    (process, text(&local.holder().expect("it holds the state")["url"]).to_owned())
}
