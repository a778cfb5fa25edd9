//! Named tokens in the API: what each scope may do, whose name is logged, and what revoking ends.

use baton_proto::Digest;

use super::*;

const SCOPES: [&str; 4] = ["read", "submit", "approve", "admin"];

/// Fills a documented path with values that are well formed and name nothing.
fn filled(path: &str) -> String {
    let fill = |part: &str| match part {
        "{digest}" => Digest::of(b"nothing").to_string(),
        _ if part.starts_with('{') => "nothing".to_owned(),
        _ => part.to_owned(),
    };
    path.split('/').map(fill).collect::<Vec<_>>().join("/")
}

#[test]
fn every_documented_route_is_tried_with_no_token_and_with_each_scope() {
    let local = Local::new();
    let (_serve, url) = serve(&local);
    let scoped = SCOPES.map(|scope| (scope, create(&local, &format!("may-{scope}"), &["--scope", scope])));
    let pool = create(&local, "workers", &["--pool", "default"]);
    let revoked = create(&local, "gone", &["--scope", "admin"]);
    local.baton(&["token", "revoke", "gone"]).ok();

    let document: Value =
        serde_json::from_str(&local.http("GET", &format!("{url}/openapi.json"), None, None).1).unwrap();
    let mut declared = Vec::new();
    // Deliveries have a signature in the place of a token.
    for (path, item) in document["paths"].as_object().unwrap().iter().filter(|(path, _)| *path != "/hooks/{connector}")
    {
        for (method, operation) in item.as_object().unwrap() {
            let (route, needed) = (format!("{method} {path}"), text(&operation["security"][0]["token"][0]));
            assert!(SCOPES.contains(&needed), "{route} has the scope {needed}");
            assert!(["401", "403"].iter().all(|code| operation["responses"][code].is_object()), "{route}");
            assert!(
                method == "get" || needed != "read" || ["/v1/recover", "/v1/session"].contains(&path.as_str()),
                "a reader may {route}"
            );
            declared.push(format!("{needed} {route}"));

            let method = method.to_uppercase();
            for method in [method.as_str()].into_iter().chain((method == "GET").then_some("HEAD")) {
                let status = |token| local.http(method, &format!("{url}{}", filled(path)), token, None).0;
                let strangers = [None, Some("baton_unknown"), Some(revoked.as_str())];
                assert_eq!(strangers.map(status), [401; 3], "{route}");
                assert_eq!(status(Some(&pool)), 403, "{route} with a pool's token");
                for (scope, token) in &scoped {
                    let (status, allowed) =
                        (status(Some(token)), ["read", *scope].contains(&needed) || *scope == "admin");
                    let expected: &[u16] = if allowed { &[200, 400, 404] } else { &[403] };
                    assert!(expected.contains(&status), "{method} {path} with {scope} gave {status}");
                }
            }
        }
    }
    for route in [
        "read get /v1/runs",
        "submit post /v1/runs",
        "submit put /v1/blobs/{digest}",
        "submit post /v1/runs/{run}/cancel",
        "submit post /v1/runs/{run}/resume",
        "submit post /v1/runs/{run}/nodes/{node}/fix",
        "submit post /v1/runs/{run}/nodes/{node}/answer",
        "approve post /v1/runs/{run}/nodes/{node}/approve",
        "approve post /v1/runs/{run}/nodes/{node}/reject",
        "approve post /v1/runs/{run}/nodes/{node}/resolve",
        "admin post /v1/gc",
        "read get /v1/triggers",
        "admin post /v1/triggers",
        "admin post /v1/triggers/{name}/fire",
        "admin post /v1/triggers/{name}/pause",
        "admin post /v1/triggers/{name}/resume",
        "admin delete /v1/triggers/{name}",
        "admin get /v1/tokens",
        "admin post /v1/tokens",
        "admin post /v1/tokens/{name}/revoke",
    ] {
        assert!(declared.iter().any(|found| found == route), "{route} is not among {declared:#?}");
    }
}

