//! What a node finds of its image: `workdir`, `HOME`, a copy of the project, and the processes of `setup`.

mod copies;
mod home;
mod host;
mod layers;
mod processes;
mod workdir;

use baton_test_services::derived_image;

use crate::{agents::scripted, harness::*};

/// The toolchain image after `script`.
fn image(script: &str, changes: &[&str]) -> String {
    derived_image(&toolchain_image(), script, changes)
}

/// A plan whose source is the folder `app`. A node's `script` is its agent.
fn plan(version: u32, defaults: Value, nodes: Value) -> String {
    scripted(json!({"version": version, "source": "app", "defaults": defaults, "nodes": nodes}))
}

/// A user whose folder `app` has what `script` makes there.
fn user_with(script: &str) -> Local {
    let user = Local::with(Setup::new().set("worker.allow_host", true).set("worker.prepared", 0));
    user.sh(&format!("mkdir app; cd app; {script}"));
    user
}

/// The nodes that have a caveat with this code.
fn with_caveat(view: &Value, code: &str) -> Vec<String> {
    let caveats = view["caveats"].as_array().unwrap().iter().filter(|caveat| caveat["code"] == code);
    caveats.map(|caveat| text(&caveat["node"]).to_owned()).collect()
}
