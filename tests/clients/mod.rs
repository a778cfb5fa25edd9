//! Baton as other people's programs meet it: an MCP client, a webhook's receiver, and an OpenAPI fuzzer.

use crate::harness::{BATON, Local, Setup, repository, require, text};

/// Runs one of the scripts here as the user, with the binary's path before its other arguments.
fn script(local: &Local, name: &str, args: &[&str]) {
    let python = baton_test_services::cache().join("clients/bin/python");
    let script = repository(&format!("tests/clients/{name}")).display().to_string();
    local.program(python, &[&[script.as_str(), BATON], args].concat()).run().ok().says("passed");
}

#[test]
fn a_parent_agent_drives_a_fix_over_mcp_and_cannot_approve() {
    require!(python);
    let origin = "[connectors.origin]\nkind = \"git\"\nurl = \"../../../project/remote.git\"\n\
                  allow_mutations = true\ntargets = [\"out\"]";
    script(&Local::with(Setup::new().set("worker.allow_host", true).toml(origin)), "parent_agent.py", &[]);
}

#[test]
fn the_webhook_is_signed_retried_and_survives_its_process() {
    require!(python);
    script(&Local::with(Setup::new().set("worker.allow_host", true)), "receiver.py", &[]);
}

#[test]
fn the_api_keeps_to_its_openapi_document() {
    require!(python);
    let local = Local::new();
    let run = local.run("nodes: {a: {run: echo hello}}");
    run.succeeds();
    let _serve = local.serve();
    let holder = local.holder().expect("`serve` holds the state");
    script(&local, "openapi.py", &[text(&holder["url"]), text(&holder["token"]), &run.id]);
}
