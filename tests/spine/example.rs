//! The handoff example: one node's patch reaches the next, and the bundle proves it.

use baton_proto::Digest;

use crate::harness::*;

fn plan() -> String {
    repository("examples/handoff-dag/plan.yaml").display().to_string()
}

fn assert_handed_off(run: &Run) {
    let view = run.succeeds();
    let patch = run.get("edit-a", "patch");
    assert_has(&patch, "+++ b/src/main.ts");
    assert_eq!(view["nodes"]["edit-a"]["result_ref"], Digest::of(patch.as_bytes()).to_string());
    assert_eq!(view["nodes"]["edit-a"]["tree"], view["nodes"]["apply-patch"]["tree"]);
    assert_has(&run.log("apply-patch"), "const SALUTATION");

    let report = run.verify();
    assert_eq!((&report["status"], &report["complete"]), (&json!("succeeded"), &json!(true)));
    for check in ["log", "signature", "seals", "artifacts", "handoff", "rules"] {
        assert_eq!(report["checks"][check]["ok"], true, "{report:#}");
    }
    assert_eq!((&report["tier"], &report["checks"]["anchor"]["ok"]), (&json!("tamper-detecting"), &Value::Null));
}

#[test]
fn it_passes_locally_with_no_docker_server_or_key() {
    let local = Local::with(Setup::new().env("DOCKER_HOST", format!("tcp://127.0.0.1:{}", free_port())));
    let ran = local.baton(&["run", &plan()]).ok();
    let run = local.attach(text(&local.runs()[0]["id"]));
    for node in ["edit-a", "apply-patch"] {
        assert_has(&ran.stdout, text(&run.node(node)["result_ref"]));
    }
    assert_handed_off(&run);
    assert_eq!(run.bundle().outcome("edit-a")["sandbox"], json!({"isolation": "none"}));
    local.baton(&["verify", &run.export()]).ok().says("Intact");
    local.assert_clean();
}

#[test]
fn it_passes_on_a_fleet_in_containers_with_its_nodes_on_different_workers() {
    require!(docker, minio, nats, postgres);
    let mut fleet = Fleet::start(0);
    for pool in ["default", "second"] {
        fleet.add_worker(Setup::new().set("worker.pools", pool).set("worker.allow_host", false));
    }
    // Only a pool makes it certain which worker takes a node.
    fleet.program("cp", &["-R", &plan().replace("plan.yaml", "."), "."]).run().ok();
    let plan = fleet.read("plan.yaml").replace("  apply-patch:\n", "  apply-patch:\n    pool: second\n");
    let run = fleet.run_with(&plan, &["--image", &toolchain_image()]);
    assert_handed_off(&run);
    assert_ne!(run.node("edit-a")["worker"], run.node("apply-patch")["worker"]);
    assert_eq!(run.bundle().outcome("apply-patch")["sandbox"]["isolation"], "container");
    fleet.assert_clean();
}

#[test]
fn every_example_is_valid() {
    let connectors = "[connectors.origin]\nkind = 'git'\nurl = 'r.git'\nallow_mutations = true\ntargets = ['baton/*']\n\
                      [connectors.hub]\nkind = 'gitea'\nurl = 'http://127.0.0.1:1'\nsecrets = ['HUB_TOKEN']\n\
                      repos = ['*/*']\nallow_mutations = true\n\
                      targets = ['baton/*']\n[connectors.mirror]\nkind = 'git'\nurl = '{repo}.git'\nrepos = ['*/*']\n\
                      [connectors.catalogue]\nkind = 'datahub'\ncommand = ['false']\nallow_mutations = true\n\
                      targets = ['urn:li:dataset:(urn:li:dataPlatform:hive,orders,PROD)']";
    let local = Local::with(Setup::new().toml(connectors).env("HUB_TOKEN", "made-up-for-tests"));
    let examples = repository("examples").display().to_string();
    let found =
        local.program("grep", &["-rlE", "--include=*.yaml", "--include=*.yml", "^nodes:", &examples]).run().ok();
    assert_has(&found.stdout, &plan());
    for plan in found.stdout.lines() {
        let report = local.json(&["validate", plan]);
        assert_eq!((&report["valid"], &report["warnings"]), (&json!(true), &json!([])), "{plan}");
    }
}