#[test]
fn a_name_is_used_once_and_cannot_pass_for_the_administrator() {
    let local = Local::new();
    assert_eq!(local.json(&["token", "list"]), json!([]));
    let refused = |name, said| drop(local.baton(&["token", "create", name, "--scope", "read"]).exits(2).says(said));
    let token = create(&local, "ana@example.com", &["--scope", "submit,approve"]);
    refused("ana@example.com", "is taken");
    let revoked = local.json(&["token", "revoke", "ana@example.com"]);
    refused("ana@example.com", "is taken");
    assert_eq!((&revoked["scopes"], &revoked["revoked_by"]), (&json!(["submit", "approve"]), &json!("tester")));
    assert_eq!(local.json(&["token", "revoke", "ana@example.com"]), revoked);
    assert_eq!(local.json(&["token", "list"]), json!([revoked]));
    assert!(!local.baton(&["token", "list"]).ok().says("by tester").stdout.contains(&token));

    ["admin", "tester"].into_iter().for_each(|name| refused(name, "pass for the administrator"));
    ["Admin", "\u{430}dmin", "admin ", ""].into_iter().for_each(|name| refused(name, "not a valid token name"));
    local.baton(&["token", "revoke", "nobody"]).exits(2).says("there is no token nobody");
    local.baton(&["token", "create", "none"]).exits(2).says("--scope");
    local.baton(&["token", "create", "odd", "--scope", "write"]).exits(2).says("use read, submit");
    let (_serve, url) = serve(&local);
    let admin = create(&local, "operator", &["--scope", "admin"]);
    for body in [json!({"name": "a"}), json!({"name": "a", "scopes": ["read"], "pools": ["default"]})] {
        assert_eq!(local.http("POST", &format!("{url}/v1/tokens"), Some(&admin), Some(&body)).0, 400);
    }
}

#[test]
fn the_log_names_the_token_and_revoking_ends_even_an_open_watch() {
    let local = Local::new();
    let (_serve, url) = serve(&local);
    let user = |name, scope| holder(&local, &url, name, &create(&local, name, &["--scope", scope]));
    let (ci, oncall, auditor) = (user("ci", "submit"), user("oncall", "submit"), user("auditor", "read"));
    let run = ci.start(&format!("nodes:\n  slow:\n    run: {}\n", local.hold("slow")));
    run.wait_until_held("slow");

    auditor.baton(&["cancel", &run.id]).exits(2).says("needs the scope submit");
    let mut followers = [auditor.spawn(&["watch", &run.id]), auditor.spawn(&["logs", &run.id, "slow", "-f"])];
    followers[0].wait_for_log("slow");
    wait_until("the log to be followed", || followers[1].stdout().contains("held at"));
    local.baton(&["token", "revoke", "auditor"]).ok();
    for follower in &mut followers {
        follower.wait().exits(2).says("revoked");
    }
    assert_eq!(run.node("slow")["status"], "running");

    oncall.baton(&["cancel", &run.id]).ok();
    let bundle = run.bundle();
    assert_eq!([&bundle.events("submitted")[0]["by"], &bundle.events("cancelled")[0]["by"]], ["ci", "oncall"]);
}

