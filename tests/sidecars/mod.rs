//! What lies around a node's sandbox: its services, its proxy, and a person's shell in it.

mod proxies;
mod services;
pub mod shell;

use baton_test_services::server_image;

use crate::harness::*;

/// A service that serves the word `served` on port 80.
fn web() -> Value {
    json!({"web": {"image": server_image()}})
}

/// A line of shell that fails unless [`web`] answers.
const ASK_WEB: &str = "wget -q -O - http://localhost/ | grep served";