#[test]
fn a_token_is_stored_nowhere_and_a_standby_refuses_it_once_it_is_revoked() {
    require!(nats, minio, postgres);
    let mut fleet = Fleet::start(0);
    let standby = fleet.add_coordinator(Setup::new().env("BATON_LOG", "baton=trace"));
    let token = create(&fleet, "reader", &["--scope", "read"]);
    let ask = |token| fleet.http("GET", &format!("{standby}/v1/runs"), Some(token), None).0;
    assert_eq!(ask(&token), 200);

    let stored = fleet.postgres.query("SELECT * FROM tokens");
    let logs: String = fleet.coordinators.iter().map(|coordinator| coordinator.stderr()).collect();
    assert!(stored.contains("reader") && !format!("{stored}{logs}").contains(&token["baton_".len()..]));
    let key = fleet.postgres.query("SELECT token_key FROM tokens");
    assert_eq!(ask(&key), 401);
    let rewrite =
        |from, to| fleet.postgres.query(&format!("UPDATE tokens SET about = replace(about, '{from}', '{to}')"));
    rewrite(r#"["read"]"#, r#"["admin"]"#);
    assert_eq!(ask(&token), 401, "a token that was widened in the database");
    rewrite(r#"["admin"]"#, r#"["read"]"#);
    assert_eq!(ask(&token), 200);

    assert_eq!(fleet.http("POST", &format!("{standby}/v1/tokens/reader/revoke"), Some(Fleet::TOKEN), None).0, 503);
    fleet.baton(&["token", "revoke", "reader"]).ok();
    assert_eq!(ask(&token), 401);
}

#[test]
fn a_setting_keeps_a_token_from_approving_its_own_run() {
    let example = |name: &str| repository(&format!("examples/catalogue-note/{name}")).display().to_string();
    for forbidden in [false, true] {
        let setup = Setup::new().env("BATON_CONFIG", example("fixture.toml"));
        let local = Local::with(if forbidden { setup.set("coordinator.forbid_self_approval", true) } else { setup });
        let (_serve, url) = serve(&local);
        let user = |name| holder(&local, &url, name, &create(&local, name, &["--scope", "submit,approve"]));
        let (ana, ben) = (user("ana"), user("ben"));
        let run = ana.run_file(&example("plan.yaml"), &[]);
        let waiting = run.wait_for("write", "waiting");
        let digest = run.node("write")["waiting"]["digest"].take();
        let approve = |site: &Site| site.baton(&["approve", &run.id, "write", "--digest", text(&digest)]);
        if forbidden {
            approve(&ana).exits(2).says("someone else must approve");
            assert_eq!(run.wait_for("write", "waiting"), waiting);
        }
        approve(if forbidden { &ben } else { &ana }).ok();
        run.succeeds();
        assert_eq!(run.bundle().events("decided")[0]["by"], if forbidden { "ben" } else { "ana" });
    }
}

#[test]
fn an_approval_says_what_stood_behind_the_name() {
    require!(nats, minio, postgres);
    let example = |name: &str| repository(&format!("examples/catalogue-note/{name}")).display().to_string();
    let setup = Setup::new().env("BATON_CONFIG", example("fixture.toml"));
    let (local, fleet) = (Local::with(setup.clone()), Fleet::start_with(1, setup));
    let ana = holder(&fleet, &fleet.url, "ana", &create(&fleet, "ana", &["--scope", "submit,approve"]));
    for (site, by, proof, words) in [
        (&*local, "tester", "local_user", "only a local user name"),
        (&*fleet, "admin", "admin_token", "the administrator's shared token"),
        (&ana, "ana", "named_token", "a named token"),
    ] {
        let run = site.run_file(&example("plan.yaml"), &[]);
        let digest = run.wait_for("write", "waiting")["waiting"]["digest"].take();
        run.baton("approve", &["write", "--digest", text(&digest)]).ok();
        let (view, approver) = (run.succeeds(), json!({"by": by, "proof": proof}));
        assert_eq!([&view["nodes"]["write"]["approver"], &run.verify()["approvals"]["write"]], [&approver; 2]);
        assert_eq!(run.bundle().events("decided")[0]["proof"], proof);
        let is_unproven = view["caveats"].as_array().unwrap().iter().any(|it| it["code"] == "approver_unproven");
        assert_eq!(is_unproven, proof != "named_token");

        let (bundle, key) = (run.export(), site.key());
        let read = |command: &str, rest: &[&str]| site.baton(&[&[command, &bundle, "--key", &key], rest].concat());
        for command in ["status", "verify", "audit"] {
            read(command, &[]).says(&format!("approved by {by} ({words})"));
        }
        assert_eq!(read("audit", &["--json"]).json()["summary"]["writes"][0]["approver_proof"], proof);
    }
}
